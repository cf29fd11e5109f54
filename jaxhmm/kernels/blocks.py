"""The scan under every recursion. It is parallel in time: long chains are cut into blocks.

A chain soon forgets how it started. So each block starts from a guess, and then from where its
neighbour ended, until every block starts where the one before it ends. That is the sequential
answer, to rounding, and usually takes one pass after a short run-up. A chain that never forgets
gets there too, one block a pass.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from .arithmetic import safe_divide
from .arrays import pad_axis
from .budget import chunk_budget, rows_per_piece
from .device import on_cpu, varying_like
from .shortcuts import everywhere

type Step = Callable[[Array, PyTree], tuple[Array, PyTree]]
type Same = Callable[[Array, Array], Array]

_SHORTEST_BLOCK = 256
_RUN_UP = 96


def same_logs(a: Array, b: Array) -> Array:
    """Whether two messages in the log domain differ by no more than rounding."""
    limit = 32 * jnp.finfo(a.dtype).eps * (1 + jnp.minimum(jnp.abs(a), jnp.abs(b)))
    return ~(jnp.abs(a - b) > limit)


def same_ratios(a: Array, b: Array) -> Array:
    """Whether two messages are proportional, in even their smallest entries."""
    a, b = safe_divide(a, a.max(0, keepdims=True)), safe_divide(b, b.max(0, keepdims=True))
    return ~(jnp.abs(a - b) > 32 * jnp.finfo(a.dtype).eps * a)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Blocks:
    """How `lanes` chains of `steps` are each cut into `count` blocks.

    A folded array is `(..., step in the block, lanes x count)`. Each step of a scan is then wide
    vector work, and with its last two axes as one it is what matrix products take.

    Attributes:
        tiles: Into how many equal runs a block's steps fall, for work that should stay in a cache.
        differentiable: Whether scans must be `lax.scan`, which is slower as it moves their axes.
    """

    lanes: int
    steps: int
    count: int = 1
    tiles: int = 1
    differentiable: bool = False

    @classmethod
    def of(cls, lanes: int, steps: int, forgets: bool) -> Blocks:
        """Enough blocks to fill the machine's width, if the chain `forgets` and is long enough."""
        wide, enough = (128, 24) if on_cpu() else (8192, 8192)
        # Once a few vectors are full, fewer run-ups gain more than wider steps do.
        most = min(
            wide // lanes,
            steps // _SHORTEST_BLOCK,
            max(3 * wide // 8 // lanes, steps // (3 * _SHORTEST_BLOCK)),
        )
        worthwhile = forgets and most >= 2 and most * lanes >= 8 and lanes < enough
        return cls(lanes, steps, 1 << most.bit_length() - 1 if worthwhile else 1)

    def tiled(self, states: int, working: int) -> Blocks:
        """The same with tiles, if it outgrows the cache. `working` is the emission's size."""
        if self.size * self.width * states <= 2 * chunk_budget():
            return self
        most = max(rows_per_piece(max(states, working)) // self.width, 1)
        # A run-up takes whole tiles.
        tiles = -(-self.size // (most if self.count == 1 else min(most, _RUN_UP)))
        # Of the counts near that, the one that needs the least padding.
        tiles = min(range(tiles, tiles * 3 // 2 + 1), key=lambda tiles: -self.size % tiles)
        return dataclasses.replace(self, tiles=tiles)

    @property
    def size(self) -> int:
        """The steps in a block."""
        return -(-self.steps // (self.count * self.tiles)) * self.tiles

    @property
    def width(self) -> int:
        """The blocks of all lanes."""
        return self.lanes * self.count

    def fold(self, values: Any, fill: Any = 0) -> Any:
        """From `(lanes, steps, ...)`, with `fill`, or if that is None the last step, at the end."""
        values = pad_axis(values, self.count * self.size, 1, fill)
        values = values.reshape(self.width, self.size, *values.shape[2:])
        return values.transpose(*range(2, values.ndim), 1, 0)

    def unfold(self, values: Array) -> Array:
        """Back to `(lanes, steps, ...)`."""
        values = values.transpose(-1, -2, *range(values.ndim - 2))
        return values.reshape(self.lanes, -1, *values.shape[2:])[:, : self.steps]

    def spread(self, values: Array) -> Array:
        """From a last axis of lanes to one of their blocks."""
        return jnp.repeat(values, self.count, -1)

    def per_lane(self, values: Array) -> Array:
        """From a last axis of blocks to each lane's sum, `(lanes, ...)`."""
        return jnp.moveaxis(values.reshape(*values.shape[:-1], self.lanes, -1).sum(-1), -1, 0)

    def left(self, ends: Array) -> Array:
        """At each folded step, how far it is to its lane's entry in `ends`."""
        starts = self.size * jnp.arange(self.count, dtype=ends.dtype)
        return (ends[:, None] - starts[None]).reshape(1, -1) - jnp.arange(
            self.size, dtype=ends.dtype
        )[:, None]

    def at(self, values: Array, steps: Array) -> Array:
        """From folded `values`, each lane's at its entry in `steps`, `(..., lanes)`."""
        blocks = jnp.arange(self.lanes, dtype=steps.dtype) * self.count + steps // self.size
        return values.at[..., steps % self.size, blocks].get(mode="clip")

    def following(self, values: Array) -> Array:
        """At each folded step, the next step's value; zero after the last."""
        is_last = np.arange(self.width) % self.count == self.count - 1
        across = jnp.where(
            np.expand_dims(is_last, tuple(range(values.ndim - 1))),
            0,
            jnp.roll(values[..., :1, :], -1, -1),
        )
        return jnp.concatenate([values[..., 1:, :], across], -2)

    def scan(
        self, step: Step, start: Array, rows: PyTree, same: Same, reverse: bool = False
    ) -> tuple[Array, PyTree]:
        """`lax.scan` over folded `rows` from `start`, `(..., lanes x count)`, with folded outputs.

        With more than one block there is no last carry, and `start` stands in for it.
        """
        if not self.differentiable:
            return self._scan(step, start, rows, same, reverse, -2)
        rows = jax.tree.map(lambda v: jnp.moveaxis(v, -2, 0), rows)
        end, outputs = lax.scan(step, varying_like(start, rows), rows, reverse=reverse)
        return end, jax.tree.map(lambda v: jnp.moveaxis(v, 0, -2), outputs)

    def scan_tiles(
        self, step: Step, start: Array, rows: PyTree, same: Same, reverse: bool = False
    ) -> PyTree:
        """The outputs of a scan whose `step` takes a whole tile. Tiles are on the first axis.

        With several tiles this joins the blocks; with one, the scans in `step` must.
        """
        if self.tiles == 1:
            return jax.tree.map(
                lambda v: v[None], step(start, jax.tree.map(lambda v: v[0], rows))[1]
            )
        return self._scan(step, start, rows, same, reverse, 0)[1]

    def one_tile(self) -> Blocks:
        """How the scans inside a step of `scan_tiles` see their arrays."""
        return self if self.tiles == 1 else Blocks(self.width, self.size // self.tiles)

    def _scan(
        self, step: Step, start: Array, rows: PyTree, same: Same, reverse: bool, axis: int
    ) -> tuple[Array, PyTree]:
        start, turns = varying_like(start, rows), jax.tree.leaves(rows)[0].shape[axis]

        def at(index: Any) -> PyTree:
            return jax.tree.map(
                lambda v: lax.dynamic_index_in_dim(v, index, axis % v.ndim, False), rows
            )

        def advance(turn: Array, state: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
            index = jnp.asarray(turns - 1 - turn if reverse else turn).astype(jnp.uint32)
            carry, output = step(state[0], at(index))

            def store(stack: Array, new: Array) -> Array:
                return lax.dynamic_update_index_in_dim(stack, new, index, axis % stack.ndim)

            return carry, jax.tree.map(store, state[1], output)

        def blank(like: Any) -> Array:
            place = axis % (like.ndim + 1)
            return jnp.zeros((*like.shape[:place], turns, *like.shape[place:]), like.dtype)

        outputs = jax.tree.map(blank, jax.eval_shape(lambda: step(start, at(0))[1]))
        state = start, varying_like(outputs, start)
        if self.count == 1:
            return lax.fori_loop(0, turns, advance, state)
        return start, self._until_joined(advance, turns, *state, same, reverse)

    def _until_joined(
        self,
        advance: Callable,
        turns: int,
        guess: Array,
        outputs: PyTree,
        same: Same,
        reverse: bool,
    ) -> PyTree:
        """Scan all blocks again and again, until each starts where the one before it ends."""
        leads = np.arange(self.width) % self.count == (self.count - 1 if reverse else 0)
        leads = np.expand_dims(leads, tuple(range(guess.ndim - 1)))
        run_up = turns - -(-_RUN_UP * turns // self.size)

        def run_pass(state: tuple, skipped: Any) -> tuple:
            passes, _, starts, outputs = state
            ends, outputs = lax.fori_loop(skipped, turns, advance, (starts, outputs))
            wanted = jnp.where(leads, guess, jnp.roll(ends, -1 if reverse else 1, -1))
            joined = (passes > 0) & (everywhere(same(starts, wanted)) | (passes == self.count))
            return passes + 1, joined, wanted, outputs

        def unjoined(state: tuple) -> Array:
            return ~state[1]

        state = 0, varying_like(np.False_, guess), guess, outputs
        if on_cpu():  # One loop to compile. A GPU would wait for the host at each of its steps.
            return lax.while_loop(
                unjoined, lambda s: run_pass(s, jnp.where(s[0] == 0, run_up, 0)), state
            )[3]
        return lax.while_loop(unjoined, lambda s: run_pass(s, 0), run_pass(state, run_up))[3]

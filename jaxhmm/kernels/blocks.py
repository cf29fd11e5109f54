"""The scan under every recursion. It is parallel in time: long chains are cut into blocks.

A chain soon forgets how it started. So each block starts from a guess, and then from where its
neighbour ended, until every block starts where the one before it ends. That is the sequential
answer, to rounding, and usually takes one pass after a short run-up. A chain that never forgets
gets there too, one block a pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from .arithmetic import einsum, safe_divide
from .arrays import even_size, pad_axis, split_rows
from .device import on_cpu

type Step = Callable[[Array, PyTree], tuple[Array, PyTree]]
type Same = Callable[[Array, Array], Array]

_SHORTEST_BLOCK = 256
_RUN_UP = 96


def count_blocks(steps: int, lanes: int) -> int:
    """Enough blocks to fill the machine's width, if there are enough steps to be worth cutting."""
    most = min((128 if on_cpu() else 8192) // lanes, steps // _SHORTEST_BLOCK)
    return 1 << most.bit_length() - 1 if most >= 8 else 1


def same_logs(a: Array, b: Array) -> Array:
    """Whether two messages in the log domain differ by no more than rounding."""
    limit = 32 * jnp.finfo(a.dtype).eps * (1 + jnp.minimum(jnp.abs(a), jnp.abs(b)))
    return ~(jnp.abs(a - b) > limit)


def same_ratios(a: Array, b: Array) -> Array:
    """Whether two messages are proportional, in even their smallest entries."""
    a, b = safe_divide(a, a.max(0)), safe_divide(b, b.max(0))
    return ~(jnp.abs(a - b) > 32 * jnp.finfo(a.dtype).eps * a)


class Blocks(NamedTuple):
    """How `lanes` chains of `steps` are each cut into `count` blocks.

    A folded array is `(step in the block, ..., lanes x count)`, so that each step of a scan is
    wide vector work. The end is padded with zeros, which stand for steps outside the chain.
    """

    lanes: int
    steps: int
    count: int

    @property
    def size(self) -> int:
        """The steps in a block."""
        return -(-self.steps // self.count)

    def fold(self, values: Array) -> Array:
        """From `(lanes, ..., steps)`."""
        if self.count == 1:
            return values.swapaxes(0, -1)
        values = pad_axis(values, self.count * self.size, -1)
        values = values.reshape(*values.shape[:-1], self.count, self.size)
        values = jnp.moveaxis(values, (-1, 0), (0, -2))
        return values.reshape(*values.shape[:-2], -1)

    def unfold(self, values: Array) -> Array:
        """Back to `(lanes, ..., steps)`."""
        if self.count == 1:
            return values.swapaxes(0, -1)
        values = values.reshape(*values.shape[:-1], self.lanes, self.count)
        values = jnp.moveaxis(values, (0, -2), (-1, 0))
        return values.reshape(*values.shape[:-2], -1)[..., : self.steps]

    def before(self, ends: Array) -> Array:
        """Which steps, folded, come before each lane's entry in `ends`."""
        left = ends[:, None] - self.size * jnp.arange(self.count, dtype=ends.dtype)
        return jnp.arange(self.size, dtype=ends.dtype)[:, None] < left.ravel()

    def per_lane(self, values: Array) -> Array:
        """From `(..., lanes x count)` to each lane's sum, `(lanes, ...)`."""
        return jnp.moveaxis(values.reshape(*values.shape[:-1], self.lanes, -1).sum(-1), -1, 0)

    def total(self, values: Array) -> Array:
        """Each lane's sum of a folded number a step, as a tree, so that rounding does not grow."""
        while len(values) > 1:
            pieces = split_rows(values, even_size(len(values), 512))
            values = einsum("s,psb->pb", jnp.ones(pieces.shape[1], pieces.dtype), pieces)
        return self.per_lane(values[0])

    def scan(
        self, step: Step, start: Array, rows: PyTree, same: Same, reverse: bool = False
    ) -> tuple[Array, PyTree]:
        """`lax.scan` over folded `rows` from `start`, `(..., lanes)`.

        With more than one block there is no last carry, and `start` stands in for it.
        """
        # Transposing is ten times slower when strides are large powers of two, as everything then
        # lands in a few sets of the cache. So outputs are stored with an odd number of rows.
        states, width = len(start), start.size * self.count
        spare_row = on_cpu() and start.ndim == 2 and states % 2 == 0 and width % 64 == 0

        def padded_step(carry: Array, row: PyTree) -> tuple[Array, PyTree]:
            carry, output = step(carry, row)
            rows = states + spare_row
            return carry, jax.tree.map(lambda v: pad_axis(v, rows) if v.ndim == 2 else v, output)

        if self.count == 1:
            end, outputs = lax.scan(padded_step, start, rows, reverse=reverse)
        else:
            places = jnp.arange(self.lanes * self.count) % self.count
            leads = places == (self.count - 1 if reverse else 0)
            end, guess = start, jnp.repeat(start, self.count, -1)
            outputs = _until_joined(padded_step, guess, rows, same, leads, self.count, reverse)
        return end, jax.tree.map(lambda v: v[:, :states] if v.ndim == 3 else v, outputs)


def scan_steps(
    step: Step,
    start: Array,
    inputs: PyTree,
    same: Same,
    count: int,
    reverse: bool = False,
    prepare: Callable[[PyTree], PyTree] = lambda rows: rows,
) -> tuple[Array, PyTree]:
    """`Blocks.scan` for inputs and outputs `(lanes, ..., steps)`. `prepare` sees them folded."""
    lanes, *_, steps = jax.tree.leaves(inputs)[0].shape
    blocks = Blocks(lanes, steps, count)
    rows = prepare(jax.tree.map(blocks.fold, inputs))
    end, outputs = blocks.scan(step, start, rows, same, reverse)
    return end, jax.tree.map(blocks.unfold, outputs)


def _until_joined(
    step: Step, guess: Array, rows: PyTree, same: Same, leads: Array, blocks: int, reverse: bool
) -> PyTree:
    """Scan all blocks again and again, until each but the `leads` starts where the last ends."""
    size = len(jax.tree.leaves(rows)[0])

    def advance(count: Array, state: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        index = (size - 1 - count if reverse else count).astype(jnp.uint32)
        row = jax.tree.map(lambda rows: lax.dynamic_index_in_dim(rows, index, 0, False), rows)
        carry, output = step(state[0], row)

        def store(rows: Array, new: Array) -> Array:
            return lax.dynamic_update_index_in_dim(rows, new, index, 0)

        return carry, jax.tree.map(store, state[1], output)

    def run_pass(state: tuple[Any, ...]) -> tuple[Any, ...]:
        passes, _, starts, outputs = state
        skipped = jnp.where(passes == 0, size - _RUN_UP, 0)
        ends, outputs = lax.fori_loop(skipped, size, advance, (starts, outputs))
        wanted = jnp.where(leads, guess, jnp.roll(ends, -1 if reverse else 1, -1))
        joined = (passes > 0) & (same(starts, wanted).all() | (passes == blocks))
        return passes + 1, joined, wanted, outputs

    shapes = jax.eval_shape(step, guess, jax.tree.map(lambda rows: rows[0], rows))[1]
    outputs = jax.tree.map(lambda like: jnp.zeros((size, *like.shape), like.dtype), shapes)
    return lax.while_loop(lambda state: ~state[1], run_pass, (0, False, guess, outputs))[3]

"""The input of every recursion, and how `vmap` turns into lanes of one wide kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from .arrays import pad_axis
from .blocks import Blocks
from .device import on_cpu, stored
from .transitions import Transitions
from .trees import replace

type Folded = Float[Array, "states size width"]


class Trellis(NamedTuple):
    """One chain with its evidence: the log-likelihoods, plus the weights of starting and ending.

    Past the chain's length it is ignored. Under `lanewise` each array has a first axis of
    lanes; the transitions may have fewer, that each serve a run of adjacent ones.
    """

    evidence: Float[Array, "*lanes steps states"]
    transitions: Transitions
    length: Int[Array, "*lanes"]


class Lanes(NamedTuple):
    """A batch of trellises as the recursions take them: folded, with their lanes last."""

    blocks: Blocks
    evidence: Folded
    moves: Transitions
    length: Int[Array, " lanes"]

    @classmethod
    def of(cls, trellis: Trellis, differentiable: bool = False) -> Lanes:
        """Fold trellises that have a first axis of lanes."""
        (evidence, moves, length), (lanes, steps, _) = trellis, trellis.evidence.shape
        blocks = (
            Blocks(lanes, steps, differentiable=True)
            if differentiable
            else Blocks.of(lanes, steps, moves.forgets)
        )
        if moves.varying:
            log_probs = blocks.fold(_for_each_lane(moves.log_probs, lanes))
        else:
            log_probs = jnp.moveaxis(moves.log_probs, 0, -1)
        return cls(
            blocks, stored(blocks.fold(evidence)), replace(moves, log_probs=log_probs), length
        )

    @property
    def inside(self) -> Bool[Array, "size width"]:
        """Which steps belong to their chain."""
        return self.blocks.left(self.length) > 0

    @property
    def linked(self) -> Bool[Array, "size width"]:
        """Which steps have a successor."""
        return self.blocks.left(self.length) > 1

    def filled(self, value: float) -> Float[Array, "states width"]:
        """A message for a scan to start from."""
        return jnp.full_like(self.evidence[:, 0], value)

    def total(self, increments: Float[Array, "size width"]) -> Float[Array, " lanes"]:
        """The sum over each chain's own steps."""
        return self.blocks.per_lane(jnp.where(self.inside, increments, 0).sum(0))


def _for_each_lane(log_probs: Array, lanes: int) -> Array:
    return jnp.repeat(log_probs, lanes // len(log_probs), 0)


def single_lane[T](kernel: Callable[..., T]) -> Callable[..., T]:
    """Apply a kernel to one chain, whose arrays have no axis of lanes."""

    def apply(*args: Any) -> T:
        result = kernel(*jax.tree.map(lambda leaf: leaf[None], args))
        return jax.tree.map(lambda leaf: leaf[0], result)

    return apply


def _runs_faster_alone(trellis: Trellis) -> bool:
    """Fewer lanes than fill a vector are computed a number at a time, and slower than one is."""
    lanes, steps, states = trellis.evidence.shape
    narrow = Blocks.of(lanes, steps, trellis.transitions.forgets).width < 8
    return on_cpu() and lanes > 1 and narrow and states <= 8


@functools.cache
def lanewise[T](kernel: Callable[..., T]) -> Callable[..., T]:
    """Make a kernel over lanes into a function of one chain, whose `vmap` adds lanes.

    The kernel then sees the whole batch, so it can lay it out and choose one path for it.
    """

    kernel = jax.jit(kernel)  # Each `vmap` traces it again; this remembers the shapes it has seen.

    def run(trellis: Trellis, *rest: Array) -> T:
        lanes = len(trellis.length)
        if lanes > 16 and lanes % 8 and len(trellis.transitions.log_probs) == 1:
            # A ragged last vector would cost as much as all the whole ones.
            pad = lambda leaf: pad_axis(leaf, lanes + -lanes % 8) if len(leaf) > 1 else leaf  # noqa: E731
            return jax.tree.map(
                lambda leaf: leaf[:lanes], kernel(*jax.tree.map(pad, (trellis, *rest)))
            )
        if not _runs_faster_alone(trellis):
            return kernel(trellis, *rest)
        own = replace(
            trellis.transitions, log_probs=_for_each_lane(trellis.transitions.log_probs, lanes)
        )
        chains = trellis._replace(transitions=own), *rest
        return jax.lax.map(lambda args: single_lane(kernel)(*args), chains)

    wide = jax.custom_batching.custom_vmap(run)

    @wide.def_vmap
    def _add_lanes(size: int, batched: Any, *args: Any) -> tuple[T, Any]:
        def merge(leaf: Array, is_batched: bool) -> Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(-1, *leaf.shape[2:])

        if batched[0].transitions.log_probs and len(args[0].length) >= 8 and on_cpu():
            # Already wide, and each with its own transitions: merging would only scatter those.
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            results = jax.vmap(run, axes)(*args)
            return results, jax.tree.map(lambda _: True, results)
        trellis, *rest = jax.tree.map(merge, list(args), list(batched))
        shared = args[0].transitions
        if len(shared.log_probs) == 1 and not batched[0].transitions.log_probs:
            trellis = trellis._replace(transitions=shared)
        results = wide(trellis, *rest)
        results = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return single_lane(wide)

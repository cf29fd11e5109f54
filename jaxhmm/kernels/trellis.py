"""The input of every recursion, and how `vmap` turns into lanes of one wide kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from .arrays import pad_axis
from .blocks import count_blocks
from .device import on_cpu, stored
from .sums import pairwise_sum
from .transitions import Transitions
from .trees import replace

# Steps come last, so that whatever is done outside a scan vectorises for any batch size.
type Messages = Float[Array, "lanes states steps"]


class Trellis(NamedTuple):
    """A batch of chains with their evidence. Outside the kernels it has no axis of lanes.

    Attributes:
        evidence: Log-likelihoods, with the initial and final log-weights already added in, and
            zero past each chain's length.
        transitions: With as many lanes, or fewer that each serve a run of adjacent ones.
    """

    evidence: Messages
    transitions: Transitions
    length: Int[Array, " lanes"]

    @property
    def inside(self) -> Bool[Array, "lanes steps"]:
        """Which steps belong to their chain."""
        return jnp.arange(self.evidence.shape[-1]) < self.length[:, None]

    @property
    def linked(self) -> Bool[Array, "lanes steps"]:
        """Which steps have a successor."""
        return jnp.arange(self.evidence.shape[-1]) < self.length[:, None] - 1

    @property
    def moves(self) -> Transitions:
        """The transitions with their lanes last, as a step of a scan takes them."""
        return replace(self.transitions, log_probs=jnp.moveaxis(self.transitions.log_probs, 0, -1))

    @property
    def own_log_probs(self) -> Array:
        """The transitions' log-probabilities, with a copy for each lane."""
        log_probs = self.transitions.log_probs
        return jnp.repeat(log_probs, len(self.length) // len(log_probs), 0)

    @property
    def blocks(self) -> int:
        """How many blocks of time to run side by side."""
        lanes, _, steps = self.evidence.shape
        return count_blocks(steps, lanes) if self.transitions.forgets else 1

    def filled(self, value: float) -> Float[Array, "states lanes"]:
        """A message for a scan to start from."""
        return jnp.full_like(self.evidence[..., 0].T, value)

    def total(self, increments: Float[Array, "lanes steps"]) -> Float[Array, " lanes"]:
        """The sum over each chain's own steps."""
        return pairwise_sum(jnp.where(self.inside, increments, 0))


def single_lane[T](kernel: Callable[..., T]) -> Callable[..., T]:
    """Apply a kernel to one chain, whose arrays have no axis of lanes."""

    def apply(*args: Any) -> T:
        result = kernel(*jax.tree.map(lambda leaf: leaf[None], args))
        return jax.tree.map(lambda leaf: leaf[0], result)

    return apply


def _runs_faster_alone(trellis: Trellis) -> bool:
    """XLA compiles a loop over a few numbers to machine code some 40 times quicker a step."""
    lanes, states, _ = trellis.evidence.shape
    return on_cpu() and 1 < lanes <= 16 and states <= 8 and trellis.blocks == 1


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
            trellis = trellis._replace(evidence=stored(trellis.evidence))
            pad = lambda leaf: pad_axis(leaf, lanes + -lanes % 8) if len(leaf) > 1 else leaf  # noqa: E731
            return jax.tree.map(
                lambda leaf: leaf[:lanes], kernel(*jax.tree.map(pad, (trellis, *rest)))
            )
        if not _runs_faster_alone(trellis):
            return kernel(trellis, *rest)
        own = replace(trellis.transitions, log_probs=trellis.own_log_probs)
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

"""The input of every recursion, and how `vmap` turns into lanes of one wide kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from ..numerics import pairwise_sum
from ..strategy import on_cpu
from .blocks import count_blocks
from .transitions import Transitions

T = TypeVar("T")


class Trellis(NamedTuple):
    """A batch of chains with their evidence.

    Attributes:
        evidence: Log-likelihoods, with the initial and final log-weights already added in, and
            zero past each chain's length.
    """

    evidence: Float[Array, "steps states lanes"]
    transitions: Transitions
    length: Int[Array, " lanes"]

    @property
    def inside(self) -> Bool[Array, "steps lanes"]:
        """Which steps belong to their chain."""
        return jnp.arange(len(self.evidence))[:, None] < self.length

    @property
    def linked(self) -> Bool[Array, "steps lanes"]:
        """Which steps have a successor."""
        return jnp.arange(1, len(self.evidence) + 1)[:, None] < self.length

    @property
    def blocks(self) -> int:
        """How many blocks of time to run side by side."""
        steps, _, lanes = self.evidence.shape
        return count_blocks(steps, lanes) if self.transitions.forgets else 1

    def total(self, increments: Float[Array, "steps lanes"]) -> Float[Array, " lanes"]:
        """The sum over each chain's own steps."""
        return pairwise_sum(jnp.where(self.inside, increments, 0))


def single_lane(kernel: Callable[..., T]) -> Callable[..., T]:
    """Apply a kernel to one chain, whose arrays have no axis of lanes."""

    def apply(*args: Any) -> T:
        result = kernel(*jax.tree.map(lambda leaf: leaf[..., None], args))
        return jax.tree.map(lambda leaf: leaf[..., 0], result)

    return apply


def _runs_faster_alone(trellis: Trellis) -> bool:
    """XLA compiles a loop over a few numbers to machine code some 40 times quicker a step."""
    _, states, lanes = trellis.evidence.shape
    return on_cpu() and 1 < lanes <= 16 and states <= 8 and trellis.blocks == 1


def lanewise(kernel: Callable[..., T]) -> Callable[..., T]:
    """Make a kernel over lanes into a function of one chain, whose `vmap` adds lanes.

    With the batch on the last axis each step of a scan is wide vector work, and the kernel sees
    the whole batch, so it can choose one path for it.
    """

    @jax.custom_batching.custom_vmap
    def wide(trellis: Trellis, *rest: Array) -> T:
        if not _runs_faster_alone(trellis):
            return kernel(trellis, *rest)
        own = trellis._replace(transitions=trellis.transitions.widen(len(trellis.length)))
        chains = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), (own, *rest))
        results = jax.lax.map(lambda args: single_lane(kernel)(*args), chains)
        return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), results)

    @wide.def_vmap
    def _add_lanes(size: int, batched: Any, *args: Any) -> tuple[T, Any]:
        def merge(leaf: Array, is_batched: bool) -> Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return jnp.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1)

        def split(leaf: Array) -> Array:
            return jnp.moveaxis(leaf.reshape(*leaf.shape[:-1], size, -1), -2, 0)

        trellis, *rest = jax.tree.map(merge, list(args), list(batched))
        shared = args[0].transitions
        if shared.log_probs.shape[-1] == 1 and not batched[0].transitions.log_probs:
            trellis = trellis._replace(transitions=shared)
        results = jax.tree.map(split, wide(trellis, *rest))
        return results, jax.tree.map(lambda _: True, results)

    return functools.wraps(kernel)(single_lane(wide))

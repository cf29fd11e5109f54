"""How the code, never the user, chooses between a fast way and an exact one."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

# True while the host tries a function without its exact branches. It is part of jit's cache key.
optimistic = jax.make_user_context(default_value=False)


@jax.custom_batching.custom_vmap
def everywhere(flag: Array) -> Array:
    """Whether `flag` holds in all its entries and in every lane of every enclosing `vmap`."""
    return flag.all()


@everywhere.def_vmap
def _everywhere_batched(size: int, batched: Any, flag: Array) -> tuple[Array, bool]:
    return everywhere(flag), False


def in_every_lane(flags: Array) -> Array:
    """Which of `flags` hold in every lane of every enclosing `vmap`."""
    return pooled((~flags).astype(jnp.int32)) == 0


@jax.custom_batching.custom_vmap
def pooled(values: Array) -> Array:
    """The sum of `values` over the lanes of every enclosing `vmap`, for judging a whole batch."""
    return values


@pooled.def_vmap
def _pooled_batched(size: int, batched: Any, values: Array) -> tuple[Array, bool]:
    return pooled(values.sum(0, dtype=values.dtype)), False


def shortcut[T](valid: Any, fast: Callable[..., T], exact: Callable[[], T], *operands: PyTree) -> T:
    """Give `fast(*operands)` if `valid` holds throughout the batch, and otherwise `exact()`.

    One choice for the whole batch stays a real branch under `vmap`. Inside `optimistic(True)`,
    `exact` is not even compiled, and an invalid result is NaN instead; see `run.runner`. The NaN
    then goes in through the `operands`, if there are any, to save a pass over a large result.
    """
    valid = everywhere(valid)

    def spoil(tree: Any) -> Any:
        floats, others = eqx.partition(tree, eqx.is_inexact_array)
        return eqx.combine(jax.tree.map(lambda v: jnp.where(valid, v, jnp.nan), floats), others)

    if optimistic.value:
        return fast(*spoil(operands)) if operands else spoil(fast())
    # Without the checkpoint, `grad` would fill the exact branch's residuals even when it is idle.
    return lax.cond(valid, lambda: fast(*operands), jax.checkpoint(exact))

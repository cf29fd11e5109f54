"""How the code, never the user, chooses between a fast way and an exact one."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.extend.core import find_top_trace
from jaxtyping import PyTree

# These contexts are part of jit's cache key, so a trace is never reused under another setting.
# True in an `Optimist`'s first try, False in its second, and None outside one.
optimistic = jax.make_user_context(default_value=None)
platform = jax.make_user_context(default_value=None)
# Whether the host has found every observation present and valid, and has padded with real ones.
complete = jax.make_user_context(default_value=False)


def on_cpu() -> bool:
    """Whether to shape work for a CPU. `with platform("gpu")` tries the other shapes anywhere."""
    return (platform.value or jax.default_backend()) == "cpu"


def missing(x: Array) -> Array:
    """Where observations are NaN. For `complete` data that is a constant, which XLA folds away."""
    return jnp.zeros(x.shape, bool) if complete.value else jnp.isnan(x)


def none_missing(x: Array) -> Any:
    """Whether no observation is NaN; for `complete` data, simply True."""
    return complete.value or ~jnp.isnan(x).any()


def is_tracing() -> bool:
    """Whether this runs inside `jit`, `vmap` or `grad`, where even constants may give tracers."""
    return type(find_top_trace(())).__name__ != "EvalTrace"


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
    return pooled(values.sum(0)), False


def stored(values: Array) -> Array:
    """The same values, computed once and laid out in this order.

    XLA would fuse a transpose into every use, and on a CPU nothing but a branch stops it.
    """
    if not (on_cpu() and isinstance(values, Tracer) and values.size):
        return values
    first = values[(0,) * values.ndim]
    return lax.cond(everywhere(~(first < first)), jnp.ravel, _blank, values).reshape(values.shape)


def _blank(values: Array) -> Array:
    return jnp.zeros_like(values).ravel()


def shortcut[T](valid: Any, fast: Callable[..., T], exact: Callable[[], T], *operands: Array) -> T:
    """Give `fast(*operands)` if `valid` holds throughout the batch, and otherwise `exact()`.

    One choice for the whole batch stays a real branch under `vmap`. Inside `optimistic(True)`,
    `exact` is not even compiled, and an invalid result is NaN instead; see `Optimist`. The NaN
    then goes in through the `operands`, if there are any, to save a pass over a large result.
    """
    if valid is True:
        return fast(*operands)
    valid = everywhere(valid)

    def spoil(tree: Any) -> Any:
        floats, others = eqx.partition(tree, eqx.is_inexact_array)
        return eqx.combine(jax.tree.map(lambda v: jnp.where(valid, v, jnp.nan), floats), others)

    if optimistic.value:
        return fast(*spoil(operands)) if operands else spoil(fast())
    # Without the checkpoint, `grad` would fill the exact branch's residuals even when it is idle.
    return lax.cond(valid, lambda: fast(*operands), jax.checkpoint(exact))


class Optimist:
    """Runs jitted functions without their exact branches until one is needed.

    Most data never needs them, and they are over half of the compile time. `witness` picks from
    a result the array that is NaN if a shortcut was invalid; the call is then made again in full.
    Data that `is_complete` is also spared the handling of missing values.
    """

    def __init__(
        self,
        is_complete: bool,
        witness: Callable[[Any], PyTree] = lambda result: jax.tree.leaves(result)[0],
    ) -> None:
        self._is_complete, self._witness = is_complete, witness
        self._hopeful = True

    def __call__[T](self, function: Callable[..., T], *args: Any) -> T:
        with complete(self._is_complete):
            if self._hopeful:
                with optimistic(True):
                    result = function(*args)
                if not np.isnan(np.asarray(self._witness(result))).any():
                    return result
                self._hopeful = False
            with optimistic(False):
                return function(*args)

"""How the code, never the user, chooses between a fast way and an exact one."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

T = TypeVar("T")

# Both contexts are part of jit's cache key, so a trace is never reused under another setting.
optimistic = jax.make_user_context(default_value=False)
platform = jax.make_user_context(default_value=None)


def on_cpu() -> bool:
    """Whether to shape work for a CPU. `with platform("gpu")` tries the other shapes anywhere."""
    return (platform.value or jax.default_backend()) == "cpu"


@jax.custom_batching.custom_vmap
def everywhere(flag: Array) -> Array:
    """Whether `flag` holds in all its entries and in every lane of every enclosing `vmap`."""
    return flag.all()


@everywhere.def_vmap
def _everywhere_batched(size: int, batched: Any, flag: Array) -> tuple[Array, bool]:
    return everywhere(flag), False


def shortcut(valid: Array, fast: Callable[[], T], exact: Callable[[], T]) -> T:
    """Give `fast()` if `valid` holds throughout the batch, and otherwise `exact()`.

    One choice for the whole batch stays a real branch under `vmap`. Inside `optimistic(True)`,
    `exact` is not even compiled, and an invalid result is NaN instead; see `Optimist`.
    """
    valid = everywhere(valid)
    if optimistic.value:
        return jax.tree.map(lambda result: jnp.where(valid, result, jnp.nan), fast())
    # Without the checkpoint, `grad` would fill the exact branch's residuals even when it is idle.
    return lax.cond(valid, fast, jax.checkpoint(exact))


class Optimist:
    """Runs jitted functions without their exact branches until one is needed.

    Most data never needs them, and they are over half of the compile time. `witness` picks from
    a result the array that is NaN if a shortcut was invalid; the call is then made again in full.
    """

    def __init__(self, witness: Callable[[Any], PyTree]) -> None:
        self._witness = witness
        self._hopeful = True

    def __call__(self, function: Callable[..., T], *args: Any) -> T:
        if self._hopeful:
            with optimistic(True):
                result = function(*args)
            if not np.isnan(np.asarray(self._witness(result))).any():
                return result
            self._hopeful = False
        return function(*args)

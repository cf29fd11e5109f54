"""The types and shapes of arrays: converting, padding and cutting them."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from .device import stored
from .trees import is_concrete


def float_type(dtype: Any) -> np.dtype:
    """The type to compute in for values of `dtype`: float32, or float64 if that is enabled."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize <= 4
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64))


def to_float(values: Any) -> Any:
    """Floating-point values: on the host if concrete, where converting compiles nothing."""
    values = np.asarray(values) if is_concrete(values) else jnp.asarray(values)
    return values.astype(float_type(values.dtype), copy=False)


def as_float(values: Any) -> Array:
    """A floating-point device array, which shares no memory with the caller's."""
    values = to_float(values)
    return jax.device_put(values.copy()) if isinstance(values, np.ndarray) else values


def pad_axis(values: Any, size: int, axis: int = 0, fill: Any = 0) -> Any:
    """Extend one axis to `size` at its end, with `fill`, or if that is None with the last entry."""
    if size == values.shape[axis]:
        return values
    widths, xp = [(0, 0)] * values.ndim, np if isinstance(values, np.ndarray) else jnp
    widths[axis] = (0, size - values.shape[axis])
    return (
        xp.pad(values, widths, mode="edge")
        if fill is None
        else xp.pad(values, widths, constant_values=fill)
    )


def even_size(count: int, most: int) -> int:
    """The size of the fewest equal pieces, of at most `most`, that hold `count`."""
    return math.ceil(count / math.ceil(count / most))


def split_rows(values: Array, size: int, fill: Any = 0) -> Array:
    """Cut the first axis into pieces of `size` rows, filling up the last."""
    pieces = -(-len(values) // size)
    return pad_axis(values, pieces * size, fill=fill).reshape(pieces, size, *values.shape[1:])


def as_rows(values: Any) -> Any:
    """One row for each site; None stays None."""
    return None if values is None else values.reshape(-1, values.shape[-1])


def by_feature(x: Float[Array, "observations features"]) -> Float[Array, "observations features"]:
    """The same rows, stored so that work on a feature runs along the observations."""
    return stored(x.T).T if x.shape[1] > 4 else x


def outer(a: Array, b: Array) -> Array:
    """The outer product on the last axis."""
    return a[..., :, None] * b[..., None, :]


def restrict(log_emissions: Array, known: Array | None) -> Array:
    """Rule out, on the last axis, every state but the `known` one, where that is not -1."""
    if known is None:
        return log_emissions
    known = known[..., None]
    allowed = ~(known >= 0) | (
        known == jnp.expand_dims(jnp.arange(log_emissions.shape[-1]), range(known.ndim - 1))
    )
    return jnp.where(allowed, log_emissions, -jnp.inf)


def diagonal(matrices: Array) -> Array:
    """The diagonals of the matrices on the last two axes."""
    return jnp.diagonal(matrices, axis1=-2, axis2=-1)


def as_diagonal(values: Array) -> Array:
    """Matrices with the last axis of `values` on their diagonals."""
    return jnp.where(
        np.eye(values.shape[-1], dtype=bool).reshape(
            (1,) * (values.ndim - 1) + values.shape[-1:] * 2
        ),
        values[..., None],
        0,
    )

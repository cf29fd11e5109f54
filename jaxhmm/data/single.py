"""One example, as a model's own methods take it. Its values may be traced."""

from typing import Any

import jax.numpy as jnp

from ..core.example import Example
from ..kernels.arrays import to_float
from ..kernels.trees import is_concrete
from .layouts import to_array


def _as_array(name: str, values: Any) -> Any:
    return to_array(values, f"`{name}`") if is_concrete(values) else jnp.asarray(values)


def with_columns(name: str, values: Any, ndim: int, sites: tuple[int, ...] | None = None) -> Any:
    """Floats for each site, with a last axis of columns; None stays None."""
    if values is None:
        return None
    values = to_float(_as_array(name, values))
    values = values[..., None] if values.ndim == ndim else values
    if values.ndim != ndim + 1 or values.size == 0 or sites not in (None, values.shape[:-1]):
        expected = ", ".join(map(str, sites or (["T"] if ndim == 1 else ["H", "W"])))
        raise ValueError(
            f"Expected `{name}` for one example, of shape ({expected}, D) and not empty, but "
            f"got {values.shape}. For a data set, use jaxhmm.score, posterior or decode."
        )
    return values


def _shaped(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    values = _as_array(name, values)
    if values.shape != shape:
        raise ValueError(f"Expected `{name}` of shape {shape}, but got {values.shape}.")
    return values


def read_example(given: Example, ndim: int, features: int) -> Example:
    """The example as arrays, with their shapes checked."""
    x, mask, inputs, states, *_ = given
    x = with_columns("x", x, ndim)
    if x.shape[-1] != features:
        raise ValueError(f"The example has {x.shape[-1]} features, but the model has {features}.")
    sites = x.shape[:-1]
    mask = None if mask is None else _shaped("mask", mask, sites) != 0
    if states is not None:
        states = _shaped("states", states, sites if ndim == 1 else (*sites, 2))
    return Example(x, mask, with_columns("inputs", inputs, ndim, sites), states)

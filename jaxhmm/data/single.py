"""One example, as a model's own methods take it. Its values may be traced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..example import Example
from ..numerics import is_concrete, to_float
from .batching import padded_length
from .layouts import to_array
from .reading import read_dataset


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
    x, mask, inputs, states, _ = given
    x = with_columns("x", x, ndim)
    if x.shape[-1] != features:
        raise ValueError(f"The example has {x.shape[-1]} features, but the model has {features}.")
    sites = x.shape[:-1]
    mask = None if mask is None else _shaped("mask", mask, sites) != 0
    if states is not None:
        states = _shaped("states", states, sites if ndim == 1 else (*sites, 2))
    return Example(x, mask, with_columns("inputs", inputs, ndim, sites), states)


def check_values(example: Example, fault: Callable[[Example], str | None]) -> None:
    """Check a concrete example as a data set's would be."""
    given = {name: [part] for name, part in example._asdict().items() if part is not None}
    read_dataset(given.pop("x"), example.x.ndim - 1, None, **given).check(fault)


def run_padded(function: Callable[[Example], Any], sequence: Example) -> Any:
    """Apply a function of a concrete sequence at a recurring length, and trim its results."""
    steps = len(sequence.x)
    spare = padded_length(steps, 1 if steps < 2**14 else 4) - steps
    mask = np.ones(steps, bool) if sequence.mask is None else sequence.mask

    def pad(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros((spare, *values.shape[1:]), values.dtype)])

    def trim(values: jax.Array) -> jax.Array:
        return jax.device_put(np.asarray(values)[: len(values) - spare]) if values.ndim else values

    return jax.tree.map(trim, function(jax.tree.map(pad, sequence._replace(mask=mask))))

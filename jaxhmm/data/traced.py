"""A stacked data set inside `jit`, `vmap` or `grad`, where only shapes can be checked."""

from typing import Any, Unpack

import jax.numpy as jnp

from ..core.example import Example
from ..kernels.arrays import as_float
from .dataset import Annotations, check_names
from .layouts import is_stack


def read_traced(data: Any, ndim: int, features: int, **annotations: Unpack[Annotations]) -> Example:
    """The examples as one with a first axis."""
    check_names(annotations)
    if isinstance(data, list | tuple) and len({jnp.shape(item) for item in data}) > 1:
        raise ValueError(
            "Inside jit, vmap or grad, pad ragged examples and give `lengths` or `mask`."
        )
    x, lengths = as_float(data), annotations.get("lengths")
    if lengths is not None and (
        ndim != 1 or x.ndim != 3 or jnp.asarray(lengths).shape != x.shape[:1]
    ):
        raise ValueError(
            "Inside jit, vmap or grad, `lengths` (N,) goes with padded sequences (N, T, D), but "
            f"got {jnp.asarray(lengths).shape} and {x.shape}."
        )
    count = len(x) if is_stack(x.shape, ndim, features) else 1
    sites = (count, *(x.shape[1:-1] if x.ndim == ndim + 2 else x.shape[:ndim]))
    x = x.reshape(*sites, -1)
    if x.shape[-1] != features:
        raise ValueError(f"The data has {x.shape[-1]} features, but the model has {features}.")
    mask, inputs, states = map(annotations.get, ("mask", "inputs", "states"))
    mask = None if mask is None else jnp.asarray(mask, bool).reshape(sites)
    if lengths is not None:
        inside = jnp.arange(sites[1]) < jnp.asarray(lengths)[:, None]
        mask = inside if mask is None else mask & inside
    inputs = None if inputs is None else as_float(inputs).reshape(*sites, -1)
    if states is not None:
        states = jnp.asarray(states, jnp.int32).reshape(sites if ndim == 1 else (*sites, 2))
    weights = annotations.get("weights")
    weights = jnp.ones(count, x.dtype) if weights is None else jnp.asarray(weights, x.dtype)
    if weights.shape != (count,):
        raise ValueError(f"Expected one weight for each of {count} examples, not {weights.shape}.")
    return Example(x, mask, inputs, states, weights)

"""A model's own methods on one example: checked, padded to a recurring length, and compiled."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import PRNGKeyArray

from ..core.example import Example
from ..core.model import Model
from ..data.checks import IMPOSSIBLE, check_values, count_features
from ..data.dataset import size_fault
from ..data.reading import read_dataset
from ..data.single import read_example, with_columns
from ..kernels.device import varying_like
from ..kernels.trees import is_concrete, is_tracing
from .chunks import padded_length
from .runner import Runner


def checked_example(model: Model, given: Example, causal: bool = False) -> Example:
    """Check shapes, and values too unless they are being traced.

    An example for a `causal` method need not be long enough to reach the chain's end.
    """
    example = read_example(given, model.ndim, count_features(model))
    sites = example.x.shape[:-1]
    least = model.shortest_example() if is_concrete(model) and not causal else sites
    if fault := size_fault(sites, least):
        raise ValueError(f"The example has {fault}.")
    if is_concrete((model, example)):
        parts: Any = {name: [v] for name, v in example._asdict().items() if v is not None}
        check_values(model, read_dataset(parts.pop("x"), model.ndim, None, **parts))
    return example


def call_method(
    model: Model,
    method: str,
    given: Example,
    *arrays: Any,
    causal: bool = False,
    possible: bool = False,
    **settings: Any,
) -> Any:
    """`method(example, *arrays, **settings)`, compiled for the `settings`.

    If the example must be `possible`, the first result is its score.
    """
    example = checked_example(model, given, causal)

    def run(example: Example, call: Callable = operator.call) -> Any:
        return call(_apply, method, frozendict(**settings), model, example, *arrays)

    if is_tracing():
        return run(example)
    hopefully = functools.partial(run, call=Runner().call)
    result = (
        _run_padded(hopefully, example) if model.ndim == 1 and not settings else hopefully(example)
    )
    if possible and np.asarray(result[0]) == -np.inf:
        raise ValueError(f"The example {IMPOSSIBLE}")
    return result


@jax.jit(static_argnums=(0, 1))
def _apply(method: str, settings: frozendict, model: Model, example: Example, *arrays: Any) -> Any:
    return getattr(varying_like(model, example), method)(example, *arrays, **settings)


def _run_padded(function: Callable[[Example], Any], sequence: Example) -> Any:
    """Apply a function of a concrete sequence at a recurring length, and trim its results."""
    steps = len(sequence.x)
    spare = padded_length(steps, 1 if steps < 2**14 else 4) - steps
    mask = np.ones(steps, bool) if sequence.mask is None else sequence.mask

    def pad(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros((spare, *values.shape[1:]), values.dtype)])

    def trim(values: jax.Array) -> jax.Array:
        return jax.device_put(np.asarray(values)[: len(values) - spare]) if values.ndim else values

    return jax.tree.map(trim, function(jax.tree.map(pad, sequence._replace(mask=mask))))


def sample_model(model: Model, key: PRNGKeyArray, shape: Any, inputs: Any) -> tuple[Array, Array]:
    """States and observations for an example of the given shape."""
    sites = tuple(np.atleast_1d(shape).tolist())
    if len(sites) != model.ndim or min(sites) < 1:
        raise ValueError(f"Expected a shape of {model.ndim} positive size(s), but got {shape}.")
    if is_concrete(model) and (fault := size_fault(sites, model.shortest_example())):
        raise ValueError(f"The shape to sample has {fault}.")
    return _sample(model, key, sites, with_columns("inputs", inputs, model.ndim, sites))


@jax.jit(static_argnums=2)
def _sample(
    model: Model, key: PRNGKeyArray, sites: tuple[int, ...], inputs: Any
) -> tuple[Array, Array]:
    model, (state_key, key) = varying_like(model, (key, inputs)), jax.random.split(key)
    states = model.sample_states(state_key, sites, inputs)
    return states, model.draw(key, states, inputs)

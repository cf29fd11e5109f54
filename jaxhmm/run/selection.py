"""Comparing fitted models: information criteria, and matching up their states."""

from typing import Any, Unpack

import jax
import numpy as np
import optax

from ..core.model import Model
from ..core.parameter_map import Frozen, Names, ParameterMap
from ..data.checks import read_for
from ..data.dataset import Annotations
from ..data.examples import join
from .inference import posterior, score


def count_parameters(model: Model, frozen: Frozen = (), shared: Names = ()) -> int:
    """The number of free parameters: not zeros, what sums to one fixes, nor what is frozen."""
    movable = ParameterMap.of(model, frozen, shared).movable(model)
    return sum(int(entries.sum()) for entries in movable.values())


def aic(
    model: Model,
    data: Any,
    *,
    frozen: Frozen = (),
    shared: Names = (),
    **annotations: Unpack[Annotations],
) -> float:
    """Akaike's information criterion; lower is better. The arguments are those of `fit`."""
    return _deviance(model, data, annotations)[0] + 2 * count_parameters(model, frozen, shared)


def bic(
    model: Model,
    data: Any,
    *,
    frozen: Frozen = (),
    shared: Names = (),
    **annotations: Unpack[Annotations],
) -> float:
    """The Bayesian information criterion, over the sites that are observed; lower is better."""
    deviance, observations = _deviance(model, data, annotations)
    return deviance + float(np.log(observations)) * count_parameters(model, frozen, shared)


def _deviance(model: Model, data: Any, annotations: Annotations) -> tuple[float, float]:
    dataset = read_for(model, data, **annotations)
    weights = dataset.examples.weights().astype(np.float64)
    observed = [(~np.isnan(join([e]).x).all(1)).sum() for e in dataset.examples]
    scores = np.where(weights > 0, score(model, dataset), 0)
    return -2 * float(weights @ scores), float(weights @ observed)


def match_states(
    model: Model, reference: Model, data: Any, **annotations: Unpack[Annotations]
) -> np.ndarray:
    """The order for `model.reorder` that best matches the states of `reference` on `data`."""
    if model.state_shape != reference.state_shape:
        raise ValueError(
            f"Cannot match {model.state_shape[0]} states with {reference.state_shape[0]}."
        )
    ours, theirs = (np.concatenate(posterior(m, data, **annotations)) for m in (model, reference))
    return _best_assignment(theirs.T.astype(np.float64) @ ours)


def _best_assignment(gains: np.ndarray) -> np.ndarray:
    """The column for each row that maximises the total, by the Hungarian method."""
    rows, columns = jax.device_get(
        jax.jit(optax.assignment.hungarian_algorithm)(-gains / gains.sum())
    )
    return columns[np.argsort(rows)]

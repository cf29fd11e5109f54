"""Checking data against a model, before any compiling."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..core.example import Example
from ..core.model import Model
from ..core.stacks import is_stacked
from ..kernels.trees import is_concrete
from .dataset import Annotations, Dataset
from .reading import read_dataset
from .traced import read_traced

IMPOSSIBLE = (
    "has a score of -inf: no path was found by which the model could produce it. Look for zeros "
    "in the model that rule out its values, their order or its known states."
)


def count_features(model: Model) -> int:
    """D, once it is clear that this is one model: the first thing that reading data needs."""
    if not isinstance(model, Model):
        raise TypeError(
            f"Expected a model, such as a jaxhmm.HMM, but got a {type(model).__name__}."
        )
    if is_stacked(model):
        raise TypeError(
            "Expected one model, but got a stack of them. Use jaxhmm.score_all, "
            "`vmap` over it, or jaxhmm.unstack."
        )
    return model.emission.num_features


def read_for(model: Model, data: Any, **annotations: Any) -> Dataset:
    """Read a data set, and check its sizes and values against a model, before any compiling."""
    if not is_concrete(model):
        raise TypeError("This checks its data on the host, so it cannot run inside `jit`.")
    features = count_features(model)
    dataset = read_dataset(data, model.ndim, features, **annotations)
    dataset.check_sizes(model.shortest_example())
    check_values(model, dataset)
    return dataset


def check_values(model: Model, dataset: Dataset) -> None:
    """Raise, naming the example, if any has values that the model cannot take."""

    def fault(rows: Example) -> str | None:
        shape = model.state_shape
        if rows.states is not None and ((rows.states < -1) | (rows.states >= shape)).any():
            return f"a known state that is neither -1 nor one of the model's {shape}"
        if not dataset.is_complete:
            kept = ~np.isnan(rows.x).all(1)
            rows = jax.tree.map(lambda values: values[kept], rows)
        return model.emission.fault(rows.x, rows.inputs) if len(rows.x) else None

    dataset.check(fault)


def check_numbers(
    scores: np.ndarray, members: Sequence[int], dataset: Dataset, possible: bool = False
) -> None:
    """Raise, naming the example, if a score is NaN or, where it must be `possible`, `-inf`."""
    if np.isfinite(scores).all():
        return
    scores = scores.reshape(len(scores), -1)[: len(members)]
    for row in np.flatnonzero(np.isnan(scores).any(1)).tolist():
        raise ValueError(
            f"{dataset.name(members[row])} has a score of NaN. Either its values overflow "
            f"{scores.dtype}, or the model was changed without its constructor and is not valid."
        )
    for row in np.flatnonzero((scores == -np.inf).any(1) & possible).tolist():
        raise ValueError(f"{dataset.name(members[row])} {IMPOSSIBLE}")


def read_traced_for(model: Model, data: Any, annotations: Annotations) -> Example:
    """`read_for` inside a trace, where the data is one batch and only its shape can be checked."""
    return read_traced(data, model.ndim, count_features(model), **annotations)

"""Gradient training with optax, for every model."""

import itertools
from typing import Any, Unpack

import jax
import numpy as np
import optax

from ..core.example import Example
from ..core.model import Model
from ..core.parameter_map import Frozen, Names
from ..core.priors import Prior
from ..data.checks import IMPOSSIBLE, read_for
from ..data.dataset import Annotations, Dataset
from ..training.gradient import begin_descent, descend
from ..training.loop import FitResult, check_stopping
from ..training.objective import make_regulariser, promote
from .chunks import pad_chunk, plan_chunks
from .inference import score
from .progress import progress_bar
from .runner import Runner
from .stepwise import find_floor

_ADAM = optax.adam(0.05)

# An optimiser with momentum passes through flat moments, so the gain must stay small this long.
_PATIENCE = 10


def fit_gradient(
    model: Any,
    data: Any,
    *,
    optimiser: optax.GradientTransformation = _ADAM,
    max_iter: int = 500,
    tol: float | None = 1e-6,
    prior: Prior | None = None,
    frozen: Frozen = (),
    shared: Names = (),
    variance_floor: float | None = None,
    **annotations: Unpack[Annotations],
) -> FitResult:
    """Train a model by following the gradient of its objective on all of the data.

    `optimiser` is any optax optimiser, L-BFGS included; it minimises the negative objective per
    observation. The result holds the best model seen. The other arguments are those of `fit`.
    For minibatches or another loss, write your own loop around `unconstrain`.
    """
    check_stopping(max_iter, tol)
    dataset = read_for(model, data, **annotations)
    model, sites, runner = promote(model, dataset.dtype), dataset.total_sites(), Runner()
    floor = find_floor(model, [dataset], variance_floor, runner)
    regulariser = make_regulariser(model, floor, prior, frozen, shared)
    model = regulariser.parameters.averaged(model)
    problem = model, _buckets(model, dataset), regulariser, np.asarray(sites, floor.dtype)
    free, state = begin_descent(optimiser, model, regulariser)
    best, history, converged = model, [], False
    with progress_bar(max_iter, "Fitting") as bar:
        while len(history) < max_iter and not converged:
            objective, current, free, state = runner.call(descend, optimiser, free, state, *problem)
            history.append(np.asarray(objective))
            if not np.isfinite(history[-1]):
                _explain(model, dataset, len(history))
            best = current if history[-1] >= max(history) else best
            recent = history[-_PATIENCE:]
            rounding = 4 * np.spacing(abs(history[-1]))
            converged = (
                tol is not None
                and len(recent) == _PATIENCE
                and np.ptp(recent) <= tol * sites + rounding
            )
            bar.update(1)
    return FitResult(best, np.array(history), bool(converged), len(history))


def _explain(model: Model, dataset: Dataset, iteration: int) -> None:
    for index in np.flatnonzero(score(model, dataset) == -np.inf).tolist():
        raise ValueError(f"{dataset.name(index)} {IMPOSSIBLE}")
    raise ValueError(f"The objective is not finite at iteration {iteration}; take smaller steps.")


def _buckets(model: Model, dataset: Dataset) -> list[Example]:
    """For each padded shape, its chunks stacked on a first axis."""
    chunks = plan_chunks(dataset.shapes(), model.footprint)
    buckets = itertools.groupby(chunks, key=lambda chunk: chunk.sites)
    padded = ([pad_chunk(dataset, chunk) for chunk in own] for _, own in buckets)
    return jax.device_put([jax.tree.map(lambda *leaves: np.stack(leaves), *own) for own in padded])

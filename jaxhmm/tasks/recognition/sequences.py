"""The recipe for sequences: each class starts from its own data and is trained to the end."""

from typing import Any

import jax
import numpy as np

from ...core.model import Model
from ...core.priors import Prior
from ...data.dataset import Dataset
from ...emissions.gaussian import Gaussian
from ...emissions.mixture import GaussianMixture
from ...kernels.trees import replace
from ...run.fitting import fit
from .adaptation import Adaptation, Preparation
from .labels import select

_MAX_ITER, _TOL = 50, 1e-3
# Enough to keep a symbol or a move that a class never showed from ruling that class out.
_PSEUDO_COUNT = 0.1
# Full covariances need about this many steps a state, for each feature.
_STEPS_FOR_FULL = 4


def prepare_sequences(
    dataset: Dataset, groups: list[list[int]], kind: Any, num_states: Any, options: dict[str, Any]
) -> Preparation:
    """Choose the covariances, train the background model and set a weak prior."""
    num_states, size = 3 if num_states is None else num_states, dataset.examples[0].x.shape[-1]
    if options.get("emission", Gaussian) is Gaussian and isinstance(num_states, int):
        steps = np.median([select(dataset, own).total_sites() for own in groups])
        if steps >= _STEPS_FOR_FULL * size * num_states:
            options = {"covariance_type": "full", **options}
    prior = Prior(_PSEUDO_COUNT, _PSEUDO_COUNT, counts=_PSEUDO_COUNT)
    first = kind.from_data(dataset, num_states, **options)
    background = fit(first, dataset, max_iter=_MAX_ITER, tol=_TOL, prior=prior).model

    def start(own: Dataset) -> Model:
        # A class may be too small to fill the states, or show only part of an alphabet.
        if own.total_sites() < 2 * num_states:
            return background
        model = kind.from_data(own, num_states, **options)
        return model if _shapes(model) == _shapes(background) else background

    if isinstance(background.emission, Gaussian | GaussianMixture):
        typical = _typical_state([start(select(dataset, own)) for own in groups])
        prior = replace(prior, emission=typical, covariance_strength=float(size))
    return Preparation(dataset, None, None, background, Adaptation(prior, _MAX_ITER, _TOL), start)


def _shapes(model: Model) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in jax.tree.leaves(model)]


def _typical_state(models: list[Model]) -> Gaussian:
    """One Gaussian with the average covariance of all the models' states."""
    parts: list[Any] = [getattr(m.emission, "components", m.emission) for m in models]
    kind = "full" if parts[0].correlated else parts[0].covariance_type
    shape = parts[0].covariances.shape[-2 if kind == "full" else 1 :]
    covariances = np.stack([part.covariances for part in parts]).reshape(-1, *shape)
    return Gaussian(np.asarray(parts[0].means)[:1], covariances.mean(0, keepdims=True), kind)

"""Conversion from and to hmmlearn's models."""

import warnings
from typing import Any

import numpy as np
lazy import hmmlearn.hmm

from ..chain.markov import MarkovChain
from ..emissions.base import Emission
from ..emissions.categorical import Categorical
from ..emissions.gaussian import Gaussian
from ..emissions.mixture import GaussianMixture
from ..emissions.multinomial import Multinomial
from ..emissions.poisson import Poisson
from ..kernels.arrays import float_type
from ..models.hmm import HMM


def from_hmmlearn(fitted: Any) -> HMM:
    """The `HMM` with the parameters, and so the scores, of an hmmlearn model.

    It may be a `GaussianHMM`, `GMMHMM`, `CategoricalHMM`, `MultinomialHMM` or `PoissonHMM`.
    Probabilities below 1e-38 need `jax.enable_x64`; in float32 they become zero, with a warning.
    """
    try:
        emission = _read_emission(fitted)
        chain = MarkovChain(_narrowed(fitted.startprob_), _narrowed(fitted.transmat_))
    except AttributeError as error:
        raise ValueError(
            f"This {type(fitted).__name__} is not fitted: it has no `{error.name}`."
        ) from None
    names = ("startprob_", "transmat_", "emissionprob_", "weights_", "lambdas_")
    given = {name: getattr(fitted, name) for name in names if hasattr(fitted, name)}
    if lost := [name for name, values in given.items() if np.any(_narrowed(values) != values)]:
        warnings.warn(
            f"Values in {' and '.join(lost)} are too small for float32 and became zero, so data "
            "that needs them will score lower. To keep them, work under `jax.enable_x64()`.",
            stacklevel=2,
        )
    return HMM(chain=chain, emission=emission)


def to_hmmlearn(model: HMM) -> Any:
    """The hmmlearn model with the same scores. Its `fit` continues from these parameters."""
    if not (isinstance(model, HMM) and isinstance(model.chain, MarkovChain)):
        found = type(getattr(model, "chain", model)).__name__
        raise TypeError(f"hmmlearn has only the HMM with a MarkovChain, but this is a {found}.")
    chain = model.chain
    if chain.final is not None and not np.all(np.asarray(chain.final) == 1):
        raise ValueError(
            "hmmlearn lets a path end in any state, so this chain's `final` would be lost and the "
            'scores would change. Build the model with end="any", or leave `final` out.'
        )
    name, settings, parameters = _write_emission(model.emission)
    converted = getattr(_hmm(), name)(n_components=chain.num_states, init_params="", **settings)
    converted.startprob_, converted.transmat_ = _shares(chain.initial), _shares(chain.transition)
    converted.n_features = model.emission.num_features
    for attribute, value in parameters.items():
        setattr(converted, attribute, value)
    return converted


def _hmm() -> Any:
    try:
        return hmmlearn.hmm
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("This needs hmmlearn: pip install 'jaxhmm[hmmlearn]'.") from error


def _read_emission(fitted: Any) -> Emission:
    hmm = _hmm()
    if isinstance(fitted, hmm.GaussianHMM):
        # `covars_` expands every type to matrices. Spherical ones may be kept once a feature.
        kind, covariances = fitted.covariance_type, np.asarray(fitted._covars_)
        if kind == "spherical" and covariances.ndim == 2:
            covariances = covariances.mean(1)
        return Gaussian(fitted.means_, covariances, kind)
    if isinstance(fitted, hmm.GMMHMM):
        weights = _narrowed(fitted.weights_)
        return GaussianMixture(weights, fitted.means_, fitted.covars_, fitted.covariance_type)
    if isinstance(fitted, hmm.CategoricalHMM):
        return Categorical(_narrowed(fitted.emissionprob_))
    if isinstance(fitted, hmm.MultinomialHMM):
        totals = np.unique(fitted.n_trials).tolist()
        return Multinomial(_narrowed(fitted.emissionprob_), totals[0] if len(totals) == 1 else None)
    if isinstance(fitted, hmm.PoissonHMM):
        return Poisson(_narrowed(fitted.lambdas_))
    raise TypeError(
        "Expected hmmlearn's GaussianHMM, GMMHMM, CategoricalHMM, MultinomialHMM or PoissonHMM, "
        f"but got a {type(fitted).__name__}."
    )


def _write_emission(emission: Emission) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The name of hmmlearn's class, its constructor's settings and its fitted attributes."""
    if isinstance(emission, Gaussian | GaussianMixture):
        kind, means = emission.covariance_type, np.array(emission.means, float)
        covariances = np.array(emission.covariances, float)
        if kind in ("tied-diag", "low-rank"):  # hmmlearn has these only as special cases.
            gaussians = emission if isinstance(emission, Gaussian) else emission.components
            kind, spreads = "full" if gaussians.correlated else "diag", gaussians.by_state[1]
            covariances = np.array(spreads, float).reshape(*means.shape, *spreads.shape[2:])
        if kind in ("full", "tied"):
            covariances = (covariances + covariances.swapaxes(-1, -2)) / 2
        if isinstance(emission, GaussianMixture):
            settings = {"covariance_type": kind, "n_mix": means.shape[1]}
            weights = _shares(emission.weights)
            return (
                "GMMHMM",
                settings,
                {"means_": means, "covars_": covariances, "weights_": weights},
            )
        if kind == "tied" and covariances.ndim == 3:
            kind, covariances = "full", covariances.repeat(len(means) // len(covariances), 0)
        return "GaussianHMM", {"covariance_type": kind}, {"means_": means, "covars_": covariances}
    if isinstance(emission, Categorical) and emission.num_features == 1:
        probs = _shares(emission.probs).reshape(emission.num_states, -1)
        return "CategoricalHMM", {}, {"emissionprob_": probs, "n_features": probs.shape[1]}
    if isinstance(emission, Multinomial):
        settings = {"n_trials": emission.trials}
        return "MultinomialHMM", settings, {"emissionprob_": _shares(emission.probs)}
    if isinstance(emission, Poisson):
        return "PoissonHMM", {}, {"lambdas_": np.array(emission.rates, float)}
    raise TypeError(
        f"hmmlearn has no counterpart of this {type(emission).__name__}. It has Gaussian, "
        "GaussianMixture, Categorical (of one feature), Multinomial and Poisson."
    )


def _narrowed(values: Any) -> np.ndarray:
    """With zeros for the values that the working precision cannot hold."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < np.finfo(float_type(float)).tiny, 0, values)


def _shares(probs: Any) -> np.ndarray:
    """Rows that sum to one in float64, as hmmlearn and SciPy demand."""
    probs = np.array(probs, float)
    return probs / probs.sum(-1, keepdims=True)

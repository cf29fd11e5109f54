"""Bernoulli emissions: features that are 0 or 1."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from ..constraints import Constraint, Probability
from ..core.priors import Regulariser
from ..kernels.arithmetic import normalise_counts, safe_log, short_of_one
from ..kernels.counts import finite_log, log_product, read_counts
from ..kernels.expansions import Observations, Table
from ..kernels.features import ByFeature, weighted_sums
from ..kernels.trees import replace
from .base import Inputs
from .discrete import (
    first_invalid,
    log_pseudo_likelihood,
    open_probabilities,
    pseudo_counts,
    sum_by_state,
)
from .independent import Independent, as_columns


class Bernoulli(Independent):
    """Independent features that are each 0 or 1.

    Args:
        probs: The probability of a 1, `(K, D)`, or `(K,)` for one feature.
    """

    probs: ByFeature = eqx.field(converter=as_columns)

    @classmethod
    def from_moments(cls, means: np.ndarray, variances: np.ndarray) -> Self:
        return cls(means.clip(1e-4, 1 - 1e-4))

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: Any,
        rng: np.random.Generator,
    ) -> Self:
        counts = np.stack([sum_by_state(x == value, labels, num_states) for value in (1, 0)], -1)
        return cls(open_probabilities(counts, rng)[..., 0].astype(x.dtype))

    @property
    def _outcomes(self) -> Float[Array, "states features 2"]:
        return jnp.stack([self.probs, 1 - self.probs], -1)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"probs": Probability()}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        value = first_invalid(x, 1)
        return None if value is None else f"the value {value:g}, but Bernoulli features are 0 or 1"

    def feature_log_density(self, x: Array) -> Array:
        return safe_log(jnp.where(x == 1, self.probs, jnp.where(x == 0, 1 - self.probs, 0)))

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        """The sum over the features is one product, which cannot cancel."""
        ones, present, support = read_counts(x, 1)
        logs = [finite_log(self.probs), finite_log(1 - self.probs)]
        return (log_product(logs, [ones, present - ones]) + support.sum(0)[None]).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Array:
        ones, present, _ = read_counts(x, 1)
        return jnp.stack(weighted_sums(weights, ones, present - ones), -1)

    def update(self, statistics: Array, regulariser: Regulariser) -> Self:
        outcomes = self._outcomes
        counts = jnp.where(outcomes > 0, statistics, 0) + pseudo_counts(outcomes, regulariser)
        probs = normalise_counts(counts, outcomes)[..., 0]
        return replace(self, probs=jnp.where(outcomes[..., 1] > 0, short_of_one(probs), probs))

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        return super().log_prior(regulariser) + log_pseudo_likelihood(self._outcomes, regulariser)

    def mean(self, inputs: Array | None = None) -> ByFeature:
        return self.probs

    def draw(self, key: PRNGKeyArray) -> Array:
        return jax.random.bernoulli(key, self.probs).astype(jnp.int32)

"""Poisson emissions: counts."""

from typing import Any, Self

import equinox as eqx
import numpy as np
from jax import Array
from jaxtyping import PRNGKeyArray

from ..constraints import Constraint, Positive
from ..core.priors import Regulariser
from ..kernels import arithmetic, counts
from ..kernels.expansions import Expansion, Observations, Table
from ..kernels.trees import replace
from . import discrete
from .independent import Independent, as_columns


class Poisson(Independent):
    """Independent counts with the means `rates`, `(K, D)`, or `(K,)` for one feature.

    The prior's `counts` are that many observations of a count of 1.
    """

    rates: Array = eqx.field(converter=as_columns)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"rates": Positive(or_zero=True)}

    @classmethod
    def from_moments(cls, means: np.ndarray, variances: np.ndarray) -> Self:
        return cls(np.maximum(means, 1e-4))

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        return discrete.count_fault(x)

    def feature_log_density(self, x: Array) -> Array:
        return counts.log_poisson(x, self.rates)

    def expand(self, x: Observations) -> Expansion:
        return counts.expand_poisson(self.rates, x)

    def statistics(self, x: Observations, weights: Table, inputs: Any = None) -> list[Array]:
        return counts.count_events(x, weights)

    def update(self, statistics: list[Array], regulariser: Regulariser) -> Self:
        events, size = (v + discrete.pseudo_counts(self.rates, regulariser) for v in statistics)
        return replace(self, rates=arithmetic.estimate_ratio(events, size, self.rates))

    def log_prior(self, regulariser: Regulariser) -> Array:
        exposure = (discrete.pseudo_counts(self.rates, regulariser) * self.rates).sum()
        events = discrete.log_pseudo_likelihood(self.rates, regulariser)
        return super().log_prior(regulariser) + events - exposure

    def mean(self, inputs: Any = None) -> Array:
        return self.rates

    def draw(self, key: PRNGKeyArray) -> Array:
        return counts.draw_poisson(key, self.rates)

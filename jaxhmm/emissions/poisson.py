"""Poisson emissions: counts."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Positive
from ..numerics import NEGLIGIBLE, kept_open, safe_divide, sum_terms
from ..parameters import replace
from ..rules import Rules
from ..strategy import shortcut, stored
from .base import Emission, Inputs, Observations, Table
from .discrete import (
    count_fault,
    finite_log,
    log_product,
    log_pseudo_likelihood,
    pseudo_counts,
    read_counts,
    sum_by_state,
)
from .independent import (
    ByFeature,
    as_columns,
    check_columns,
    column_means,
    for_each_state,
    sum_features,
    weighted_sums,
)
from .special import deviance, stirling_of_count

# Beyond this rate the terms of `x log(rate) - rate - log x!` cancel too much for float32.
_LARGE_RATE = 64
# JAX's sampler cancels in the same way, so from here on a skewed normal takes its place.
_NEARLY_NORMAL = 1e4


class Poisson(Emission):
    """Independent counts. The prior's `counts` are that many observations of a count of 1.

    Args:
        rates: The mean counts, `(K, D)`, or `(K,)` for one feature.
    """

    rates: ByFeature = eqx.field(converter=as_columns)

    handles_missing: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_columns(self)

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: Any) -> Self:
        return cls(for_each_state(np.maximum(column_means(x, 1), 0.5 / len(x)), num_states, x))

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: Any,
        rng: np.random.Generator,
    ) -> Self:
        """Each state gets about one more event, at the overall rate, so no rate is zero."""
        totals, sizes = (sum_by_state(v, labels, num_states) for v in (x, ~np.isnan(x)))
        overall = np.asarray(cls.broad(x, 1, inputs).rates)
        extra = np.exp(0.25 * rng.standard_normal(totals.shape))
        return cls(((totals + extra) / (sizes + 1 / overall)).astype(x.dtype))

    def constraints(self) -> dict[str, Constraint | None]:
        return {"rates": Positive(or_zero=True)}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        return count_fault(x)

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        counts, present, support = read_counts(x)

        def by_step(terms: Array) -> Array:
            return stored(sum_terms(jnp.positive, 0, stored(terms)))

        def by_product(rates: Array) -> Array:
            own = counts * (1 - jnp.log(jnp.maximum(counts, 1)))
            return log_product([finite_log(rates), -rates], [counts, present]) + by_step(own)

        def by_difference() -> Array:
            return -sum_features(deviance, x, self.rates).T

        table = shortcut(self.rates <= _LARGE_RATE, by_product, by_difference, self.rates)
        return (table + by_step(stirling_of_count(counts) + support)).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> list[ByFeature]:
        return weighted_sums(weights, *read_counts(x)[:2])

    def update(self, statistics: list[ByFeature], rules: Rules) -> Self:
        events, size = (part + pseudo_counts(self.rates, rules) for part in statistics)
        moves = (size > NEGLIGIBLE) & (self.rates > 0)
        return replace(
            self,
            rates=jnp.where(moves, kept_open(safe_divide(events, size), self.rates), self.rates),
        )

    def log_prior(self, rules: Rules) -> Float[Array, ""]:
        exposure = (pseudo_counts(self.rates, rules) * self.rates).sum()
        return super().log_prior(rules) + log_pseudo_likelihood(self.rates, rules) - exposure

    def mean(self, inputs: Array | None = None) -> ByFeature:
        return self.rates

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        rates, (key, normal_key) = self.rates[states], jax.random.split(key)
        noise = jax.random.normal(normal_key, rates.shape, rates.dtype)
        large = jnp.round(rates + jnp.sqrt(rates) * noise + (noise**2 - 1) / 6)
        small = jax.random.poisson(key, jnp.minimum(rates, _NEARLY_NORMAL))
        return jnp.where(rates < _NEARLY_NORMAL, small, large)

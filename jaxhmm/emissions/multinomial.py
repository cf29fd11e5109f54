"""Multinomial emissions: how many of some trials fall in each category."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Simplex
from ..numerics import as_float, normalise_counts, safe_divide
from ..parameters import replace
from ..rules import Rules
from ..strategy import missing, none_missing, shortcut
from .base import Emission, Inputs, Observations, Table
from .discrete import (
    count_fault,
    finite_log,
    log_product,
    log_pseudo_likelihood,
    open_probabilities,
    pseudo_counts,
    read_counts,
    sum_by_state,
)
from .independent import ByFeature, combine, sum_features, weighted_sums
from .special import deviance, stirling_of_count


class Multinomial(Emission):
    """Counts in D categories, given their total, which may differ from step to step.

    Args:
        probs: `(K, D)`, each row summing to 1.
        trials: The total where the data does not show it: in samples, means and frames with
            missing counts. `from_data` fills it in if all complete frames agree.
    """

    probs: ByFeature = eqx.field(converter=as_float)
    trials: int | None = eqx.field(static=True, default=None)

    handles_missing: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.probs.ndim != 2:
            raise ValueError(f"Multinomial: expected `probs` (K, D), not {self.probs.shape}.")
        if self.trials is not None and not (self.trials >= 0 and self.trials % 1 == 0):
            raise ValueError(f"Multinomial: `trials` must be a count or None, not {self.trials}.")

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: Any, trials: int | None = None) -> Self:
        one = cls.from_data(x, np.zeros(len(x), int), 1, inputs, np.random.default_rng(0), trials)
        return cls(np.repeat(np.asarray(one.probs), num_states, 0), one.trials)

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: Any,
        rng: np.random.Generator,
        trials: int | None = None,
    ) -> Self:
        totals = x.sum(1, np.float64)
        totals = totals[totals >= 0]
        if trials is None and len(totals) and totals.min() == totals.max():
            trials = int(totals[0])
        probs = open_probabilities(sum_by_state(x, labels, num_states), rng)
        return cls(probs.astype(x.dtype), trials)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"probs": Simplex()}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        partial = np.nansum(x[np.isnan(x).any(1)], 1)
        if len(partial) and self.trials is None:
            return "a frame with missing counts, whose total Multinomial needs as `trials`"
        if len(partial) and partial.max() > self.trials:
            return f"a frame with missing counts whose others exceed the {self.trials} trials"
        return count_fault(x)

    def _rest(self, x: Observations, counts: Array) -> tuple[Array, Array]:
        """The missing categories as one: its count `(N,)` and its probabilities `(K, N)`."""
        gaps = missing(x.T)
        rest = (jnp.nan if self.trials is None else self.trials) - counts.sum(0)
        share = combine([self.probs], [gaps.astype(x.dtype)])
        return jnp.where(gaps.any(0), rest, 0), share

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        counts, _, support = read_counts(x)
        known = counts.sum(0)

        def by_product(probs: Array) -> Array:
            own = (counts * jnp.log(jnp.maximum(counts, 1) / jnp.maximum(known, 1))).sum(0)
            return log_product([finite_log(probs)], [counts]) - (own + stirling_of_count(known))

        def by_difference() -> Array:
            # Independent Poisson counts, conditioned on their total.
            rest, share = self._rest(x, counts)
            total = known + rest
            table = -sum_features(lambda x, p: deviance(x, total * p), x, self.probs).T
            table += stirling_of_count(rest) - stirling_of_count(total)
            return jnp.where(rest < 0, -jnp.inf, table - deviance(rest, total * share))

        small = (known.max() <= max(16 * x.shape[1], 256)) & none_missing(x)
        table = shortcut(small, by_product, by_difference, self.probs)
        return (table + (stirling_of_count(counts) + support).sum(0)).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> ByFeature:
        counts = read_counts(x).values
        (seen,) = weighted_sums(weights, counts)

        def with_unseen() -> ByFeature:
            ratios = safe_divide(*self._rest(x, counts)).T
            return seen + self.probs * weighted_sums(weights * ratios, missing(x.T))[0]

        return shortcut(none_missing(x), lambda: seen, with_unseen)

    def update(self, statistics: ByFeature, rules: Rules) -> Self:
        counts = jnp.where(self.probs > 0, statistics, 0) + pseudo_counts(self.probs, rules)
        return replace(self, probs=normalise_counts(counts, self.probs))

    def log_prior(self, rules: Rules) -> Float[Array, ""]:
        return super().log_prior(rules) + log_pseudo_likelihood(self.probs, rules)

    def _total(self) -> int:
        if self.trials is None:
            raise ValueError("Multinomial needs `trials`, the total of a frame, to predict one.")
        return self.trials

    def mean(self, inputs: Array | None = None) -> ByFeature:
        return self._total() * self.probs

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        return jax.random.multinomial(
            key, self._total(), self.probs[states], dtype=self.probs.dtype
        )

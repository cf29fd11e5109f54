"""Multinomial emissions: how many of some trials fall in each category."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Simplex
from ..numerics import as_float, einsum, normalise_counts, safe_divide, safe_log, weighted_log
from ..parameters import replace
from ..rules import Rules
from ..strategy import shortcut
from .base import Emission, Inputs, Observations, Table
from .discrete import (
    count_fault,
    log_powers,
    log_pseudo_likelihood,
    open_probabilities,
    pseudo_counts,
    read_counts,
    sum_by_state,
)
from .independent import ByFeature, sum_features
from .special import deviance, stirling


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

    def _rest(self, x: Observations, counts: Observations) -> tuple[Array, Table]:
        """The missing categories as one: its count `(N, 1)` and its probability in each state."""
        missing, known = jnp.isnan(x), counts.sum(1, keepdims=True)
        rest = (jnp.nan if self.trials is None else self.trials) - known
        share = einsum("nd,kd->nk", missing.astype(x.dtype), self.probs)
        return jnp.where(missing.any(1, keepdims=True), rest, 0), share

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        counts, _, valid = read_counts(x)
        known = counts.sum(1, keepdims=True)

        def by_product() -> Table:
            own = weighted_log(counts, safe_log(safe_divide(counts, known))).sum(1, keepdims=True)
            return log_powers(counts, self.probs) - (own + stirling(known))

        def by_difference() -> Table:
            # Independent Poisson counts, conditioned on their total.
            rest, share = self._rest(x, counts)
            total = known + rest
            table = -sum_features(lambda x, p: deviance(x, total[:, 0] * p), x, self.probs)
            table += stirling(rest) - deviance(rest, total * share) - stirling(total)
            return jnp.where(rest < 0, -jnp.inf, table)

        small = (known <= max(16 * x.shape[1], 256)) & ~jnp.isnan(x)
        table = shortcut(small, by_product, by_difference)
        return jnp.where(valid, table + stirling(counts).sum(1, keepdims=True), -jnp.inf)

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> ByFeature:
        counts = read_counts(x)[0]
        seen = einsum("nk,nd->kd", weights, counts)
        if self.trials is None:
            return seen
        rest, share = self._rest(x, counts)
        unseen = einsum("nk,nd->kd", weights * safe_divide(rest, share), jnp.isnan(x))
        return seen + unseen * self.probs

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

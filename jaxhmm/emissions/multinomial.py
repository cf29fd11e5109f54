"""Multinomial emissions: how many of some trials fall in each category."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Simplex
from ..core.priors import Regulariser
from ..kernels.arithmetic import normalise_counts
from ..kernels.arrays import as_float
from ..kernels.counts import (
    count_categories,
    multinomial_table,
)
from ..kernels.expansions import Observations, Table
from ..kernels.features import ByFeature
from ..kernels.trees import replace
from .base import Emission, Inputs
from .discrete import (
    count_fault,
    log_pseudo_likelihood,
    open_probabilities,
    pseudo_counts,
    sum_by_state,
)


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
    selectable: ClassVar[bool] = True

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
        probs = open_probabilities(sum_by_state(np.fmax(x, 0), labels, num_states), rng)
        return cls(probs.astype(x.dtype), trials)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"probs": Simplex()}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        partial = np.nansum(x[np.isnan(x).any(1)], 1)
        if len(partial) and self.trials is None:
            return "a frame with missing counts, whose total Multinomial needs as `trials`"
        if len(partial) and partial.max() > (self.trials or 0):
            return f"a frame with missing counts whose others exceed the {self.trials} trials"
        return count_fault(x)

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        return multinomial_table(self.probs, self.trials, x)

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> ByFeature:
        return count_categories(self.probs, self.trials, x, weights)

    def update(self, statistics: ByFeature, regulariser: Regulariser) -> Self:
        counts = jnp.where(self.probs > 0, statistics, 0) + pseudo_counts(self.probs, regulariser)
        return replace(self, probs=normalise_counts(counts, self.probs))

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        return super().log_prior(regulariser) + log_pseudo_likelihood(self.probs, regulariser)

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

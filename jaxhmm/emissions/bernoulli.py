"""Bernoulli emissions: features that are 0 or 1."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint
from ..numerics import normalise_counts
from ..parameters import replace
from ..rules import Rules
from .base import Emission, Inputs, Observations, Table
from .discrete import (
    finite_log,
    first_invalid,
    log_product,
    log_pseudo_likelihood,
    open_probabilities,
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
    weighted_sums,
)


class Probability(Constraint):
    """Numbers from 0 to 1, of which both ends are structural."""

    def fault(self, value: np.ndarray) -> str | None:
        outside = value[(value < 0) | (value > 1)]
        return f"must be from 0 to 1, but holds {outside[0]:g}" if outside.size else None

    def free(self, value: Array) -> Array:
        value = jnp.where((value > 0) & (value < 1), value, 0.5)
        return jnp.log(value) - jnp.log1p(-value)

    def bind(self, free: Array, original: Array) -> Array:
        inside = _short_of_one(jax.nn.sigmoid(jnp.maximum(free, -60)))
        return jnp.where((original > 0) & (original < 1), inside, original)

    def count(self, value: np.ndarray) -> int:
        return int(((value > 0) & (value < 1)).sum())


def _short_of_one(probs: Array) -> Array:
    """Rounding to 1 would rule out a zero for good."""
    return jnp.minimum(probs, 1 - jnp.finfo(probs.dtype).epsneg)


class Bernoulli(Emission):
    """Independent features that are each 0 or 1.

    Args:
        probs: The probability of a 1, `(K, D)`, or `(K,)` for one feature.
    """

    probs: ByFeature = eqx.field(converter=as_columns)

    handles_missing: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_columns(self)

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: Any) -> Self:
        share = (column_means(x, 0.5).clip(0, 1) * len(x) + 0.5) / (len(x) + 1)
        return cls(for_each_state(share, num_states, x))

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

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        ones, present, support = read_counts(x, 1)
        logs = [finite_log(self.probs), finite_log(1 - self.probs)]
        return (log_product(logs, [ones, present - ones]) + support.sum(0)).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Array:
        ones, present, _ = read_counts(x, 1)
        return jnp.stack(weighted_sums(weights, ones, present - ones), -1)

    def update(self, statistics: Array, rules: Rules) -> Self:
        outcomes = self._outcomes
        counts = jnp.where(outcomes > 0, statistics, 0) + pseudo_counts(outcomes, rules)
        probs = normalise_counts(counts, outcomes)[..., 0]
        return replace(self, probs=jnp.where(outcomes[..., 1] > 0, _short_of_one(probs), probs))

    def log_prior(self, rules: Rules) -> Float[Array, ""]:
        return super().log_prior(rules) + log_pseudo_likelihood(self._outcomes, rules)

    def mean(self, inputs: Array | None = None) -> ByFeature:
        return self.probs

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        return jax.random.bernoulli(key, self.probs[states]).astype(jnp.int32)

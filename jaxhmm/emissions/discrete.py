"""What the families of symbols and counts share."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ..numerics import safe_log, weighted_log
from ..rules import Rules
from ..strategy import complete
from .base import Observations, as_features
from .independent import ByFeature, Columns, combine

# Stands in for log 0 inside a product, where a count of zero must cancel it.
_NEVER = -1e30


def is_count(x: Any, most: float = np.inf) -> Any:
    """Whether each value is a whole number from 0 to `most`."""
    return (x >= 0) & (x <= most) & (x == x.round())


def first_invalid(x: np.ndarray, most: float = np.inf) -> float | None:
    """The first value that is neither missing nor a whole number from 0 to `most`."""
    invalid = ~is_count(x, most) & ~np.isnan(x)
    return float(x[invalid][0]) if invalid.any() else None


def count_fault(x: np.ndarray) -> str | None:
    """Why `x` does not hold counts, as a phrase; or None."""
    value = first_invalid(x)
    return None if value is None else f"the count {value:g}, which is not a whole number from 0 up"


class Counts(NamedTuple):
    """Observations as counts.

    Attributes:
        values: The counts, and zero where missing or invalid.
        present: One where there is a valid count, and otherwise zero.
        support: `-inf` where a value is invalid, and otherwise zero.
    """

    values: Columns
    present: Columns
    support: Columns


def read_counts(x: Observations, most: float = np.inf) -> Counts:
    """Sort the observations into counts from 0 to `most`, missing values and invalid ones."""
    x = as_features(x)
    if complete.value:
        return Counts(x, jnp.ones_like(x), jnp.zeros_like(x))
    usable = is_count(x, most)
    support = jnp.where(usable | jnp.isnan(x), jnp.zeros_like(x), -jnp.inf)
    return Counts(jnp.where(usable, x, 0), usable.astype(x.dtype), support)


def finite_log(probs: Array) -> Array:
    """Logarithms for `log_product`, in which a count of zero cancels that of zero."""
    return jnp.maximum(safe_log(probs), _NEVER)


def log_product(logs: list[ByFeature], counts: list[Columns]) -> Array:
    """Counts times logs, `(K, N)`; it is `-inf` where a probability of zero has a count."""
    table = combine(logs, counts)
    return jnp.where(table < _NEVER / 2, -jnp.inf, table)


def pseudo_counts(values: Array, rules: Rules) -> Array:
    """The prior's count for each outcome, but none where `values` rules it out."""
    return jnp.where(values > 0, rules.prior.counts, 0).astype(values.dtype)


def log_pseudo_likelihood(values: Array, rules: Rules) -> Float[Array, ""]:
    """The log-probability of the prior's counts."""
    return weighted_log(pseudo_counts(values, rules), safe_log(values)).sum()


def sum_by_state(
    values: np.ndarray, labels: Int[np.ndarray, " observations"], num_states: int
) -> Float[np.ndarray, "states features"]:
    """The sum of each state's rows, with missing and negative values as zero."""
    return np.stack([np.bincount(labels, np.fmax(v, 0), num_states) for v in values.T], 1)


def open_probabilities(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Starting probabilities on the last axis from each state's counts, none of them zero.

    EM can neither revive a zero nor part two equal states, so each state is blended with a
    perturbed copy of the frequencies over all states.
    """
    overall = (counts.sum(0) + 0.5) * np.exp(0.5 * rng.standard_normal(counts.shape))
    strength = 1 + 0.1 * counts.sum(-1, keepdims=True)
    blended = counts + strength * overall / overall.sum(-1, keepdims=True)
    return blended / blended.sum(-1, keepdims=True)

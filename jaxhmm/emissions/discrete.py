"""What the families of symbols and counts share."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from ..core.priors import Regulariser
from ..kernels.arithmetic import safe_log, weighted_log
from ..kernels.counts import is_count


def first_invalid(x: np.ndarray, most: float = np.inf) -> float | None:
    """The first value that is neither missing nor a whole number from 0 to `most`."""
    invalid = ~is_count(x, most) & ~np.isnan(x)
    return float(x[invalid][0]) if invalid.any() else None


def count_fault(x: np.ndarray) -> str | None:
    """Why `x` does not hold counts, as a phrase; or None."""
    value = first_invalid(x)
    return None if value is None else f"the count {value:g}, which is not a whole number from 0 up"


def pseudo_counts(values: Array, regulariser: Regulariser) -> Array:
    """The prior's count for each outcome, but none where `values` rules it out."""
    return jnp.where(values > 0, regulariser.prior.counts, 0).astype(values.dtype)


def log_pseudo_likelihood(values: Array, regulariser: Regulariser) -> Float[Array, ""]:
    """The log-probability of the prior's counts."""
    return weighted_log(pseudo_counts(values, regulariser), safe_log(values)).sum()


def sum_by_state(
    values: np.ndarray, labels: Int[np.ndarray, " observations"], num_states: int
) -> Float[np.ndarray, "states features"]:
    """The sum of each state's rows, with missing values as zero."""
    return np.stack([np.bincount(labels, np.nan_to_num(v), num_states) for v in values.T], 1)


def open_probabilities(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Starting probabilities on the last axis from each state's counts, none of them zero.

    EM can neither revive a zero nor part two equal states, so each state is blended with a
    perturbed copy of the frequencies over all states.
    """
    overall = (counts.sum(0) + 0.5) * np.exp(0.5 * rng.standard_normal(counts.shape))
    strength = 1 + 0.1 * counts.sum(-1, keepdims=True)
    blended = counts + strength * overall / overall.sum(-1, keepdims=True)
    return blended / blended.sum(-1, keepdims=True)

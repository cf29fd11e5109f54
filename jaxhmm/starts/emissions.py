"""Fitting a family's states to a first guess at which rows are theirs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from ..core.priors import Regulariser
from ..emissions.base import Emission
from ..emissions.discrete import sum_by_state
from ..emissions.floors import variance_floor
from ..emissions.independent import column_means
from .clusters import gather, kmeans, standardise


def fit_to_labels[E: Emission](start: E, x: np.ndarray, labels: np.ndarray, inputs: Any) -> E:
    """`start` after a few M-steps in which each state has the rows with its label."""
    rows, used = gather(labels, start.num_states, max(2**16 // start.num_states, 512))
    picked, regulariser = (
        None if inputs is None else inputs[rows],
        Regulariser(start.variance_floor(x)),
    )
    return _fit_states(start, x[rows], used.astype(x.dtype), picked, regulariser)


@jax.jit
def _fit_states(start: Any, x: Array, weights: Array, inputs: Any, regulariser: Regulariser) -> Any:
    def improve(emission: Emission, _: None) -> tuple[Emission, None]:
        def of_state(state: Array, x: Array, weights: Array, inputs: Array | None) -> PyTree:
            alone = emission.take(state[None]).statistics(x, weights[:, None], inputs)
            return jax.tree.map(lambda leaf: leaf[0], alone)

        statistics = jax.vmap(of_state)(jnp.arange(len(x)), x, weights, inputs)
        return emission.update(statistics, regulariser), None

    # Some families only approach the optimum.
    return lax.scan(improve, start, length=3)[0]


def state_moments(
    x: np.ndarray, labels: np.ndarray, num_states: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each state's rows, `(K, D)`.

    Each state gets one more row, between the overall mean and a random row. So none starts at the
    edge of the data, and states with no rows of their own differ.
    """
    present, overall = ~np.isnan(x), column_means(x, 1)
    gaps = np.where(present, x - overall, 0)
    spread = np.maximum(column_means(np.where(present, gaps**2, np.nan), 1), variance_floor(x))
    extra = gaps[rng.integers(len(x), size=num_states)] * rng.uniform(0, 0.5, (num_states, 1))
    counts = sum_by_state(present, labels, num_states) + 1
    means = (sum_by_state(gaps, labels, num_states) + extra) / counts
    squares = sum_by_state(np.where(present, gaps - means[labels], 0) ** 2, labels, num_states)
    return (overall + means).astype(x.dtype), ((squares + spread) / counts).astype(x.dtype)


def start_mixture(
    x: np.ndarray,
    labels: np.ndarray,
    num_states: int,
    num_components: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Split each state's rows by k-means: the components' weights, and each row's component."""
    if num_components < 1:
        raise ValueError(f"`num_components` must be at least 1, not {num_components}.")
    rows, used = gather(labels, num_states, max(2**13 // num_states, 64 * num_components))
    points = standardise(x)
    centres = kmeans(points[rows], used, num_components, rng)[0]
    gaps = [((points - own[labels]) ** 2).sum(1) for own in centres.swapaxes(0, 1)]
    labels = labels * num_components + np.argmin(gaps, 0)
    counts = 1 + np.bincount(labels, minlength=num_states * num_components).reshape(num_states, -1)
    return (counts / counts.sum(1, keepdims=True)).astype(x.dtype), labels

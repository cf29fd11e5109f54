"""Different first guesses at the state of each step, for a chain in which any move is allowed.

K-means on the observations finds states that lie apart. It misses those that overlap, that differ
only in spread, or that hide behind noisy features, and it means nothing for symbols. So other
guesses cluster the directions in which one step predicts the next: given the states, steps are
independent, so all that is left in those directions is due to the states.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from ..core.example import Example
from ..kernels.linalg import principal_axes
from .clusters import closest, kmeans, standardise

type Columns = Float[np.ndarray, "steps columns"]

_MOST_TRAITS = 128
_MOST_SYMBOLS = 64


def labellings(
    rows: Example, count: int, rng: np.random.Generator
) -> Iterator[Int[np.ndarray, " steps"]]:
    """Labels for consecutive rows, without end. The first are the best of a few k-means runs."""
    points, observed = standardise(rows.x), ~np.isnan(rows.x).all(1)
    label = functools.partial(_cluster, observed=observed, known=rows.states, count=count, rng=rng)
    yield label(points, runs=max(min(4, 64 // count), 1))
    chosen = points[:, rng.permutation(points.shape[1])[:_MOST_TRAITS]]
    lasting = _predictive(_traits(chosen, rows.inputs, rng), count)
    # Ranks are blind to outliers, and suit states whose sizes differ by orders of magnitude.
    plain = itertools.cycle([_ranks(chosen), points])
    for width in itertools.cycle([5, 1, 11, 3, 25]):
        yield label(_smooth(lasting, width))
        yield label(_smooth(next(plain), width // 4 * 2 + 1))
        # Weighting the directions at random gives the fainter ones their turn.
        yield label(_smooth(standardise(lasting), width) * rng.exponential(size=lasting.shape[1]))


def _ranks(points: Columns) -> Columns:
    """Each value's standardised rank in its column; ties share theirs."""

    def ranked(column: np.ndarray) -> np.ndarray:
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - counts / 2)[places]

    return standardise(np.array([ranked(column) for column in points.T]).T)


def _traits(
    points: Columns, inputs: Float[np.ndarray, "steps inputs"] | None, rng: np.random.Generator
) -> Float[np.ndarray, "steps new"]:
    """Functions of a step whose means tell states apart, whatever their family."""
    points, ranks = points.clip(-4, 4), _ranks(points)
    others = points if inputs is None else standardise(inputs).clip(-4, 4)
    pairs = np.argwhere(np.tri(points.shape[1], others.shape[1], -1) + (inputs is not None))
    left, right = pairs[rng.permutation(len(pairs))[: _MOST_TRAITS // 8]].T
    traits = [*points.T, *(points[:, left] * others[:, right]).T]
    for column in ranks.T:
        if len(traits) >= _MOST_TRAITS:
            break
        values, counts = np.unique(column, return_counts=True)
        if len(values) <= _MOST_SYMBOLS // points.shape[1]:
            traits += [column == value for value in values[counts > 2]]
        else:
            knots = np.linspace(-2, 2, 2 + max(8 // points.shape[1], 3))[1:-1]
            traits += [np.abs(column - knot) for knot in knots]
    return standardise(np.array(traits, float).T)


def _predictive(traits: Columns, count: int) -> Float[np.ndarray, "steps new"]:
    """The canonical variates between neighbouring steps, each scaled by its correlation."""
    white = traits @ principal_axes(traits.T @ traits / len(traits), 0.01)[1]
    lagged = white[:-1].T @ white[1:] / len(white)
    strengths, directions = np.linalg.eigh(lagged @ lagged.T + lagged.T @ lagged)
    top = slice(-max(count - 1, 1), None)
    return white @ (directions[:, top] * np.abs(strengths[top]) ** 0.25)


def _smooth(points: Columns, width: int) -> Columns:
    """The mean over an odd number of steps around each."""
    sums = np.cumsum(np.pad(points, [(width // 2 + 1, width // 2), (0, 0)], mode="edge"), 0)
    return (sums[width:] - sums[:-width]) / width


def _cluster(
    points: Columns,
    observed: np.ndarray,
    known: np.ndarray | None,
    count: int,
    rng: np.random.Generator,
    runs: int = 1,
) -> np.ndarray:
    """A state for each row: the known one, or else by k-means."""
    sample = points[rng.permutation(np.flatnonzero(observed))[: max(1024, 32 * count)]]
    copies = np.broadcast_to(sample, (runs, *sample.shape))
    centres, inertia = kmeans(copies, np.ones(copies.shape[:2], bool), count, rng)
    centres = centres[inertia.argmin()]
    if known is not None:
        centres = _anchor(centres, points, known)
    labels = closest(points[None], centres[None])[0]
    return labels if known is None else np.where(known < 0, labels, known)


def _anchor(centres: np.ndarray, points: Columns, known: np.ndarray) -> np.ndarray:
    """Give each state that is known somewhere its rows' mean, and the others spare centres."""
    spare, anchored = list(centres), {}
    for state in np.unique(known[(known >= 0) & (known < len(centres))]):
        anchored[state] = points[known == state].mean(0)
        spare.pop(int(np.argmin([((centre - anchored[state]) ** 2).sum() for centre in spare])))
    return np.array([anchored[k] if k in anchored else spare.pop() for k in range(len(centres))])

"""Splitting observations into groups on the host, to give a fit somewhere to start."""

import numpy as np
from jaxtyping import Bool, Float, Int

type Centres = Float[np.ndarray, "groups centres features"]
type Points = Float[np.ndarray, "groups points features"]


def standardise(x: np.ndarray) -> np.ndarray:
    """Each feature with mean 0 and variance 1, and missing values at the mean."""
    present = ~np.isnan(x)
    counts = np.maximum(present.sum(0), 1)
    centred = np.where(present, x - np.nansum(x, 0, np.float64) / counts, 0)
    scales = np.sqrt((centred**2).sum(0) / counts)
    return centred / np.where(scales > 0, scales, 1)


def gather(
    labels: Int[np.ndarray, " observations"], groups: int, limit: int
) -> tuple[Int[np.ndarray, "groups points"], Bool[np.ndarray, "groups points"]]:
    """The rows of each group, evenly thinned to at most `limit`, and which are not padding."""
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=groups)
    size = min(max(1 << int(counts.max() - 1).bit_length(), 64), limit)
    slots, kept = np.arange(size), np.minimum(counts, size)[:, None]
    offsets = np.minimum(slots, kept - 1) * counts[:, None] // np.maximum(kept, 1)
    rows = (np.cumsum(counts) - counts)[:, None] + offsets
    return order[np.clip(rows, 0, len(order) - 1)], slots < kept


def _distances(points: Points, centres: Centres) -> Float[np.ndarray, "groups centres points"]:
    """The squared distance from each centre to each point."""
    cross = centres @ points.swapaxes(1, 2)
    norms = np.einsum("gpd,gpd->gp", points, points)[:, None] + (centres**2).sum(-1)[..., None]
    return np.maximum(norms - 2 * cross, 0)


def closest(points: Points, centres: Centres) -> Int[np.ndarray, "groups points"]:
    """The nearest centre to each point."""
    return (points @ centres.swapaxes(1, 2) - (centres**2).sum(-1)[:, None] / 2).argmax(-1)


def kmeans(
    points: Points, used: Bool[np.ndarray, "groups points"], count: int, rng: np.random.Generator
) -> tuple[Centres, Float[np.ndarray, " groups"]]:
    """Greedy k-means++ and Lloyd's iterations on each group: its centres and its inertia."""
    groups = np.arange(len(points))

    def draw(weights: np.ndarray, draws: int) -> Centres:
        totals = np.cumsum(weights, 1)
        marks = rng.random((len(points), draws)) * totals[:, -1:]
        return points[groups[:, None], (totals[:, None] < marks[..., None]).sum(-1)]

    centres = draw(used, 1)
    nearest = _distances(points, centres)[:, 0] * used
    for _ in range(count - 1):
        trials = draw(nearest, 2 + int(np.log(count)))
        outcomes = np.minimum(_distances(points, trials), nearest[:, None])
        best = outcomes.sum(-1).argmin(1)
        centres = np.concatenate([centres, trials[groups, best][:, None]], 1)
        nearest = outcomes[groups, best]
    labels = None
    for _ in range(20):
        previous, labels = labels, closest(points, centres)
        if previous is not None and (previous == labels).all():
            break
        members = ((labels[:, None] == np.arange(count)[:, None]) & used[:, None]).astype(float)
        sizes = members.sum(-1, keepdims=True)
        centres = np.where(sizes > 0, members @ points / np.maximum(sizes, 1), centres)
    return centres, (_distances(points, centres).min(1) * used).sum(1)

"""Judging a detector against labelled boxes, each `(left, top, right, bottom)`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from .boxes import Detection

Box = Sequence[float]


class ROC(NamedTuple):
    """The share of false and of true trials that reach each threshold, from the highest down."""

    false_rates: Float[np.ndarray, " points"]
    hit_rates: Float[np.ndarray, " points"]
    thresholds: Float[np.ndarray, " points"]

    def false_rate_at(self, hit_rate: float) -> float:
        """The least false rate at which at least this share of the true trials pass."""
        if not 0 <= hit_rate <= 1:
            raise ValueError(f"`hit_rate` must be a fraction from 0 to 1, not {hit_rate}.")
        return float(self.false_rates[np.searchsorted(self.hit_rates, hit_rate)])


def hit_rank(detections: Sequence[Detection], box: Box) -> float:
    """The place, from 1, of the first detection centred inside `box`; infinity if none is.

    So `hit_rank(found, box) <= k` says whether there is a hit among the first k.
    """
    left, top, right, bottom = _checked(box)
    for rank, found in enumerate(detections, 1):
        if (
            left <= found.x + found.width / 2 <= right
            and top <= found.y + found.height / 2 <= bottom
        ):
            return rank
    return np.inf


def window_trials(
    scores: Float[np.ndarray, "rows columns"], size: tuple[int, int], box: Box
) -> tuple[float, Float[np.ndarray, " windows"]]:
    """Split a score map of windows of `size` into the best centred in `box`, and all outside it."""
    left, top, right, bottom = _checked(box)
    y, x = np.arange(scores.shape[0]) + size[0] / 2, np.arange(scores.shape[1]) + size[1] / 2
    inside = np.outer((top <= y) & (y <= bottom), (left <= x) & (x <= right))
    if not inside.any():
        raise ValueError(f"No window of the score map is centred inside the box {tuple(box)}.")
    return float(scores[inside].max()), scores[~inside]


def roc_curve(true_scores: ArrayLike, false_scores: ArrayLike) -> ROC:
    """The ROC curve of trials that should pass and trials that should not, by its corners."""
    true, false = np.sort(true_scores, axis=None), np.sort(false_scores, axis=None)
    if not (true.size and false.size) or np.isnan(true[-1] + false[-1]):
        raise ValueError(
            f"Expected some scores of each kind and no NaN, but got {true.size} true and "
            f"{false.size} false."
        )
    levels = np.r_[true, np.nextafter(true, np.inf), -np.inf, np.inf]
    thresholds = np.unique(levels)[::-1]
    false_rates, hit_rates = (
        (len(s) - np.searchsorted(s, thresholds)) / len(s) for s in (false, true)
    )
    return ROC(false_rates, hit_rates, thresholds)


def _checked(box: Box) -> Box:
    if len(box) != 4 or not (box[0] < box[2] and box[1] < box[3]):
        raise ValueError(f"Expected a box as (left, top, right, bottom), but got {tuple(box)}.")
    return box

"""Detections, and how a field of scores is thinned to a few of them."""

import dataclasses

import numpy as np
from jaxtyping import Int, Real


@dataclasses.dataclass(frozen=True)
class Detection:
    """One place where the example was found, in the scene's pixels.

    Attributes:
        x: The box's left edge.
        y: Its top edge.
        score: Higher is better; see `Detector` for the units.
        scale: Its size in the scene over the example's.
        mirrored: Whether it is the example's mirror image.
    """

    x: int
    y: int
    width: int
    height: int
    score: float
    scale: float = 1.0
    mirrored: bool = False

    @property
    def box(self) -> tuple[int, int, int, int]:
        """`(left, top, right, bottom)`, as Pillow's `crop` takes it."""
        return self.x, self.y, self.x + self.width, self.y + self.height


def local_maxima(
    scores: Real[np.ndarray, "rows columns"], reach: int
) -> Int[np.ndarray, "peaks 2"]:
    """Where a score is the best within `reach`. A plateau counts once, at its top left."""
    padded = np.pad(scores, reach, constant_values=-np.inf)
    rows, columns = scores.shape
    across = padded[:, :columns]
    for shift in range(1, 2 * reach + 1):
        across = np.maximum(across, padded[:, shift : shift + columns])
    best = scores > padded[reach:-reach, reach - 1 : reach - 1 + columns]
    best &= scores > padded[reach - 1 : reach - 1 + rows, reach:-reach]
    for shift in range(2 * reach + 1):
        best &= scores >= across[shift : shift + rows]
    return np.stack(np.divmod(np.flatnonzero(best), columns), 1)


def suppress(
    boxes: Real[np.ndarray, "boxes 4"],
    scores: Real[np.ndarray, " boxes"],
    overlap: float,
    most: float,
) -> list[int]:
    """Indices of up to `most` boxes `(x, y, width, height)`, best first, without near repeats.

    A box is dropped if it shares more than `overlap` of the smaller one's area with a better one.
    """
    order = np.argsort(-scores, kind="stable")
    x, y, width, height = boxes[order].T
    right, bottom, area = x + width, y + height, width * height
    alive, kept = np.ones(len(order), bool), []
    by_row = np.argsort(y)
    tops, tallest = y[by_row], height.max(initial=0)
    for n, index in enumerate(order):
        if len(kept) >= most:
            break
        if alive[n]:
            kept.append(int(index))
            near = by_row[slice(*np.searchsorted(tops, [y[n] - tallest, bottom[n]]))]
            across = np.minimum(right[near], right[n]) - np.maximum(x[near], x[n])
            down = np.minimum(bottom[near], bottom[n]) - np.maximum(y[near], y[n])
            shared = np.maximum(across, 0) * np.maximum(down, 0)
            alive[near[shared > overlap * np.minimum(area[near], area[n])]] = False
    return kept

"""Scanning views in tiles of one size, and the cascade from rough scores to exact ones."""

import abc
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int

from ...run.progress import progress_bar
from ...run.runner import Runner
from .boxes import Detection, local_maxima, suppress
from .views import Pair, View

type Scores = Float[np.ndarray, "rows columns"]

_FIRST_ROUND = 48


class Scan(abc.ABC):
    """One detector's scores on one view.

    Attributes:
        tile: The rows and columns of windows scored at once. It is the same for every scene, so
            memory is bounded and compiled code is reused.
        rough_step: The distance between the windows that `rough` scores.
    """

    view: View
    tile: Pair
    rough_step: int = 1

    @abc.abstractmethod
    def exact(self, top: int, left: int) -> Scores:
        """The score of each window in the tile with this corner."""

    def rough(self, top: int, left: int) -> Scores:
        """Cheap scores that peak about where the exact ones do."""
        return self.exact(top, left)

    def rescore(
        self, corners: Int[np.ndarray, "peaks 2"], scores: Float[np.ndarray, " peaks"]
    ) -> tuple[np.ndarray, Float[np.ndarray, " peaks"]]:
        """The best window near each peak of the rough scores, and its exact score."""
        return corners, scores

    def corners(self) -> list[tuple[int, ...]]:
        """The corner of each tile."""
        return list(itertools.product(*map(range, (0, 0), self.view.positions, self.tile)))

    def peaks(self, top: int, left: int) -> tuple[np.ndarray, np.ndarray]:
        """The corners and rough scores of the windows that stand out in one tile."""
        rows, columns = -((np.array([top, left]) - self.view.positions) // self.rough_step)
        scores = self.rough(top, left)[:rows, :columns]
        peaks = local_maxima(scores, reach=2)
        return peaks * self.rough_step + (top, left), scores[tuple(peaks.T)]


def score_map(scan: Scan) -> Scores:
    """The exact score of every window."""
    scores, corners = np.empty(scan.view.positions, np.float32), scan.corners()

    def fill(index: int) -> None:
        top, left = corners[index]
        part = scores[top : top + scan.tile[0], left : left + scan.tile[1]]
        part[:] = scan.exact(top, left)[: part.shape[0], : part.shape[1]]

    _for_each_tile(fill, len(corners))
    return scores


def best_windows(
    scans: Sequence[Scan], top: float, threshold: float, overlap: float
) -> list[Detection]:
    """Rescore the rough peaks of all views, best first, until a whole round adds nothing."""
    tiles = [(n, corner) for n, scan in enumerate(scans) for corner in scan.corners()]
    peaks = _for_each_tile(lambda i: scans[tiles[i][0]].peaks(*tiles[i][1]), len(tiles))
    owners = np.repeat([n for n, _ in tiles], [len(scores) for _, scores in peaks])
    corners, rough = map(np.concatenate, zip(*peaks, strict=True))
    order = np.argsort(-rough, kind="stable")

    # A plain patch fits equally at many sizes; the one nearest the example's own then wins.
    handicaps = np.array([1e-3 * abs(np.log(scan.view.scale)) for scan in scans])
    found, kept = np.empty((0, 6)), []  # x, y, width, height, score, owner
    while len(found) < len(order):
        batch = order[len(found) : len(found) + max(len(found), _FIRST_ROUND)]
        earlier = len(found)
        for owner in np.unique(owners[batch]):
            own = batch[owners[batch] == owner]
            moved, scores = scans[owner].rescore(corners[own], rough[own])
            rows = np.column_stack([scans[owner].view.boxes(moved), scores, owners[own]])
            found = np.concatenate([found, rows])
        merits = found[:, 4] - handicaps[found[:, 5].astype(int)]
        kept = [n for n in suppress(found[:, :4], merits, overlap, top) if found[n, 4] >= threshold]
        kept.sort(key=lambda n: -found[n, 4])
        to_beat = found[kept[-1], 4] if len(kept) >= top else threshold
        if earlier and found[earlier:, 4].max() < to_beat:
            break

    def describe(row: np.ndarray) -> Detection:
        view, (x, y, width, height) = scans[int(row[5])].view, map(int, row[:4])
        return Detection(x, y, width, height, float(row[4]), view.scale, view.mirrored)

    return [describe(found[n]) for n in kept]


def _for_each_tile(job: Callable, count: int) -> list:
    with progress_bar(count, "Searching") as bar:

        def run(index: int) -> object:
            result = job(index)
            bar.update()
            return result

        return list(Runner().map(run, count))

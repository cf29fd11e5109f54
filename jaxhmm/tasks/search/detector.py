"""What every detector offers: `find` and `score_map`."""

import abc
import math
import numbers
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from ...images.reading import as_pixels
from .boxes import Detection
from .scan import Scan, best_windows, score_map
from .views import Pair, View

SCALES = tuple(2 ** (step / 4) for step in range(-4, 5))
# Smaller than this on its shorter side, in pixels, nothing can be recognised.
_SMALLEST = 8
_MAX_VIEW_PIXELS = 10**9


class Detector(eqx.Module):
    """Finds an example in scenes. `fit_detector` makes one.

    By default a score is a share of the example's own evidence against the scene's background:
    1 for an exact copy and near 0 for something unrelated, in any scene. The "hymel" preset's
    scores are log-likelihoods.

    Attributes:
        size: The example's `(height, width)`.
        window: The size to which the example, and so each scene, is resampled for scoring.
    """

    size: Pair = eqx.field(static=True)
    window: Pair = eqx.field(static=True)

    @abc.abstractmethod
    def scan(self, view: View) -> Scan:
        """Prepare to score one view of a scene."""

    def find(
        self,
        scene: Any,
        top: int | None = None,
        *,
        threshold: float | None = None,
        scales: float | Sequence[float] | None = None,
        mirror: bool = False,
        overlap: float = 0.4,
    ) -> list[Detection]:
        """The places in `scene` most like the example, best first.

        Args:
            scene: An array, a Pillow image or a path.
            top: The most to return. By default 5, or all that reach `threshold` if it is given.
            threshold: The least score to return.
            scales: Sizes to try, each the size in the scene over the example's. By default nine,
                from 0.5 to 2. Those too large for the scene are passed over.
            mirror: Whether to look for the example's mirror image too.
            overlap: A box is dropped if it shares more than this fraction of the smaller one's
                area with a better one.
        """
        if top is not None and not (isinstance(top, numbers.Integral) and top >= 1):
            raise ValueError(f"`top` must be a whole number, at least 1, not {top!r}.")
        if threshold is not None and math.isnan(threshold):
            raise ValueError("`threshold` is NaN; expected a score.")
        if not 0 <= overlap <= 1:
            raise ValueError(f"`overlap` must be a fraction from 0 to 1, not {overlap}.")
        if scales is None:
            scales = [s for s in SCALES if s >= 1 or s * min(self.size) >= _SMALLEST]
        views = self._views(scene, scales)
        views += [view.mirror() for view in views if mirror]
        most = top or (5 if threshold is None else math.inf)
        least = -math.inf if threshold is None else threshold
        return best_windows([self.scan(view) for view in views], most, least, overlap)

    def score_map(self, scene: Any, scale: float = 1.0) -> Float[np.ndarray, "rows columns"]:
        """The exact score of every window at one scale: `[y, x]` is for its top left corner.

        Where the scene has to be resampled, each position takes the nearest window's score.
        """
        (view,) = self._views(scene, [scale])
        scores = score_map(self.scan(view))
        if view.shape == view.scene:
            return scores
        _, _, width, height = view.boxes(np.zeros((1, 2)))[0]
        rows, columns = (
            np.minimum(np.round(np.arange(whole - side + 1) * seen / whole).astype(int), fit - 1)
            for whole, side, seen, fit in zip(
                view.scene, (height, width), view.shape, scores.shape, strict=True
            )
        )
        return scores[np.ix_(rows, columns)]

    def _views(self, scene: Any, scales: float | Sequence[float]) -> list[View]:
        wanted = np.unique(np.asarray(scales, float))
        if wanted.size == 0 or not (np.isfinite(wanted).all() and wanted[0] > 0):
            raise ValueError(f"Expected one or more positive scales, but got {scales}.")
        pixels = as_pixels(scene, "The scene")
        sought = np.round(wanted[:, None] * self.size)
        fitting = wanted[(sought <= pixels.shape[:2]).all(1)].tolist()
        if not fitting:
            raise ValueError(
                f"The scene is {pixels.shape[1]} x {pixels.shape[0]} pixels, smaller than the "
                f"example, which is {sought[0, 1]:.0f} x {sought[0, 0]:.0f} at scale "
                f"{wanted[0]:.3g}. Pass smaller scales, or check that the two are not swapped."
            )
        views = [View.of(pixels, self.size, self.window, scale) for scale in fitting]
        if sought[0].min() < 1 or math.prod(views[0].shape) > _MAX_VIEW_PIXELS:
            raise ValueError(
                f"At scale {wanted[0]:.3g} the example is only {sought[0, 1]:.0f} x "
                f"{sought[0, 0]:.0f} pixels, and the scene would have to be enlarged past the "
                "limit of 1000 megapixels. Use a larger example or larger scales."
            )
        return views

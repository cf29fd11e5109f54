"""Boxes and heat maps drawn over a picture, with Pillow alone."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from .pixels import to_colour, to_grey
from .reading import as_pixels

# Black through purple and orange to pale yellow, rising evenly in lightness.
_HEAT = np.array([[0, 0, 0], [0.35, 0.05, 0.45], [0.8, 0.2, 0.3], [1, 0.6, 0], [1, 1, 0.7]])


def draw_boxes(
    picture: Any, boxes: Iterable[Any], labels: Sequence[str] | None = None
) -> Image.Image:
    """A copy of the picture with the boxes outlined, the first in green and the rest in yellow.

    Args:
        picture: An array, a Pillow image or a path.
        boxes: Detections, or `(left, top, right, bottom)` in pixels.
        labels: What to write beside each; by default its place in the list, from 1.
    """
    image = _to_image(as_pixels(picture))
    corners = [getattr(box, "box", box) for box in boxes]
    labels = [str(n + 1) for n in range(len(corners))] if labels is None else labels
    if len(labels) != len(corners):
        raise ValueError(f"Expected a label for each of {len(corners)} boxes, not {len(labels)}.")
    line = max(round(max(image.size) / 500), 2)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(7 * line)
    for n, (left, top, right, bottom) in reversed(list(enumerate(corners))):
        colour = "yellow" if n else "lime"
        # The lines lie outside the box, so that they hide none of what was found.
        for ink, reach in (("black", line + 1), (colour, line)):
            frame = left - reach, top - reach, right + reach - 1, bottom + reach - 1
            draw.rectangle(frame, outline=ink, width=reach)
        place, anchor = (
            ((left, top - line), "ld") if top > 10 * line else ((left, bottom + line), "la")
        )
        draw.text(place, labels[n], colour, font, anchor, stroke_width=line, stroke_fill="black")
    return image


def draw_heat_map(picture: Any, scores: ArrayLike) -> Image.Image:
    """The picture in dim grey under a score map of it, each score at its window's centre.

    The colours run from the median score to the best.
    """
    grey, scores = to_grey(as_pixels(picture)), np.asarray(scores, np.float32)
    if (
        scores.ndim != 2
        or np.greater(scores.shape, grey.shape).any()
        or not np.isfinite(scores).any()
    ):
        raise ValueError(
            f"Expected a map of scores, some finite, no larger than the picture {grey.shape}, "
            f"but got shape {scores.shape}."
        )
    finite = scores[np.isfinite(scores)]
    low, high = np.median(finite), finite.max()
    levels = np.nan_to_num((scores - low) / ((high - low) or 1)).clip(0, 1)
    margins = [(gap // 2, gap - gap // 2) for gap in np.subtract(grey.shape, scores.shape)]
    levels = np.pad(levels, margins)
    stops = np.linspace(0, 1, len(_HEAT))
    heat = np.stack([np.interp(levels, stops, ink).astype(np.float32) for ink in _HEAT.T], 2)
    return _to_image(0.7 * heat + 0.3 * grey[..., None])


def _to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray((to_colour(pixels) * 255 + 0.5).astype(np.uint8))

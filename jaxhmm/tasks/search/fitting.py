"""From the user's examples and masks to a detector."""

import os
from typing import Any, Literal

import numpy as np
from PIL import Image

from ...images.pixels import Opacity, to_grey
from ...images.reading import as_pixels_and_opacity
from .detector import Detector
from .elastic_training import fit_elastic
from .strips import fit_strips


def fit_detector(
    examples: Any, masks: Any = None, *, preset: Literal["hymel"] | None = None, **settings: Any
) -> Detector:
    """Train a detector on one crop of the thing to find, or better on several.

    Args:
        examples: A list of arrays, Pillow images or paths, or just one. Crop them alike; they are
            resampled to their median size, to which `find`'s scales refer.
        masks: For each example, an array of its size that is true (or white) on the thing and
            false on what surrounds it, or None. By default, the example's own transparency.
        preset: "hymel" for the strip model of Hymel's paper, which is far less reliable.
        **settings: For that preset: `regions`, a count (3) or the rows between them;
            `strip_height` (5); `coefficients` a channel (3); `num_components` a state (2).
    """
    if preset not in (None, "hymel"):
        raise ValueError(f'`preset` must be None or "hymel", not {preset!r}.')
    if settings and preset is None:
        raise TypeError(f"The default detector has no settings, but got {', '.join(settings)}.")
    examples = _as_list(examples)
    masks = [None] * len(examples) if masks is None else _as_list(masks)
    if not examples or len(masks) != len(examples):
        raise ValueError(
            "Expected at least one example, and a mask for each if any are given, but got "
            f"{len(examples)} examples and {len(masks)} masks."
        )
    pictures, shapes = [], []
    for index, (example, mask) in enumerate(zip(examples, masks, strict=True)):
        pixels, opacity = as_pixels_and_opacity(example, f"Example {index}")
        pictures.append(pixels)
        shapes.append(_read_mask(opacity if mask is None else mask, pixels.shape[:2], index))
    height, width = np.ravel(np.median([picture.shape[:2] for picture in pictures], 0)).round()
    train = fit_elastic if preset is None else fit_strips
    return train(pictures, shapes, (int(height), int(width)), **settings)


def _as_list(pictures: Any) -> list[Any]:
    """A last axis of up to four is one picture's channels, not a stack of very narrow pictures."""
    shape = getattr(pictures, "shape", ())
    alone = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    return (
        [pictures]
        if alone or isinstance(pictures, str | os.PathLike | Image.Image)
        else list(pictures)
    )


def _read_mask(mask: Any, size: tuple[int, ...], index: int) -> Opacity:
    if mask is None:
        return np.ones(size, np.float32)
    pixels, opacity = as_pixels_and_opacity(mask, f"Mask {index}")
    shape = to_grey(pixels) if opacity is None else opacity
    if shape.shape != size:
        raise ValueError(f"Mask {index} has shape {shape.shape}, but its example has {size}.")
    if not shape.any():
        raise ValueError(f"Example {index} is wholly masked out or transparent.")
    return shape / shape.max()

"""Resampling of pictures on the host, so that a new picture size costs no compile."""

import math

import numpy as np
from jaxtyping import Real
from PIL import Image

from .pixels import Picture


def resize(
    pixels: Real[np.ndarray, "rows columns *colours"],
    size: int | tuple[int, int],
    region: tuple[float, ...] | None = None,
) -> Picture:
    """Resample float pixels to `(height, width)`, bilinearly, averaging when it shrinks them.

    `region` is the `(left, top, right, bottom)` to take, in fractional pixels; by default all.
    Adjacent regions give the parts of one seamless result.
    """
    height, width = (size, size) if isinstance(size, int) else size
    if height < 1 or width < 1:
        raise ValueError(f"The size is {size}; expected a positive (height, width).")
    pixels = np.asarray(pixels, np.float32)
    left, top, right, bottom = region or (0, 0, pixels.shape[1], pixels.shape[0])
    if (bottom - top, right - left) == (height, width) and left % 1 == top % 1 == 0:
        return pixels[int(top) : int(bottom), int(left) : int(right)]
    reach = math.ceil(max((bottom - top) / height, (right - left) / width)) + 1
    x, y = max(int(left) - reach, 0), max(int(top) - reach, 0)
    near = np.atleast_3d(pixels[y : int(bottom) + reach, x : int(right) + reach])
    box = (left - x, top - y, right - x, bottom - y)
    planes = [
        Image.fromarray(np.ascontiguousarray(plane)).resize(
            (width, height), Image.Resampling.BILINEAR, box
        )
        for plane in near.transpose(2, 0, 1)
    ]
    resized = np.array([np.asarray(plane) for plane in planes])
    return resized[0] if pixels.ndim == 2 else resized.transpose(1, 2, 0)

"""Resampling of pictures on the host, so that a new picture size costs no compile."""

import numpy as np
from PIL import Image

from .pixels import Picture


def resize(pixels: Picture, size: int | tuple[int, int]) -> Picture:
    """Resample float pixels to `(height, width)`, bilinearly, averaging when it shrinks them."""
    height, width = (size, size) if isinstance(size, int) else size
    if height < 1 or width < 1:
        raise ValueError(f"The size is {size}; expected a positive (height, width).")
    pixels = np.asarray(pixels, np.float32)
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.ndim == 3:
        planes = [resize(plane, size) for plane in np.moveaxis(pixels, 2, 0)]
        return np.stack(planes, axis=2)
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))

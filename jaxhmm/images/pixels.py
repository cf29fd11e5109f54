"""Arrays of pixels: what values they may hold, and grey against colour."""

from typing import Any

import numpy as np
from jaxtyping import Float

type Picture = Float[np.ndarray, "height width *colours"]
type Opacity = Float[np.ndarray, "height width"]

MAX_PIXELS = 80_000_000
"""The largest picture accepted, as width times height."""

_LUMA = (0.299, 0.587, 0.114)
# Resampling and added noise push pixels a little past black and white.
_OVERSHOOT = 0.25


def check_size(height: int, width: int, name: str) -> None:
    """Refuse a picture that is empty or has more than `MAX_PIXELS` pixels."""
    if height * width == 0:
        raise ValueError(f"{name} is empty: {width} x {height} pixels.")
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"{name} is {width} x {height} pixels, past the limit of "
            f"{MAX_PIXELS // 10**6} megapixels. Reduce it or cut it into parts."
        )


def from_array(values: Any, name: str) -> tuple[Picture, Opacity | None]:
    """An array as float32 pixels in [0, 1] shown on white, and its opacity if any is below 1."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of pixels.") from error
    if not np.can_cast(array.dtype, np.longdouble):
        raise TypeError(
            f"{name} is a {type(values).__name__} of {array.dtype}; "
            "expected a path, a Pillow image or an array of real numbers."
        )
    if array.ndim != 2 and not (array.ndim == 3 and 1 <= array.shape[2] <= 4):
        raise ValueError(
            f"{name} has shape {array.shape}; expected one picture, (height, width) or "
            "(height, width, channels) with 1 to 4 channels last."
        )
    check_size(array.shape[0], array.shape[1], name)
    pixels = _to_unit_range(array, name)
    if pixels.ndim == 2:
        return pixels, None
    channels = pixels.shape[2]
    colours = pixels[..., 0] if channels <= 2 else pixels[..., :3]
    if channels % 2 or pixels[..., -1].min() == 1:
        return colours, None
    opacity = pixels[..., -1]
    weight = opacity if colours.ndim == 2 else opacity[..., None]
    return np.minimum(colours * weight + (1 - weight), 1), opacity


def to_grey(pixels: Picture) -> Float[np.ndarray, "height width"]:
    """The luma (ITU-R 601) of a colour picture; a grey one as it is."""
    return pixels if pixels.ndim == 2 else pixels @ np.array(_LUMA, pixels.dtype)


def to_colour(pixels: Picture) -> Float[np.ndarray, "height width 3"]:
    """A grey picture as three equal channels; a colour one as it is."""
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


def has_colour(pixels: Picture) -> bool:
    """Whether the channels differ anywhere by more than rounding does."""
    if pixels.ndim == 2:
        return False
    bands = (pixels[top : top + 64] for top in range(0, len(pixels), 64))
    return any(np.abs(band[..., ::2] - band[..., 1:2]).max() > 2.5 / 255 for band in bands)


def _to_unit_range(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind == "u" and array.dtype.itemsize <= 2:
        return np.divide(array, np.iinfo(array.dtype).max, dtype=np.float32)
    low, high = float(array.min()), float(array.max())
    if not np.isfinite(low + high):
        raise ValueError(f"{name} holds NaN or infinity; pixels must be finite.")
    if low >= 0 and high <= 1:
        return array.astype(np.float32, copy=False)
    pixels = np.divide(array, _white_level(array, low, high, name), dtype=np.float32)
    return np.clip(pixels, 0, 1, out=pixels)


def _white_level(array: np.ndarray, low: float, high: float, name: str) -> int:
    """The value that stands for white in an array whose type does not say."""
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return 1
    # Fractions that reach only a few units are neither on the scale of 1 nor on that of 255.
    if low >= 0 and 32 <= high < 256:
        return 255
    if low >= 0 and high < 65536 and np.array_equal(array, np.round(array)):
        return 255 if high < 256 else 65535
    raise ValueError(
        f"{name} has values from {low:.4g} to {high:.4g}, which cannot be pixels: expected "
        "0 to 1, 0 to 255, or whole numbers up to 65535. Rescale a picture to [0, 1]; "
        "model sequences of features with jaxhmm.HMM."
    )

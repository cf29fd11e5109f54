"""Features: functions from a picture to a lattice of vectors."""

import abc
import functools
import operator
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..kernels.arithmetic import einsum


class Features(eqx.Module):
    """Turns a picture into a lattice of vectors. Implement `__call__`, in JAX, to add a kind."""

    @abc.abstractmethod
    def __call__(self, image: ArrayLike) -> Float[Array, "rows columns features"]:
        """The lattice of one picture, `(height, width)` or `(height, width, channels)`."""


class Pixels(Features):
    """The pixel values themselves: one feature a channel."""

    def __call__(self, image: ArrayLike) -> Float[Array, "rows columns features"]:
        return _with_channels(image)


class DCT(Features):
    """Low frequencies of the orthonormal 2-D DCT-II of a sliding window, without padding.

    The features are the first channel's coefficients, then the second's, and so on.

    Args:
        window: The window's side, or its `(height, width)`.
        coefficients: With `selection="square"`, the frequencies kept along each axis, as one
            number or `(vertical, horizontal)`, taken row by row. With `"zigzag"`, how many
            coefficients to keep in JPEG's order.
        stride: The step between windows, as one number or `(vertical, horizontal)`.
        selection: `"square"` or `"zigzag"`.
    """

    window: tuple[int, int] = eqx.field(static=True)
    coefficients: int | tuple[int, int] = eqx.field(static=True)
    stride: tuple[int, int] = eqx.field(static=True)
    selection: str = eqx.field(static=True)

    def __init__(
        self,
        window: int | tuple[int, int] = 12,
        coefficients: int | tuple[int, int] = 4,
        stride: int | tuple[int, int] = 1,
        selection: Literal["square", "zigzag"] = "square",
    ) -> None:
        self.window = positive_pair(window, "window")
        self.stride = positive_pair(stride, "stride")
        self.selection = selection
        rows, columns = positive_pair(coefficients, "coefficients")
        self.coefficients = (rows, columns) if np.ndim(coefficients) else rows
        if selection == "square":
            fits = rows <= self.window[0] and columns <= self.window[1]
        elif selection == "zigzag":
            if np.ndim(coefficients):
                raise ValueError(f"coefficients is {coefficients}; a zig-zag takes one number.")
            fits = rows <= self.window[0] * self.window[1]
        else:
            raise ValueError(f"selection is {selection!r}; expected 'square' or 'zigzag'.")
        if not fits:
            raise ValueError(
                f"coefficients is {coefficients}, more than a window of {self.window} has. "
                "Keep fewer, or use a larger window."
            )

    @property
    def frequencies(self) -> list[tuple[int, int]]:
        """The (vertical, horizontal) frequency of each coefficient of one channel."""
        rows, columns = positive_pair(self.coefficients, "coefficients")
        if self.selection == "square":
            return [(u, v) for u in range(rows) for v in range(columns)]
        pairs = [(u, v) for u in range(self.window[0]) for v in range(self.window[1])]
        return sorted(pairs, key=lambda f: (sum(f), f[0] if sum(f) % 2 else f[1]))[:rows]

    def __call__(self, image: ArrayLike) -> Float[Array, "rows columns features"]:
        return self._lattice(_with_channels(image))

    @jax.jit
    def _lattice(self, image: Array) -> Array:
        down, across = self._filters(image.shape[:2])
        starts = np.arange(0, image.shape[1] - len(across) + 1, self.stride[1])
        windows = image.swapaxes(1, 2)[..., starts[:, None] + np.arange(len(across))].swapaxes(1, 2)
        rows = einsum("hxck,kf->hxcf", windows, across.astype(image.dtype))
        lattice = _correlate(rows, down, self.stride[0], axis=0)
        return lattice.reshape(*lattice.shape[:2], -1)

    def planes(
        self, images: Float[Array, "*batch height width"]
    ) -> Float[Array, "coefficients *batch rows columns"]:
        """The coefficients of grey pictures as separate planes, as a search's scans take them."""
        down, across = self._filters(images.shape[-2:])
        # Coefficients of one horizontal frequency share their first pass.
        across, shared = np.unique(across, axis=1, return_inverse=True)
        down, across = (np.expand_dims(f, (*range(2, images.ndim + 2),)) for f in (down, across))
        rows = _correlate(images[None], across, self.stride[1], axis=-1)
        return _correlate(rows[shared.ravel()], down, self.stride[0], axis=-2)

    def _filters(self, size: tuple[int, ...]) -> list[Float[np.ndarray, "side coefficients"]]:
        """The transform is separable: each coefficient's vertical and horizontal factor."""
        if size[0] < self.window[0] or size[1] < self.window[1]:
            raise ValueError(
                f"The picture's (height, width) is {size}, smaller than the DCT window "
                f"{self.window}. Use a smaller window or a larger picture."
            )
        pairs = zip(self.window, np.array(self.frequencies).T, strict=True)
        return [cosine_basis(side, side)[frequencies].T for side, frequencies in pairs]


def _correlate(planes: Array, weights: np.ndarray, stride: int, axis: int) -> Array:
    """Correlate along `axis` with `weights`, each of which broadcasts against the planes."""
    size, axis, weights = len(weights), axis % planes.ndim, weights.astype(planes.dtype)
    count = (planes.shape[axis] - size) // stride + 1
    # Stored apart, the phases are read by contiguous slices, which fuse into one vector loop.
    phases = [
        lax.slice_in_dim(planes, start, None, stride, axis) for start in range(min(stride, size))
    ]
    phases = lax.optimization_barrier(phases)
    shifted = (
        lax.slice_in_dim(phases[n % stride], n // stride, n // stride + count, 1, axis)
        for n in range(size)
    )
    return functools.reduce(jnp.add, map(jnp.multiply, weights, shifted))


def cosine_basis(size: int, count: int) -> Float[np.ndarray, "count size"]:
    """The first `count` rows of the orthonormal DCT-II matrix."""
    frequency = np.arange(count)[:, None]
    angles = np.pi * frequency * (np.arange(size) + 0.5) / size
    return np.cos(angles) * np.sqrt(np.where(frequency == 0, 1, 2) / size)


def positive_pair(value: Any, name: str) -> tuple[int, int]:
    """One positive whole number or two, as (vertical, horizontal)."""
    message = f"{name} is {value!r}; expected a positive whole number or a pair of them."
    try:
        first, second = map(operator.index, value if np.ndim(value) else (value, value))
    except TypeError, ValueError:
        raise ValueError(message) from None
    if min(first, second) < 1:
        raise ValueError(message)
    return first, second


def _with_channels(image: ArrayLike) -> Float[Array, "height width channels"]:
    image = jnp.asarray(image)
    if image.ndim not in (2, 3):
        raise ValueError(
            f"The picture has shape {image.shape}; expected (height, width) or "
            "(height, width, channels). Use jax.vmap for a batch."
        )
    if image.dtype in (jnp.uint8, jnp.uint16):
        image = image.astype(jnp.float32) / jnp.iinfo(image.dtype).max
    return jnp.atleast_3d(image.astype(jnp.promote_types(image.dtype, jnp.float32)))

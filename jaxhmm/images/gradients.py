"""Features made of edge directions, which change little with lighting or a small turn."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..kernels.arithmetic import einsum
from .features import Features, _with_channels, positive_pair

_DIRECTIONS = 8
# In pixels: the spread of a cell, and its offset from the site.
_CELL, _OFFSET = 2.0, 2.5
# Added before logarithms and powers, which would otherwise amplify noise in dark or flat parts.
_BLACK, _FLAT = 0.03, 0.01
_POWER = 0.4


class Gradients(Features):
    """The strength of edges in 8 directions, in each of 2 x 2 cells around a site: 32 features.

    Light multiplies a surface's brightness, so gradients are taken of its logarithm. The cells
    are wide enough for edges to stay in them through a small turn, in a subject about 50 to 100
    pixels high. A colour picture gets two more features, its red and its blue against its green,
    which ignore the colour of the light.

    Args:
        stride: The step between sites, as one number or `(vertical, horizontal)`.
        sizes: Factors on the size of the cells; each gives its own 32 features.
    """

    stride: tuple[int, int] = eqx.field(static=True)
    sizes: tuple[float, ...] = eqx.field(static=True, default=(1.0,))

    def __init__(self, stride: int | tuple[int, int] = 3, sizes: Sequence[float] = (1.0,)) -> None:
        self.stride, self.sizes = positive_pair(stride, "stride"), tuple(map(float, sizes))
        if not self.sizes or not all(0.25 <= size < np.inf for size in self.sizes):
            raise ValueError(f"sizes is {sizes}; expected one or more factors of 0.25 or more.")

    def __call__(self, image: ArrayLike) -> Float[Array, "rows columns features"]:
        image = _with_channels(image)
        if min(image.shape[:2]) < 2 or image.shape[2] not in (1, 3):
            raise ValueError(
                f"The picture has shape {image.shape}; expected at least 2 x 2 pixels, grey or RGB."
            )
        image = jnp.maximum(image, 0) + _BLACK
        edges = _edge_strengths(jnp.log(image.mean(2)))
        cells = (_pool(edges, size * _CELL, self.stride, size * _OFFSET) for size in self.sizes)
        features = jnp.concatenate([(c / (c.mean() + 1e-4) + _FLAT) ** _POWER for c in cells], 2)
        if image.shape[2] == 1:
            return features
        chroma = jnp.log(image[..., ::2] / image[..., 1:2])
        chroma = _pool(chroma - chroma.mean((0, 1)), _CELL, self.stride)
        return jnp.concatenate([features, 3 * chroma], 2)


def _edge_strengths(brightness: Float[Array, "height width"]) -> Float[Array, "height width 8"]:
    """Each gradient's length, shared out by the cube of its cosine with each direction."""
    gradients = jnp.stack([jnp.asarray(jnp.gradient(brightness, axis=n)) for n in (0, 1)], 2)
    angles = np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    directions = np.stack([np.sin(angles), np.cos(angles)]).astype(gradients.dtype)
    along = jnp.maximum(einsum("hwc,cd->hwd", gradients, directions), 0)
    return along**3 / ((gradients**2).sum(2, keepdims=True) + 1e-12)


def _pool(maps: Array, spread: float, stride: tuple[int, int], offset: float = 0) -> Array:
    """Gaussian averages of `(H, W, C)` maps at each site, or at four points around it."""

    def windows(size: int, step: int) -> np.ndarray:
        sites = np.arange((size - 1) % step / 2, size, step)
        centres = np.clip(sites + np.unique([-offset, offset])[:, None], 0, size - 1)
        weights = np.exp(-0.5 * ((np.arange(size) - centres[..., None]) / spread) ** 2)
        return (weights / weights.sum(2, keepdims=True)).astype(maps.dtype)

    down, across = map(windows, maps.shape[:2], stride)
    pooled = einsum("aiwc,bjw->ijabc", einsum("aih,hwc->aiwc", down, maps), across)
    return pooled.reshape(*pooled.shape[:2], -1)

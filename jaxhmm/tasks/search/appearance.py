"""Features of an 8 x 8 block that change little with light, print or focus."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ...images.features import DCT

type Lattice = Float[Array, "features rows columns"]

BLOCK = 8
NUM_FEATURES = 26
NUM_GREY = 20
"""How many features, the first ones, need no colour."""

_DIRECTIONS = 8
# Contrast and saturation well below these are mostly noise, and are not amplified.
_FAINT, _PALE = 0.02, 0.1


@jax.jit(static_argnums=1)
def appearance(
    planes: Float[Array, "channels *batch height width"], stride: int
) -> Float[Array, "features *batch rows columns"]:
    """The features of each block of grey or RGB pictures, all of order one.

    They are the luma's five lowest DCT frequencies over their joint contrast, and their sizes;
    the share of edges in each direction; brightness and contrast; and two opponent colours, with
    their slopes.
    """
    # The root lifts shadows, where a change of exposure matters most.
    red, green, blue = jnp.sqrt(jnp.broadcast_to(planes, (3, *planes.shape[1:])))
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    opponents = jnp.stack([red - green, (red + green) / 2 - blue])
    luma, opponents = lax.optimization_barrier((luma, opponents))

    tones = DCT(BLOCK, 6, stride, "zigzag").planes(luma) / BLOCK
    colours = DCT(BLOCK, 3, stride, "zigzag").planes(opponents) / BLOCK
    edges = DCT(BLOCK - 1, 1, stride).planes(_edges(luma))[0] / (BLOCK - 1)
    tones, colours, edges = lax.optimization_barrier((tones, colours, edges))

    hue, slopes = colours[0], colours[1:].reshape(4, *colours.shape[2:])
    contrast = _length(tones[1:], _FAINT)
    shape = tones[1:] / contrast
    return jnp.concatenate(
        [
            shape,
            jnp.abs(shape),
            jnp.sqrt(edges / (sum(edges) + _FAINT)),
            tones[:1],
            0.3 * jnp.log(contrast)[None],
            0.5 * hue / _length(hue, _PALE),
            slopes / _length(slopes, 0.3 * contrast + 0.01),
        ]
    )


def _length(vectors: Array, least: Array | float) -> Array:
    return jnp.sqrt(sum(vectors**2) + least**2)


def _edges(luma: Array) -> Float[Array, "directions *batch rows columns"]:
    """The gradient of each 2 x 2 square, shared between the directions nearest to its own."""
    falling = luma[..., 1:, 1:] - luma[..., :-1, :-1]
    rising = luma[..., :-1, 1:] - luma[..., 1:, :-1]
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False, dtype=np.float32)
    angles = angles.reshape(-1, *[1] * luma.ndim)
    along = jnp.maximum(np.cos(angles) * falling + np.sin(angles) * rising, 0)
    weight = lax.optimization_barrier(lax.rsqrt(falling**2 + rising**2 + 1e-8) ** 3)
    return lax.optimization_barrier(along**4 * weight)

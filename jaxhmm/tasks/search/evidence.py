"""How much likelier a block is under each of a detector's states than under a scene's background.

The background is one Gaussian, fitted to the scene itself. A block is explained either by its
state or, as with clutter or something in front, by that background, so none counts for less than
nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ...images.pixels import has_colour
from ...kernels.arithmetic import einsum, logaddexp
from ...kernels.linalg import principal_axes
from .appearance import BLOCK, NUM_FEATURES, NUM_GREY, Lattice, appearance
from .views import View

# A state's covariance, as a fraction of the background's.
_SPREAD = 0.5
# Blocks overlap, so each brings only this much of an independent observation's evidence.
_TEMPER = 0.15
# The log-odds of state over background for a block at the mean of both.
_ODDS = 0.5
# Added to the background's variances, so that a plain scene does not magnify noise.
_RIDGE = 0.008
# The examples' share of the background, so that mere detail is no evidence in a plain scene.
_OWN = 0.1
# The background is fitted to the square of this many blocks.
_SAMPLES = 48


class Evidence(NamedTuple):
    """The log-likelihood ratio of each state against one scene's background.

    Attributes:
        whitener: Takes features less `centre` to z, in which the background is standard normal.
        coefficients: Of `[z, |z|², 1]` in the log-odds that a block is its state's.
    """

    centre: Float[Array, " features"]
    whitener: Float[Array, "features features"]
    coefficients: Float[Array, "rows columns terms"]
    weights: Float[Array, "rows columns"]

    def terms(self, lattice: Lattice) -> Float[Array, "terms rows columns"]:
        z = einsum("ef,fyx->eyx", self.whitener, lattice - self.centre[:, None, None])
        return jnp.concatenate([z, jnp.expand_dims(sum(z**2), 0), jnp.ones_like(z[:1])])


def log_ratio(log_odds: Array, weights: Array) -> Array:
    """A mixture of state and background over the background alone, up to a constant."""
    return weights[..., None, None] * logaddexp(log_odds, jnp.zeros_like(log_odds))


def fit_evidence(
    view: View,
    means: Float[np.ndarray, "states features"],
    weights: Float[np.ndarray, "rows columns"],
    examples: Float[np.ndarray, "examples features rows columns"],
    colour: bool,
) -> Evidence:
    """Fit the background to a view, and set states with these means against it."""
    own = examples.swapaxes(0, 1).reshape(NUM_FEATURES, -1)
    cover = np.resize(weights, own.shape[1])
    blocks = np.hstack([_sample_blocks(view), own], dtype=np.float64)
    shares = np.r_[np.full(_SAMPLES**2, (1 - _OWN) / _SAMPLES**2), _OWN * cover / cover.sum()]
    used = NUM_FEATURES if colour and has_colour(view.pixels) else NUM_GREY
    _, axes = principal_axes(np.cov(blocks[:used], aweights=shares), _RIDGE)
    centre, whitener = blocks @ shares, np.zeros((NUM_FEATURES, NUM_FEATURES))
    whitener[:used, :used] = axes.T

    # The terms of |z|² / 2 - |z - mean|² / (2 * spread).
    means = (means - centre) @ whitener.T
    square = np.full(len(means), (_SPREAD - 1) / 2)
    coefficients = np.column_stack([means, square, -(means**2).sum(1) / 2]) * _TEMPER / _SPREAD
    coefficients[:, -1] += _ODDS
    parts = centre, whitener, coefficients.reshape(*weights.shape, -1), weights
    return Evidence(*jax.device_put([np.asarray(part, np.float32) for part in parts]))


def _sample_blocks(view: View) -> Float[np.ndarray, "features blocks"]:
    bands, (height, width) = [], view.shape
    for n, top in enumerate(np.linspace(0, height - BLOCK, _SAMPLES).astype(int).tolist()):
        # Staggered by the golden ratio, the columns fall in step with no pattern in the scene.
        places = (np.arange(_SAMPLES) + n * 0.618 % 1) / _SAMPLES * (width - BLOCK + 1)
        columns = places.astype(int)[:, None] + np.arange(BLOCK)
        bands.append(view.cut(top, 0, (BLOCK, width))[..., columns.ravel()])
    return np.asarray(appearance(np.concatenate(bands, 1), BLOCK)).reshape(NUM_FEATURES, -1)

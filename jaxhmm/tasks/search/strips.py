"""Hymel's detector: a top-to-bottom HMM of a window's horizontal strips.

S. Hymel, "Sub-Image Verification Using Hidden Markov Models".
"""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ...chain.markov import MarkovChain
from ...core.priors import Prior
from ...emissions.covariances import CovarianceType
from ...emissions.gaussian import Gaussian
from ...emissions.mixture import GaussianMixture
from ...images.features import DCT
from ...images.pixels import Opacity, Picture, to_colour, to_grey
from ...images.resizing import resize
from ...kernels.arithmetic import safe_log
from ...kernels.gaussians import LOG_TAU
from ...kernels.linalg import whiten
from ...kernels.sliding import long_runs, sum_logs
from ...models.hmm import HMM
from ...run.fitting import fit
from .detector import Detector
from .scan import Scan, Scores
from .views import Pair, View

_LONGEST = 80
_TILE = 256
_PRIOR_STRENGTH = 4.0
_LEAST_VARIANCE = 0.1
# The scan is written out in full, and its code grows with the square of each of these.
_MOST_REGIONS, _MOST_COEFFICIENTS = 10, 15


class StripDetector(Detector):
    """The "hymel" preset. A window's score is `model.score(features(window)[:, 0])`."""

    model: HMM
    features: DCT

    def scan(self, view: View) -> Scan:
        return StripScan(self, view)


def fit_strips(
    examples: list[Picture],
    masks: list[Opacity],
    size: Pair,
    *,
    regions: int | Sequence[int] = 3,
    strip_height: int = 5,
    coefficients: int = 3,
    num_components: int = 2,
) -> StripDetector:
    """The paper's detector for examples of about `size`; see `fit_detector` for the settings."""
    zoom = min(1, _LONGEST / max(size))
    window = max(round(size[0] * zoom), 1), max(round(size[1] * zoom), 1)
    features = DCT((strip_height, window[1]), coefficients, selection="zigzag")
    convert = to_colour if any(example.ndim == 3 for example in examples) else to_grey
    # What a mask leaves out becomes white, the ground of the paper's own example.
    pictures = [
        1 - (1 - np.atleast_3d(convert(e))) * m[..., None]
        for e, m in zip(examples, masks, strict=True)
    ]
    describe = jax.jit(features)
    strips = np.array([np.asarray(describe(resize(picture, window)))[:, 0] for picture in pictures])
    labels = _label_strips(regions, (np.arange(strips.shape[1]) + strip_height / 2) / zoom, size[0])
    if labels[-1] >= _MOST_REGIONS or coefficients > _MOST_COEFFICIENTS:
        raise ValueError(
            f"The limits are {_MOST_REGIONS} regions and {_MOST_COEFFICIENTS} coefficients, but "
            f"got {labels[-1] + 1} and {coefficients}."
        )
    return StripDetector(size, window, _train(strips, labels, num_components), features)


def _train(
    strips: Float[np.ndarray, "examples strips features"], labels: np.ndarray, num_components: int
) -> HMM:
    """Seed a diagonal mixture on each region, then run Baum-Welch with full covariances."""
    # A dozen strips cannot settle two Gaussians in nine dimensions, so each is drawn towards the
    # spread of all the strips, widened a little for directions in which they do not vary.
    centre, variances = strips.mean((0, 1)), strips.var((0, 1)) + _LEAST_VARIANCE

    def prior(spread: np.ndarray, kind: CovarianceType) -> Prior:
        broad = Gaussian(centre[None], spread[None], kind)
        return Prior(counts=1.0, emission=broad, covariance_strength=_PRIOR_STRENGTH)

    count, states = int(labels[-1]) + 1, np.tile(labels, (len(strips), 1))
    start = HMM.from_data(
        strips,
        count,
        topology="left-to-right",
        end="any",
        states=states,
        emission=GaussianMixture,
        num_components=num_components,
    )
    seeds = fit(start, strips, states=states, prior=prior(variances, "diag")).model.emission
    assert isinstance(seeds, GaussianMixture)
    matrices = np.asarray(seeds.covariances)[..., None] * np.eye(len(centre), dtype=np.float32)
    emission = GaussianMixture(seeds.weights, seeds.means, matrices, "full")
    model = HMM(MarkovChain.left_to_right(count, end="any"), emission)
    return fit(model, strips, prior=prior(np.diag(variances), "full")).model


def _label_strips(regions: int | Sequence[int], middles: np.ndarray, height: int) -> np.ndarray:
    """The region in which each strip's middle row lies."""
    if isinstance(regions, int | np.integer):
        count, edges = regions, np.linspace(0, height, max(regions, 0) + 1)[1:-1]
    else:
        count, edges = len(regions) + 1, np.asarray(regions, float)
    labels = (middles[:, None] >= edges).sum(1)
    if len(set(labels)) != count or (np.diff(edges) <= 0).any():
        raise ValueError(
            f"`regions` is {regions}; expected a count, or the rising rows at which one region "
            f"ends and the next begins, such that each holds a strip. The strips' middles run "
            f"from row {middles[0]:.1f} to {middles[-1]:.1f}."
        )
    return labels


def _log_emissions(
    emission: GaussianMixture, planes: Float[Array, "features rows columns"]
) -> Float[Array, "states rows columns"]:
    """`emission.log_density` for planes. Written out, it is one pass and 30 times quicker."""
    gaussians, size = emission.components, len(planes)

    def log_density(component: tuple[Array, Array, Array]) -> Array:
        mean, whitener, log_determinant = component
        gaps = [planes[j] - mean[j] for j in range(size)]
        white = (sum(whitener[i, j] * gaps[j] for j in range(i + 1)) for i in range(size))
        return -0.5 * (sum(z * z for z in white) + log_determinant + size * LOG_TAU)

    logs = lax.map(log_density, (gaussians.means, *whiten(gaussians.covariances)))
    logs = logs.reshape(*emission.weights.shape, *planes.shape[1:])
    return sum_logs(list((logs + safe_log(emission.weights)[..., None, None]).swapaxes(0, 1)))


@jax.jit(static_argnums=3)
def _score_tile(model: HMM, features: DCT, planes: Array, steps: int) -> Array:
    assert isinstance(model.chain, MarkovChain) and isinstance(model.emission, GaussianMixture)
    strips = features.planes(planes).swapaxes(0, 1)
    strips = lax.optimization_barrier(strips.reshape(-1, *strips.shape[2:]))
    return long_runs(model.chain.transition, _log_emissions(model.emission, strips), steps)


class StripScan(Scan):
    """Exact scores are cheap enough to need no rough ones."""

    def __init__(self, detector: StripDetector, view: View) -> None:
        self.view, self.detector = view, detector
        self.steps = view.window[0] - detector.features.window[0] + 1
        self.tile = -(-_TILE // self.steps) * self.steps, _TILE

    def exact(self, top: int, left: int) -> Scores:
        model, features = self.detector.model, self.detector.features
        size = self.tile[0] + self.view.window[0], self.tile[1] + self.view.window[1] - 1
        pixels = self.view.cut(top, left, size).transpose(1, 2, 0).squeeze()
        grey = model.emission.num_features == len(features.frequencies)
        planes = to_grey(pixels)[None] if grey else to_colour(pixels).transpose(2, 0, 1)
        return np.asarray(_score_tile(model, features, planes, self.steps))

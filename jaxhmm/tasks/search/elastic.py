"""The default detector: an embedded HMM of the example, weighed against the scene's background.

A block of the scene is explained either by its state or, as with clutter or something in front,
by the background: one Gaussian fitted to the scene itself. So a window's score is the forward
algorithm on likelihood ratios, in which no block can count for less than nothing.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ...chain.base import Chain
from ...images.pixels import has_colour
from ...models.embedded import EmbeddedHMM
from ...numerics import einsum, logaddexp, logsumexp
from ...parameters import replace
from ...strategy import compiled
from .appearance import BLOCK, NUM_FEATURES, NUM_GREY, appearance
from .detector import Detector
from .scan import Scan, Scores
from .views import View

STRIDE = 2
"""The distance between a window's blocks."""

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
_BATCH = 16

Lattice = Float[Array, "features rows columns"]


class ElasticDetector(Detector):
    """The default detector.

    Attributes:
        model: One state for each block of the window, over `appearance` features.
        weights: How much of each state's block the example's mask covers.
        examples: The examples' own features, whose mean evidence is the unit of score.
        colour: Whether the examples had any.
    """

    model: EmbeddedHMM
    weights: Float[Array, "rows columns"]
    examples: Float[Array, "examples features rows columns"]
    colour: bool = eqx.field(static=True)

    def scan(self, view: View) -> Scan:
        return ElasticScan(self, view)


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
        return jnp.concatenate([z, sum(z**2)[None], jnp.ones_like(z[:1])])


def _log_ratio(log_odds: Array, weights: Array) -> Array:
    """A mixture of state and background over the background alone, up to a constant."""
    return weights[..., None, None] * logaddexp(log_odds, jnp.zeros_like(log_odds))


def fit_evidence(detector: ElasticDetector, view: View) -> Evidence:
    """Fit the background to blocks spread over the view, and set the states against it."""
    blocks, (height, width) = [], view.shape
    for n, top in enumerate(np.linspace(0, height - BLOCK, _SAMPLES).astype(int).tolist()):
        # Staggered by the golden ratio, the columns fall in step with no pattern in the scene.
        places = (np.arange(_SAMPLES) + n * 0.618 % 1) / _SAMPLES * (width - BLOCK + 1)
        columns = places.astype(int)[:, None] + np.arange(BLOCK)
        blocks.append(view.cut(top, 0, (BLOCK, width))[..., columns.ravel()])
    mosaic = np.concatenate(blocks, 1)
    sample = np.asarray(appearance(mosaic, BLOCK), np.float64).reshape(NUM_FEATURES, -1)
    used = NUM_FEATURES if detector.colour and has_colour(view.pixels) else NUM_GREY
    own = np.asarray(detector.examples).swapaxes(0, 1).reshape(NUM_FEATURES, -1)
    cover = np.resize(np.asarray(detector.weights), own.shape[1])
    shares = np.r_[
        np.full(sample.shape[1], (1 - _OWN) / sample.shape[1]), _OWN * cover / cover.sum()
    ]
    sample = np.hstack([sample, own])
    variances, axes = np.linalg.eigh(np.cov(sample[:used], aweights=shares))
    whitener = np.zeros((NUM_FEATURES, NUM_FEATURES))
    whitener[:used, :used] = (axes / np.sqrt(variances + _RIDGE)).T

    centre = sample @ shares
    means = (np.asarray(detector.model.emission.mean()) - centre) @ whitener.T
    # The terms of |z|² / 2 - |z - mean|² / (2 * spread).
    square = np.full(len(means), (_SPREAD - 1) / 2)
    coefficients = np.column_stack([means, square, -(means**2).sum(1) / 2]) * _TEMPER / _SPREAD
    coefficients[:, -1] += _ODDS
    parts = centre, whitener, coefficients.reshape(*detector.weights.shape, -1), detector.weights
    return Evidence(*jax.device_put([np.asarray(part, np.float32) for part in parts]))


def _shifts(values: Array, count: int, axis: int, gap: int = 1) -> list[Array]:
    """For each of a window's `count` steps along `axis`, what every window sees there."""
    windows = values.shape[axis] - (count - 1) * gap
    return [lax.slice_in_dim(values, n * gap, n * gap + windows, axis=axis) for n in range(count)]


@eqx.filter_jit
def _straight_scores(
    evidence: Evidence, lattice: Lattice, gap: int
) -> Float[Array, "rows columns"]:
    """Each window's evidence along the one path that keeps every block in its own state."""
    log_odds = einsum("ijt,tyx->ijyx", evidence.coefficients, evidence.terms(lattice))
    rows, columns = evidence.weights.shape
    parts = enumerate(_shifts(log_odds, columns, 3, gap))
    lines = sum(_log_ratio(part[:, j], evidence.weights[:, j]) for j, part in parts)
    lines = lax.optimization_barrier(jnp.asarray(lines))
    return jnp.asarray(sum(part[i] for i, part in enumerate(_shifts(lines, rows, 1, gap))))


@jax.jit
def _score_patches(evidence: Evidence, patches: Array) -> tuple[Array, Array]:
    """The features of each patch at every pixel, and the straight score of each window in it."""
    lattices = appearance(patches, 1).swapaxes(0, 1)
    return lattices, jax.vmap(lambda lattice: _straight_scores(evidence, lattice, STRIDE))(lattices)


def _slide_chain(
    chain: Chain, table: Float[Array, "states length *lanes"]
) -> Float[Array, " runs *lanes"]:
    """The forward algorithm on every run of as many steps as states, by shifted slices.

    Runs are short and their evidence small, so nothing needs rescaling.
    """
    log_initial, transitions, log_final = chain.dynamics()
    assert log_final is not None
    transitions = replace(transitions, log_probs=transitions.log_probs[..., None])
    steps, length = table.shape[:2]

    def evidence(step: Array | int) -> Array:
        return lax.dynamic_slice_in_dim(table, step, length - steps + 1, 1).reshape(steps, -1)

    def advance(step: Array, weights: Array) -> Array:
        return transitions.predict(weights) + evidence(step)

    weights = lax.fori_loop(1, steps, advance, log_initial[:, None] + evidence(0))
    return logsumexp(weights + log_final[:, None], 0).reshape(-1, *table.shape[2:])


@jax.jit
def _elastic_scores(
    model: EmbeddedHMM, evidence: Evidence, lattices: Float[Array, "batch features rows columns"]
) -> Float[Array, "batch window_rows window_columns"]:
    """Each window's evidence summed over all paths.

    A line's score under a super-state is found once, for all the windows that hold the line.
    """
    terms = jax.vmap(evidence.terms)(lattices).transpose(1, 3, 2, 0)

    def lines(own: tuple[Chain, Array, Array]) -> Array:
        chain, coefficients, weights = own
        log_odds = einsum("jt,txyb->jxyb", coefficients, terms)
        return _slide_chain(chain, _log_ratio(log_odds, weights[:, None]))

    table = lax.map(lines, (model.inner, evidence.coefficients, evidence.weights))
    return _slide_chain(model.outer, table.swapaxes(1, 2)).transpose(2, 0, 1)


def _summit(scores: Float[np.ndarray, "5 5"]) -> tuple[np.ndarray, np.ndarray]:
    """The best of the inner nine, and how far from it a parabola along each axis peaks."""
    y, x = np.add(np.unravel_index(scores[1:4, 1:4].argmax(), (3, 3)), 1)
    before, after = scores[[y - 1, y], [x, x - 1]], scores[[y + 1, y], [x, x + 1]]
    bend = 2 * scores[y, x] - before - after
    usable = np.isfinite(bend) & (bend > 0)
    slope = np.subtract(after, before, np.zeros(2), where=usable)
    return np.array([y, x]), np.clip(slope / np.where(usable, 2 * bend, 1), -0.49, 0.49)


class ElasticScan(Scan):
    """Rough scores are the straight path's, at every other pixel; exact ones sum all paths."""

    tile = (256, 256)
    rough_step = STRIDE

    def __init__(self, detector: ElasticDetector, view: View) -> None:
        self.view, self.model = view, detector.model
        self.evidence = fit_evidence(detector, view)
        examples = np.asarray(detector.examples)
        no_evidence = self.evidence._replace(
            weights=jax.device_put(np.zeros(detector.weights.shape, np.float32))
        )
        self.zero = self._forward(no_evidence, examples)[0]
        self.unit = self._forward(self.evidence, examples).mean() - self.zero

    def rough(self, top: int, left: int) -> Scores:
        scores = _straight_scores(self.evidence, self._lattice(top, left), 1)
        return np.asarray(scores) / self.unit

    def exact(self, top: int, left: int) -> Scores:
        scores = np.empty(self.tile, np.float32)
        for y, x in np.ndindex(STRIDE, STRIDE):
            lattice = np.asarray(self._lattice(top + y, left + x))
            scores[y::STRIDE, x::STRIDE] = _elastic_scores(self.model, self.evidence, lattice[None])
        return (scores - self.zero) / self.unit

    def rescore(self, corners: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [self._rescore(corners[n : n + _BATCH] - 2) for n in range(0, len(corners), _BATCH)]
        moved, totals = map(np.concatenate, zip(*parts, strict=True))
        return moved, (totals - self.zero) / self.unit

    def _rescore(self, corners: Int[np.ndarray, "peaks 2"]) -> tuple[np.ndarray, np.ndarray]:
        """The best-placed of the 5 x 5 windows from each corner on, and its evidence."""
        size = self.view.window[0] + 4, self.view.window[1] + 4
        patches = _fill_batch(
            np.array([self.view.cut(*corner, size) for corner in corners.tolist()])
        )
        lattices, nearby = jax.device_get(_score_patches(self.evidence, patches.swapaxes(0, 1)))
        (rows, columns), moved, windows = self.evidence.weights.shape, [], []
        for corner, lattice, scores in zip(corners, lattices, nearby, strict=False):
            places = corner + np.arange(5)[:, None]
            inside = (places >= 0) & (places < self.view.positions)
            (y, x), fraction = _summit(np.where(np.outer(*inside.T), scores, -np.inf))
            moved.append(corner + np.array([y, x]) + fraction)
            windows.append(lattice[:, y::STRIDE, x::STRIDE][:, :rows, :columns])
        return np.array(moved), self._forward(self.evidence, np.array(windows))

    def _lattice(self, top: int, left: int) -> Lattice:
        height, width = np.add(self.tile, self.view.window) - STRIDE
        return appearance(self.view.cut(top, left, (int(height), int(width))), STRIDE)

    def _forward(self, evidence: Evidence, windows: np.ndarray) -> Float[np.ndarray, " windows"]:
        totals = _elastic_scores(self.model, evidence, _fill_batch(windows))
        return np.asarray(totals)[: len(windows), 0, 0]


def _fill_batch(items: np.ndarray) -> np.ndarray:
    return np.resize(items, (_BATCH, *items.shape[1:]))

"""The default detector: an embedded HMM of the example, weighed against the scene's background.

A window's score is the embedded forward algorithm run on likelihood ratios.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ...chain.base import Chain
from ...kernels.arithmetic import einsum
from ...kernels.sliding import short_runs
from ...models.embedded import EmbeddedHMM
from .appearance import Lattice, appearance
from .detector import Detector
from .evidence import Evidence, fit_evidence, log_ratio
from .scan import Scan, Scores
from .views import View

STRIDE = 2
"""The distance between a window's blocks."""

_BATCH = 16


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


def _shifts(values: Array, count: int, axis: int, gap: int = 1) -> list[Array]:
    """For each of a window's `count` steps along `axis`, what every window sees there."""
    windows = values.shape[axis] - (count - 1) * gap
    return [lax.slice_in_dim(values, n * gap, n * gap + windows, axis=axis) for n in range(count)]


@jax.jit(static_argnums=2)
def _straight_scores(
    evidence: Evidence, lattice: Lattice, gap: int
) -> Float[Array, "rows columns"]:
    """Each window's evidence along the one path that keeps every block in its own state."""
    log_odds = einsum("ijt,tyx->ijyx", evidence.coefficients, evidence.terms(lattice))
    rows, columns = evidence.weights.shape
    parts = enumerate(_shifts(log_odds, columns, 3, gap))
    lines = sum(log_ratio(part[:, j], evidence.weights[:, j]) for j, part in parts)
    lines = lax.optimization_barrier(jnp.asarray(lines))
    return jnp.asarray(sum(part[i] for i, part in enumerate(_shifts(lines, rows, 1, gap))))


@jax.jit
def _score_patches(evidence: Evidence, patches: Array) -> tuple[Array, Array]:
    """The features of each patch at every pixel, and the straight score of each window in it."""
    lattices = appearance(patches, 1).swapaxes(0, 1)
    return lattices, jax.vmap(lambda lattice: _straight_scores(evidence, lattice, STRIDE))(lattices)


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
        return short_runs(chain.dynamics(), log_ratio(log_odds, weights[:, None]))

    table = lax.map(lines, (model.inner, evidence.coefficients, evidence.weights))
    return short_runs(model.outer.dynamics(), table.swapaxes(1, 2)).transpose(2, 0, 1)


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
        parts = detector.model.emission.mean(), detector.weights, detector.examples
        means, weights, examples = map(np.asarray, parts)
        self.evidence = fit_evidence(view, means, weights, examples, detector.colour)
        no_evidence = self.evidence._replace(weights=jax.device_put(0 * weights))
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
            np.array([self.view.cut(top, left, size) for top, left in corners.tolist()])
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

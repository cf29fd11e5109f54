"""Training the default detector on slightly turned, scaled and shifted copies of the examples."""

import math

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from ...chain.markov import MarkovChain
from ...core.priors import Prior
from ...emissions.gaussian import Gaussian
from ...images.pixels import Opacity, Picture, has_colour, to_colour
from ...images.resizing import resize
from ...models.embedded import EmbeddedHMM
from ...run.fitting import fit
from .appearance import BLOCK, appearance
from .elastic import STRIDE, ElasticDetector
from .views import Pair

_SHORTEST, _LONGEST = 16, 48
_LARGEST = (32, 32), (40, 24), (24, 40), (48, 16), (16, 48)
# Degrees, scale, and pixels across and down.
_POSES = (
    (0, 1.0, 0, 0),
    (8, 1.0, 0, 0),
    (-8, 1.0, 0, 0),
    (0, 1.1, 0, 0),
    (0, 0.9, 0, 0),
    (0, 1.0, 1, 0),
    (0, 1.0, -1, 0),
    (0, 1.0, 0, 1),
    (0, 1.0, 0, -1),
)
# What shows through a cut-out, in turn: its outline is then an edge of either sign.
_BACKDROPS = (0.3, 0.05, 0.8)
# The weight of repeating or skipping a state, beside 1 for moving on.
_SLIP = 0.1
_ITERATIONS = 2
# The states' variances in training, over those of the copies: neighbouring blocks overlap.
_BROAD = 3.0
_MOST_KEPT = 16


def fit_elastic(examples: list[Picture], masks: list[Opacity], size: Pair) -> ElasticDetector:
    """The default detector for examples of about `size`."""
    window = _choose_window(size)
    cut_outs = [
        resize(np.dstack([to_colour(e) * m[..., None], m]), window)
        for e, m in zip(examples, masks, strict=True)
    ]
    lattices = np.array([_copies(cut_out) for cut_out in cut_outs])
    blocks = np.lib.stride_tricks.sliding_window_view(np.mean(cut_outs, 0)[..., 3], (BLOCK, BLOCK))
    cover = blocks[::STRIDE, ::STRIDE].mean((2, 3))
    own = np.moveaxis(lattices[:_MOST_KEPT, 0], 3, 1)
    weights, own = jax.device_put(((cover / cover.max()) ** 2, own))
    model = _train(np.concatenate(lattices))
    return ElasticDetector(size, window, model, weights, own, any(map(has_colour, examples)))


def _choose_window(size: Pair) -> Pair:
    """About the example's own size, unless it is large or tiny. Few shapes mean few compiles."""
    area, slope = math.prod(size), size[0] / size[1]
    if area > math.prod(_LARGEST[0]):
        return min(_LARGEST, key=lambda shape: abs(math.log(shape[0] / shape[1] / slope)))
    sides = np.multiply(size, max(1, _SHORTEST / math.sqrt(area)))
    height, width = (4 * int(side / 4 + 0.5) for side in np.clip(sides, _SHORTEST, _LONGEST))
    return height, width


def _copies(
    cut_out: Float[np.ndarray, "height width 4"],
) -> Float[np.ndarray, "poses rows columns features"]:
    """The features, in each pose, of a picture whose colours are multiplied by its opacity."""
    copies = []
    for n, pose in enumerate(_POSES):
        planes = np.array([_move(plane, *pose) for plane in cut_out.transpose(2, 0, 1)])
        copies.append(planes[:3] + (1 - planes[3]) * _BACKDROPS[n % len(_BACKDROPS)])
    planes = np.clip(np.stack(copies, 1), 0, 1)
    return np.moveaxis(np.asarray(appearance(planes, STRIDE)), 0, 3)


def _move(plane: np.ndarray, degrees: float, scale: float, right: int, down: int) -> np.ndarray:
    """Turn and scale about the centre, then shift; edge pixels fill what comes into sight."""
    size, margin = plane.shape[::-1], BLOCK
    cos, sin = math.cos(math.radians(degrees)) / scale, math.sin(math.radians(degrees)) / scale
    linear, centre = np.array([[cos, -sin], [sin, cos]]), np.divide(size, 2)
    offset = centre + margin - linear @ (centre + np.array([right, down]))
    padded = Image.fromarray(np.pad(plane, margin, "edge"))
    matrix = np.column_stack([linear, offset]).ravel().tolist()
    return np.asarray(
        padded.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    )


def _elastic_chain(size: int) -> MarkovChain:
    """One state a step, but a step may repeat a state or skip one, and the ends may slip."""
    moves = np.eye(size, k=1) + _SLIP * (np.eye(size) + np.eye(size, k=2))
    ends = np.r_[1, _SLIP, np.zeros(size - 2)]
    parts = ends / ends.sum(), moves / moves.sum(1, keepdims=True), ends[::-1]
    return MarkovChain(*(part.astype(np.float32) for part in parts))


def _train(lattices: Float[np.ndarray, "copies rows columns features"]) -> EmbeddedHMM:
    """EM aligns the copies and averages them. Their spread says little, so it is not learned."""
    _, rows, columns, features = lattices.shape
    means = lattices.mean(0).reshape(-1, features)
    variances = _BROAD * (lattices.var(0).mean((0, 1)) + 0.002)
    start = Gaussian(means, np.broadcast_to(variances, means.shape))
    model = EmbeddedHMM(_elastic_chain(rows), [_elastic_chain(columns)] * rows, start)
    prior = Prior(emission=start, mean_strength=1.0)
    frozen = ("outer", "inner", "emission.covariances")
    return fit(model, lattices, max_iter=_ITERATIONS, tol=None, prior=prior, frozen=frozen).model

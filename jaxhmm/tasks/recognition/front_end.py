"""From pictures of any size and kind to the lattices that the models see."""

import math
import os
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Float
from PIL import Image

from ...images.features import Features, positive_pair
from ...images.gradients import Gradients
from ...images.pixels import has_colour, to_colour, to_grey
from ...images.reading import as_pixels
from ...images.resizing import resize
from ...kernels.linalg import principal_axes
from ...kernels.trees import replace
from ...run.progress import progress_bar

# Small pictures are at most doubled, unless that leaves them too few sites.
_HEIGHT, _SMALLEST_AREA, _LARGEST_AREA, _MOST_ENLARGEMENT = 72, 42**2, 88**2, 2
_AREA_FOR_GIVEN_FEATURES = 64**2
_CELL_SIZES, _COMPONENTS = (0.65, 1.5), 40
_SAMPLE, _BATCH = 128, 16
_MOST_WORKING_PIXELS = 512**2


class FrontEnd(eqx.Module):
    """Resizes pictures and turns them into lattices, or into sequences of strips.

    Attributes:
        features: What describes a resized picture.
        size: The `(height, width)` that every picture is resized to.
        colour: Whether pictures are taken as RGB or as grey.
        strips: Whether each row of the lattice is joined into one step of a sequence.
        centre: What is subtracted from the features, if they are projected.
        projection: Onto their principal components, each scaled to unit variance; or None.
    """

    features: Features
    size: tuple[int, int] = eqx.field(static=True)
    colour: bool = eqx.field(static=True)
    strips: bool = eqx.field(static=True)
    centre: Float[ArrayLike, " features"] | None = None
    projection: Float[ArrayLike, "features components"] | None = None

    def __call__(self, pictures: Any, mirrored: bool = False) -> np.ndarray:
        """`(N, rows, columns, D)`, or `(N, rows, D)` for strips."""
        pictures = list_pictures(pictures)
        batch = np.zeros((_BATCH, *self.size, *(3,) * self.colour), np.float32)
        found = []
        with progress_bar(len(pictures), "Reading") as bar:
            for start in range(0, len(pictures), _BATCH):
                count = min(_BATCH, len(pictures) - start)
                for row in range(count):
                    batch[row] = self.working_picture(pictures[start + row], start + row)
                lattices = _describe(self.features, batch[:, :, :: -1 if mirrored else 1])
                found.append(self._project(np.asarray(lattices)[:count]))
                bar.update(count)
        return np.concatenate(found)

    def working_picture(self, picture: Any, index: int = 0) -> np.ndarray:
        """One picture at the size and in the colours that the features are computed from."""
        pixels = as_pixels(picture, f"Picture {index}")
        if self.colour:
            return to_colour(resize(pixels, self.size))
        return resize(to_grey(pixels), self.size)

    def _project(self, lattices: np.ndarray) -> np.ndarray:
        if self.strips:
            lattices = lattices.reshape(*lattices.shape[:2], -1)
        if self.projection is None:
            return lattices
        return (lattices - np.asarray(self.centre)) @ np.asarray(self.projection)


@eqx.filter_jit
def _describe(features: Features, pictures: np.ndarray) -> jax.Array:
    return jax.vmap(features)(pictures)


def list_pictures(pictures: Any) -> Any:
    """A collection of pictures as something to index; a lone picture is refused."""
    if isinstance(pictures, str | os.PathLike | Image.Image):
        raise TypeError(
            f"Expected a list of pictures, but got one {type(pictures).__name__}. Put one picture "
            "in a list; read a folder with jaxhmm.read_folder."
        )
    pictures = np.asarray(pictures) if hasattr(pictures, "shape") else list(pictures)
    if isinstance(pictures, np.ndarray) and pictures.dtype != object:
        shape = pictures.shape
        if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
            other = "flattened pictures" if len(shape) == 2 else "very narrow grey pictures"
            raise ValueError(
                f"An array of shape {shape} could be one picture or {shape[0]} {other}. "
                "Pass a list of pictures, each (height, width) or (height, width, channels)."
            )
    if len(pictures) == 0:
        raise ValueError("There are no pictures.")
    return pictures


def fit_front_end(
    pictures: Sequence[Any],
    features: Features | None,
    size: int | tuple[int, int] | None,
    strips: bool,
    states: tuple[int, int],
) -> FrontEnd:
    """The front end for a training set, with room for `states` unless it is given its features."""
    if not isinstance(features, Features | None):
        raise TypeError(
            f"`features` is {features!r}; expected an instance of jaxhmm.Features, such as "
            "jaxhmm.DCT(window=12, coefficients=4)."
        )
    chosen = spread(len(pictures), _SAMPLE)
    read = (as_pixels(pictures[n], f"Picture {n}") for n in chosen)
    found = np.array([(*pixels.shape[:2], has_colour(pixels)) for pixels in read])
    typical, colour = np.median(found[:, :2], axis=0), bool(found[:, 2].mean() > 0.5)
    if size is None:
        size = _default_size(typical, states) if features is None else _reduced_size(typical)
    size = positive_pair(size, "size")
    if math.prod(size) > _MOST_WORKING_PIXELS:
        raise ValueError(
            f"Pictures would be resized to {size}, past the limit of 512 x 512 pixels. "
            "Give a smaller `size`, or fewer states."
        )
    if features is not None:
        return FrontEnd(features, size, colour, strips)
    plain = FrontEnd(Gradients(sizes=_CELL_SIZES), size, colour, strips)
    centre, projection = _whitening(plain([pictures[n] for n in chosen]))
    return replace(plain, centre=centre, projection=projection)


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` positions, in order, and the same every time."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def _default_size(typical: np.ndarray, states: tuple[int, int]) -> tuple[int, int]:
    """One height for all shapes, as a wide picture usually shows more beside its subject."""
    limits = np.sqrt(np.array([_SMALLEST_AREA, _LARGEST_AREA]) / typical.prod())
    scale = np.clip(min(_HEIGHT / typical[0], _MOST_ENLARGEMENT), *limits)
    needed = np.array(states) * Gradients().stride / 0.8
    height, width = np.maximum(np.round(typical * max(scale, *needed / typical)), 2)
    return int(height), int(width)


def _reduced_size(typical: np.ndarray) -> tuple[int, int]:
    scale = min(math.sqrt(_AREA_FOR_GIVEN_FEATURES / typical.prod()), 1)
    height, width = np.maximum(np.round(typical * scale), 1)
    return int(height), int(width)


def _whitening(lattices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = lattices.reshape(-1, lattices.shape[-1]).astype(np.float64)
    variances, axes = principal_axes(np.cov(rows.T, bias=True), 1e-12)
    variances, axes = variances[::-1][:_COMPONENTS], axes[:, ::-1][:, :_COMPONENTS]
    # Plain drawings use only some directions; the others hold rounding errors.
    kept = max(int((variances > max(1e-4 * variances[0], 1e-8)).sum()), 1)
    return rows.mean(0).astype(np.float32), axes[:, :kept].astype(np.float32)

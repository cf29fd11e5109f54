"""A scene as a detector sees it at one scale, resampled a piece at a time."""

import dataclasses

import numpy as np
from jaxtyping import Float, Real

from ...images.pixels import Picture
from ...images.resizing import resize

type Pair = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class View:
    """The scene resampled so that the thing sought would just fill the detector's window.

    Attributes:
        pixels: What the pieces are cut from.
        shape: The `(height, width)` of the whole view, which is seldom held in memory.
        window: The detector's `(height, width)`.
        scene: The `(height, width)` of the scene.
        scale: The size sought over the example's.
    """

    pixels: Picture
    shape: Pair
    window: Pair
    scene: Pair
    scale: float
    mirrored: bool = False

    @classmethod
    def of(cls, pixels: Picture, size: Pair, window: Pair, scale: float) -> "View":
        """The view for an example of `size`, at `scale`."""
        scene = pixels.shape[0], pixels.shape[1]
        height, width = (
            max(round(whole * side / (part * scale)), side)
            for whole, side, part in zip(scene, window, size, strict=True)
        )
        if 8 * height * width < scene[0] * scene[1]:  # Small to keep, and slow to cut afresh.
            pixels = resize(pixels, (height, width))
        return cls(pixels, (height, width), window, scene, scale)

    def mirror(self) -> "View":
        """The same view with left and right exchanged."""
        return dataclasses.replace(self, pixels=self.pixels[:, ::-1], mirrored=not self.mirrored)

    @property
    def positions(self) -> Pair:
        """How many rows and columns of windows fit."""
        return self.shape[0] - self.window[0] + 1, self.shape[1] - self.window[1] + 1

    def cut(self, top: int, left: int, size: Pair) -> Float[np.ndarray, "channels height width"]:
        """A piece of the view as planes. Past its edges, the edge pixels repeat."""
        y0, y1 = max(top, 0), min(top + size[0], self.shape[0])
        x0, x1 = max(left, 0), min(left + size[1], self.shape[1])
        (height, width), (rows, columns) = self.pixels.shape[:2], self.shape
        region = x0 * width / columns, y0 * height / rows, x1 * width / columns, y1 * height / rows
        planes = np.atleast_3d(resize(self.pixels, (y1 - y0, x1 - x0), region)).transpose(2, 0, 1)
        if planes.shape[1:] == size:
            return planes
        margins = (0, 0), (y0 - top, top + size[0] - y1), (x0 - left, left + size[1] - x1)
        return np.pad(planes, margins, "edge")

    def boxes(self, corners: Real[np.ndarray, "windows 2"]) -> Float[np.ndarray, "windows 4"]:
        """Windows at (row, column) as `(x, y, width, height)` in the scene."""
        step = np.divide(self.scene, self.shape)
        size = np.maximum(np.round(step * self.window), 1)
        y, x = np.clip(np.round(corners * step), 0, self.scene - size).T
        x = self.scene[1] - size[1] - x if self.mirrored else x
        return np.stack(np.broadcast_arrays(x, y, size[1], size[0]), 1)

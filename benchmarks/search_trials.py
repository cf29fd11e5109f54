"""The searches on which `search.py` measures detectors, and OpenCV's matcher as a baseline."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from skimage import data as photographs
from sklearn.datasets import load_sample_images

import jaxhmm as jh
from jaxhmm.images.pixels import to_colour
from jaxhmm.images.reading import as_pixels
from jaxhmm.images.resizing import resize
from jaxhmm.tasks.search.boxes import local_maxima, suppress

HEAD = 26
"""The height of a head, in pixels, at known scale."""


class Scene(NamedTuple):
    """A picture, with the `(left, top, right, bottom)` of what is to be found in it."""

    pixels: np.ndarray
    box: np.ndarray


def read_pages(folder: Path) -> list[Scene]:
    """The scenes listed in a folder's `boxes.csv`."""
    with open(folder / "boxes.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    boxes = [np.array([float(row[key]) for key in ("x0", "y0", "x1", "y1")]) for row in rows]
    pictures = [to_colour(jh.read_image(folder / row["file"])) for row in rows]
    return list(map(Scene, pictures, boxes))


def at_known_scale(page: Scene) -> Scene:
    """The page resized so that its box is `HEAD` pixels high."""
    zoom = HEAD / (page.box[3] - page.box[1])
    height, width = (round(side * zoom) for side in page.pixels.shape[:2])
    return Scene(resize(page.pixels, (height, width)), page.box * zoom)


def example_from(scene: Scene, height: int = 32) -> np.ndarray:
    """The crop 20 pixels wide that hangs from the top of the box."""
    left, top = round(scene.box[::2].mean() - 10), round(scene.box[1])
    return scene.pixels[top : top + height, left : left + 20]


def cut_around(scene: Scene, side: int, rng: np.random.Generator) -> Scene:
    """A square that holds the box, and 40 pixels on from its corner, at a random offset."""
    corner = scene.box[:2] - rng.uniform(8, side - 48, 2)
    left, top = np.clip(corner, 0, np.array(scene.pixels.shape[1::-1]) - side).astype(int)
    return Scene(scene.pixels[top : top + side, left : left + side], scene.box - [left, top] * 2)


def altered_photographs(
    degrees: float, zoom: float, rng: np.random.Generator, each: int
) -> list[tuple[np.ndarray, Scene]]:
    """Crops of 32 to 96 pixels a side, each with a relit, turned and resized copy of its source."""
    names = "astronaut", "camera", "chelsea", "coffee", "coins", "rocket", "hubble_deep_field"
    sources = [getattr(photographs, name)() for name in names]
    sources += [photographs.stereo_motorcycle()[0], *load_sample_images().images]
    trials = []
    for source in sources:
        picture, wanted = as_pixels(source)[:640, :640], len(trials) + each
        limits = np.array(picture.shape[1::-1])
        while len(trials) < wanted:
            size = np.round(rng.uniform(40, 76) * rng.uniform(0.8, 1.25, 2)).astype(int)
            left, top = rng.integers(0, limits - size)
            crop = picture[top : top + size[1], left : left + size[0]]
            factor = zoom ** rng.uniform(-1, 1)
            motion = cv2.getRotationMatrix2D(limits / 2, rng.uniform(-degrees, degrees), factor)
            centre, half = motion @ [left + size[0] / 2, top + size[1] / 2, 1], size * factor / 2
            if (
                crop.std((0, 1)).mean() > 0.05
                and (np.abs(centre - limits / 2) < limits / 2 - half).all()
            ):
                moved = cv2.warpAffine(picture, motion, limits, borderMode=cv2.BORDER_REPLICATE)
                trials.append(
                    (crop, Scene(_relight(moved, rng), np.r_[centre - half, centre + half]))
                )
    return trials


def _relight(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another gamma, exposure and colour cast, light that falls off to one side, and noise."""
    planes = np.atleast_3d(picture) ** np.exp(rng.uniform(-0.5, 0.5)) * rng.uniform(0.5, 1.1)
    planes = planes * rng.uniform(0.88, 1.12, planes.shape[2])
    planes *= np.linspace(*rng.uniform(0.6, 1.2, 2), planes.shape[1])[:, None]
    planes += rng.uniform(0, 0.1) + rng.normal(0, 0.02, (*planes.shape[:2], 1))
    return planes.clip(0, 1).astype(np.float32).squeeze()


def match_template(
    examples: Sequence[np.ndarray], scene: np.ndarray, scales: Sequence[float]
) -> list[jh.Detection]:
    """The five best places by `TM_CCOEFF_NORMED` with the mean example, thinned as `find` does.

    The scene is resized rather than the template, which keeps scores comparable across scales.
    """
    template, rows = np.mean(examples, 0), []
    for scale in scales:
        size = round(scene.shape[0] / scale), round(scene.shape[1] / scale)
        scores = cv2.matchTemplate(
            np.ascontiguousarray(resize(scene, size)), template, cv2.TM_CCOEFF_NORMED
        )
        peaks = local_maxima(scores, 2)
        peaks = peaks[np.argsort(-scores[tuple(peaks.T)])[:200]]
        boxes = np.c_[peaks[:, ::-1], np.tile(template.shape[1::-1], (len(peaks), 1))] * scale
        rows.append(np.c_[boxes, scores[tuple(peaks.T)]])
    found = np.concatenate(rows)
    kept = found[suppress(found[:, :4], found[:, 4], 0.4, 5)]
    return [jh.Detection(*map(round, row[:4]), row[4]) for row in kept]

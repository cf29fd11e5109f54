"""Sets of faces, the variations applied to them, and the recognisers they are compared with."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
lazy import cv2

import jaxhmm as jh
from jaxhmm.images.pixels import to_grey
from jaxhmm.images.resizing import resize

Variation = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Faces(NamedTuple):
    """Grey pictures of one size, each one's person, and its rank among that person's."""

    pictures: np.ndarray
    people: np.ndarray
    ranks: np.ndarray

    def where(self, chosen: np.ndarray) -> "Faces":
        return Faces(*(part[chosen] for part in self))

    def split(self, count: int, tested_from: int | None = None) -> tuple["Faces", "Faces"]:
        """Each person's first `count` pictures, and the rest or those from `tested_from` on."""
        return self.where(self.ranks < count), self.where(self.ranks >= (tested_from or count))

    def shuffled(self, seed: int) -> "Faces":
        """With each person's pictures ranked at random."""
        rng, ranks = np.random.default_rng(seed), self.ranks.copy()
        for person in np.unique(self.people):
            ranks[self.people == person] = rng.permutation(ranks[self.people == person])
        return self._replace(ranks=ranks)

    def varied(self, variation: Variation, seed: int = 0) -> "Faces":
        rng = np.random.default_rng(seed)
        pictures = [variation(picture, rng) for picture in self.pictures]
        return self._replace(pictures=np.array(pictures, np.float32))


def read_faces(folder: Path, size: tuple[int, int] | None = None) -> Faces:
    """A folder with one subfolder a person. People are numbered in the folder's order."""
    pictures, labels = jh.read_folder(folder)
    pictures = [resize(to_grey(picture), size or pictures[0].shape[:2]) for picture in pictures]
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    people = np.array([numbers[label] for label in labels])
    return Faces(np.array(pictures), people, np.arange(len(people)) - people.searchsorted(people))


def _moved(picture: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Resample, edges repeated. `move` maps `(H, W, 2)` offsets from the centre to sources."""
    centre = (np.array(picture.shape) - 1) / 2
    sources = move(np.moveaxis(np.indices(picture.shape), 0, 2) - centre) + centre
    return ndimage.map_coordinates(picture, np.moveaxis(sources, 2, 0), order=1, mode="nearest")


def rotate(picture: np.ndarray, degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return _moved(picture, lambda offsets: offsets @ [[cos, -sin], [sin, cos]])


def turned(limit: float) -> Variation:
    return lambda picture, rng: rotate(picture, rng.uniform(-limit, limit))


def shifted(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _moved(picture, lambda offsets: offsets + rng.uniform(-0.1, 0.1, 2) * picture.shape)


def resized(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _moved(picture, lambda offsets: offsets / rng.uniform(0.85, 1.15))


def warped(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Smooth displacements, with a deviation of 3% of the side at each of 5 x 5 points."""
    coarse = rng.normal(0, 0.03, (5, 5, 2)) * picture.shape
    field = ndimage.zoom(coarse, (*np.divide(picture.shape, 5), 1), order=3)
    return _moved(picture, lambda offsets: offsets + field)


def side_lit(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shaded as a rough head shape would be by a lamp 35° to 80° to one side, with sensor noise."""
    height, width = picture.shape
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    skull = 0.8 * np.sqrt(np.maximum(1.15 - x**2 - 0.5 * y**2, 0.02))
    nose = 0.22 * np.exp(-((x / 0.13) ** 2) - ((y - 0.12) / 0.2) ** 2)
    sockets = 0.1 * np.exp(-(((abs(x) - 0.38) / 0.2) ** 2) - ((y + 0.1) / 0.1) ** 2)
    down, across = np.gradient(skull + nose - sockets, 2 / height, 2 / width)
    angle, rise = rng.choice([-1, 1]) * np.radians(rng.uniform(35, 80)), rng.uniform(-0.4, 0.4)
    facing = np.cos(angle) - across * np.sin(angle) - down * rise
    light = 0.08 + 1.25 * np.maximum(facing / np.sqrt(1 + down**2 + across**2), 0)
    return np.clip(picture * light + rng.normal(0, 0.006, picture.shape), 0, 1)


def uncropped(picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The face as a third of a wider picture, off centre, before one room seen from any spot."""
    height, width = picture.shape
    tall, wide = int(1.35 * height), int(1.8 * height)
    panels = np.random.default_rng(1).uniform(0.3, 0.9, (4, 5))
    room = ndimage.zoom(panels, (1.1 * tall / 4, 1.1 * wide / 5), order=0)
    top, left = rng.integers(0, tall // 10, 2)
    scene = room[top : top + tall, left : left + wide] * rng.uniform(0.8, 1.1)
    top = int((tall - height) * rng.uniform(0.2, 0.8))
    left = int((wide - width) * rng.uniform(0.25, 0.75))
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    behind = scene[top : top + height, left : left + width]
    behind += np.clip(5 * (1 - x**4 - y**4), 0, 1) * (picture - behind)
    return scene


def eigenfaces(train: Faces, test: Faces) -> np.ndarray:
    """The nearest neighbour among 60 principal components."""
    known, unknown = (faces.pictures.reshape(len(faces.people), -1) for faces in (train, test))
    mean = known.mean(0)
    axes = np.linalg.svd(known - mean, full_matrices=False)[2][:60].T
    known, unknown = (known - mean) @ axes, (unknown - mean) @ axes
    return train.people[((known**2).sum(1) - 2 * unknown @ known.T).argmin(1)]


def lbph(train: Faces, test: Faces) -> np.ndarray:
    """OpenCV's local binary pattern histograms, with its defaults."""
    known, unknown = (np.round(faces.pictures * 255).astype(np.uint8) for faces in (train, test))
    recogniser = cv2.face.LBPHFaceRecognizer_create()
    recogniser.train(list(known), train.people.astype(np.int32))
    return np.array([recogniser.predict(picture)[0] for picture in unknown])


def equal_error_rate(genuine: np.ndarray, others: np.ndarray) -> float:
    """The least rate within which one threshold keeps both kinds of error."""
    genuine, others = np.sort(genuine), np.sort(others)
    accepted = 1 - others.searchsorted(genuine) / len(others)
    return float(np.maximum(np.arange(len(genuine)) / len(genuine), accepted).min())


def print_row(*cells: object) -> None:
    """A line of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: object) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")

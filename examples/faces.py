"""Train every image model on labelled pictures, name unseen ones, and draw the alignments.

    python examples/faces.py            scikit-learn's digits, shifted and turned
    python examples/faces.py FOLDER     one subfolder a person

The first half of each class's pictures trains, and the rest test.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
lazy from sklearn.datasets import load_digits

import jaxhmm as jh

MODELS = {
    "strips": {"model": "strips"},
    "embedded, rows": {"model": jh.EmbeddedHMM, "super_axis": 0},
    "embedded, columns": {"model": jh.EmbeddedHMM, "super_axis": 1},
    "separable": {"model": jh.SeparableLatticeHMM},
    "extended": {"model": jh.ExtendedLatticeHMM},
}
SHOWN = 4


def digits() -> tuple[list[np.ndarray], list[str]]:
    """400 handwritten digits at 24 x 24, each moved by up to 2 pixels and turned by up to 15°."""
    data, rng, pictures = load_digits(), np.random.default_rng(0), []
    chosen = rng.permutation(len(data.images))[:400]
    for digit in data.images[chosen]:
        picture = Image.fromarray(np.pad(digit / 16, 1).astype(np.float32))
        picture = picture.resize((24, 24), Image.Resampling.BILINEAR).rotate(
            rng.uniform(-15, 15), Image.Resampling.BILINEAR, translate=(*rng.uniform(-2, 2, 2),)
        )
        pictures.append(np.asarray(picture))
    return pictures, [str(label) for label in data.target[chosen]]


def first_halves(labels: np.ndarray) -> np.ndarray:
    """Which pictures are in the first half of their class."""
    first = np.zeros(len(labels), bool)
    for label in set(labels):
        own = np.flatnonzero(labels == label)
        first[own[: (len(own) + 1) // 2]] = True
    return first


def draw_alignment(axes: Axes, classifier: jh.Classifier, picture: np.ndarray, label: str) -> None:
    """The picture, under the borders of every second state of its class's model."""
    front_end = classifier.front_end
    states = np.asarray(classifier.model_of(label).decode(front_end([picture])[0]))
    if states.ndim == 1:
        states = np.tile(states[:, None, None], (1, 2, 1))
    height, width = front_end.size
    box = (0, width, height, 0)
    axes.imshow(front_end.working_picture(picture), cmap="gray", extent=box)
    for along, colour in zip(np.moveaxis(states, 2, 0), ("yellow", "cyan"), strict=False):
        borders = np.arange(0.5, max(along.max(), 1), 2)
        axes.contour(along, borders, colors=colour, linewidths=0.8, extent=box)
    axes.set(xticks=[], yticks=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="one subfolder of pictures for each person")
    parser.add_argument("--output", type=Path, default="alignments.png", help="where to draw")
    arguments = parser.parse_args()
    try:
        pictures, labels = jh.read_folder(arguments.folder) if arguments.folder else digits()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    labels = np.array(labels)
    trains = first_halves(labels)
    if trains.all():
        parser.error("Each person has one picture, which leaves none to test on.")
    train, test = ([pictures[n] for n in np.flatnonzero(part)] for part in (trains, ~trains))
    truth = labels[~trains]
    print(f"{len(set(labels))} classes, {len(train)} pictures to train on, {len(test)} to test")

    # Most of a run on the digits is compiling, so there the embedded model goes one way only.
    models = {
        name: way for name, way in MODELS.items() if arguments.folder or "columns" not in name
    }
    figure = Figure(figsize=(2 * len(models), 2.2 * SHOWN), layout="constrained")
    columns = figure.subplots(SHOWN, len(models)).T
    shown = np.linspace(0, len(test) - 1, SHOWN, dtype=int)
    for (name, options), column in zip(models.items(), columns, strict=True):
        start = time.perf_counter()
        classifier = jh.fit_classifier(train, labels[trains], calibrate=False, **options)
        accuracy = np.mean(classifier.predict(test) == truth)
        print(f"{name:18} {accuracy:6.1%} {time.perf_counter() - start:6.1f} s", flush=True)
        column[0].set_title(name)
        for axes, n in zip(column, shown, strict=True):
            draw_alignment(axes, classifier, test[n], truth[n])
    figure.savefig(arguments.output, dpi=100)
    print(f"Alignments are drawn in {arguments.output}")


if __name__ == "__main__":
    main()

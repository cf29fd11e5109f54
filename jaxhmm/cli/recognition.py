"""The commands `train`, `identify` and `evaluate`. Each returns its exit status."""

import collections
import math
from typing import Annotated, Any, Literal

import typer

import jaxhmm as jh

from .output import AsJSON, Row, note, show
from .pictures import check_output, label_folder, load_as, read_pictures

Folder = Annotated[
    str, typer.Argument(metavar="FOLDER", help="One subfolder of pictures for each class.")
]
Kind = Annotated[
    Literal["extended", "separable", "embedded", "strips"] | None,
    typer.Option(help="The kind of model; by default the extended lattice."),
]


def train(
    folder: Folder,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="Where to save.")],
    model: Kind = None,
    as_json: AsJSON = False,
) -> int:
    """Train a classifier on a folder of pictures and save it."""
    labels = label_folder(folder)
    check_output(output, labels)
    pictures = read_pictures([*labels])
    classifier = _fit(pictures, labels, model)
    jh.save(output, classifier)
    show([{"file": output, "classes": len(classifier.labels), "pictures": len(pictures)}], as_json)
    return len(pictures) < len(labels)


def identify(
    saved: Annotated[str, typer.Argument(metavar="CLASSIFIER", help="A file from `train`.")],
    paths: Annotated[list[str], typer.Argument(metavar="PICTURE", help="What to name.")],
    strangers: Annotated[
        bool, typer.Option("--strangers", help="Give no label to a picture of no known class.")
    ] = False,
    as_json: AsJSON = False,
) -> int:
    """Name the class of each picture."""
    classifier = _load_classifier(saved)
    if strangers and classifier.calibration is None:
        raise ValueError(
            f"{saved} cannot tell strangers. Train it on at least two classes of two pictures."
        )
    pictures = read_pictures(paths)
    rows = _name(classifier, [*pictures.values()], strangers) if pictures else []
    found = dict(zip(pictures, rows, strict=True))
    show([{"file": path, **found[path]} for path in paths if path in found], as_json)
    return len(found) < len(set(paths))


def evaluate(
    folder: Folder,
    count: Annotated[
        int | None,
        typer.Option("--train", min=1, metavar="N", help="Train on each class's first N pictures."),
    ] = None,
    model: Kind = None,
    saved: Annotated[
        str | None,
        typer.Option("--classifier", metavar="FILE", help="Test this one on the whole folder."),
    ] = None,
    as_json: AsJSON = False,
) -> int:
    """Train on the first half of each class, and test on the rest."""
    if saved and (count or model):
        raise ValueError("--classifier is already trained, so it takes no --train or --model.")
    labels = label_folder(folder)
    classifier = _load_classifier(saved) if saved else None
    pictures = read_pictures([*labels])
    training = {} if saved else _first_of_each_class(pictures, labels, count)
    tests = [path for path in pictures if path not in training]
    if not tests:
        raise ValueError(
            f"No picture in {folder} is left to test on: no class has more than {count or 1}."
        )
    classifier = classifier or _fit(training, labels, model, calibrate=False)
    note(f"Testing on {len(tests)} pictures")
    predicted = classifier.predict([pictures[path] for path in tests]).tolist()
    mistakes = [
        {"file": path, "label": labels[path], "predicted": guess}
        for path, guess in zip(tests, predicted, strict=True)
        if str(guess) != labels[path]
    ]
    correct = len(tests) - len(mistakes)
    summary = {"trained": len(training), "tested": len(tests), "correct": correct}
    summary = {**summary, "accuracy": correct / len(tests)}
    show([{**summary, "mistakes": mistakes} if as_json else summary], as_json)
    if mistakes and not as_json:
        print()
        show(mistakes, as_json)
    return len(pictures) < len(labels)


def _fit(
    pictures: dict[str, Any], labels: dict[str, str], model: str | None, calibrate: bool = True
) -> "jh.Classifier":
    kinds: dict[str, Any] = {
        "extended": jh.ExtendedLatticeHMM,
        "separable": jh.SeparableLatticeHMM,
        "embedded": jh.EmbeddedHMM,
        "strips": "strips",
    }
    used = [labels[path] for path in pictures]
    if lost := sorted(set(labels.values()) - set(used)):
        raise ValueError(f"No picture of {', '.join(lost)} can be read. Mend or remove the class.")
    note(f"Training {len(set(used))} classes on {len(used)} pictures")
    options = {} if model is None else {"model": kinds[model]}
    return jh.fit_classifier([*pictures.values()], used, calibrate=calibrate, **options)


def _first_of_each_class(
    pictures: dict[str, Any], labels: dict[str, str], count: int | None
) -> dict[str, Any]:
    classes = collections.defaultdict(list)
    for path in pictures:
        classes[labels[path]].append(path)
    return {
        path: pictures[path]
        for paths in classes.values()
        for path in paths[: count or math.ceil(len(paths) / 2)]
    }


def _load_classifier(path: str) -> "jh.Classifier":
    classifier = load_as(jh.Classifier, path)
    if classifier.front_end is None:
        raise ValueError(f"{path} classifies sequences, not pictures. Use it from Python.")
    return classifier


def _name(classifier: Any, pictures: list[Any], strangers: bool) -> list[Row]:
    scores = classifier.scores(pictures)
    rows = [{"label": classifier.labels[row.argmax()], "score": float(row.max())} for row in scores]
    if classifier.calibration is not None:
        # The same as `predict_proba`, without scoring twice: the background cancels in a softmax.
        sites = math.prod(classifier.front_end(pictures[:1]).shape[1:-1])
        probabilities = classifier.calibration.probabilities(scores.astype(float) / sites)
        for row, probability in zip(rows, probabilities.max(1).tolist(), strict=True):
            row["probability"] = probability
    if strangers:
        for row, label in zip(rows, classifier.identify(pictures), strict=True):
            row["label"] = label
    return rows

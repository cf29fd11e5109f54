"""The default recogniser, beside eigenfaces and OpenCV's LBPH; and on sequences, beside hmmlearn.

    python benchmarks/faces.py [PART...] [--data FOLDER]

The folder holds `orl`, `georgia_tech` and `japanese_vowels`. Accuracies are percentages.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faces_trials as trials
import numpy as np
from faces_trials import Faces, print_head, print_row, read_faces
lazy from hmmlearn.hmm import GaussianHMM

import jaxhmm as jh

SETS = {"orl": 5, "georgia_tech": 8}
"""How many pictures of each person train."""


def train_on(faces: Faces, calibrate: bool = False, **options: Any) -> jh.Classifier:
    return jh.fit_classifier(faces.pictures, faces.people, calibrate=calibrate, **options)


def recognise(train: Faces, test: Faces, **options: Any) -> np.ndarray:
    return train_on(train, **options).predict(test.pictures)


def percent(right: np.ndarray) -> str:
    return f"{100 * np.mean(right):.1f}"


def compare(name: str, train: Faces, test: Faces) -> None:
    methods = recognise, trials.eigenfaces, trials.lbph
    results = [method(train, test) == test.people for method in methods]
    print_row(name, *(f"{percent(right)} ({np.sum(~right)})" for right in results))


def print_comparison_head(title: str) -> None:
    print_head(f"{title}: accuracy (errors)", "jaxhmm", "eigenfaces", "LBPH")


def accuracy(data: Path) -> None:
    orl = read_faces(data / "orl")
    print_comparison_head("usual split")
    compare("ORL", *orl.split(5))
    compare("ORL, turned within 10°", *orl.varied(trials.turned(10)).split(5))
    compare("Georgia Tech", *read_faces(data / "georgia_tech").split(8))


def splits(data: Path) -> None:
    orl = read_faces(data / "orl")
    print_head("ORL, 10 random splits", "mean", "deviation", "worst")
    for method in (recognise, trials.eigenfaces, trials.lbph):
        pairs = (orl.shuffled(seed).split(5) for seed in range(10))
        rates = [100 * np.mean(method(train, test) == test.people) for train, test in pairs]
        print_row(method.__name__, *(f"{f(rates):.2f}" for f in (np.mean, np.std, np.min)))


def few(data: Path) -> None:
    print_comparison_head("ORL, training pictures")
    for count in (1, 2, 3):
        compare(str(count), *read_faces(data / "orl").split(count, 5))


def variations(data: Path) -> None:
    orl = read_faces(data / "orl")
    print_comparison_head("ORL")
    for name, variation in {
        "shifted within 10%": trials.shifted,
        "resized within 15%": trials.resized,
        "turned within 20°": trials.turned(20),
        "warped locally": trials.warped,
        "uncropped": trials.uncropped,
    }.items():
        compare(name, *orl.varied(variation).split(5))
    train, test = orl.split(5)
    compare("only the test faces side-lit", train, test.varied(trials.side_lit))


def ingredients(data: Path) -> None:
    """One choice changed at a time, inside Georgia Tech's training pictures."""
    train, test = read_faces(data / "georgia_tech").split(8)[0].split(3)
    lit = test.varied(trials.side_lit)
    print_head("Georgia Tech, 1-3 against 4-8", "as they are", "side-lit")
    for name, options in {
        "defaults": {},
        "annealing=0, sweeps=3": {"annealing": 0, "sweeps": 3},
        "mirror=False": {"mirror": False},
        "emission=jh.Gaussian": {"emission": jh.Gaussian},
        "features=jh.DCT(12, 4, stride=3)": {"features": jh.DCT(12, 4, 3), "size": (81, 63)},
        "model=jh.EmbeddedHMM": {"model": jh.EmbeddedHMM},
        "model=jh.SeparableLatticeHMM": {"model": jh.SeparableLatticeHMM},
        "model='strips'": {"model": "strips"},
    }.items():
        classifier = train_on(train, **options)
        print_row(name, *(percent(classifier.predict(f.pictures) == f.people) for f in (test, lit)))


def strangers(data: Path) -> None:
    """A quarter of the people are never seen in training, not even by the background model."""
    print_head(
        "set",
        "verification EER",
        "false rejections, acceptances",
        "open-set EER",
        "known refused, strangers named",
        "mean confidence, accuracy",
    )
    for name, count in SETS.items():
        train, test = read_faces(data / name).split(count)
        classifier = train_on(train.where(train.people % 4 > 0), calibrate=True)
        ratios = classifier.log_ratios(test.pictures)
        genuine = test.people[:, None] == classifier.classes
        known, best = genuine.any(1), ratios.max(1)
        named = np.array([label is not None for label in classifier.identify(test.pictures)])
        probabilities = classifier.predict_proba(test.pictures[known])
        right = probabilities.argmax(1) == genuine[known].argmax(1)
        print_row(
            name,
            percent(trials.equal_error_rate(ratios[genuine], ratios[~known].ravel())),
            f"{percent(ratios[genuine] <= 0)}, {percent(ratios[~known] > 0)}",
            percent(trials.equal_error_rate(best[known], best[~known])),
            f"{percent(~named[known])}, {percent(named[~known])}",
            f"{percent(probabilities.max(1))}, {percent(right)}",
        )


def enrolment(data: Path) -> None:
    print_head("set", "a quarter of the people trained, the rest enrolled")
    for name, count in SETS.items():
        train, test = read_faces(data / name).split(count)
        later = train.where(train.people % 4 > 0)
        classifier = train_on(train.where(train.people % 4 == 0)).enrol(*later[:2])
        print_row(name, percent(classifier.predict(test.pictures) == test.people))


def read_vowels(path: Path) -> tuple[list[np.ndarray], np.ndarray]:
    rows = [line.split(":") for line in path.read_text().split("@data")[1].split()]
    utterances = [np.array([part.split(",") for part in row[:-1]], float).T for row in rows]
    return utterances, np.array([int(row[-1]) for row in rows])


def vowels(data: Path) -> None:
    paths = (data / f"japanese_vowels/JapaneseVowels_{part}.ts" for part in ("TRAIN", "TEST"))
    (train, speakers), (test, truth) = map(read_vowels, paths)
    print_head("Japanese Vowels, states", "jaxhmm", "hmmlearn, diagonal", "hmmlearn, full")
    for count in (2, 3, 5):
        ours = jh.fit_classifier(train, speakers, model=jh.HMM, num_states=count)
        results = [ours.predict(test)]
        for kind in ("diag", "full"):
            scores = []
            for speaker in ours.classes:
                own = [train[n] for n in np.flatnonzero(speakers == speaker)]
                model = GaussianHMM(count, kind, n_iter=50, random_state=0)
                model.fit(np.concatenate(own), [len(x) for x in own])
                scores.append([model.score(x) for x in test])
            results.append(ours.classes[np.argmax(scores, axis=0)])
        print_row(count, *(percent(result == truth) for result in results))


def timing(data: Path) -> None:
    """Run alone, in a new process, for the first two rows to include all compiling."""

    def timed(name: str, work: Callable[[], Any], truth: np.ndarray | None = None) -> Any:
        start, result = time.perf_counter(), work()
        seconds = f"{time.perf_counter() - start:.1f}"
        print_row(name, seconds, "" if truth is None else percent(result == truth))
        return result

    train, test = read_faces(data / "orl").split(5)
    print_head("ORL", "seconds", "accuracy")
    classifier = timed("train on 200 faces, first call", lambda: train_on(train, calibrate=True))
    timed("name 200 faces", lambda: classifier.predict(test.pictures), test.people)
    classifier.predict(test.pictures, shortlist=4)
    shortlisted = lambda: classifier.predict(test.pictures, shortlist=4)  # noqa: E731
    timed("name 200 faces, shortlist=4, compiled", shortlisted, test.people)
    timed("enrol one person", lambda: classifier.enrol(test.pictures[:5], [-1] * 5))


def shortlist(data: Path) -> None:
    lengths = (1, 2, 4, 8, None)
    print_head("shortlist", *(length or "all" for length in lengths))
    for name, count in SETS.items():
        train, test = read_faces(data / name).split(count)
        classifier = train_on(train)
        found = (classifier.predict(test.pictures, shortlist=length) for length in lengths)
        print_row(name, *(percent(people == test.people) for people in found))


PARTS = {
    part.__name__: part
    for part in (
        *(timing, accuracy, splits, few, variations, ingredients),
        *(strangers, enrolment, shortlist, vowels),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, default=os.environ.get("JAXHMM_DATA"))
    arguments = parser.parse_args()
    if arguments.data is None or not set(arguments.parts) <= set(PARTS):
        parser.error(f"Give --data or set JAXHMM_DATA, and choose parts among {list(PARTS)}.")
    for name in arguments.parts or PARTS:
        PARTS[name](arguments.data)


if __name__ == "__main__":
    main()

"""The face study of Kumaki, Nankaku and Tokuda, on any folder of faces.

    python benchmarks/study.py FOLDER [--people N] [--states K...] [--parts PART...]

The folder has one subfolder a person; the first half of each person's pictures trains. Every
result is kept under --output as soon as it is known, so a second run goes on from the first.
"""

import argparse
import hashlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from faces_trials import Faces, print_head, print_row, read_faces, rotate, turned
from matplotlib.figure import Figure

import jaxhmm as jh
from jaxhmm.kernels.trees import replace
from jaxhmm.run.fitting import fit_each

MODELS = {
    "embedded, rows": (jh.EmbeddedHMM, {"super_axis": 0}),
    "embedded, columns": (jh.EmbeddedHMM, {"super_axis": 1}),
    "separable": (jh.SeparableLatticeHMM, {}),
    "extended": (jh.ExtendedLatticeHMM, {}),
}
FEATURES = {"pixels": jh.Pixels(), "DCT": jh.DCT(window=12, coefficients=4)}
TRAINING = {"max_iter": 4, "tol": None, "variance_floor": 0.05}


def describe(features: str, pictures: np.ndarray) -> np.ndarray:
    return np.asarray(jax.jit(jax.vmap(FEATURES[features].__call__))(pictures))


def train(
    faces: Faces, features: str, model: str, states: int, durations: bool = False, **options: Any
) -> list[Any]:
    """One model a person, by maximum likelihood from a uniform segmentation."""
    (kind, fixed), lattices = MODELS[model], describe(features, faces.pictures)
    datasets = [lattices[faces.people == person] for person in np.unique(faces.people)]
    starts = [kind.from_data(own, (states, states), **fixed, **options) for own in datasets]
    if durations:
        timed = lambda chain: jh.DurationChain.from_markov(chain, 12)  # noqa: E731
        starts = [
            replace(start, vertical=timed(start.vertical), horizontal=timed(start.horizontal))
            for start in starts
        ]
    return [result.model for result in fit_each(starts, datasets, **TRAINING)]


class Study:
    """The two sets of faces, and the folder in which their scores are kept."""

    def __init__(self, faces: Faces, states: list[int], output: Path) -> None:
        half = (np.bincount(faces.people).min() + 1) // 2
        self.sets = {"upright": faces.split(half), "turned": faces.varied(turned(10)).split(half)}
        self.truth = self.sets["upright"][1].people
        self.states, self.output = states, output
        identity = faces.pictures.tobytes() + faces.people.tobytes() + repr(TRAINING).encode()
        self.kept = output / f"scores-{hashlib.sha256(identity).hexdigest()[:12]}"
        self.kept.mkdir(parents=True, exist_ok=True)

    def scores(self, pose: str, features: str, *model: Any, **options: Any) -> np.ndarray:
        """Each test face's score under each person's model, for each site."""
        words = [pose, features, *model, *itertools.chain(*options.items())]
        path = self.kept / ("-".join(map(str, words)).replace(", ", "-") + ".npy")
        if not path.exists():
            known, unknown = self.sets[pose]
            lattices = describe(features, unknown.pictures)
            scores = jh.score_all(jh.stack(train(known, features, *model, **options)), lattices)
            np.save(self.kept / "partial.npy", scores / lattices[0, ..., 0].size)
            (self.kept / "partial.npy").replace(path)
        return np.load(path)

    def accuracy(self, scores: np.ndarray) -> float:
        return 100 * float(np.mean(scores.argmax(1) == self.truth))

    def lead(self, scores: np.ndarray) -> float:
        """The right person's lead over the closest rival, in deviations of all people's scores.

        It still tells models apart when they make no errors.
        """
        own = np.arange(scores.shape[1]) == self.truth[:, None]
        rival = np.where(own, -np.inf, scores).max(1)
        return float(np.mean((scores[own] - rival) / scores.std(1)))

    def summary(self, scores: np.ndarray) -> tuple[str, ...]:
        """The mean score of a face under its own person's model, the accuracy and the lead."""
        own = scores[np.arange(len(scores)), self.truth]
        return f"{own.mean():.3f}", f"{self.accuracy(scores):.1f}", f"{self.lead(scores):.2f}"


def grid(study: Study) -> None:
    """Figures 3 to 6: accuracy against the number of states."""
    # With the poses innermost, each compile serves twice in a row.
    cells = itertools.product(study.states, FEATURES, MODELS, study.sets)
    rates = {(p, f, m, k): study.accuracy(study.scores(p, f, m, k)) for k, f, m, p in cells}
    figure = Figure(figsize=(8, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).ravel()
    print_head("features", "faces", "model", *(f"{k} x {k}" for k in study.states), "lead")
    for axes, (features, pose) in zip(panels, itertools.product(FEATURES, study.sets), strict=True):
        for model, marker in zip(MODELS, "^>so", strict=True):
            row = [rates[pose, features, model, count] for count in study.states]
            leads = [study.lead(study.scores(pose, features, model, k)) for k in study.states]
            print_row(features, pose, model, *np.round(row, 1), f"{np.mean(leads):.2f}")
            axes.plot(study.states, row, marker=marker, label=model)
        axes.set(title=f"{features}, {pose}", xticks=study.states)
    panels[-1].legend()
    figure.supxlabel("states on each axis")
    figure.supylabel("faces named correctly (%)")
    figure.savefig(study.output / "accuracy.png", dpi=90)


def alignments(study: Study) -> None:
    """Figure 7: the first person's means, and those means warped onto right and wrong faces."""
    known, unknown = study.sets["turned"][0], study.sets["upright"][1]
    own, second, third = (unknown.pictures[unknown.people == person][0] for person in range(3))
    tests = np.array([rotate(own, 10), rotate(own, -10), rotate(second, 10), rotate(third, -10)])
    figure = Figure(figsize=(15, 9), layout="constrained")
    columns = figure.subplots(1 + len(tests), 1 + len(FEATURES) * len(MODELS)).T
    names = ["right person, 10°", "right person, -10°", "wrong person", "wrong person"]
    for axes, picture, name in zip(columns[0, 1:], tests, names, strict=True):
        axes.imshow(picture, cmap="gray")
        axes.set_title(name, fontsize=9)
    states = sorted(study.states)[len(study.states) // 2]
    for column, choice in zip(columns[1:], itertools.product(FEATURES, MODELS), strict=True):
        (model,) = train(known.where(known.people == 0), *choice, states)
        # The first feature is the pixel, or the window's mean.
        means = np.asarray(model.emission.means)[:, 0].reshape(states, states)
        paths = jh.decode(model, describe(choice[0], tests))
        for axes, picture in zip(
            column, [means, *means[paths[..., 0], paths[..., 1]]], strict=True
        ):
            axes.imshow(picture, cmap="gray")
        column[0].set_title("\n".join(choice), fontsize=9)
    for axes in columns.ravel():
        axes.set_axis_off()
    figure.savefig(study.output / "alignments.png", dpi=90)


def schedules(study: Study) -> None:
    """Annealing and the separable start, in training and scoring, beside plain sweeps."""
    print_head("16 x 16 extended, DCT, turned", "bound a site", "accuracy", "lead")
    for options in [{}, {"separable_start": True}, {"sweeps": 6}, {"annealing": 3}]:
        scores = study.scores("turned", "DCT", "extended", 16, **options)
        name = ", ".join(f"{key}={value}" for key, value in options.items()) or "3 sweeps"
        print_row(name, *study.summary(scores))


def durations(study: Study) -> None:
    """Explicit durations on both axes, beside geometric ones."""
    print_head("8 x 8, DCT, turned", "durations", "bound a site", "accuracy", "lead")
    for model in ("separable", "extended"):
        for name, options in {"geometric": {}, "explicit": {"durations": True}}.items():
            print_row(
                model, name, *study.summary(study.scores("turned", "DCT", model, 8, **options))
            )


PARTS: dict[str, Callable[[Study], None]] = {
    part.__name__: part for part in (grid, alignments, schedules, durations)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--people", type=int, help="use only the first so many")
    parser.add_argument("--states", type=int, nargs="+", default=[8, 16, 24, 32, 40])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--output", type=Path, default="study")
    arguments = parser.parse_args()
    faces = read_faces(arguments.folder, (64, 64))
    faces = faces.where(faces.people < (arguments.people or len(faces.people)))
    counts = np.bincount(faces.people)
    if len(counts) < 3 or counts.min() < 2:
        parser.error("The study needs at least 3 people, with at least 2 pictures each.")
    study = Study(faces, arguments.states, arguments.output)
    for name in arguments.parts:
        PARTS[name](study)


if __name__ == "__main__":
    main()

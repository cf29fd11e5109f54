"""Accuracy of sub-image search beside OpenCV's `matchTemplate`.

python benchmarks/search.py [PART...] [--data FOLDER] [--searches N] [--plot roc.png]
"""

import argparse
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from search_trials import (
    Scene,
    altered_photographs,
    at_known_scale,
    cut_around,
    example_from,
    match_template,
    read_pages,
)
lazy from matplotlib.figure import Figure

import jaxhmm as jh
from jaxhmm.tasks.search import hit_rank, roc_curve, window_trials
from jaxhmm.tasks.search.boxes import local_maxima, suppress
from jaxhmm.tasks.search.detector import SCALES

Trials = Iterable[tuple[list[np.ndarray], list[Scene]]]


class Waldo:
    """The pages, and the examples and cuts that the protocols take from them."""

    def __init__(self, folder: Path, seed: int, searches: int | None) -> None:
        self.pages, self.seed, self.searches = read_pages(folder), seed, searches
        self.known = [at_known_scale(page) for page in self.pages]

    def cuts(self, side: int) -> list[Scene]:
        rng = np.random.default_rng(self.seed)
        return [cut_around(scene, side, rng) for scene in self.known]

    def trials(self, scenes: list[Scene], count: int = 1, height: int = 32) -> Iterator:
        """From each page on, `count` pages give the examples and the others are searched."""
        for first in range(len(scenes)):
            order = np.roll(np.arange(len(scenes)), -first)
            examples = [example_from(self.known[n], height) for n in order[:count]]
            yield examples, [scenes[n] for n in order[count:][: self.searches]]


def compare(
    name: str, trials: Trials, scales: Sequence[float], presets: Sequence = (None,)
) -> None:
    """Print each method's hits in first place and among the first five."""
    ranks: dict[str, list[float]] = {}
    for examples, scenes in trials:
        finders: dict[str, Callable] = {
            "matchTemplate": functools.partial(match_template, examples)
        }
        finders |= {p or "default": jh.fit_detector(examples, preset=p).find for p in presets}
        for method, find in finders.items():
            found = [hit_rank(find(scene.pixels, scales=scales), scene.box) for scene in scenes]
            ranks.setdefault(method, []).extend(found)
    for method, found in ranks.items():
        first, five = (np.mean(np.array(found) <= k) for k in (1, 5))
        print(
            f"{name}, {len(found)} searches, {method}: first {first:.0%}, in five {five:.0%}",
            flush=True,
        )


def paper(waldo: Waldo, plot: Path | None) -> None:
    """Hymel's experiment: one threshold for all of an example's scenes, every window a trial."""
    curves = {}
    for preset in ("hymel", None):
        strict, lenient = [], []
        for examples, scenes in waldo.trials(waldo.cuts(200), height=40):
            detector = jh.fit_detector(examples, preset=preset)
            maps = [detector.score_map(scene.pixels) for scene in scenes]
            pairs = list(zip(maps, (scene.box for scene in scenes), strict=True))
            labelled = [m[round(box[1]), round(box[::2].mean() - 10)] for m, box in pairs]
            strict.append(roc_curve(labelled, maps))
            true, false = zip(
                *(window_trials(m, detector.size, box) for m, box in pairs), strict=True
            )
            lenient.append(roc_curve(true, np.concatenate(false)))
        name = preset or "default"
        for kind, found in (("the labelled window", strict), ("any window in the box", lenient)):
            rates = [curve.false_rate_at(0.7) for curve in found]
            print(
                f"paper, {name}, hit = {kind}: {np.mean(rates):.3%} false at 70% hits "
                f"(worst example {max(rates):.3%})"
            )
        curves[name] = [
            np.mean([c.false_rate_at(hits) for c in strict]) for hits in np.arange(1, 11) / 10
        ]
        print(
            "  at 10%, 20%, ... hits:", " ".join(f"{rate:.3%}" for rate in curves[name]), flush=True
        )
    if plot:
        ax = Figure().subplots()
        for name, rates in curves.items():
            ax.semilogx(rates, np.arange(1, 11) / 10, ".-", label=name)
        ax.set(xlabel="false windows", ylabel="hits")
        ax.legend()
        ax.figure.savefig(plot)


def cascade(waldo: Waldo) -> None:
    """Set `find` beside the best of the exact score of every window."""
    ranks = []
    for examples, scenes in waldo.trials(waldo.cuts(500)):
        detector = jh.fit_detector(examples)
        for scene in scenes:
            scores = detector.score_map(scene.pixels)
            peaks = local_maxima(scores, 1)
            boxes = np.c_[peaks[:, ::-1], np.tile(detector.size[::-1], (len(peaks), 1))]
            dense = [
                jh.Detection(*box, 0)
                for box in boxes[suppress(boxes, scores[tuple(peaks.T)], 0.4, 5)]
            ]
            found = detector.find(scene.pixels, scales=[1.0])
            ranks.append([hit_rank(dense, scene.box), hit_rank(found, scene.box)])
    for k in (1, 5):
        dense, found = (np.array(ranks) <= k).T
        print(
            f"cascade, first {k}: dense {dense.sum()}, find {found.sum()} of {len(ranks)}; "
            f"lost {(dense & ~found).sum()}, gained {(found & ~dense).sum()}"
        )


def photographs(seed: int, each: int) -> None:
    for name, degrees, zoom, scales in (
        ("light", 0, 1, [1.0]),
        ("light, 10 degrees, size within 10%", 10, 1.1, [1.0]),
        ("light, 10 degrees, size 0.6 to 1.7", 10, 1.7, SCALES),
        ("light, 20 degrees", 20, 1, [1.0]),
    ):
        trials = altered_photographs(degrees, zoom, np.random.default_rng(seed), each)
        compare(f"photographs, {name}", [([crop], [scene]) for crop, scene in trials], scales)


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "known": lambda: compare(
            "known scale", waldo().trials(waldo().cuts(500)), [1.0], (None, "hymel")
        ),
        "five": lambda: compare("five examples", waldo().trials(waldo().cuts(500), 5), [1.0]),
        "paper": lambda: paper(waldo(), options.plot),
        "photographs": lambda: photographs(options.seed, options.searches or 8),
        "cascade": lambda: cascade(waldo()),
        "pages": lambda: compare("whole pages", waldo().trials(waldo().pages), SCALES),
        "pages-five": lambda: compare(
            "whole pages, five examples", waldo().trials(waldo().pages, 5), SCALES
        ),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("JAXHMM_DATA"), help="holds waldo/"
    )
    parser.add_argument("--searches", type=int, help="for each example or photograph, to save time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="where to save the paper's ROC curves")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")

    @functools.cache
    def waldo() -> Waldo:
        if options.data is None:
            parser.error("give --data or set JAXHMM_DATA")
        return Waldo(options.data / "waldo", options.seed, options.searches)

    for part in options.parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()

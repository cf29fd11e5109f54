"""EM, scoring, Viterbi and posteriors beside the peers, after checking that the results agree."""

import functools
import math
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from .peers import PEERS, ours, timed
from .timing import Timing, figure, table
from .workloads import Workload

JOBS = {"em": "EM iteration", "score": "Score", "decode": "Viterbi", "posterior": "Posteriors"}
REFERENCE = "hmmlearn log"

Timings = dict[str, dict[str, Timing]]


def _agrees(job: str, found: Any, truth: Any, tolerance: float) -> bool:
    if job in ("em", "score"):
        found, truth = np.ravel(found), np.ravel(truth)
        count = min(len(found), len(truth), 2)
        return bool(np.allclose(found[:count], truth[:count], rtol=tolerance))
    found, truth = (
        np.concatenate(list(np.asarray(v) if hasattr(v, "shape") else v)) for v in (found, truth)
    )
    # Near ties may break either way in float32.
    return bool(np.mean(np.abs(found - truth) > 10 * tolerance) < 10 * tolerance)


def race(workload: Workload) -> Timings:
    """Each library's timing for each job. A peer that is wrong is still timed, but marked."""
    model, data = workload.build()
    timings: Timings = {job: {} for job in JOBS}
    for name, library in {**PEERS, "jaxhmm": functools.partial(timed, ours)}.items():
        for job, timing in library(model, data).items():
            truth = timings[job].get(REFERENCE, timing).result
            if job == "em" and workload.kind == "mixture":
                truth = truth[:1]  # hmmlearn takes a mixture's new variances about its old means.
            right = _agrees(job, timing.result, truth, 1e-5 if name == "jaxhmm" else 1e-3)
            if name == "jaxhmm" and not right:
                raise AssertionError(f"{job} on {workload} disagrees with {REFERENCE}")
            warm = timing.warm / (len(timing.result) if job == "em" else 1)
            timings[job][name] = timing._replace(
                warm=warm, result=truth if name == REFERENCE else right
            )
    for by_library in timings.values():
        by_library[REFERENCE] = by_library[REFERENCE]._replace(result=True)
    return timings


def speedup(by_library: dict[str, Timing]) -> float:
    """How many times quicker than the quickest peer."""
    return (
        min(by_library[name].warm for name in PEERS if name in by_library)
        / by_library["jaxhmm"].warm
    )


def report(results: dict[Workload, Timings]) -> str:
    """A table for each job, and one of peak memory."""

    def cell(timing: Timing | None) -> str:
        return "" if timing is None else figure(1e3 * timing.warm) + ("" if timing.result else " †")

    def rows(job: str) -> Iterator[list]:
        for workload, timings in results.items():
            yield [
                workload,
                *(cell(timings[job].get(name)) for name in names),
                f"{speedup(timings[job]):.1f}x",
            ]
        mean = statistics.geometric_mean(speedup(timings[job]) for timings in results.values())
        yield ["geometric mean", *[""] * len(names), f"**{mean:.1f}x**"]

    names, first = [*PEERS, "jaxhmm"], "sequences, length, states, features"
    parts = [
        f"### {title} (ms)\n\n{table([first, *names, 'ahead by'], rows(job))}"
        for job, title in JOBS.items()
    ]
    memory = (
        [
            w,
            *(
                round(t["em"][n].memory)
                if n in t["em"] and not math.isnan(t["em"][n].memory)
                else ""
                for n in names
            ),
        ]
        for w, t in results.items()
    )
    return "\n\n".join(
        [
            *parts,
            f"### Peak memory added by a first EM call (MB)\n\n{table([first, *names], memory)}",
        ]
    )


def chart(results: dict[Workload, Timings], path: Any) -> None:
    """The lead over the quickest peer, for each workload and job."""
    canvas = Figure(figsize=(8, 1.2 + 0.26 * len(results)), layout="constrained")
    axes = canvas.subplots()
    for (job, title), marker in zip(JOBS.items(), "osD^", strict=True):
        leads = [speedup(timings[job]) for timings in results.values()]
        axes.plot(leads, list(map(str, results)), marker, label=title, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xscale="log",
        xlabel="times quicker than the quickest peer",
        ylabel="sequences, length, states, features",
    )
    axes.set_xticks([0.5, 1, 2, 3, 6, 10, 20], ["0.5", "1", "2", "3", "6", "10", "20"], minor=False)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    canvas.legend(loc="outside upper center", ncols=4, frameon=False)
    canvas.savefig(path, dpi=110)

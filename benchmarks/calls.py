"""The other public calls, and how time grows with the size of the job."""

import copy
from collections.abc import Callable, Iterator

import jax
import numpy as np

import jaxhmm as jh

from .isolated import time_peer
from .lattices import SCENES, lattices, patches
from .timing import measure, table
from .workloads import GRID, Workload


def other_calls() -> str:
    """Warm and first times on 1000 sequences of 200 steps, with 8 states and 8 features."""
    (model, data), key = GRID[3].build(), jax.random.key(0)
    x, theirs = (
        jax.device_put(data),
        time_peer("dynamax", model, data, "score", "score_all", "grad", "sample"),
    )
    learner = jh.to_hmmlearn(model).set_params(init_params="stmc", n_iter=0)
    models, pictures = jh.stack([model] * 4), patches(400)

    def jitted(function: Callable, *args: object) -> Callable:
        compiled = jax.jit(function)
        return lambda: compiled(*args)

    calls = {
        "`score` in `jit`": (jitted(jh.score, model, x), "dynamax", theirs["score"]),
        "`score_all` in `jit`, 4 models": (
            jitted(jh.score_all, models, x),
            "dynamax",
            theirs["score_all"],
        ),
        "`posterior` in `jit`": (jitted(jh.posterior, model, x), "", None),
        "`grad` of the score": (
            jitted(jax.grad(lambda model, x: jh.score(model, x).sum()), model, x),
            "dynamax",
            theirs["grad"],
        ),
        "`sample`, 200,000 steps": (
            lambda: model.sample(key, 200_000),
            "dynamax",
            theirs["sample"],
        ),
        "`from_data`": (
            lambda: jh.HMM.from_data(data, 8),
            "hmmlearn",
            measure(lambda: copy.deepcopy(learner).fit(np.concatenate(data, dtype=float)).means_),
        ),
        "`DCT`, 400 pictures of 64 x 64": (jitted(jax.vmap(jh.DCT(12, 4)), pictures), "", None),
    }

    faces = np.concatenate([patches(50, scene=scene) for scene in SCENES])
    trained: list[jh.Classifier] = []
    calls["`fit_classifier`, 20 classes of 5 pictures"] = (
        lambda: trained.append(jh.fit_classifier(faces, np.arange(100) // 5)),
        "",
        None,
    )
    calls["`predict`, those 100 pictures"] = (lambda: trained[0].predict(faces), "", None)

    def rows() -> Iterator[list]:
        for name, (call, peer, peers_timing) in calls.items():
            timing = measure(call)
            yield [
                name,
                1e3 * timing.warm,
                timing.cold,
                peer,
                1e3 * peers_timing.warm if peers_timing else "",
            ]

    return table(["call", "warm (ms)", "first (s)", "peer", "peer, warm (ms)"], rows())


def growth() -> str:
    """The time for a job ten times the size, over the time for the usual one."""
    small = lattices(40)
    extended = jh.ExtendedLatticeHMM.from_data(small[:5], (16, 16))

    def fitting(workload: Workload) -> Callable:
        model, data = workload.build()
        return lambda: jh.fit(model, data, max_iter=2, tol=None).history

    def scoring(models: int, data: np.ndarray) -> Callable:
        stacked = jh.stack([extended] * models)
        return lambda: jh.score_all(stacked, data)

    jobs = {
        "steps: EM on 1, 100000, 16, 8": lambda n: fitting(Workload(1, 100_000 * n, 16, 8)),
        "examples: EM on 1000, 200, 8, 8": lambda n: fitting(Workload(1000 * n, 200, 8, 8)),
        "pixels: extended model, 53 x 53": lambda n: scoring(
            2, lattices(8, 11 + round(53 * n**0.5))
        ),
        "examples: extended model, 20": lambda n: scoring(1, np.tile(small[:20], (n, 1, 1, 1))),
        "classes: extended model, 40": lambda n: scoring(40 * n, small[:2]),
    }
    timed = ((name, [1e3 * measure(job(n)).warm for n in (1, 10)]) for name, job in jobs.items())
    return table(
        ["what grows", "usual (ms)", "ten times (ms)", "ratio"],
        ([name, *times, times[1] / times[0]] for name, times in timed),
    )

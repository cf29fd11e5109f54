"""First calls, each in a new process, and the memory of the paper's largest setting."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import jax
import numpy as np

import jaxhmm as jh

from .isolated import time_peer
from .lattices import lattices
from .timing import ITERATIONS, table
from .workloads import GRID


def _in_new_process(call: str, cache: str | None = None) -> list[float]:
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    if cache:
        environment |= {
            "JAX_COMPILATION_CACHE_DIR": cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
    code = f"from benchmarks.cold import *; print(*{call})"
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, check=True, stdout=subprocess.PIPE
    )
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def first_fit(row: int) -> list[float]:
    """Seconds for ten iterations, compiling included and importing left out."""
    model, data = GRID[row].build()
    fit = jh.fit  # Import it now.
    start = time.perf_counter()
    jax.block_until_ready(fit(model, data, max_iter=ITERATIONS, tol=None).history)
    return [time.perf_counter() - start]


def first_fits() -> str:
    """Ours beside dynamax's, and ours again from the persistent cache."""

    def rows() -> Iterator[list]:
        for row in (0, 1, 3, 5):
            with tempfile.TemporaryDirectory() as cache:
                ours = [
                    _in_new_process(f"first_fit({row})", folder)[0]
                    for folder in (None, cache, cache)
                ]
            theirs = time_peer("dynamax", *GRID[row].build(), "fit")["fit"].cold
            yield [GRID[row], theirs, ours[0], ours[2]]

    return table(
        ["sequences, length, states, features", "dynamax (s)", "jaxhmm (s)", "jaxhmm, cached (s)"],
        rows(),
    )


def train_largest() -> list[float]:
    """Seconds to train 100 people from 6 pictures at 40 x 40 states and to score 10; peak GB."""
    people = np.split(lattices(600), 100)
    start = time.perf_counter()
    starts = [jh.ExtendedLatticeHMM.from_data(own, (40, 40)) for own in people]
    models = jh.stack([result.model for result in jh.fit_each(starts, people, max_iter=2)])
    trained = time.perf_counter()
    assert np.isfinite(jh.score_all(models, [own[0] for own in people[:10]])).all()
    return [
        trained - start,
        time.perf_counter() - trained,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    ]


def largest() -> str:
    """The extended model at the lattice paper's largest setting."""
    header = ["2 EM iterations for all (s)", "10 pictures under all (s)", "peak memory (GB)"]
    return table(header, [_in_new_process("train_largest()")])

"""Each library's quickest documented way to do the same four jobs from the same parameters.

A library is a function of a model and data. It gives `{job: call}`, leaving out what it cannot do.
"em" gives the log-likelihood before each of the iterations it ran, "score" the total, "decode"
the paths and "posterior" the state probabilities.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxhmm as jh

from .isolated import time_peer
from .timing import ITERATIONS, Timing, measure

type Jobs = dict[str, Callable[[], Any]]


def ours(model: jh.HMM, data: Any) -> Jobs:
    """The data set functions on NumPy arrays, so checking, padding and copying are all timed."""
    return {
        "em": lambda: jh.fit(model, data, max_iter=ITERATIONS, tol=None).history,
        "score": lambda: jh.score(model, data).sum(dtype=float),
        "decode": lambda: jh.decode(model, data),
        "posterior": lambda: jh.posterior(model, data),
    }


def hmmlearn(model: jh.HMM, data: Any, implementation: str) -> Jobs:
    """hmmlearn, on data already joined and in its own type."""
    x, lengths = np.concatenate(data, dtype=float), [len(row) for row in data]
    x = x.astype(int) if isinstance(model.emission, jh.Categorical | jh.Poisson) else x
    # Enough iterations to spread its start-up cost, where that matters.
    iterations = ITERATIONS if len(x) * model.chain.num_states < 100_000 else 2
    twin = jh.to_hmmlearn(model).set_params(implementation=implementation, init_params="")

    def em() -> np.ndarray:
        fresh = copy.deepcopy(twin)
        fresh.n_iter = fresh.monitor_.n_iter = iterations
        fresh.tol = fresh.monitor_.tol = -np.inf
        return np.array(fresh.fit(x, lengths).monitor_.history)

    return {
        "em": em,
        "score": lambda: twin.score(x, lengths),
        "decode": lambda: [twin.predict(x, lengths)],
        "posterior": lambda: [twin.predict_proba(x, lengths)],
    }


def timed(library: Callable[..., Jobs], model: jh.HMM, data: Any) -> dict[str, Timing]:
    """The timing of each job that a library in this process can do."""
    calls = library(model, data).items()
    return {job: measure(call, compiles=library is ours) for job, call in calls}


def dynamax(model: jh.HMM, data: Any) -> dict[str, Timing]:
    """It needs sequences of equal length."""
    return {} if isinstance(data, list) else time_peer("dynamax", model, data, *ours(model, data))


def pomegranate(model: jh.HMM, data: Any) -> dict[str, Timing]:
    """On batches of Gaussians. Its Python loop over steps rules out long sequences."""
    if isinstance(data, list) or data.shape[1] > 5000 or type(model.emission) is not jh.Gaussian:
        return {}
    return time_peer("pomegranate", model, data, *ours(model, data))


PEERS = {
    **{
        f"hmmlearn {mode}": functools.partial(
            timed, functools.partial(hmmlearn, implementation=mode)
        )
        for mode in ("log", "scaling")
    },
    "dynamax": dynamax,
    "pomegranate": pomegranate,
}

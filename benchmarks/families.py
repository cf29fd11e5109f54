"""Every other emission family and kind of chain, on data sampled from a model of that kind."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxhmm as jh

from .isolated import time_peer
from .timing import ITERATIONS, measure, table

SEQUENCES, LENGTH, STATES, FEATURES = 100, 300, 8, 4
JOBS = ("em", "score")


def models() -> Iterator[tuple[str, jh.HMM, np.ndarray | None]]:
    """Each one's name, the model, and its inputs if it takes any."""
    rng, shape = np.random.default_rng(0), (STATES, FEATURES)
    transition = 0.8 * np.eye(STATES) + 0.2 * rng.dirichlet(np.ones(STATES), STATES)
    chain = jh.MarkovChain(np.full(STATES, 1 / STATES), transition)
    means, ones, sizes = 2 * rng.normal(size=shape), np.ones(shape), rng.uniform(1, 9, shape)
    inputs = rng.normal(size=(SEQUENCES, LENGTH, 2)).astype(np.float32)
    gaussian, identity = jh.Gaussian(means, ones), np.eye(FEATURES)
    for name, emission in {
        "Gaussian": gaussian,
        "Gaussian, spherical": jh.Gaussian(means, ones[:, 0], "spherical"),
        "Gaussian, tied": jh.Gaussian(means, identity, "tied"),
        "StudentT": jh.StudentT(means, ones, 5),
        "Bernoulli": jh.Bernoulli(sizes / 10),
        "Multinomial": jh.Multinomial(sizes / sizes.sum(1, keepdims=True), 20),
        "Gamma": jh.Gamma(sizes, ones),
        "VonMises": jh.VonMises(means, sizes),
        "Product of Gaussian and Poisson": jh.Product([gaussian, jh.Poisson(sizes)]),
        "Mixture of 2 Poissons": jh.Mixture(
            np.full((STATES, 2), 0.5), jh.Poisson(np.vstack([sizes, 2 * sizes]))
        ),
    }.items():
        yield name, jh.HMM(chain, emission), None
    regression = jh.Regression(rng.normal(size=(*shape, 2)), means, ones)
    yield "Regression on 2 inputs", jh.HMM(chain, regression), inputs
    yield "InputChain", jh.HMM(jh.InputChain.from_markov(chain, inputs), gaussian), inputs
    yield "DurationChain, 8 ages", jh.HMM(jh.DurationChain.from_markov(chain, 8), gaussian), None


def _row(name: str, model: jh.HMM, inputs: Any) -> list:
    keys = jax.random.split(jax.random.key(0), SEQUENCES)
    sample = jax.vmap(lambda key, inputs: model.sample(key, LENGTH, inputs=inputs)[1])
    data = np.asarray(jax.jit(sample)(keys, inputs), np.float32)
    given = {} if inputs is None else {"inputs": inputs}
    fit = functools.partial(jh.fit, model, data, max_iter=ITERATIONS, tol=None, **given)
    scoring = measure(lambda: jh.score(model, data, **given))
    row = [name, 1e3 * measure(lambda: fit().history).warm / ITERATIONS, 1e3 * scoring.warm]
    if name not in ("Gaussian", "Bernoulli", "Multinomial", "Gaussian, tied"):
        return [*row, "", ""]
    peer = time_peer("dynamax", model, data, *JOBS)
    np.testing.assert_allclose(peer["score"].result, scoring.result.sum(dtype=float), rtol=1e-3)
    return [*row, *(1e3 * peer[job].warm for job in JOBS)]


def report() -> str:
    """Milliseconds for an EM iteration and for scoring, beside dynamax where it has the family."""
    header = ["emission or chain", "EM iteration", "score", "dynamax, EM", "dynamax, score"]
    return table(header, (_row(*entry) for entry in models()))

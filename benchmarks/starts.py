"""How often default fits reach the best known likelihood, beside hmmlearn.

    python benchmarks/starts.py [--data FOLDER] [--seed 0] [--keys 10]

A fit counts if it ends within half a nat of the best of all fits here, one of which starts from the
parameters that generated the data. FOLDER, or JAXHMM_DATA, holds `earthquakes` and `geyser`.
"""

import argparse
import logging
import os
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from hmmlearn import hmm

import jaxhmm as jh
from jaxhmm.emissions.floors import variance_floor

STEPS = 1500
MARGIN = 0.5


class Problem(NamedTuple):
    name: str
    truth: jh.HMM
    options: dict[str, Any]
    x: np.ndarray


def problems(seed: int) -> list[Problem]:
    """Twenty models with one sequence from each."""
    rng = np.random.default_rng(seed)
    normal = lambda *shape: rng.normal(size=shape)  # noqa: E731
    spread = lambda *shape: np.exp(0.5 * normal(*shape))  # noqa: E731

    def sticky(size: int, stay: float = 0.9) -> np.ndarray:
        return stay * np.eye(size) + (1 - stay) * rng.dirichlet(np.ones(size), size)

    def cyclic(size: int) -> np.ndarray:
        return np.roll(sticky(size, 0.8), 1, 1)

    def rare(size: int) -> np.ndarray:
        return 0.8 * np.eye(size) + 0.2 * 0.4 ** np.arange(size) / (0.4 ** np.arange(size)).sum()

    def matrices(size: int, features: int) -> np.ndarray:
        factors = normal(size, features, features + 1)
        return factors @ factors.swapaxes(1, 2) / features + 0.05 * np.eye(features)

    def gaussian(size: int, features: int, distance: float) -> jh.Gaussian:
        return jh.Gaussian(distance * normal(size, features), spread(size, features))

    units, informative = np.array([1000, 1]), np.arange(8) < 2
    models = {
        "3 separate states": (sticky(3), gaussian(3, 2, 4)),
        "3 overlapping states": (sticky(3, 0.95), gaussian(3, 2, 0.8)),
        "5 overlapping states": (sticky(5, 0.95), gaussian(5, 2, 1.2)),
        "8 states": (sticky(8), gaussian(8, 2, 4)),
        "8 states, 8 features": (sticky(8), gaussian(8, 8, 1)),
        "cycle of 5": (cyclic(5), gaussian(5, 2, 1.5)),
        "no persistence": (sticky(5, 0), gaussian(5, 2, 3)),
        "rare states": (rare(5), gaussian(5, 2, 3)),
        "unequal units": (
            sticky(5),
            jh.Gaussian(2 * normal(5, 2) * units, spread(5, 2) * units**2),
        ),
        "unequal widths": (sticky(5), jh.Gaussian(2 * normal(5, 2), spread(5, 2) ** 4)),
        "6 noise features": (
            sticky(3),
            jh.Gaussian(1.5 * normal(3, 8) * informative, np.ones((3, 8))),
        ),
        "variance only": (
            sticky(3, 0.97),
            jh.Gaussian(np.zeros((3, 2)), spread(3, 2) * [[1], [4], [16]]),
        ),
        "correlation only": (
            sticky(3, 0.95),
            jh.Gaussian(np.zeros((3, 3)), matrices(3, 3), "full"),
        ),
        "full covariance": (sticky(5), jh.Gaussian(1.5 * normal(5, 3), matrices(5, 3), "full")),
        "mixtures": (
            sticky(3),
            jh.GaussianMixture(np.full((3, 2), 0.5), 4 * normal(3, 2, 2), spread(3, 2, 2)),
        ),
        "Poisson, 1 feature": (sticky(4, 0.95), jh.Poisson(np.cumsum(5 * spread(4)))),
        "Poisson, 8 sparse features": (sticky(4, 0.95), jh.Poisson(0.5 * spread(4, 8) ** 2)),
        "symbols": (sticky(4, 0.95), jh.Categorical(rng.dirichlet(np.full(10, 0.5), 4))),
        "symbols in a cycle": (cyclic(4), jh.Categorical(rng.dirichlet(np.full(10, 0.3), 4))),
        "multinomial": (sticky(4), jh.Multinomial(rng.dirichlet(np.full(6, 2), 4), 8)),
    }
    made = []
    for name, (transition, emission) in models.items():
        truth = jh.HMM(
            jh.MarkovChain(np.full(len(transition), 1 / len(transition)), transition), emission
        )
        options = {"emission": type(emission)}
        if hasattr(emission, "covariance_type"):
            options["covariance_type"] = emission.covariance_type
        x = np.asarray(truth.sample(jax.random.key(rng.integers(2**31)), STEPS)[1])
        made.append(Problem(name, truth, options, x))
    return made


def ours(x: np.ndarray, size: int, key: int, **options: Any) -> jh.FitResult:
    """`from_data` and then `fit`, with their defaults."""
    return jh.fit(jh.HMM.from_data(x, size, key=key, **options), x)


def theirs(problem: Problem, key: int, **settings: Any) -> float:
    """The log-likelihood that hmmlearn reaches, or -inf if it fails."""
    options, x = dict(problem.options), problem.x
    kind, extra = {
        jh.Gaussian: (hmm.GaussianHMM, {}),
        jh.GaussianMixture: (hmm.GMMHMM, {"n_mix": 2}),
        jh.Poisson: (hmm.PoissonHMM, {}),
        jh.Categorical: (hmm.CategoricalHMM, {}),
        jh.Multinomial: (hmm.MultinomialHMM, {"n_trials": 8}),
    }[options.pop("emission")]
    x = x.astype(float if options else int)
    model = kind(problem.truth.chain.num_states, random_state=key, **options, **extra, **settings)
    with warnings.catch_warnings(action="ignore"):
        try:
            return float(np.nan_to_num(model.fit(x).score(x), nan=-np.inf))
        except ValueError:
            return -np.inf


def generated(seed: int, keys: int) -> None:
    """Print, for each problem and method, how many keys reach the best known likelihood."""
    methods = {
        "jaxhmm": lambda p, key: ours(p.x, p.truth.chain.num_states, key, **p.options).history[-1],
        "k-means only": lambda p, key: ours(
            p.x, p.truth.chain.num_states, key, candidates=1, **p.options
        ).history[-1],
        "hmmlearn": theirs,
        "to convergence": lambda p, key: theirs(
            p, key, n_iter=1000, tol=1e-6 * STEPS, implementation="scaling"
        ),
    }
    print(f"{'':28}" + "".join(f"{name:>16}" for name in methods))
    hits, seconds = [], []
    for problem in problems(seed):
        scores, times = np.empty((2, len(methods), keys))
        for row, method in enumerate(methods.values()):
            for key in range(keys):
                began = time.perf_counter()
                scores[row, key] = method(problem, key)
                times[row, key] = time.perf_counter() - began
        best = max(scores.max(), jh.fit(problem.truth, problem.x, max_iter=2000).history[-1])
        hits.append((scores > best - MARGIN).sum(1))
        seconds.append(times)
        print(f"{problem.name:28}" + "".join(f"{count:16}" for count in hits[-1]), flush=True)
    print(f"{f'all, of {keys * len(hits)}':28}" + "".join(f"{n:16}" for n in np.sum(hits, 0)))
    print(f"{'median seconds':28}" + "".join(f"{t:16.3f}" for t in np.median(seconds, (0, 2))))


def real(folder: Path, keys: int) -> None:
    """Print the results on the earthquake counts and the geyser's eruptions."""
    counts = np.loadtxt(folder / "earthquakes/earthquakes.csv", delimiter=",", skiprows=1)[:, 1]
    scores = np.array(
        [ours(counts, 3, key, emission=jh.Poisson).history[-1] for key in range(keys)]
    )
    print(f"Earthquakes: {(abs(scores + 328.5275) < 0.05).sum()} of {keys} keys reach -328.5275")
    x = np.loadtxt(folder / "geyser/geyser.csv", delimiter=",", skiprows=1)[:, 1:]
    for size in range(2, 6):
        fits = [ours(x, size, key) for key in range(keys)]
        least = np.array([np.min(fit.model.emission.covariances, 0) for fit in fits])
        clear = (least > 1.01 * variance_floor(x)).all(1).sum()
        scores = [fit.history[-1] for fit in fits]
        print(
            f"Geyser, {size} states: {clear} of {keys} keys end above the floor; least deviation "
            f"of a duration {least[:, 1].min() ** 0.5:.3f}; {min(scores):.1f} to {max(scores):.1f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("JAXHMM_DATA"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keys", type=int, default=10)
    arguments = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    if arguments.data:
        real(arguments.data, arguments.keys)
    generated(arguments.seed, arguments.keys)

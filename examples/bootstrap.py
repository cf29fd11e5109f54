"""Intervals for a model's parameters from 200 bootstrap fits, run as one `vmap`.

If hmmlearn is installed, a Python loop of its fits on the same resamples is timed beside it.
"""

import copy
import importlib.util
import time

import jax
import numpy as np

import jaxhmm as jh

RESAMPLES, SEQUENCES, STEPS, ITERATIONS = 200, 40, 100, 20


@jax.jit
def bootstrap(start: jh.HMM, data: jax.Array, counts: jax.Array) -> jh.FitResult:
    """A fit for each row of `counts`, which says how often each sequence was drawn."""
    return jax.vmap(lambda w: jh.fit(start, data, weights=w, max_iter=ITERATIONS, tol=None))(counts)


def with_hmmlearn(start: jh.HMM, data: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The means from the same fits, one after another."""
    twin = jh.to_hmmlearn(start).set_params(
        implementation="scaling", n_iter=ITERATIONS, tol=-np.inf, covars_prior=0
    )
    resamples = (np.concatenate(data.repeat(drawn, 0), dtype=float) for drawn in counts)
    return np.array([copy.deepcopy(twin).fit(x, [STEPS] * SEQUENCES).means_ for x in resamples])


def main() -> None:
    chain = jh.MarkovChain([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]])
    truth = jh.HMM(chain, jh.Gaussian([0.0, 2.0], [1.0, 0.5]))
    keys = jax.random.split(jax.random.key(0), SEQUENCES)
    data = np.asarray(jax.vmap(lambda key: truth.sample(key, STEPS)[1])(keys))
    start = jh.HMM(chain, jh.Gaussian([-1.0, 1.0], [1.0, 1.0]))
    counts = np.random.default_rng(0).multinomial(
        SEQUENCES, np.full(SEQUENCES, 1 / SEQUENCES), RESAMPLES
    )

    for call in ("with compiling", "again"):
        begun = time.perf_counter()
        means = np.asarray(bootstrap(start, data, counts).model.emission.means)
        print(f"jaxhmm, {call}: {time.perf_counter() - begun:.2f} s")
    if importlib.util.find_spec("hmmlearn"):
        begun = time.perf_counter()
        gap = np.abs(with_hmmlearn(start, data, counts) - means).max()
        print(f"hmmlearn: {time.perf_counter() - begun:.2f} s; its means are within {gap:.0e}")
    for state, (low, high) in enumerate(np.quantile(means[..., 0], [0.025, 0.975], 0).T):
        mean = truth.emission.means[state, 0]
        print(f"State {state}'s mean is {mean:g}; its interval {low:.3f} to {high:.3f}")


if __name__ == "__main__":
    main()

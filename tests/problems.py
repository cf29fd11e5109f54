"""Small random models and data. Shapes recur, so that tests share compiled code."""

import numpy as np

import jaxhmm as jh


def dense_chain(rng, states, stay=0.0, final=None):
    transition = (1 - stay) * rng.dirichlet(np.ones(states), states) + stay * np.eye(states)
    return jh.MarkovChain(rng.dirichlet(np.ones(states)), transition, final)


def banded_chain(rng, states, end="last", skips=0):
    pattern = jh.MarkovChain.left_to_right(states, end, skips=skips)
    weights = np.asarray(pattern.transition) * rng.uniform(0.2, 1, (states, states))
    return jh.MarkovChain(pattern.initial, weights / weights.sum(1, keepdims=True), pattern.final)


def gaussian(rng, states, features=2, spread=1.5):
    means = spread * rng.normal(size=(states, features))
    return jh.Gaussian(means, rng.uniform(0.5, 2, (states, features)))


def hmm(seed=0, states=3, features=2, stay=0.7, spread=1.5):
    rng = np.random.default_rng(seed)
    return jh.HMM(dense_chain(rng, states, stay), gaussian(rng, states, features, spread))


def simulate(model, steps, seed=0):
    """A sequence in float32 that dwells in each of a diagonal Gaussian model's states in turn."""
    rng = np.random.default_rng(seed)
    states = np.repeat(rng.integers(model.emission.num_states, size=steps // 5 + 1), 5)[:steps]
    means, variances = np.asarray(model.emission.means), np.asarray(model.emission.covariances)
    return rng.normal(means[states], np.sqrt(variances[states])).astype(np.float32)


def assert_rises(history, slack=2e-6):
    assert np.isfinite(history).all()
    assert (np.diff(history) >= -slack * np.abs(history[1:]).max() - 1e-4).all(), history

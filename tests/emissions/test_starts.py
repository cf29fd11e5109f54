"""`from_data` and then `fit`, with defaults only."""

import os
from pathlib import Path

import numpy as np
import pytest

import jaxhmm as jh

pytestmark = pytest.mark.slow


def read(name):
    if "JAXHMM_DATA" not in os.environ:
        pytest.skip(f"JAXHMM_DATA is unset; it should name a folder that holds {name}/")
    path = Path(os.environ["JAXHMM_DATA"], name, f"{name}.csv")
    return np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]


def default_fit(x, num_states, **options):
    return jh.fit(jh.HMM.from_data(x, num_states, **options), x)


def test_earthquakes_reach_the_published_likelihood():
    x = read("earthquakes")
    scores = [default_fit(x, 3, emission=jh.Poisson, key=key).history[-1] for key in range(10)]
    assert np.isclose(scores, -328.5275, rtol=0, atol=0.05).sum() >= 9


@pytest.mark.parametrize("num_states", [3, 5])
def test_no_state_collapses_onto_the_geysers_tied_durations(num_states):
    x = read("geyser")
    for key in range(3):
        assert default_fit(x, num_states, key=key).model.emission.covariances.min() > 0.1**2


STATES = np.random.default_rng(0).integers(0, 3, 40).repeat(25)


def agreement(model, x):
    """The share of steps at which the decoded state is the commonest for the true one."""
    path = jh.decode(model, x)[0]
    pairs = np.bincount(3 * STATES + path, minlength=9).reshape(3, 3)
    return pairs.max(1).sum() / len(path) if len(set(pairs.argmax(1))) == 3 else 0


def test_states_that_differ_only_in_spread_are_found_behind_a_noisy_feature():
    rng = np.random.default_rng(1)
    x = np.c_[rng.normal(0, 3.0**STATES), rng.uniform(size=1000)]
    assert agreement(default_fit(x, 3).model, x) > 0.9


def test_a_state_that_is_truly_constant_is_kept():
    x = np.r_[np.zeros(20), np.random.default_rng(4).normal(size=11)]
    path = jh.decode(default_fit(x, 2).model, x)[0]
    assert (path[:20] == path[0]).all()
    assert (path[20:] != path[0]).mean() > 0.8


def test_symbols_are_told_apart_whatever_their_numbers():
    rng = np.random.default_rng(2)
    x = np.where(
        rng.random(1000) < 0.7, STATES + 3 * rng.integers(0, 3, 1000), rng.integers(0, 9, 1000)
    )
    start = jh.HMM.from_data(x, 3, emission=jh.Categorical, num_symbols=10)
    assert np.min(start.emission.probs) > 0
    assert np.min(start.chain.transition) > 0
    assert agreement(jh.fit(start, x).model, x) > 0.9


def test_a_start_from_a_sample_still_knows_a_symbol_or_a_state_seen_once():
    x, known = np.arange(100_000) // 50 % 2, np.full(100_000, -1)
    x[70_001], known[30_051] = 5, 0
    start = jh.HMM.from_data(x, 2, emission=jh.Categorical, states=known, candidates=1)
    assert start.emission.num_symbols == 6
    assert start.emission.probs[0, 1] > 0.8


def test_a_start_finds_the_few_observations_among_missing_ones():
    x = np.full(100_000, np.nan)
    x[:4] = 1, 1, 9, 9
    start = jh.HMM.from_data(x, 2, emission=jh.Poisson, candidates=1)
    assert np.ptp(np.asarray(start.emission.rates)) > 4

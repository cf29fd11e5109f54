"""Causal inference, forecasts and model comparison, against enumeration and hmmlearn."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm as jh
from tests import problems
from tests.oracles import enumerate_model, hmmlearn_twin

MODEL = problems.hmm(spread=0.7)
X = problems.simulate(MODEL, 7)
X[3] = np.nan
PREFIXES = [enumerate_model(MODEL, X[: end + 1]) for end in range(len(X))]
# A required end must change nothing that is causal.
HELD = jh.HMM(
    jh.MarkovChain(MODEL.chain.initial, MODEL.chain.transition, [0, 0, 1]), MODEL.emission
)


def test_filter_and_predictive_scores_see_only_the_past():
    assert_allclose(HELD.filter(X), [posterior[-1] for _, posterior, _ in PREFIXES], atol=1e-6)
    assert_allclose(np.cumsum(HELD.predictive_scores(X)), [p[0] for p in PREFIXES], rtol=1e-5)


def test_filter_is_exact_for_a_state_far_behind():
    model = jh.HMM(jax.jit(jh.MarkovChain)(np.ones(2) / 2, np.eye(2)), jh.Gaussian([0, 20], [1, 1]))
    assert_allclose(model.filter(np.array([0, 20, 20.0])), [[1, 0], [0.5, 0.5], [0, 1]], atol=1e-4)


@pytest.mark.parametrize("lag", [2, 50])
def test_fixed_lag_smoothing(lag):
    expected = [PREFIXES[min(t + lag, len(X) - 1)][1][t] for t in range(len(X))]
    assert_allclose(HELD.fixed_lag(X, lag), expected, atol=1e-6)


def test_online_filter_step_by_step():
    state = jh.OnlineFilter(HELD, lag=2)
    for x, (score, posterior, _) in zip(X, PREFIXES, strict=True):
        state = state.update(x)
        assert state.score == pytest.approx(score, rel=1e-5)
        assert_allclose(state.smoothed[-len(posterior) :], posterior[-3:], atol=1e-6)
    with pytest.raises(ValueError, match="infinite"):
        state.update([0, np.inf])


def test_online_filter_in_a_scan_does_not_drift():
    x = problems.simulate(MODEL, 300_000)
    state, _ = jax.lax.scan(lambda state, x: (state.update(x), None), jh.OnlineFilter(MODEL), x)
    assert state.score == pytest.approx(hmmlearn_twin(MODEL).score(x), rel=1e-6)


def test_forecast_starts_from_the_last_unmasked_step():
    forecast = HELD.forecast(X, 3, np.arange(7) < 5)
    powers = [np.linalg.matrix_power(MODEL.chain.transition, n) for n in (1, 2, 3)]
    states = PREFIXES[4][1][-1] @ np.array(powers)
    assert_allclose(forecast.states, states, atol=1e-6)
    assert_allclose(forecast.mean, states @ np.asarray(MODEL.emission.means), atol=1e-5)


def test_pairwise_and_sampled_paths_agree_with_the_posterior():
    pairs, posterior = np.asarray(MODEL.pairwise(X)), PREFIXES[-1][1]
    assert_allclose([pairs.sum(2), pairs.sum(1)], [posterior[:-1], posterior[1:]], atol=1e-6)
    paths = jax.vmap(lambda key: MODEL.sample_posterior(key, X))(
        jax.random.split(jax.random.key(0), 4000)
    )
    assert_allclose(np.eye(3)[paths].mean(0), posterior, atol=0.03)


def test_information_criteria_match_hmmlearn_and_count_only_what_is_free():
    x, twin = problems.simulate(MODEL, 60), hmmlearn_twin(MODEL)
    assert (jh.aic(MODEL, x), jh.bic(MODEL, x)) == pytest.approx((twin.aic(x), twin.bic(x)))
    banded = jh.HMM(
        jh.MarkovChain.left_to_right(3), jh.Gaussian(np.zeros((3, 2)), np.eye(2), "tied")
    )
    assert jh.count_parameters(banded) == 2 + 6 + 3
    assert jh.count_parameters(banded, frozen="emission.means") == 2 + 3


def test_matching_undoes_a_reordering():
    x, shuffled = problems.simulate(MODEL, 60), MODEL.reorder([2, 0, 1])
    assert jh.score(shuffled, x) == pytest.approx(jh.score(MODEL, x), rel=1e-6)
    restored = shuffled.reorder(jh.match_states(shuffled, MODEL, x))
    jax.tree.map(assert_array_equal, restored, MODEL)


@pytest.mark.parametrize(
    "emission", [jh.Gaussian([0, 20, 40], [1, 1, 1]), jh.Poisson([1, 200, 900])]
)
def test_methods_on_the_host_take_the_exact_path_when_they_must(emission):
    """The second step fits only a state that cannot be reached, so every fast path fails."""
    chain = jh.MarkovChain([1, 0, 0], [[0.5, 0, 0.5], [0.4, 0.3, 0.3], [0.4, 0.3, 0.3]])
    model, x = jh.HMM(chain, emission), np.float32([0, emission.mean()[1, 0] - 1])
    assert_allclose(model.pairwise(x)[0, 0, 1], 0)
    assert_allclose(model.pairwise(x)[0, 0], jax.jit(model.posterior)(x)[1], atol=1e-5)
    assert model.sample_posterior(jax.random.key(0), x).tolist() == model.decode(x).tolist()

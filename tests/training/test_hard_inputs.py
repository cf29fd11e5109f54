"""Inputs that break HMM libraries, under default settings."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm as jh
from tests import problems
from tests.oracles import hmmlearn_twin

pytestmark = pytest.mark.slow

HALVES = jh.MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]])
SWITCHES = np.arange(1000) // 50 % 2


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def fit_by_default(x, num_states=2, **options):
    result = jh.fit(jh.HMM.from_data(x, num_states, **options), x)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.model))
    assert_allclose(np.sum(result.model.chain.transition, 1), 1, atol=1e-6)
    return result


def test_an_outlier_at_the_end_leaves_rows_that_sum_to_one():
    problems.assert_rises(fit_by_default(np.append(noise(20), 100)).history)


def test_a_state_with_no_weight_keeps_its_parameters():
    model = jh.fit(jh.HMM(HALVES, jh.Gaussian([0.5, 1e4], [1, 2])), noise(21)).model
    assert (model.emission.means[1, 0], model.emission.covariances[1, 0]) == (1e4, 2)
    assert_array_equal(model.chain.transition[1], HALVES.transition[1])
    assert model.emission.means[0, 0] == pytest.approx(noise(21).mean(), abs=1e-5)


def test_a_banded_chains_unvisited_states_keep_their_rows():
    moves = np.kron(np.eye(2), [[0.5, 0.5], [0, 1]])
    model = jh.HMM(jh.MarkovChain([0.5, 0, 0.5, 0], moves), jh.Gaussian([-20, -10, 0, 1], [1] * 4))
    assert_array_equal(jh.em_step(model, noise(8, 20, 1))[0].chain.transition[:2], moves[:2])


@pytest.mark.parametrize(
    "options", [{}, {"emission": jh.GaussianMixture}, {"covariance_type": "full"}]
)
def test_ties_and_a_constant_column_stop_at_the_floor(options):
    x = np.stack([np.append(np.zeros(20), noise(20)), np.full(40, 7.0)], 1)
    result = fit_by_default(x, **options)
    problems.assert_rises(result.history, 1e-4)
    covariances = np.asarray(result.model.emission.covariances)
    assert (
        np.linalg.eigvalsh(covariances) if "covariance_type" in options else covariances
    ).min() > 0.99e-10 * 7**2


@pytest.mark.parametrize("x", [noise(4, 10), noise(40, 2) @ noise(2, 10)], ids=["few", "collinear"])
def test_full_covariances_stay_positive_definite(x):
    result = fit_by_default(x, covariance_type="full")
    assert np.linalg.eigvalsh(np.asarray(result.model.emission.covariances, float)).min() > 0
    problems.assert_rises(result.history, 1e-3)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (1e4, 1e-6), (1e4, 1e6)])
def test_offsets_and_units_change_nothing(offset, scale):
    x = ((offset + 12 * SWITCHES + noise(1000)) * scale).astype(np.float32)
    model = fit_by_default(x).model
    order = np.argsort(np.ravel(model.emission.means))
    assert_array_equal(jh.decode(model, x)[0], order[SWITCHES])
    variances = [x[state == SWITCHES].var(dtype=float) for state in range(2)]
    assert_allclose(np.ravel(model.emission.covariances)[order], variances, rtol=0.01)


@pytest.mark.parametrize(("features", "covariance_type"), [(1, "diag"), (9, "diag"), (2, "full")])
def test_distant_states_are_as_in_float64(features, covariance_type):
    x = (1e4 * SWITCHES[:, None] + noise(1000, features)).astype(np.float32)
    model = fit_by_default(x, covariance_type=covariance_type).model
    twin = hmmlearn_twin(model, n_iter=1)
    assert jh.score(model, x)[0] == pytest.approx(twin.score(x.astype(float)), rel=1e-5)
    assert_allclose(hmmlearn_twin(model).covars_, twin.fit(x.astype(float)).covars_, atol=1e-4)


@pytest.mark.parametrize(
    ("halves", "start"),
    [
        ((noise(10), 1e4 + noise(10)), [1, 1]),
        ((noise(200), 1e4 + noise(200)), [1e6, 1e6]),
        ((0.01 * noise(380), 999_999 + noise(20)), [1e-4, 1]),
    ],
    ids=["few points", "a broad start", "large values elsewhere"],
)
def test_one_step_finds_each_distant_states_variance(halves, start):
    halves = [half.astype(np.float32) for half in halves]
    model = jh.HMM(HALVES, jh.Gaussian([half[0] for half in halves], start))
    found = jh.em_step(model, np.concatenate(halves))[0].emission.covariances
    assert_allclose(np.ravel(found), [half.var(dtype=float) for half in halves], rtol=0.01)


def test_the_floor_sees_every_sequence():
    first, second = 1e-3 * noise(2, 10_000, 2)
    first[:, 1] = np.nan
    model = jh.HMM(jh.MarkovChain([1], [[1]]), jh.Gaussian([[0, 0]], [[1, 1]]))
    assert_allclose(jh.fit(model, [first, second]).model.emission.covariances, 1e-6, rtol=0.05)


def test_training_makes_no_new_zeros():
    start = jh.HMM(HALVES, jh.Categorical([[0.5, 0.4, 0.1], [0.3, 0.6, 0.1]]))
    model = jh.fit(start, np.array([0, 0, 0, 1, 1, 1])).model
    assert jh.count_parameters(model) == jh.count_parameters(start)
    assert np.isfinite(jh.score(model, np.array([2, 1, 0]))).all()


def test_a_sharp_cycle_has_finite_posteriors_and_gradients():
    chain = jh.MarkovChain(np.eye(6)[0], 0.5 * np.eye(6) + 0.5 * np.roll(np.eye(6), 1, 1))
    model = jh.HMM(chain, jh.Gaussian(noise(6, 35), np.full((6, 35), 0.01)))
    x = problems.simulate(model, 40)
    assert_allclose(model.posterior(x), hmmlearn_twin(model).predict_proba(x), atol=2e-3)
    gradient = jax.jit(jax.grad(lambda model: model.score(x)))(model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_impossible_data_scores_minus_infinity_and_is_named():
    for chain in (HALVES, jh.MarkovChain.left_to_right(2)):
        model, data = (
            jh.HMM(chain, jh.Categorical([[1, 0, 0], [0, 1, 0]])),
            [np.array([0, 1, 1]), np.array([0, 2, 1])],
        )
        assert np.isfinite(jh.score(model, data)).tolist() == [True, False]
        assert jh.score(model, data)[1] == -np.inf
        for function in (jh.decode, jh.posterior, jh.fit):
            with pytest.raises(ValueError, match="Sequence 1 has a score of -inf"):
                function(model, data)


def test_a_users_family_may_hide_values_from_one_that_it_holds():
    class Censored(jh.Emission):
        inner: jh.Categorical

        num_features = 1
        statistics = update = sample = None

        def log_density(self, x, inputs=None):
            return self.inner.log_density(jax.numpy.where(x > 1, np.nan, x))

    inner = jh.Categorical([[0.9, 0.1], [0.2, 0.8]])
    expected = jh.score(jh.HMM(HALVES, inner), np.array([0, np.nan, 1]))
    assert_allclose(jh.score(jh.HMM(HALVES, Censored(inner)), np.array([0, 5, 1])), expected)


def test_similar_sizes_compile_nothing(caplog):
    model = problems.hmm()
    for function in (jh.fit, jh.score):
        function(model, [problems.simulate(model, steps) for steps in (60, 35, 48)])
        with jax.log_compiles():
            function(
                problems.hmm(1), [problems.simulate(model, steps) for steps in (41, 66, 52, 57)]
            )
    assert "ompiling" not in caplog.text


def test_memory_grows_as_steps_times_states():
    model, steps = problems.hmm(states=50), 1_000_000
    x = jax.ShapeDtypeStruct((steps, 2), np.float32)
    compiled = jax.jit(jax.grad(lambda model, x: model.score(x))).lower(model, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 16 * 4 * steps * 50

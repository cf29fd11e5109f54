"""EM against hmmlearn and against closed forms, with each of its options."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm as jh
from jaxhmm.kernels.trees import replace
from tests import problems
from tests.oracles import hmmlearn_twin

MODEL = problems.hmm()
DATA = [problems.simulate(problems.hmm(1), steps, steps) for steps in (60, 35, 48)]


def assert_same(a, b, **tolerance):
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, **{"rtol": 2e-4, "atol": 2e-5, **tolerance}), a, b
    )


@pytest.mark.parametrize("budget", [2**19, 200])
def test_trajectory_matches_hmmlearn_in_one_chunk_or_many(budget, monkeypatch):
    monkeypatch.setattr("jaxhmm.kernels.budget.chunk_budget", lambda: budget // 16)
    twin = hmmlearn_twin(MODEL, n_iter=5, tol=-1).fit(
        np.concatenate(DATA, dtype=float), list(map(len, DATA))
    )
    result = jh.fit(MODEL, DATA, max_iter=5, tol=None)
    assert_allclose(result.history, twin.monitor_.history, rtol=1e-5)
    assert_allclose(result.model.chain.initial, twin.startprob_, atol=1e-4)
    assert_allclose(result.model.chain.transition, twin.transmat_, atol=1e-4)
    assert_allclose(result.model.emission.means, twin.means_, atol=1e-4)


def test_converged_is_honest():
    assert not jh.fit(MODEL, DATA, max_iter=3).converged
    endless = jh.fit(MODEL, DATA, max_iter=150, tol=None)
    assert (len(endless.history), endless.converged) == (150, False)
    result = jh.fit(MODEL, DATA, tol=1e-3)
    gains = np.diff(result.history) / sum(map(len, DATA))
    assert result.converged
    assert gains[-1] < 1e-3 < gains[:-1].min()
    assert_same(jh.fit(MODEL, DATA, max_iter=0).model, MODEL, rtol=0, atol=0)


def test_order_does_not_matter_and_a_weight_is_a_repeat():
    fitted = jh.fit(MODEL, [DATA[0], DATA[1], DATA[1]], max_iter=4).model
    assert_same(
        jh.fit(MODEL, [DATA[1], DATA[2], DATA[0]], weights=[2, 0, 1], max_iter=4).model, fitted
    )


def test_frozen_parameters_come_back_bit_for_bit_and_the_rest_adapt():
    model, _ = jh.em_step(MODEL, DATA, frozen=["chain.transition", "emission.means"])
    assert_array_equal(model.chain.transition, MODEL.chain.transition)
    assert_array_equal(model.emission.means, MODEL.emission.means)
    weights, x = (
        np.concatenate([hmmlearn_twin(MODEL).predict_proba(x) for x in DATA]),
        np.concatenate(DATA),
    )
    squares = np.einsum("tk,tkd->kd", weights, (x[:, None] - np.asarray(MODEL.emission.means)) ** 2)
    assert_allclose(model.emission.covariances, squares / weights.sum(0)[:, None], rtol=1e-4)
    with pytest.raises(ValueError, match=r"Cannot freeze 'means'.*emission\.means"):
        jh.fit(MODEL, DATA, frozen="means")


def test_known_states_and_priors_give_the_closed_form():
    states = [np.arange(len(x)) // 4 % 3 for x in DATA]
    reference = jh.Gaussian([[1.0, -1.0]], [[2.0, 3.0]])
    prior = jh.Prior(1, 2, sticky=5, emission=reference, mean_strength=4, covariance_strength=7)
    result = jh.fit(MODEL, DATA, states=states, prior=prior, max_iter=3, tol=None)
    counts = 2 + 5 * np.eye(3)
    for path in states:
        np.add.at(counts, (path[:-1], path[1:]), 1)
    assert_allclose(result.model.chain.transition, counts / counts.sum(1, keepdims=True), rtol=1e-5)
    assert_allclose(result.model.chain.initial, [4 / 6, 1 / 6, 1 / 6], rtol=1e-5)
    own = np.concatenate(DATA)[np.concatenate(states) == 1]
    mean = (own.sum(0) + 4 * np.array([1, -1])) / (len(own) + 4)
    scatter = ((own - mean) ** 2).sum(0) + 4 * (mean - [1, -1]) ** 2 + 7 * np.array([2, 3])
    assert_allclose(result.model.emission.means[1], mean, rtol=1e-4)
    assert_allclose(result.model.emission.covariances[1], scatter / (len(own) + 7), rtol=1e-4)
    assert result.history[-1] < jh.score(result.model, DATA, states=states).sum() - 10
    unknown = [np.where(np.arange(len(path)) % 9, -1, path) for path in states]
    problems.assert_rises(jh.fit(MODEL, DATA, states=unknown, prior=prior).history)


def test_viterbi_training_fits_the_best_paths():
    result = jh.fit(MODEL, DATA, viterbi=True, max_iter=1)
    scores, paths = zip(*map(hmmlearn_twin(MODEL).decode, DATA), strict=True)
    x, path = np.concatenate(DATA), np.concatenate(paths)
    assert result.history[0] == pytest.approx(sum(scores), rel=1e-5)
    for state in set(path):
        assert_allclose(result.model.emission.means[state], x[path == state].mean(0), atol=1e-5)
    problems.assert_rises(jh.fit(MODEL, DATA, viterbi=True).history)


def test_restarts_keep_the_best_and_each_ends_as_it_would_alone():
    starts = [problems.hmm(seed) for seed in range(5)]
    alone = [jh.fit(start, DATA, tol=1e-3) for start in starts]
    best, together = (
        max(alone, key=lambda result: result.history[-1]),
        jh.fit(starts, DATA, tol=1e-3),
    )
    assert_allclose(together.history, best.history, rtol=1e-5)
    assert_same(together.model, best.model, atol=1e-3)


def test_fit_each_equals_separate_fits_on_uneven_data_sets():
    datasets = [DATA, DATA[:1], DATA[1:], DATA[2:]]
    options = {"max_iter": 3, "variance_floor": 1e-9}  # Floors found from the data would differ.
    for result, data in zip(jh.fit_each([MODEL] * 4, datasets, **options), datasets, strict=True):
        assert_same(result.model, jh.fit(MODEL, data, **options).model)


def test_float64_is_kept():
    with jax.enable_x64():
        model, data = problems.hmm(), [x.astype(np.float64) for x in DATA]
        twin = hmmlearn_twin(model, n_iter=2, tol=-1).fit(
            np.concatenate(data), list(map(len, data))
        )
        result = jh.fit(model, data, max_iter=2)
        assert_allclose(result.model.emission.means, twin.means_, rtol=1e-10)


def test_a_stream_of_batches_approaches_the_full_fit():
    truth = problems.hmm(3, spread=3)
    data = np.stack([problems.simulate(truth, 60, seed) for seed in range(240)]) + 100
    start = replace(truth, emission=jh.Gaussian(truth.emission.means + 100.8, np.full((3, 2), 3.0)))
    result = jh.fit_stream(start, iter(data.reshape(60, 4, 60, 2)))
    assert len(result.history) == 60
    assert_same(result.model.emission, jh.fit(start, data).model.emission, atol=0.12)
    with pytest.raises(ValueError, match="Batch 1: Sequence 0 has a value that is infinite"):
        jh.fit_stream(start, [{"data": data[:4]}, data[:4] * np.inf])


def test_a_stream_that_forgets_nothing_pools_known_states_exactly():
    states = [np.arange(len(x)) // 4 % 3 for x in DATA]
    batches = (
        {"data": x + 5 * n, "states": s} for n, (x, s) in enumerate(zip(DATA, states, strict=True))
    )
    pooled, _ = jh.em_step(MODEL, [x + 5 * n for n, x in enumerate(DATA)], states=states)
    assert_same(jh.fit_stream(MODEL, batches, forgetting=1).model, pooled)


@pytest.mark.parametrize("count, steps", [(1, 4000), (30, 130)])
def test_trajectory_matches_hmmlearn_tile_by_tile(count, steps, monkeypatch):
    monkeypatch.setattr("jaxhmm.kernels.blocks.chunk_budget", lambda: 100)
    monkeypatch.setattr("jaxhmm.kernels.blocks.rows_per_piece", lambda working: 500)
    model = problems.hmm(stay=0.97, spread=0.5)
    data = [problems.simulate(model, steps - n, n) for n in range(count)]
    assert model.blocks((count, steps)).tiles > 2
    twin = hmmlearn_twin(model, n_iter=3, tol=-np.inf)
    twin.fit(np.concatenate(data, dtype=float), [len(x) for x in data])
    result = jh.fit(model, data, max_iter=3, tol=None)
    assert_allclose(result.history, twin.monitor_.history, rtol=1e-5)
    assert_allclose(result.model.chain.transition, twin.transmat_, atol=1e-4)

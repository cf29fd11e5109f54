import itertools

import jax
import numpy as np
import pytest
from scipy import optimize
from scipy.special import logsumexp, softmax

import jaxhmm as jh

RNG = np.random.default_rng(0)
INITIAL = np.array([0.5, 0.3, 0.2])
BASE = np.array([[0.9, 0.1, 0.0], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]])
WEIGHTS, INPUTS, EVIDENCE = (RNG.normal(size=shape) for shape in [(3, 3, 2), (6, 2), (6, 3)])


def matrices(inputs, base=BASE, weights=WEIGHTS):
    """Matrix t leads into step t + 1, under that step's inputs."""
    scaled = base * softmax(np.einsum("iju,tu->tij", weights, inputs[1:]), -1)
    return scaled / scaled.sum(-1, keepdims=True)


def input_chain():
    return jh.InputChain(jh.MarkovChain(INITIAL, BASE), WEIGHTS)


@pytest.mark.parametrize("make", [input_chain, lambda: jh.VaryingChain(INITIAL, matrices(INPUTS))])
def test_inference_on_padded_sequences_matches_enumeration(make):
    chain, lengths, moves = make(), [1, 4, 6], matrices(INPUTS)

    def infer(length):
        gradient = jax.grad(chain.log_likelihood)(EVIDENCE.astype(np.float32), length, INPUTS)
        methods = chain.smooth, chain.viterbi, chain.filter
        return gradient, *(method(EVIDENCE, length, INPUTS) for method in methods)

    gradient, smoothed, best, filtered = jax.device_get(jax.jit(jax.vmap(infer))(np.array(lengths)))
    for row, steps in enumerate(lengths):
        paths = np.array(list(itertools.product(range(3), repeat=steps)))
        weights = INITIAL[paths[:, 0]] * np.exp(EVIDENCE[np.arange(steps), paths].sum(1))
        weights *= moves[np.arange(steps - 1), paths[:, :-1], paths[:, 1:]].prod(1)
        marginals = np.einsum("p,ptk->tk", weights / weights.sum(), np.eye(3)[paths])
        np.testing.assert_allclose(smoothed.log_likelihood[row], np.log(weights.sum()), atol=1e-5)
        np.testing.assert_allclose(smoothed.marginals[row, :steps], marginals, atol=1e-5)
        np.testing.assert_allclose(gradient[row, :steps], marginals, atol=1e-5)
        np.testing.assert_allclose(filtered.probs[row, steps - 1], marginals[-1], atol=1e-5)
        np.testing.assert_array_equal(best[1][row, :steps], paths[weights.argmax()])


def test_a_long_sequence_in_blocks_matches_a_plain_forward_pass():
    rng = np.random.default_rng(1)
    inputs, evidence = rng.normal(size=(2500, 2)), rng.normal(size=(2500, 3))
    logs = np.log(INITIAL) + evidence[0]
    for matrix, row in zip(matrices(inputs), evidence[1:], strict=True):
        logs = np.log(np.exp(logs - logs.max()) @ matrix) + logs.max() + row
    found = jax.jit(lambda: input_chain().log_likelihood(evidence, None, inputs))()
    np.testing.assert_allclose(found, logsumexp(logs), atol=2e-3)


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(2)
    z, path = rng.normal(size=(1000, 2)), [0]
    for matrix in matrices(z):
        path.append(rng.choice(3, p=matrix[path[-1]]))
    return z, z * [5, 1e-4] + [2000, 0], np.array(path)


def start(inputs):
    base = jh.MarkovChain(INITIAL, (BASE > 0) / (BASE > 0).sum(1, keepdims=True))
    return jh.HMM(jh.InputChain.from_markov(base, inputs), jh.Categorical(np.eye(3)))


def test_em_climbs_to_the_logistic_regression_in_any_units(series):
    z, inputs, path = series

    def loss(free):
        moves = matrices(z, (BASE > 0) * np.exp(free[:9].reshape(3, 3)), free[9:].reshape(3, 3, 2))
        return -np.log(moves[np.arange(999), path[:-1], path[1:]]).sum()

    result = jh.fit(start(inputs), path, inputs=inputs)
    assert result.converged
    assert np.diff(result.history).min() > -1e-3
    assert result.history[-1] == pytest.approx(-optimize.minimize(loss, np.zeros(27)).fun, abs=0.02)
    assert (result.model.chain.transitions(inputs)[:, 0, 2] == 0).all()


def test_em_with_a_frozen_base_and_a_prior_still_climbs(series):
    _, inputs, path = series
    model, prior = start(inputs), jh.Prior(transition=3.0, sticky=20.0)
    result = jh.fit(model, path, inputs=inputs, frozen="chain.base", prior=prior)
    assert np.diff(result.history).min() > -1e-3
    assert result.history[-1] > result.history[0] + 20
    np.testing.assert_array_equal(result.model.chain.base.transition, model.chain.base.transition)


def test_stochastic_em_and_fixed_lag_smoothing_follow_the_inputs(series):
    _, inputs, path = series
    model = jh.fit_stream(start(inputs), [{"data": path, "inputs": inputs}] * 150).model
    best = jh.fit(start(inputs), path, inputs=inputs).history[-1]
    assert jh.score(model, path, inputs=inputs)[0] > best - 2
    model = jh.HMM(input_chain(), jh.Poisson([1, 2, 3]))
    lagged, smoothed = (
        model.fixed_lag(path[:6], 5, inputs=INPUTS),
        model.posterior(path[:6], inputs=INPUTS),
    )
    np.testing.assert_allclose(lagged, smoothed, atol=1e-5)


def test_em_gives_each_step_its_own_frequencies():
    paths = np.random.default_rng(3).integers(0, 2, (60, 4))
    chain = jh.VaryingChain([0.5, 0.5], np.full((3, 2, 2), 0.5))
    found, _ = jh.em_step(jh.HMM(chain, jh.Categorical(np.eye(2))), paths[..., None])
    counts = np.einsum("nti,ntj->tij", np.eye(2)[paths[:, :-1]], np.eye(2)[paths[:, 1:]])
    np.testing.assert_allclose(found.chain.transitions, counts / counts.sum(-1)[..., None], 1e-5)


def test_missing_inputs_and_too_few_matrices_are_refused():
    with pytest.raises(ValueError, match=r"needs `inputs` of shape \(T, 2\), but got none"):
        input_chain().smooth(EVIDENCE)
    with pytest.raises(ValueError, match="6 steps need 5 transition matrices"):
        jh.VaryingChain(INITIAL, matrices(INPUTS)[:3]).smooth(EVIDENCE)

"""The array-level recursions against enumeration of every path, and against hmmlearn."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm as jh
from jaxhmm.kernels.device import platform
from tests import problems
from tests.oracles import enumerate_chain, hmmlearn_twin, paths_of

STEPS, STATES = 6, 4


def sparse_dense(rng):
    transition = rng.dirichlet(np.ones(STATES), STATES) * (1 - np.eye(STATES, k=1))
    transition[2, 0] = transition[3, 1] = 0
    return jh.MarkovChain(
        [0.5, 0, 0.5, 0], transition / transition.sum(1, keepdims=True), [0, 1, 1, 0.5]
    )


CHAINS = {
    "dense": sparse_dense,
    "no skips": lambda rng: problems.banded_chain(rng, STATES),
    "skips": lambda rng: problems.banded_chain(rng, STATES, "any", skips=1),
}


@jax.jit
def everything(chain, evidence, lengths):
    def run(evidence, length):
        score, gradient = jax.value_and_grad(chain.log_likelihood)(evidence, length)
        return (
            (score, chain.log_likelihood(evidence, length)),
            (gradient, chain.smooth(evidence, length).marginals),
            chain.pairwise(evidence, length),
            chain.viterbi(evidence, length),
        )

    return jax.vmap(run)(evidence, lengths)


@pytest.mark.parametrize("kind", CHAINS)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 999), scale=st.sampled_from([1, 30, 300]))
def test_padded_batches_match_enumeration(kind, seed, scale):
    rng = np.random.default_rng(seed)
    chain = CHAINS[kind](rng)
    evidence = (scale * rng.normal(size=(18, STEPS, STATES))).astype(np.float32)
    lengths = rng.integers(chain.shortest_path(), STEPS + 1, 18)
    found = jax.device_get(everything(chain, evidence, lengths))
    for n, length in enumerate(lengths):
        scores, marginals, pairs, (best, path) = jax.tree.map(lambda leaf: leaf[n], found)  # noqa: B023
        truth = enumerate_chain(chain, evidence[n, :length])
        assert_allclose(scores, truth[0], rtol=1e-5, atol=1e-6 * scale)
        for values in marginals:
            assert_allclose(values[:length], truth[1], atol=1e-4)
            assert not values[length:].any()
        assert_allclose(pairs[: length - 1], truth[2], atol=1e-4)
        assert_allclose(best, truth[3], rtol=1e-5, atol=1e-6 * scale)
        assert_array_equal(path, [*truth[4], *[-1] * (STEPS - length)])


@pytest.mark.parametrize("kind", ["dense", "no skips"])
def test_posterior_samples_have_the_right_frequencies(kind):
    rng = np.random.default_rng(0)
    chain, evidence = CHAINS[kind](rng), rng.normal(size=(STEPS, STATES)).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 4000)
    paths = np.asarray(jax.jit(jax.vmap(lambda key: chain.sample_posterior(key, evidence)))(keys))
    visits = np.eye(STATES)[paths]
    pairs = np.einsum("pti,ptj->tij", visits[:, :-1], visits[:, 1:]) / len(paths)
    assert_allclose(pairs, enumerate_chain(chain, evidence)[2], atol=0.03)
    assert set(map(tuple, paths)) <= set(map(tuple, paths_of(chain, STEPS)[0]))


@pytest.mark.parametrize("kind", ["dense", "no skips"])
def test_hessian_is_the_posterior_covariance(kind):
    chain = CHAINS[kind](np.random.default_rng(0))
    evidence = np.zeros((STEPS, STATES), np.float32)
    evidence[2, 3] = -np.inf
    hessian = jax.jit(jax.hessian(lambda e: chain.log_likelihood(e, STEPS - 1)))(evidence)
    _, marginals, pairs, _, _ = enumerate_chain(chain, evidence[:-1])
    assert np.isfinite(hessian).all()
    assert_allclose(hessian[2, :, 3], pairs[2] - np.outer(marginals[2], marginals[3]), atol=1e-5)
    assert not np.asarray(hessian)[-1].any()


@pytest.mark.parametrize("banded", [True, False])
@pytest.mark.parametrize(
    ("means", "x", "expected"),
    [([0, 20, 40], [40, 0, 20, 40], -805.755), ([0, 5, 10], [0] + [5] * 12 + [0] * 200, -492.681)],
)
def test_a_state_far_behind_can_still_win(means, x, expected, banded):
    chain = jh.MarkovChain.left_to_right(3, end="any")
    if not banded:  # Built under `jit`, a chain cannot see its zeros and takes the dense path.
        chain = jax.jit(jh.MarkovChain)(chain.initial, chain.transition)
    model, x = jh.HMM(chain, jh.Gaussian(means, np.ones(3))), np.array(x, np.float32)[:, None]
    assert (chain.offsets is not None) == banded
    padded = np.pad(x, [(0, 213 - len(x)), (0, 0)])
    mask = np.arange(213) < len(x)
    assert model.score(padded, mask) == pytest.approx(expected, abs=2e-3)
    assert_allclose(
        model.posterior(padded, mask)[mask], hmmlearn_twin(model).predict_proba(x), atol=1e-4
    )


def test_a_state_lost_in_both_directions_is_found():
    chain = jax.jit(jh.MarkovChain)(np.array([0.5, 0.5]), np.eye(2))
    evidence = np.repeat([[0, -5], [-5, 0], [0, -5]], [30, 70, 30], 0).astype(np.float32)
    found = jax.jit(chain.smooth)(evidence)
    assert found.log_likelihood == pytest.approx(np.log(0.5) - 300, rel=1e-6)
    assert_allclose(found.marginals[:, 1], 1, atol=1e-6)


@pytest.mark.slow
def test_three_million_steps_match_hmmlearn():
    model = problems.hmm(states=2, features=1)
    x, twin = problems.simulate(model, 3_000_000), hmmlearn_twin(model, n_iter=1)
    assert jh.score(model, x)[0] == pytest.approx(twin.score(x), rel=1e-6)
    updated, _ = jh.em_step(model, x)
    twin.fit(x.astype(np.float64))
    assert_allclose(updated.chain.transition, twin.transmat_, rtol=1e-4)
    assert_allclose(updated.emission.means, twin.means_, atol=1e-4)
    assert_allclose(np.ravel(updated.emission.covariances), twin.covars_.ravel(), rtol=1e-4)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
@pytest.mark.parametrize("memory", ["short", "endless"])
def test_blocks_in_time_give_the_sequential_answer(memory, target):
    model = problems.hmm(spread=0.5)
    if memory == "endless":
        cycle = jax.jit(jh.MarkovChain)(model.chain.initial, np.roll(np.eye(3), 1, 1))
        model = jh.HMM(cycle, model.emission)
    data = [problems.simulate(model, steps, steps) for steps in (4000, 2900)]
    twin = hmmlearn_twin(model)
    with platform(target):
        posteriors, paths = jh.posterior(model, data), jh.decode(model, data)
    for x, posterior, path in zip(data, posteriors, paths, strict=True):
        assert_allclose(posterior, twin.predict_proba(x), atol=1e-4)
        assert_array_equal(path, twin.predict(x))


def test_many_states_match_hmmlearn():
    model = problems.hmm(states=37, features=9)
    x, twin = problems.simulate(model, 60), hmmlearn_twin(model)
    assert_array_equal(model.decode(x), twin.predict(x))
    assert_allclose(model.posterior(x), twin.predict_proba(x), atol=1e-4)

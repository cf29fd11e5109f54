import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import jaxhmm as jh
from jaxhmm.core.priors import Regulariser

pytestmark = pytest.mark.slow

INITIAL = np.array([0.6, 0.4, 0.0])
JUMPS = np.array([[0, 0.7, 0.3], [0.2, 0, 0.8], [1, 0, 0]])
FINAL = np.array([0.5, 0.0, 1.0])
DURATIONS = np.array([[0.2, 0.5, 0.3], [0.0, 0.6, 0.4], [0.7, 0.3, 0.0]])
TAIL = np.array([0.4, 0.0, 0.0])
EVIDENCE = np.random.default_rng(0).normal(0, 1.5, (7, 3)).astype(np.float32)


def make_chain():
    return jh.DurationChain(jh.MarkovChain(INITIAL, JUMPS, FINAL), DURATIONS, TAIL)


def stays(path):
    return [(state, len(list(run))) for state, run in itertools.groupby(path)]


def chance(state, steps):
    if steps < 3:
        return DURATIONS[state, steps - 1]
    return DURATIONS[state, 2] * TAIL[state] ** (steps - 3) * (1 - TAIL[state])


def enumerate_paths(steps, final=FINAL):
    """Every path with its joint log-probability, from the lengths of its stays."""
    paths, logs = np.array(list(itertools.product(range(3), repeat=steps))), []
    for path in paths:
        runs = stays(path)
        weight = INITIAL[path[0]] * final[path[-1]]
        weight *= sum(chance(runs[-1][0], n) for n in range(runs[-1][1], 40))
        for (state, length), (following, _) in itertools.pairwise(runs):
            weight *= chance(state, length) * JUMPS[state, following]
        logs.append(np.log(weight) + EVIDENCE[range(steps), path].sum() if weight else -np.inf)
    return paths, np.array(logs)


def marginals(paths, logs):
    return np.einsum("p,ptk->tk", np.exp(logs - logsumexp(logs)), np.eye(3)[paths])


def test_inference_on_padded_sequences_matches_enumeration():
    chain, lengths = make_chain(), [1, 4, 7]

    def infer(length):
        return [f(EVIDENCE, length) for f in (chain.smooth, chain.viterbi, chain.filter)]

    smoothed, best, filtered = jax.device_get(jax.jit(jax.vmap(infer))(np.array(lengths)))
    for row, steps in enumerate(lengths):
        paths, logs = enumerate_paths(steps)
        np.testing.assert_allclose(smoothed.log_likelihood[row], logsumexp(logs), atol=1e-5)
        np.testing.assert_allclose(smoothed.marginals[row, :steps], marginals(paths, logs), 0, 1e-5)
        np.testing.assert_allclose(best[0][row], logs.max(), atol=1e-5)
        np.testing.assert_array_equal(best[1][row], [*paths[logs.argmax()]] + [-1] * (7 - steps))
        causal = marginals(*enumerate_paths(steps, np.ones(3)))[-1]
        np.testing.assert_allclose(filtered.probs[row, steps - 1], causal, atol=1e-5)


def test_posterior_samples_follow_enumeration():
    draw = jax.jit(jax.vmap(lambda key: make_chain().sample_posterior(key, EVIDENCE)))
    samples = np.asarray(draw(jax.random.split(jax.random.key(0), 4000)))
    paths, logs = enumerate_paths(7)
    shares = np.bincount(samples @ 3 ** np.arange(7)[::-1], minlength=len(paths)) / 4000
    np.testing.assert_allclose(shares, np.exp(logs - logsumexp(logs)), atol=0.025)
    assert not shares[np.isneginf(logs)].any()


def test_update_counts_stays_and_adds_the_prior():
    chain = make_chain()
    regulariser = Regulariser(np.ones(1), jh.Prior(0.0, 0.5, sticky=2.0))
    found = jax.jit(lambda: chain.update(chain.smooth(EVIDENCE).statistics, regulariser))()
    paths, logs = enumerate_paths(7)
    ages, jumps = np.zeros((3, 3, 2)) + np.array([2.5, 0.5]), np.full((3, 3), 0.5)
    for path, weight in zip(paths, np.exp(logs - logsumexp(logs)), strict=True):
        age = 0
        for state, following in itertools.pairwise(path):
            ages[state, min(age, 2), int(following != state)] += weight
            jumps[state, following] += weight
            age = age + 1 if following == state else 0
    ages, jumps = ages * (np.asarray(chain.hazards) > 0), jumps * (JUMPS > 0)
    np.testing.assert_allclose(found.hazards, ages / ages.sum(-1, keepdims=True), 1e-4)
    np.testing.assert_allclose(found.jumps.transition, jumps / jumps.sum(1, keepdims=True), 1e-4)


def test_fit_learns_durations_that_a_markov_chain_cannot():
    rng = np.random.default_rng(0)
    lengths = np.stack([rng.integers(4, 7, 100), rng.choice([2, 8], 100)], 1).ravel()
    x = 4.0 * np.repeat(np.arange(200) % 2, lengths) + rng.normal(size=lengths.sum())
    markov = jh.MarkovChain([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]])
    model = jh.HMM(jh.DurationChain.from_markov(markov, 10), jh.Gaussian([1.0, 3.0], [2.0, 2.0]))
    result = jh.fit(model, x)
    assert np.diff(result.history).min() > -1e-3
    expected = [np.bincount(lengths[k::2], minlength=11)[1:] / 100 for k in (0, 1)]
    np.testing.assert_allclose(result.model.chain.durations, expected, atol=0.05)


def test_from_markov_keeps_the_distribution_even_for_long_stays():
    markov = jh.MarkovChain.left_to_right(3, skips=1, stay=0.3)
    chains = markov, jh.DurationChain.from_markov(markov, 2)
    first, second = jax.jit(lambda: [chain.smooth(EVIDENCE)[:2] for chain in chains])()
    np.testing.assert_allclose(first[0], second[0], atol=1e-5)
    np.testing.assert_allclose(first[1], second[1], atol=1e-5)


@pytest.mark.parametrize("kind", [jh.SeparableLatticeHMM, jh.ExtendedLatticeHMM, jh.EmbeddedHMM])
def test_image_models_learn_the_height_of_a_band(kind):
    rng = np.random.default_rng(0)
    cells = 2 * (np.arange(8) >= 5)[:, None] + (np.arange(6) >= 2)
    images = (3.0 * cells + rng.normal(size=(4, 8, 6)))[..., None].astype(np.float32)
    markov = jh.MarkovChain.left_to_right(2)
    timed = jh.DurationChain.from_markov(markov, 7)
    across = [markov, markov] if kind is jh.EmbeddedHMM else timed
    model = kind(timed, across, jh.Gaussian(3.0 * np.arange(4), np.ones(4)))
    result = jh.fit(model, images, max_iter=4, prior=jh.Prior(0.0, 0.01))
    assert np.diff(result.history).min() > -1e-3
    assert getattr(result.model, kind.parts[0]).durations[0, 4] > 0.8


def test_durations_reordering_and_the_shortest_path():
    chain = make_chain()
    np.testing.assert_allclose(chain.reorder([2, 0, 1]).durations, DURATIONS[[2, 0, 1]], atol=1e-6)
    jumps = jh.MarkovChain.left_to_right(3, stay=0)
    model = jh.HMM(jh.DurationChain(jumps, DURATIONS), jh.Poisson([1, 2, 3]))
    with pytest.raises(ValueError, match="size 3, but the model needs at least 4"):
        jh.score(model, np.ones(3))


@pytest.mark.parametrize(
    ("durations", "tail", "message"),
    [(2 * DURATIONS, 0, "sum to 1"), (DURATIONS[:2], 0, "shape"), (DURATIONS, 1.5, "from 0 to 1")],
)
def test_bad_parameters_are_refused(durations, tail, message):
    with pytest.raises(ValueError, match=message):
        jh.DurationChain(jh.MarkovChain(INITIAL, JUMPS), durations, tail)

"""From the same start, EM follows hmmlearn's float64 log-domain trajectory."""

import numpy as np
import pytest

import jaxhmm as jh
from tests.emissions.cases import MEANS, RATES, SHARES, SPREADS, VARIANCES, WEIGHTS

hmm = pytest.importorskip("hmmlearn.hmm")

INITIAL = np.array([0.5, 0.3, 0.2])
TRANSITION = np.array([[0.8, 0.1, 0.1], [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]])
LENGTHS = [120, 80]
STEPS = 5
PLAIN = {"n_components": 3, "init_params": "", "n_iter": STEPS, "tol": -np.inf}


def compare(peer, emission, x, frozen=(), **fields):
    """`fields` gives, for each of our parameters, hmmlearn's name for it."""
    peer.startprob_, peer.transmat_ = INITIAL, TRANSITION
    for ours, theirs in fields.items():
        value = np.asarray(getattr(emission, ours), float)
        setattr(peer, theirs, value)
    peer.fit(x, LENGTHS)
    model = jh.HMM(jh.MarkovChain(INITIAL, TRANSITION), emission)
    result = jh.fit(model, x, lengths=LENGTHS, max_iter=STEPS, tol=None, frozen=frozen)
    np.testing.assert_allclose(result.history, peer.monitor_.history, rtol=1e-5)
    np.testing.assert_allclose(result.model.chain.transition, peer.transmat_, atol=2e-4)
    for ours, theirs in fields.items():
        expected = getattr(peer, "_covars_" if hasattr(peer, f"_{theirs}") else theirs)
        found = np.asarray(getattr(result.model.emission, ours))
        expected = expected[:, 0] if np.ndim(expected) > found.ndim else expected
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-4, err_msg=ours)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def states(rng):
    return rng.integers(0, 3, 40).repeat(5)


@pytest.mark.parametrize("kind", ["diag", "full", "spherical", "tied"])
def test_gaussian(kind, rng, states):
    peer = hmm.GaussianHMM(covariance_type=kind, covars_prior=0, **PLAIN)
    x = 0.5 * MEANS[states] + rng.normal(size=(200, 3))
    emission = jh.Gaussian(MEANS, SPREADS[kind][0], kind)
    compare(peer, emission, x, means="means_", covariances="covars_")


def test_gaussian_mixture(rng, states):
    """hmmlearn takes a mixture's scatter about the previous means, so each is frozen in turn."""
    peer = hmm.GMMHMM(n_mix=2, params="stcw", **PLAIN)
    means, variances = np.stack([MEANS, MEANS + 2], 1), np.stack([VARIANCES] * 2, 1)
    x = means[states, rng.integers(0, 2, 200)] + rng.normal(size=(200, 3))
    emission = jh.GaussianMixture(WEIGHTS, means, variances)
    fields = {"weights": "weights_", "means": "means_", "covariances": "covars_"}
    compare(peer, emission, x, "emission.means", **fields)
    peer = hmm.GMMHMM(n_mix=2, params="stmw", **PLAIN)
    compare(peer, emission, x, "emission.covariances", **fields)


def test_categorical(rng, states):
    x = rng.multinomial(1, SHARES[states]).argmax(1)[:, None]
    emission = jh.Categorical(SHARES / 2 + 1 / 8)
    compare(hmm.CategoricalHMM(**PLAIN), emission, x, probs="emissionprob_")


def test_multinomial(rng, states):
    x, emission = rng.multinomial(6, SHARES[states]), jh.Multinomial((4 * np.eye(3, 4) + 1) / 8)
    compare(hmm.MultinomialHMM(n_trials=6, **PLAIN), emission, x, probs="emissionprob_")


def test_poisson(rng, states):
    x, emission = rng.poisson(RATES[states] / 4 + 1), jh.Poisson(RATES / 2 + 1)
    compare(hmm.PoissonHMM(**PLAIN), emission, x, rates="lambdas_")

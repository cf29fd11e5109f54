"""A gradient over a million steps is a small difference of large sums."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxhmm as jh
from tests.emissions.cases import CASES

UNIFORM = np.full(3, 1 / 3), np.full((3, 3), 1 / 3)


def gradient(emission, x, inputs=None):
    def total(emission, x, inputs):
        return jh.score(jh.HMM(jh.MarkovChain(*UNIFORM), emission), x, inputs=inputs).sum()

    return jax.jit(jax.grad(total))(emission, x, inputs)


@pytest.mark.parametrize("sequences", [1, 1000])
def test_gaussians_match_the_formula(sequences):
    rng, means = np.random.default_rng(0), np.array([-1.0, 0.0, 1.0])
    x = rng.normal(means[rng.integers(3, size=10**6)]).astype(np.float32)
    gaps = x[:, None] - means
    shares = special.softmax(stats.norm.logpdf(gaps), 1)
    found = gradient(jh.Gaussian(means, np.ones(3)), x.reshape(sequences, -1, 1))
    assert_allclose(found.means[:, 0], (shares * gaps).sum(0), atol=0.1)
    assert_allclose(found.covariances[:, 0], (shares * (gaps**2 - 1) / 2).sum(0), atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("sequences", [1, 1000])
@pytest.mark.parametrize("name", CASES)
def test_every_family_matches_a_mixture_in_float64(name, sequences):
    """With uniform moves the steps are independent, so no recursion is needed."""
    emission, rng = CASES[name]().emission, np.random.default_rng(0)
    inputs = rng.normal(size=(50_000, 2)).astype(np.float32)
    x = np.float32(emission.sample(jax.random.key(0), rng.integers(3, size=len(inputs)), inputs))

    def mixture(emission, x, inputs):
        return 20 * jax.nn.logsumexp(emission.log_density(x, inputs), 1).sum()

    with jax.enable_x64():
        wide = jax.tree.map(np.float64, (emission, x, inputs))
        expected = jax.device_get(jax.jit(jax.grad(mixture))(*wide))
    long = (np.tile(v, (20, 1)).reshape(sequences, -1, v.shape[1]) for v in (x, inputs))
    found = gradient(emission, *long)
    # That is 3e-6 a step: the rounding of each step's own log-density, which need not average out.
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=3), found, expected)

import jax
import numpy as np
from scipy import optimize, stats

import jaxhmm as jh
from jaxhmm.core.priors import Regulariser
from jaxhmm.tasks.recognition.templates import Template

RNG = np.random.default_rng(0)
MEANS = (1000 + RNG.normal(size=(2, 10))).astype(np.float32)
SCALES = RNG.uniform(0.5, 2, 10).astype(np.float32)
X = (1000 + 2 * RNG.normal(size=(30, 10))).astype(np.float32)
TEMPLATE = Template(MEANS, SCALES**2, 0.4 * len(SCALES), "tied-diag")


def oracle(mean):
    return stats.multivariate_t(mean, np.diag(SCALES.astype(float) ** 2), df=4)


def test_density_is_student_t_even_far_from_the_origin():
    expected = np.stack([oracle(mean).logpdf(X) for mean in MEANS], 1)
    np.testing.assert_allclose(jax.jit(Template.log_density)(TEMPLATE, X), expected, 1e-4)


def test_updates_climb_to_the_posterior_mode():
    start, weights = TEMPLATE, np.tile(np.float32([1, 0]), (len(X), 1))
    regulariser = Regulariser(np.zeros(10), jh.Prior(0.0, 0.0, emission=start, mean_strength=3.0))
    step = jax.jit(lambda emission: emission.update(emission.statistics(X, weights), regulariser))
    emission = start
    for _ in range(50):
        emission = step(emission)

    def penalty(mean):
        return 1.5 * (((mean - MEANS[0]) / SCALES) ** 2).sum()

    mode = optimize.minimize(lambda m: penalty(m) - oracle(m).logpdf(X).sum(), X.mean(0, float)).x
    np.testing.assert_allclose(emission.means, [mode, MEANS[1]], atol=2e-3)
    np.testing.assert_allclose(emission.log_prior(regulariser), -penalty(mode), 1e-2)


def test_samples_have_the_right_tails():
    x = TEMPLATE.sample(jax.random.key(0), np.ones(2000, int))
    distances = (((np.asarray(x) - MEANS[1]) / SCALES) ** 2).mean(1)
    assert stats.kstest(distances, stats.f(10, 4).cdf).pvalue > 0.01

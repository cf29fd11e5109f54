"""Large counts, sharp states and offsets in float32; frozen parameters; bad arguments."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jaxhmm as jh
from jaxhmm.core.parameter_map import ParameterMap
from jaxhmm.core.priors import Regulariser
from tests.emissions import cases
from tests.emissions.cases import compiled


@jax.jit
def density(emission, x):
    return emission.log_density(x)


@jax.jit
def m_step(emission, x, inputs, regulariser):
    return emission.update(
        emission.statistics(x, np.ones((len(x), 1), x.dtype), inputs), regulariser
    )


def fitted(emission, x, inputs=None, steps=4, frozen=(), counts=0.0):
    """One state after some M-steps, under the default floor. Only the trainer restores `frozen`."""
    x = np.asarray(x, np.float32).reshape(len(x), -1)
    regulariser = Regulariser(
        emission.variance_floor(x),
        jh.Prior(0.0, 0.0, counts=counts),
        ParameterMap(frozenset(frozen)),
    )
    for _ in range(steps):
        emission = m_step(emission, x, inputs, regulariser)
    return jax.device_get(emission)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("size", [1e-3, 50, 1e3, 4e6])
def test_poisson_with_any_rate(size, rng):
    rates = np.float32([[1, 2, 0.5], [1.001, 2, 0.5], [3, 0.1, 1]]) * np.float32(size)
    x = rng.poisson(rates[0], (50, 3))
    expected = stats.poisson.logpmf(x[:, None], rates.astype(float)).sum(-1)
    np.testing.assert_allclose(density(jh.Poisson(rates), np.float32(x)), expected, 1e-5, 1e-4)


def test_poisson_samples_of_a_large_rate_have_its_variance():
    x = compiled(jh.Poisson.sample)(jh.Poisson([1e7]), jax.random.key(0), np.zeros(4000, int))
    assert np.var(np.asarray(x, float)) == pytest.approx(1e7, rel=0.08)


def test_multinomial_with_many_trials_that_vary(rng):
    probs = np.array([[0.5, 0.25, 0.25], [0.5, 0.25 + 2**-10, 0.25 - 2**-10]])
    x = rng.multinomial(rng.integers(10**5, 10**6, 50), probs[0])
    expected = [stats.multinomial.logpmf(x, x.sum(1), p) for p in probs]
    np.testing.assert_allclose(density(jh.Multinomial(probs), np.float32(x)).T, expected, 0, 2e-4)


def test_categorical_with_a_large_alphabet_counts_its_symbols(rng):
    x = np.append(rng.integers(0, 100, 500), np.nan)
    found = fitted(jh.Categorical(np.full((1, 100), 0.01)), x, steps=1, counts=0.5)
    expected = (np.bincount(x[:-1].astype(int), minlength=100) + 0.5) / 550
    np.testing.assert_allclose(found.probs[0], expected, 1e-5)


@pytest.mark.parametrize(("shape", "rate"), [(0.1, 1), (3, 1e-8), (3, 1e8), (1e6, 2)])
def test_gamma_with_any_shape_and_scale(shape, rate, rng):
    x = np.float32(rng.gamma(shape, 1 / rate, (500, 1)))
    expected = stats.gamma.logpdf(x.astype(float), shape, scale=1 / rate)
    np.testing.assert_allclose(density(jh.Gamma([shape], [rate]), x), expected, 1e-5, 3e-4)
    best, _, scale = stats.gamma.fit(x.astype(float), floc=0)
    found = fitted(jh.Gamma([1.0], [rate / shape / 3]), x)
    np.testing.assert_allclose([found.shapes.item(), found.rates.item()], [best, 1 / scale], 1e-3)


@pytest.mark.parametrize("concentration", [0.2, 14, 15, 1e6])
def test_von_mises_across_the_cut_with_any_concentration(concentration, rng):
    x = np.float32(rng.vonmises(3.140625, concentration, (500, 1)))
    expected = stats.vonmises.logpdf(x.astype(float), concentration, 3.140625)
    # One unit in the last place of an angle moves the sharpest log-density by about 1e-3.
    np.testing.assert_allclose(
        density(jh.VonMises([3.140625], [concentration]), x), expected, 0, 2e-3
    )
    best, mean, _ = stats.vonmises.fit(x.astype(float), fscale=1)
    found = fitted(jh.VonMises([0.5], [1.0]), x)
    np.testing.assert_allclose(
        [found.concentrations.item(), found.means.item()], [best, mean], 1e-3
    )


@pytest.mark.parametrize("dof", [1, 1e4])
def test_student_t_with_an_offset_and_outliers(dof, rng):
    x = np.float32(1e4 + np.append(rng.normal(size=49), 1e6))[:, None]
    expected = stats.t.logpdf(x.astype(float), dof, 1e4, 2)
    np.testing.assert_allclose(density(jh.StudentT([1e4], [4], dof), x), expected, 1e-5)


def test_regression_with_offsets_repeated_inputs_and_little_noise(rng):
    u = np.float32(rng.normal(size=(500, 1)) + 1000)
    inputs = np.hstack([u, u, np.ones_like(u), np.float32(1e-6 * rng.normal(size=(500, 1)))])
    x = np.float32(3 * (u - 1000.0) + 1e6 * inputs[:, 3:] + 0.01 * rng.normal(size=(500, 1)))
    found = fitted(jh.Regression(np.zeros((1, 4)), [0], [1]), x, inputs, steps=6)
    design = np.c_[inputs[:, 1:3], 1e6 * inputs[:, 3]].astype(float)
    residuals = x - design @ np.linalg.lstsq(design, x)[0]
    assert found.covariances.item() == pytest.approx(residuals.var(), rel=0.02)


def test_estimates_allow_for_frozen_parameters(rng):
    def best(logpdf):
        return optimize.minimize_scalar(lambda v: -logpdf(v).sum(), bounds=(0.01, 50)).x

    x = rng.gamma(4, 0.25, 500)
    found = fitted(jh.Gamma([1.0], [2.0]), x, steps=1, frozen=["rates"]).shapes.item()
    assert found == pytest.approx(best(lambda v: stats.gamma.logpdf(x, v, scale=0.5)), 1e-3)
    found = fitted(jh.Gamma([2.0], [1.0]), x, steps=1, frozen=["shapes"]).rates.item()
    assert found == pytest.approx(2 / x.mean(), 1e-3)
    found = fitted(jh.VonMises([0.2], [1.0]), x, steps=1, frozen=["means"]).concentrations.item()
    assert found == pytest.approx(best(lambda v: stats.vonmises.logpdf(x, v, 0.2)), 1e-3)
    inputs, start = (
        np.float32(x[:, None] + rng.normal(size=(500, 1))),
        jh.Regression([[0.3]], [2], [1]),
    )
    found = fitted(start, x, inputs, steps=1, frozen=["intercepts"])
    slope, (squares,), *_ = np.linalg.lstsq(inputs, x - 2)
    np.testing.assert_allclose(found.coefficients.ravel(), slope, 1e-4)
    np.testing.assert_allclose(found.covariances, squares / 500, 1e-4)
    found = fitted(start, x, inputs, steps=1, frozen=["coefficients"])
    np.testing.assert_allclose(found.intercepts, (x - 0.3 * inputs[:, 0]).mean(), 1e-4)


def test_a_prior_reaches_the_gaussians_inside_a_product():
    product = jh.Product([jh.Poisson([2.0]), jh.Gaussian([5.0], [1.0])])
    model = jh.HMM(jh.MarkovChain([1], [[1]]), product)
    x = np.array([[4, 0.0], [np.nan, 1.0], [6, 2.0]])
    prior = jh.Prior(counts=1.0, emission=product, mean_strength=3.0)
    counts, reals = jh.em_step(model, x, prior=prior)[0].emission.parts
    np.testing.assert_allclose([counts.rates.item(), reals.means.item()], [11 / 3, 3], 1e-5)


@pytest.mark.parametrize(
    ("family", "x", "options", "message"),
    [
        (jh.Categorical, [0, 1, 3], {"num_symbols": 3}, "Sequence 0 has the symbol 3"),
        (jh.Categorical, [0, -1, 1], {}, "the symbol -1"),
        (jh.Categorical, [0, 1, 1e9], {}, "Number them from 0"),
        (jh.Poisson, [2, -3, 1], {}, "the count -3"),
        (jh.Poisson, [2, 0.5, 1], {}, "the count 0.5"),
        (jh.Bernoulli, [0, 255, 0], {}, "the value 255"),
        (jh.Multinomial, [[1, 2], [np.nan, 1], [3, 3]], {}, "needs as `trials`"),
        (jh.Gamma, [1, 0, 2], {}, "above zero"),
        (jh.VonMises, [10, 270, 90], {}, "radians"),
        (jh.Regression, [1, 2, 3], {}, "no `inputs`"),
        (jh.Product, [[1, 2], [3, 4]], {"parts": [(jh.Poisson, 1)]}, "cover the data's 2 columns"),
    ],
)
def test_data_that_does_not_suit_the_family_is_refused(family, x, options, message):
    with pytest.raises(ValueError, match=message):
        jh.HMM.from_data(np.array(x), 2, emission=family, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jh.Categorical([[0.5, 0.6]]), "sum to 1"),
        (lambda: jh.Poisson([1, -1]), "zero or positive"),
        (lambda: jh.Bernoulli([1.5]), "from 0 to 1"),
        (lambda: jh.Multinomial(cases.SHARES, 2.5), "`trials`"),
        (lambda: jh.Gamma([1, 2], [1]), "one shape"),
        (lambda: jh.StudentT([0], [1], 0), "`dof` must be positive"),
        (lambda: jh.Regression(cases.SLOPES, [0, 0, 0], [1, 1, 1]), r"shape \(3, 1, U\)"),
        (lambda: jh.Product([jh.Poisson([1]), jh.Poisson([1, 2])]), "equally many states"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()

"""Frozen entries, shared parameters, named priors and numerical steps, against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import jaxhmm as jh
from jaxhmm.constraints import Positive
from jaxhmm.core.parameter_map import ParameterMap
from jaxhmm.core.parameters import list_parameters
from tests import problems
from tests.emissions.cases import CASES
from tests.problems import assert_rises

RNG = np.random.default_rng(0)
STATES = np.repeat(RNG.integers(3, size=100), 3)
X = RNG.normal(3.0 * STATES, 0.5 + 0.3 * STATES).astype(np.float32)
CHAIN = problems.dense_chain(RNG, 3, stay=0.5)
START = jh.HMM(CHAIN, jh.Gaussian([0.5, 2.5, 5.0], [1.0, 2.0, 3.0]))


class Laplace(jh.Independent):
    centres: jax.Array
    scales: jax.Array

    def constraints(self):
        return {"scales": Positive()}

    def feature_log_density(self, x):
        return -jnp.abs(x - self.centres) / self.scales - jnp.log(2 * self.scales)

    def draw(self, key):
        return self.centres + self.scales * jax.random.laplace(key, self.centres.shape)

    @classmethod
    def from_moments(cls, means, variances):
        return cls(means, np.sqrt(variances / 2))


class Weibull(jh.Independent):
    shapes: jax.Array
    scales: jax.Array

    def constraints(self):
        return {"shapes": Positive(), "scales": Positive()}

    def feature_log_density(self, x):
        ratio = x / self.scales
        return jnp.log(self.shapes / x) + self.shapes * jnp.log(ratio) - ratio**self.shapes

    def draw(self, key):
        return self.scales * jax.random.exponential(key, self.shapes.shape) ** (1 / self.shapes)

    @classmethod
    def from_moments(cls, means, variances):
        return cls(np.ones_like(means), means)


def test_a_shared_variance_is_the_pooled_one_and_a_frozen_mean_stays():
    frozen = {"emission.means": np.array([[False], [True], [False]])}
    result = jh.fit(START, X, states=STATES, shared="emission.covariances", frozen=frozen, tol=1e-8)
    means = np.array([X[STATES == 0].mean(), 2.5, X[STATES == 2].mean()])
    assert_rises(result.history)
    assert result.model.emission.means[1] == START.emission.means[1]
    assert_allclose(result.model.emission.means[:, 0], means, atol=1e-3)
    assert_allclose(result.model.emission.covariances, np.mean((X - means[STATES]) ** 2), 1e-3)
    assert jh.count_parameters(START, frozen, "emission.covariances") == 2 + 6 + 2 + 1


def test_the_rest_of_a_row_shares_what_a_frozen_entry_leaves():
    held = np.arange(9).reshape(3, 3) == 1
    result = jh.fit(START, X, states=STATES, frozen={"chain.transition": held}, tol=1e-8)
    counts = np.bincount(3 * STATES[:-1] + STATES[1:]).reshape(3, 3) * ~held
    expected = counts / counts.sum(1, keepdims=True)
    expected[0] *= 1 - CHAIN.transition[0, 1]
    found = np.asarray(result.model.chain.transition)
    assert found[held] == np.asarray(CHAIN.transition)[held]
    assert_allclose(found[~held], expected[~held], atol=1e-3)


@pytest.mark.parametrize("trainer", [jh.fit, pytest.param(jh.fit_gradient, marks=pytest.mark.slow)])
def test_a_students_means_can_have_a_prior(trainer):
    start = jh.HMM(CHAIN, jh.StudentT([0.5, 2.5, 5.0], [1.0, 1.0, 1.0], 4.0))
    prior = jh.Prior(parameters={"emission.means": lambda means: norm.logpdf(means, 1, 0.2)})
    frozen = ["emission.dof", "emission.squared_scales", "chain"]
    found = trainer(start, X, states=STATES, prior=prior, frozen=frozen, tol=1e-8).model

    def best_mean(x):
        loss = lambda m: -stats.t.logpdf(x, 4, m).sum() - stats.norm.logpdf(m, 1, 0.2)  # noqa: E731
        return optimize.minimize_scalar(loss, (x.mean() - 1, x.mean())).x

    expected = [best_mean(X[k == STATES].astype(float)) for k in range(3)]
    assert_allclose(found.emission.means[:, 0], expected, atol=5e-3)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_family_with_only_a_density_reaches_scipys_estimates(unit):
    rng = np.random.default_rng(1)
    x = unit * rng.weibull(1.0 + STATES[:, None], (300, 2)) * 3.0 ** STATES[:, None]
    x[::7, 0] = np.nan
    start = jh.HMM(CHAIN, Weibull(np.ones((3, 2)), np.full((3, 2), 30 * unit)))
    result = jh.fit(start, x, states=STATES, tol=1e-8)
    assert_rises(result.history)
    for k, d in np.ndindex(3, 2):
        shape, _, scale = stats.weibull_min.fit(x[(k == STATES) & ~np.isnan(x[:, d]), d], floc=0)
        found = result.model.emission
        assert_allclose([found.shapes[k, d], found.scales[k, d]], [shape, scale], 3e-3)


def test_a_density_with_a_kink_trains_and_is_saved(tmp_path):
    x = 1000 * X
    result = jh.fit(jh.HMM.from_data(x, 3, emission=Laplace, candidates=1), x, states=None)
    assert_rises(result.history)
    medians = [np.median(x[k == STATES]) for k in range(3)]
    assert_allclose(np.sort(result.model.emission.centres[:, 0]), medians, atol=120)
    jh.save(tmp_path / "model.npz", jh.HMM(CHAIN, jh.register(Laplace)([0, 1, 2], [1, 1, 1])))
    assert_array_equal(jh.load(tmp_path / "model.npz").emission.centres, [[0], [1], [2]])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jh.SeparableLatticeHMM, jh.ExtendedLatticeHMM, jh.EmbeddedHMM])
def test_numerical_steps_work_in_every_model(kind):
    rng = np.random.default_rng(0)
    data = rng.laplace(np.kron([[0, 4], [8, 2]], np.ones((4, 3))), size=(6, 8, 6))[..., None]
    start = kind.from_data(data, (2, 2), emission=Laplace)
    for shared in ((), "emission.scales"):
        result = jh.fit(start, data, shared=shared, max_iter=15)
        assert_rises(result.history)
        assert_allclose(result.model.emission.centres[:, 0], [0, 4, 8, 2], atol=0.4)
    assert np.ptp(result.model.emission.scales) == 0


RESTRAINED = {
    "gaussian-full": ({"emission.covariances": np.eye(3, dtype=bool)[None]}, ()),
    "gaussian-tied": ({"chain.transition": np.eye(3, dtype=bool)}, "emission.means"),
    "gaussian-low-rank": ((), ()),
    "bernoulli": ("chain", ()),
    "gamma": ("emission.rates", ["emission.shapes", "chain.transition"]),
    "categorical": ((), ()),
}


@pytest.mark.parametrize("name", RESTRAINED)
def test_coordinates_are_minimal_and_their_jacobian_is_that_of_autodiff(name):
    with jax.enable_x64():
        model = jh.HMM(problems.dense_chain(np.random.default_rng(0), 3), CASES[name]().emission)
        free, rebuild = jh.unconstrain(model, *RESTRAINED[name])
        masks = ParameterMap.of(model, *RESTRAINED[name]).movable(rebuild.model)
        here, unravel = ravel_pytree(free)
        here += 0.3 * np.random.default_rng(0).normal(size=here.shape)

        def entries(point):
            values = {name: value for name, _, value in list_parameters(rebuild(unravel(point)))}
            return ravel_pytree({name: values[name][mask] for name, mask in masks.items()})[0]

        sign, expected = np.linalg.slogdet(jax.jit(jax.jacfwd(entries))(here))
        assert sign != 0 and len(here) == jh.count_parameters(model, *RESTRAINED[name])
        assert jax.jit(rebuild.log_jacobian)(unravel(here)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"shared": "chain.initial"}, "a value for each state"),
        ({"shared": "emission.mean"}, "Cannot share 'emission.mean'"),
        ({"frozen": {"emission.means": [True, False, True]}}, r"has shape \(3,\)"),
        ({"frozen": {"emission.means": 0.5}}, "True or False"),
        ({"prior": jh.Prior(parameters={"means": jnp.sum})}, "Cannot give a prior to 'means'"),
    ],
)
def test_restraints_that_make_no_sense_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jh.fit(START, X, **options)

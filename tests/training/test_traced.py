"""Training under JAX's transformations gives what the host call gives."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm as jh
from tests import problems
from tests.emissions.cases import CASES
from tests.models.test_conformance import MODELS

MODEL = problems.hmm()
DATA = np.stack([problems.simulate(MODEL, 40, seed) for seed in range(8)])
KINDS = [name for name in MODELS if name != "embedded columns"]


def assert_same(found, expected, atol=1e-4):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=atol), found, expected)


def case(name):
    rng = np.random.default_rng(1)
    model = MODELS[name](rng)
    return model, rng.normal(size=(8, *((6,) if model.ndim == 1 else (4, 3)), 2)).astype("f")


def slow_but(names, *quick):
    return [pytest.param(n, marks=[] if n in quick else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("name", slow_but(KINDS, "hmm", "separable"))
def test_a_scan_of_updates_from_a_hosts_state_is_a_fit(name):
    model, data = case(name)
    options = {"prior": jh.Prior(1.0, 2.0), "frozen": "emission.covariances"}
    expected = jh.fit(model, data, max_iter=4, tol=None, **options)

    def update(state, _):
        state = jh.em_update(state, data)
        return state, state.objective

    state, history = jax.lax.scan(update, jh.em_init(model, data, **options), length=4)
    assert_same((state.model, history), (expected.model, expected.history))


@pytest.mark.parametrize("name", slow_but(KINDS, "hmm"))
def test_a_vmap_of_fits_stops_each_where_the_host_does(name):
    model, data = case(name)
    weights = np.float32([[1] * 8, [3, 0, 1, 0, 2, 1, 0, 1]])
    fit = lambda w: jh.fit(model, data, weights=w, max_iter=30, tol=3e-3)  # noqa: E731
    results = jax.jit(jax.vmap(fit))(weights)
    for n, found in enumerate(jh.unstack(results)):
        expected = fit(weights[n])
        assert (found.iterations, found.converged) == (len(expected.history), expected.converged)
        assert_same(found.history[: found.iterations], expected.history)
        assert_array_equal(found.history[found.iterations :], found.history[-1])
        assert_same(found.model, expected.model, atol=2e-3)
    assert results.converged.any() and not results.failed.any()


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("name", slow_but(["hmm", "extended"], "hmm"))
def test_updates_on_the_host_are_a_fit(name, as_list):
    model, data = case(name)
    data = [x[: len(x) - n % 2] for n, x in enumerate(data)] if as_list else data
    state, expected = jh.em_init(model, data), jh.fit(model, data, max_iter=3, tol=None)
    for objective in expected.history:
        state = jh.em_update(state, data)
        assert state.objective == pytest.approx(objective, rel=1e-5)
    assert_same(state.model, expected.model)


def test_a_traced_step_has_the_hosts_floor_where_it_binds():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((30, 300, 1)) < 0.4, 5, rng.normal(size=(30, 300, 1))).astype("f")
    start = jh.HMM(problems.dense_chain(rng, 2), jh.Gaussian([0, 5], [1, 1e-4]))
    given = {"lengths": rng.integers(200, 301, 30), "weights": rng.integers(3, size=30)}
    found, expected = jax.jit(jh.em_step)(start, x, **given), jh.em_step(start, x, **given)
    floor = jh.em_init(start, x, **given).regulariser.floor
    assert expected[0].emission.covariances[1] == floor
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3), found, expected)


def test_traced_restarts_keep_the_best_and_report_each_iteration():
    starts, seen = [problems.hmm(seed) for seed in range(3)], {"host": [], "traced": []}

    def fit(where, data):
        report = lambda state: seen[where].append((int(state.iteration), float(state.objective)))  # noqa: E731
        return jh.fit(starts, data, tol=1e-2, max_iter=20, callback=report)

    expected, found = fit("host", DATA), jax.jit(fit, static_argnums=0)("traced", DATA)
    assert_same(found.model, expected.model)
    jax.effects_barrier()
    assert_allclose(sorted(seen["traced"]), sorted(seen["host"]), rtol=1e-4)
    assert set(enumerate(expected.history.tolist(), 1)) < set(seen["host"])


def test_a_traced_fit_of_impossible_data_fails_and_keeps_the_model():
    start = jh.HMM(MODEL.chain, jh.Categorical([[1, 0]] * 3))
    result = jax.jit(lambda x: jh.fit(start, x, max_iter=3))(np.float32([[[0], [1]]]))
    assert result.failed and not result.converged and result.iterations == 1
    assert (result.history == -np.inf).all()
    assert_same(result.model, start, atol=0)


def assert_derivative_matches_differences(function, step=1e-4):
    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(function))
        expected = (both(step)[0] - both(-step)[0]) / (2 * step)
        assert both(0.0)[1] == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("name", slow_but(KINDS, "hmm"))
def test_the_gradient_through_a_fit_matches_differences(name):
    model, data = case(name)
    direction = np.random.default_rng(0).normal(size=data.shape)

    def fitted(amount):
        found = jh.fit(model, data + amount * direction, max_iter=2, tol=None)
        return (found.model.emission.means**2).sum() + found.history[-1]

    assert_derivative_matches_differences(fitted)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamma", "von-mises", "student-full", "regression-diag"])
def test_the_gradient_through_an_iterative_m_step_matches_differences(name):
    model, rng = jh.HMM(MODEL.chain, CASES[name]().emission), np.random.default_rng(0)
    inputs = rng.normal(size=(200, 2))
    x = np.asarray(model.sample(jax.random.key(0), 200, inputs=inputs)[1]).reshape(2, 100, -1)

    def stepped(amount):
        given = {"inputs": inputs.reshape(2, 100, 2), "weights": jnp.stack([1, 1 + amount])}
        found = jh.em_step(model, x.astype(float), **given)[0]
        return sum(jnp.log1p(leaf**2).sum() for leaf in jax.tree.leaves(found.emission))

    assert_derivative_matches_differences(stepped)


@pytest.mark.parametrize(
    "method, arguments",
    [
        ("forecast", (DATA[0], 3)),
        ("fixed_lag", (DATA[0], 2)),
        ("predictive_scores", (DATA[0],)),
        ("reorder", (np.array([2, 0, 1]),)),
    ],
)
def test_any_method_takes_new_parameters_under_filter_jit(method, arguments):
    traces = []

    @eqx.filter_jit
    def call(function, *arguments):
        traces.append(function.__name__)
        return function(*arguments)

    for model in (MODEL, problems.hmm(1)):
        assert_same(call(getattr(model, method), *arguments), getattr(model, method)(*arguments))
    assert traces == [method]
    assert_same(
        eqx.filter_jit(getattr(model, method))(*arguments), call(getattr(model, method), *arguments)
    )

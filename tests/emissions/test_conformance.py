"""What every family must do. All of it runs under `jit` and `vmap`, on two halves of one sample."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.core.parameters import list_parameters, map_parameters
from jaxhmm.core.priors import Regulariser
from jaxhmm.core.stacks import unstack
from tests.emissions.cases import CASES, Case, compiled

ROWS = 4200
STATES = np.arange(2 * ROWS).reshape(2, ROWS) % 3
OWN = np.eye(3, dtype=np.float32)[STATES]
INPUTS = np.random.default_rng(0).normal(0.5, 1, (2, ROWS, 2)).astype(np.float32)


class Outcome(NamedTuple):
    table: Any
    objective: Any
    updated: Any
    repeated: Any


def weighted_total(emission, x, weights, inputs):
    table = jax.vmap(emission.log_density)(x, inputs)
    return (weights * jnp.where(weights > 0, table, 0)).sum() / ROWS, table


@jax.jit
def em_step(emission, x, weights, inputs, regulariser):
    statistics = jax.vmap(emission.statistics)(x, weights, inputs)
    statistics = jax.tree.map(lambda leaf: leaf.sum(0), statistics)

    def maximise(state, _):
        updated = state[0].update(state[1], regulariser)
        return (updated, state[0].rebase(state[1], updated)), updated

    # The second M-step is on the first's statistics, rebased.
    both = jax.lax.scan(maximise, (emission, statistics), length=2)[1]
    objective, table = weighted_total(emission, x, weights, inputs)
    return Outcome(table, objective + emission.log_prior(regulariser) / ROWS, *unstack(both))


class Subject(NamedTuple):
    case: Case
    x: np.ndarray
    gappy: np.ndarray

    def step(self, emission=None, x=None, weights=OWN, inputs=INPUTS, floor=1e-6, counts=0.0):
        x = self.x if x is None else x
        regulariser = Regulariser(
            np.full(x.shape[-1], floor, np.float32), jh.Prior(0.0, 0.0, counts=counts)
        )
        return jax.device_get(
            em_step(emission or self.case.emission, x, weights, inputs, regulariser)
        )

    def climb(self, start, steps=100, **options):
        objectives = []
        for _ in range(steps):
            _, objective, start, _ = self.step(start, **options)
            objectives.append(objective)
            if len(objectives) > 3 and abs(objective - objectives[-2]) < 2e-7:
                break
        assert np.diff(objectives).min() >= -2e-6 * np.abs(objectives).max()
        return start


# Each of these has a near relative in the quick suite.
SLOW = (
    "gaussian-spherical",
    "gaussian-tied-diag",
    "student-full",
    "student-tied-diag",
    "regression-tied",
)


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in CASES]
)
def subject(request):
    case = CASES[request.param]()
    draw = compiled(
        lambda emission, key: emission.sample(key, STATES.ravel(), INPUTS.reshape(-1, 2))
    )
    x = np.asarray(draw(case.emission, jax.random.key(0)), np.float32).reshape(2, ROWS, -1)
    rng = np.random.default_rng(1)
    missing = rng.random(x.shape) < 0.25
    return Subject(case, x, np.where(missing & ~missing.all(-1, keepdims=True), np.nan, x))


def perturbed(emission):
    """Other parameters with the same zeros, worked out on the host."""
    rng = np.random.default_rng(2)

    def change(name, constraint, value):
        value, kind = np.asarray(value), type(constraint).__name__
        factors = rng.uniform(0.6, 0.9, value.shape).astype(np.float32)
        if kind == "Simplex":
            return value * factors / (value * factors).sum(-1, keepdims=True)
        if kind == "Probability":
            return np.where(value == 1, value, value * factors)
        return value + factors / 2 if kind == "Real" else 1.7 * value

    return map_parameters(change, emission)


def values(emission):
    return {name: np.asarray(value) for name, _, value in list_parameters(emission)}


@pytest.mark.parametrize("data", ["x", "gappy"])
def test_density_agrees_with_scipy(subject, data):
    x = getattr(subject, data)
    rows = zip(x[1, :24].astype(float), INPUTS[1], strict=False)
    expected = [[subject.case.reference(k, *row) for k in range(3)] for row in rows]
    np.testing.assert_allclose(subject.step(x=x).table[1, :24], expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("data", ["x", "gappy"])
def test_em_climbs_to_the_parameters_behind_its_own_samples(subject, data):
    truth = subject.case.emission
    found = subject.climb(perturbed(truth), x=getattr(subject, data))
    for name, value in values(truth).items():
        slack = 0.04 if name.endswith(("probs", "weights")) else 0.12
        np.testing.assert_allclose(values(found)[name], value, 0.15, slack, err_msg=name)
        if name.endswith(("probs", "rates")):
            np.testing.assert_array_equal(values(found)[name] == 0, value == 0)


def test_gradient_is_finite_and_vanishes_where_em_stops(subject):
    @jax.jit
    def gradient(emission, *data):
        free, rebuild = jh.unconstrain(emission)
        return jax.grad(lambda free: weighted_total(rebuild(free), *data)[0])(free)

    def largest(emission):
        found = gradient(emission, subject.gappy, OWN, INPUTS)
        return np.max([np.abs(part).max() for part in found.values()])

    start = perturbed(subject.case.emission)
    assert 0.02 < largest(start) < np.inf
    assert largest(subject.climb(start, x=subject.gappy)) < 1e-3


def test_statistics_add_however_the_rows_are_split(subject):
    shares = np.random.default_rng(3).random((ROWS, 1), np.float32)
    x, inputs = subject.gappy[[0, 0]], INPUTS[[0, 0]]
    whole, split = (
        subject.step(x=x, inputs=inputs, weights=OWN * np.stack([first, 1 - first])).updated
        for first in (np.ones_like(shares), shares)
    )
    for name, value in values(whole).items():
        np.testing.assert_allclose(values(split)[name], value, 1e-3, 1e-4, err_msg=name)


def test_rebased_statistics_lead_to_the_same_parameters(subject):
    _, _, updated, repeated = subject.step(perturbed(subject.case.emission), subject.gappy)
    # Factor loadings only approach their optimum, so a second step moves them on a little.
    slack = 0.05 if subject.case.options.get("covariance_type") == "low-rank" else 1e-5
    for name, value in values(updated).items():
        np.testing.assert_allclose(values(repeated)[name], value, 1e-4, slack, err_msg=name)


def test_a_state_with_no_weight_keeps_its_parameters(subject):
    start = perturbed(subject.case.emission)
    before = subject.step(start).table
    updated = subject.step(start, weights=OWN * np.float32([1, 0, 1])).updated
    for name, old in values(start).items():
        new = values(updated)[name]
        assert np.isfinite(new).all()
        is_tied = subject.case.options.get("covariance_type", "").startswith("tied")
        if not (is_tied and name in ("covariances", "squared_scales")):
            np.testing.assert_array_equal(new.reshape(3, -1)[1], old.reshape(3, -1)[1])
    assert not np.allclose(subject.step(updated).table[..., 0], before[..., 0])


def test_take_picks_states(subject):
    order = np.array([2, 0, 0])
    taken = compiled(lambda emission: emission.take(order))(subject.case.emission)
    expected = subject.step().table[..., order]
    np.testing.assert_allclose(subject.step(taken).table, expected, rtol=1e-4, atol=1e-4)


def test_identical_observations_stop_at_the_floor(subject):
    x = subject.x[0, STATES]
    found = subject.climb(subject.case.emission, 10, x=x, floor=1e-2)
    peaks = subject.step(found, x).table[0, :3].diagonal()
    assert np.isfinite(peaks).all()
    assert peaks.max() < 3 * -0.5 * np.log(2 * np.pi * 1e-2) + 3
    # Gradient training's floor is the same one.
    narrow = subject.climb(found, 4, x=x, floor=1e-4)
    raised = compiled(type(narrow).floored)(narrow, np.full(x.shape[-1], 1e-2, np.float32))
    np.testing.assert_allclose(subject.step(raised, x).table[0, :3].diagonal(), peaks, atol=0.1)


def test_pseudo_counts_keep_em_monotone_and_zeros_zero(subject):
    found = subject.climb(subject.case.emission, 5, counts=500.0)
    for name, value in values(subject.case.emission).items():
        if name.endswith(("probs", "rates", "weights")):
            np.testing.assert_array_equal(values(found)[name] == 0, value == 0)


def test_mean_is_that_of_its_samples(subject):
    emission, x = subject.case.emission, subject.x.reshape(-1, 3, subject.x.shape[-1])
    found, error = x.mean(0), x.std(0) / np.sqrt(len(x))
    if isinstance(emission, jh.VonMises):
        found = np.angle(np.exp(1j * x).mean(0))
    expected = compiled(lambda emission: emission.mean(INPUTS.mean((0, 1))))(emission)
    assert (np.abs(found - expected) <= 5 * error + 1e-6).all()


def test_values_outside_the_support_are_refused_or_impossible(subject):
    emission, x = subject.case.emission, subject.x.copy()
    assert emission.fault(subject.gappy[0], INPUTS[0]) is None
    if subject.case.outside is not None:
        x[0, 1, -1] = subject.case.outside
        assert f"{subject.case.outside:g}" in emission.fault(x[0], INPUTS[0])
        table = subject.step(x=x).table[0]
        assert np.isneginf(table[1]).all()
        assert np.isfinite(table[0, 0])


def test_from_data_starts_near_the_labelled_states_with_no_zeros(subject):
    truth, rng = subject.case.emission, np.random.default_rng(0)
    start = type(truth).from_data(
        subject.x[0, :1500], STATES[0, :1500], 3, INPUTS[0, :1500], rng, **subject.case.options
    )
    outcome = subject.step(start)
    assert np.isfinite(outcome.table).all()
    assert outcome.objective > subject.step().objective - 0.3

import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxhmm as jh
from tests import problems
from tests.oracles import hmmlearn_twin

RNG = np.random.default_rng(0)
BANDED = jh.HMM(
    problems.banded_chain(RNG, 3),
    jh.Gaussian(RNG.normal(size=(3, 2)), [[[2, 1], [1, 3]]] * 3, "full"),
)
FREE, REBUILD = jh.unconstrain(BANDED)
REBUILD = jax.jit(REBUILD)


def test_unconstrained_parameters_rebuild_the_model():
    assert set(FREE) == {
        "chain.initial",
        "chain.transition",
        "emission.means",
        "emission.covariances",
    }
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), REBUILD(FREE), BANDED)


@pytest.mark.parametrize(
    ("kind", "covariances"), [("spherical", [4, 4, 4]), ("tied", 4 * np.eye(2))]
)
def test_a_stacks_means_move_in_standard_deviations(kind, covariances):
    free, rebuild = jh.unconstrain(jh.stack([jh.Gaussian(np.zeros((3, 2)), covariances, kind)] * 2))
    assert_allclose(rebuild({**free, "means": free["means"] + 1}).means, np.full((2, 3, 2), 2))


def test_the_hessian_of_a_padded_score_matches_differences_of_hmmlearn():
    model = problems.hmm()
    x = problems.simulate(model, 12)
    padded, mask = np.pad(x, [(0, 4), (0, 0)], constant_values=np.nan), np.arange(16) < 12

    def moved(shift):
        return jh.HMM(
            model.chain, jh.Gaussian(model.emission.means + shift, model.emission.covariances)
        )

    scores = [hmmlearn_twin(moved(shift)).score(x) for shift in (-1 / 64, 0, 1 / 64)]
    hessian = jax.jit(jax.hessian(lambda shift: moved(shift).score(padded, mask)))(0.0)
    assert hessian == pytest.approx(np.diff(scores, 2)[0] * 64**2, rel=2e-3)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 999), scale=st.sampled_from([1, 30, 1e4]))
def test_any_parameters_rebuild_a_valid_model_with_the_same_zeros(seed, scale):
    rng = np.random.default_rng(seed)
    model = REBUILD(
        {name: scale * rng.normal(size=v.shape).astype("f") for name, v in FREE.items()}
    )
    chain = jh.MarkovChain(model.chain.initial, model.chain.transition, model.chain.final)
    jh.Gaussian(model.emission.means, model.emission.covariances, "full")
    assert_array_equal(np.asarray(chain.transition) == 0, np.asarray(BANDED.chain.transition) == 0)


@pytest.mark.parametrize("options", [{}, {"optimiser": optax.lbfgs()}], ids=["adam", "lbfgs"])
def test_gradient_training_reaches_ems_optimum_in_any_units(options):
    truth = problems.hmm(3, spread=3)
    data = [1e3 * problems.simulate(truth, steps, steps) for steps in (60, 35, 48)]
    start = jh.HMM(truth.chain, jh.Gaussian(1e3 * truth.emission.means + 500, np.full((3, 2), 2e6)))
    result = jh.fit_gradient(start, data, frozen="chain.initial", **options)
    assert result.converged
    assert_array_equal(result.model.chain.initial, start.chain.initial)
    optimum = jh.fit(start, data, frozen="chain.initial").history[-1]
    assert jh.score(result.model, data).sum() == pytest.approx(optimum, abs=0.3)


def test_gradient_training_respects_the_floor():
    x = np.append(np.zeros(20), RNG.normal(size=20))
    start = jh.HMM(problems.dense_chain(RNG, 2, 0.8), jh.Gaussian([0, 0.5], [0.1, 1]))
    model = jh.fit_gradient(start, x, variance_floor=0.01, max_iter=200).model
    assert np.min(model.emission.covariances) == pytest.approx(0.01 * x.var(), rel=1e-3)


def test_gradient_training_raises_a_lattices_bound():
    data = RNG.normal(size=(2, 5, 4, 1)) + np.arange(5)[:, None, None]
    chain = jh.MarkovChain.left_to_right(2)
    start = jh.ExtendedLatticeHMM(chain, chain, jh.Gaussian([0, 0, 1, 1], np.ones(4)))
    result = jh.fit_gradient(start, data, max_iter=250)
    assert result.history.max() == pytest.approx(jh.fit(start, data).history[-1], abs=1)
    assert result.model.vertical.transition[1, 0] == 0

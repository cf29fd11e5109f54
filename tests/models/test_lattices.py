"""What is particular to the image models."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxhmm as jh
from jaxhmm.kernels.trees import replace
from tests import oracles
from tests.problems import assert_rises, banded_chain, dense_chain, gaussian

pytestmark = pytest.mark.slow

LATTICES = [jh.SeparableLatticeHMM, jh.ExtendedLatticeHMM]


@pytest.mark.parametrize("kind", LATTICES)
def test_the_bound_never_falls_over_sweeps_nor_passes_the_truth(kind):
    rng = np.random.default_rng(0)
    model = kind(dense_chain(rng, 2), banded_chain(rng, 2, "any"), gaussian(rng, 4), sweeps=1)
    x = rng.normal(size=(1, 3, 3, 2)).astype(np.float32)
    # With everything frozen, each iteration is one more sweep from the last posterior.
    sweeps = jh.fit(model, x, max_iter=8, tol=None, frozen=model.parts, prior=jh.Prior(0.0, 0.0))
    assert_rises(sweeps.history)
    assert sweeps.history[0] < sweeps.history[-1] <= oracles.enumerate_model(model, x[0])[0] + 1e-4


@pytest.mark.parametrize("kind", LATTICES)
def test_the_bound_is_exact_when_one_axis_has_one_state(kind):
    rng = np.random.default_rng(0)
    model = kind(banded_chain(rng, 3), banded_chain(rng, 1), gaussian(rng, 3))
    x = rng.normal(size=(5, 2, 2)).astype(np.float32)
    assert jh.score(model, x)[0] == pytest.approx(oracles.enumerate_model(model, x)[0], rel=1e-5)


@pytest.mark.parametrize("kind", [*LATTICES, jh.EmbeddedHMM])
def test_from_data_and_fit_recover_distant_cells_from_ragged_lattices(kind):
    rng = np.random.default_rng(0)
    means = 1e4 * np.arange(6).reshape(2, 3, 1) + np.zeros(9)
    counts = [(5, 4), (7, 4), (6, 5), (4, 3)]
    data = [rng.normal(means.repeat(down, 0).repeat(across, 1)) for down, across in counts]
    result = jh.fit(kind.from_data(data, (2, 3)), data, max_iter=30)
    assert result.converged
    assert_allclose(result.model.emission.means, means.reshape(6, 9), atol=0.5)
    assert np.mean(result.model.emission.covariances) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("kind", LATTICES)
def test_zeros_in_an_emission_rule_out_alignments_not_the_example(kind):
    chain = jh.MarkovChain.left_to_right(2)
    model = kind(chain, chain, jh.Categorical(np.eye(4)))
    cells = np.array([[0, 1], [2, 3]]).repeat([1, 3], 0).repeat([3, 1], 1)[..., None]
    scores = jh.score(model, np.stack([cells, cells[::-1]]))
    lines = 4 if kind is jh.ExtendedLatticeHMM else 1
    assert_allclose(scores, [lines * 4 * np.log(0.5), -np.inf], rtol=1e-5)


@pytest.mark.parametrize("kind", [*LATTICES, jh.EmbeddedHMM])
def test_a_lattice_smaller_than_its_chains_is_refused_with_both_sizes(kind):
    with pytest.raises(ValueError, match=r"Lattice 1 has size 5 x 2, .* at least 3 x 4"):
        kind.from_data([np.zeros((5, 5, 1)), np.zeros((5, 2, 1))], (3, 4))


def test_score_all_checks_sizes_against_every_model():
    chains = [jh.MarkovChain.left_to_right(3, skips=skips) for skips in (1, 0)]
    models = jh.stack([jh.HMM(chain, jh.Gaussian([0, 1, 2], [1, 1, 1])) for chain in chains])
    with pytest.raises(ValueError, match="Sequence 0 has size 2, but the model needs at least 3"):
        jh.score_all(models, np.zeros(2))


@pytest.mark.parametrize("kind", [*LATTICES, jh.EmbeddedHMM])
def test_ties_constant_features_and_units_leave_a_finite_rising_fit(kind):
    data = np.random.default_rng(0).normal(size=(3, 6, 6, 2))
    data[:, :3, :, 0], data[..., 1] = 0, 7
    paths = []
    for scale in (1, 1e-6, 1e6):
        result = jh.fit(kind.from_data(data * scale, (2, 2)), data * scale, max_iter=6, tol=None)
        assert_rises(result.history, 1e-4)
        variances = np.asarray(result.model.emission.covariances)
        assert variances[:, 1].min() > 0.99e-10 * (7 * scale) ** 2
        paths.append(variances[:, 0] / scale**2)
    assert_allclose(paths[1:], [paths[0]] * 2, rtol=0.01)


def test_uneven_counts_settle_the_super_axis():
    data = np.random.default_rng(0).normal(size=(2, 6, 5, 1))
    model = jh.EmbeddedHMM.from_data(data, ((2, 4, 3), 3))
    assert (model.super_axis, model.state_shape, model.emission.num_states) == (1, (4, 3), 9)
    with pytest.raises(ValueError, match="3 super-states, but inner counts for 2"):
        jh.EmbeddedHMM.from_data(data, (3, (2, 2)))


def test_an_embedded_models_counts_of_moves_match_enumeration():
    rng = np.random.default_rng(0)
    inner = [banded_chain(rng, 2) for _ in range(3)]
    model = jh.EmbeddedHMM(banded_chain(rng, 3), inner, gaussian(rng, 6))
    x = rng.normal(size=(4, 4, 2)).astype(np.float32)
    states, logs = oracles.log_joints(model, x)
    counts = np.zeros((3, 2, 2))
    weights = np.exp(logs - logs.max())[:, None, None]
    np.add.at(counts, (states[:, :, 1:, 0], states[:, :, :-1, 1], states[:, :, 1:, 1]), weights)
    updated, _ = jh.em_step(model, x, prior=jh.Prior(0.0, 0.0))
    assert_allclose(updated.inner.transition, counts / counts.sum(-1, keepdims=True), atol=1e-5)


def test_score_all_inside_the_callers_jit_matches_the_host(monkeypatch):
    monkeypatch.setattr("jaxhmm.kernels.budget.chunk_budget", lambda: 200)
    rng = np.random.default_rng(0)
    first = jh.EmbeddedHMM(banded_chain(rng, 2), [banded_chain(rng, 2)] * 2, gaussian(rng, 4))
    models = [replace(first, emission=gaussian(rng, 4)) for _ in range(3)]
    data = rng.normal(size=(7, 3, 3, 2)).astype(np.float32)
    truth = [[oracles.enumerate_model(model, x)[0] for model in models] for x in data]
    assert_allclose(jax.jit(jh.score_all)(jh.stack(models), data), truth, rtol=1e-5)

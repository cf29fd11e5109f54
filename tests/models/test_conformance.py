"""One suite over every model, against enumeration of all alignments of a tiny example."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import jaxhmm as jh
from jaxhmm.kernels.device import platform
from jaxhmm.kernels.trees import replace
from tests import oracles
from tests.problems import assert_rises, banded_chain, dense_chain, gaussian


def embedded(rng, super_axis, counts):
    inner = [banded_chain(rng, count) for count in counts]
    return jh.EmbeddedHMM(
        banded_chain(rng, len(counts)), inner, gaussian(rng, sum(counts)), super_axis
    )


def lattice(kind, rng):
    return kind(banded_chain(rng, 3), banded_chain(rng, 2), gaussian(rng, 6))


MODELS = {
    "hmm": lambda rng: jh.HMM(dense_chain(rng, 3), gaussian(rng, 3)),
    "embedded rows": lambda rng: embedded(rng, 0, (2, 3, 1)),
    "embedded columns": lambda rng: embedded(rng, 1, (3, 2)),
    "separable": functools.partial(lattice, jh.SeparableLatticeHMM),
    "extended": functools.partial(lattice, jh.ExtendedLatticeHMM),
}


SLOW = "embedded columns", "extended"


def is_exact(model):
    return isinstance(model, jh.HMM | jh.EmbeddedHMM)


@pytest.fixture(params=[pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in MODELS])
def case(request):
    """A model and five examples, one with a missing site and one with a missing feature."""
    rng = np.random.default_rng(1)
    model = MODELS[request.param](rng)
    data = rng.normal(size=(5, *((6,) if model.ndim == 1 else (4, 3)), 2)).astype(np.float32)
    data[1].reshape(-1, 2)[2] = data[2].reshape(-1, 2)[3, 0] = np.nan
    return model, data


@jax.jit
def infer(model, data, masks):
    """Through the public methods, padded, under `jit`, `vmap` and `grad` at once."""

    def one(x, mask):
        score, gradient = jax.value_and_grad(lambda m: m.score(x, mask))(model)
        return score, gradient, model.posterior(x, mask), model.decode(x, mask)

    return jax.vmap(one)(data, masks)


def infer_padded(model, data):
    widths = [(0, 0), *[(0, 1)] * model.ndim]
    masks = np.pad(np.ones(data.shape[:-1], bool), widths)
    padded = np.pad(data, [*widths, (0, 0)], constant_values=np.inf)
    scores, gradients, posteriors, paths = jax.device_get(infer(model, padded, masks))
    assert not posteriors[~masks].any()
    assert (paths[~masks] == -1).all()
    inside = (slice(None), *[slice(-1)] * model.ndim)
    return scores, gradients, posteriors[inside], paths[inside]


def test_inference_matches_enumeration(case):
    model, data = case
    scores, gradients, posteriors, paths = infer_padded(model, data)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    for n, x in enumerate(data):
        truth, posterior, best = oracles.enumerate_model(model, x)
        assert_allclose(posteriors[n].reshape(*x.shape[:-1], -1).sum(-1), 1, atol=1e-5)
        if is_exact(model):
            assert scores[n] == pytest.approx(truth, rel=1e-5)
            assert_allclose(posteriors[n], posterior, atol=1e-5)
            assert_array_equal(paths[n], best)
        else:
            assert truth - 3 < scores[n] <= truth + 1e-4
            assert (oracles.alignments(model, x.shape[:-1])[0] == paths[n]).all((1, 2, 3)).any()


def test_gradient_is_the_expected_gradient_of_the_joint(case):
    model, data = case
    _, gradients, posteriors, _ = infer_padded(model, data)
    cells = np.moveaxis(np.indices(model.state_shape), 0, -1)
    numbers = oracles.emission_numbers(model, cells).ravel()
    means, variances = (np.asarray(v)[numbers] for v in jax.tree.leaves(model.emission))
    slopes = np.nan_to_num((data.reshape(5, -1, 1, 2) - means) / variances)
    expected = np.zeros_like(gradients.emission.means)
    by_cell = np.einsum("nsk,nskd->nkd", posteriors.reshape(*slopes.shape[:3]), slopes)
    np.add.at(expected, (slice(None), numbers), by_cell)
    assert_allclose(gradients.emission.means, expected, atol=1e-4)
    # Scaling all transitions scales a path's probability once for each move.
    chain, gradient = (getattr(m, model.parts[0]) for m in (model, gradients))
    axis = getattr(model, "super_axis", 0)
    moves = (data.shape[1 + axis] - 1) * (3 if isinstance(model, jh.ExtendedLatticeHMM) else 1)
    assert_allclose(
        (gradient.transition * np.asarray(chain.transition)).sum((1, 2)), moves, rtol=1e-5
    )


def test_every_model_is_tight_when_one_alignment_dominates(case):
    model, data = case
    rng = np.random.default_rng(0)
    states, _ = oracles.alignments(model, data.shape[1:-1])
    means = 8 * np.moveaxis(np.indices((4, 3)), 0, -1).reshape(-1, 2)[: model.emission.num_states]
    if not is_exact(model):
        means = 8 * np.moveaxis(np.indices(model.state_shape), 0, -1).reshape(-1, 2)
    model = replace(model, emission=jh.Gaussian(means, np.ones_like(means)))
    chosen = states[rng.integers(len(states), size=5)]
    data = rng.normal(means[oracles.emission_numbers(model, chosen)]).astype(np.float32)
    scores, _, _, paths = infer_padded(model, data)
    assert_allclose(scores, [oracles.enumerate_model(model, x)[0] for x in data], rtol=1e-5)
    assert_array_equal(paths.reshape(chosen.shape), chosen)


def test_data_set_functions_agree_with_the_methods(case):
    model, data = case
    scores, _, _, _ = infer_padded(model, data)
    paths = jh.decode(model, data[[0, 1, 3]])
    assert paths.dtype == np.int32
    assert_array_equal(paths, infer_padded(model, data)[3][[0, 1, 3]])
    other = replace(model, emission=gaussian(np.random.default_rng(5), model.emission.num_states))
    table = jh.score_all(jh.stack([model, other, model]), data[[0, 1, 3]])
    assert_allclose(table[:, 0], scores[[0, 1, 3]], rtol=1e-5)
    assert_allclose(table[:, 1], infer_padded(other, data)[0][[0, 1, 3]], rtol=1e-5)


def test_em_rises_and_its_first_step_is_the_weighted_mean(case):
    model, data = case
    data, weights = np.nan_to_num(data), [1, 2, 0.5, 0, 3]
    scores, _, posteriors, _ = infer_padded(model, data)
    options = {"weights": weights, "prior": jh.Prior(0.0, 0.0)}
    updated, objective = jh.em_step(model, data, **options)
    assert objective == pytest.approx(scores @ weights, rel=1e-5)
    cells = np.moveaxis(np.indices(model.state_shape), 0, -1)
    members = np.eye(model.emission.num_states)[oracles.emission_numbers(model, cells).ravel()]
    shares = posteriors.reshape(5, -1, len(members)) @ members * np.array(weights)[:, None, None]
    means = np.einsum("nsk,nsd->kd", shares, data.reshape(5, -1, 2)) / shares.sum((0, 1))[:, None]
    assert_allclose(updated.emission.means, means, atol=1e-4)
    for prior in (options["prior"], jh.Prior(1.0, 2.0)):
        result = jh.fit(model, data, max_iter=12, tol=None, weights=weights, prior=prior)
        assert_rises(result.history)
        assert result.history[-1] > result.history[0] + 1
        for name in model.parts[:-1]:
            before, after = (np.asarray(getattr(m, name).transition) for m in (model, result.model))
            assert not after[before == 0].any()
            assert_allclose(after.sum(-1), 1, atol=1e-6)


def test_known_states_give_the_joint_probability(case):
    model, data = case
    states, logs = oracles.log_joints(model, data[0])
    known = states[3].reshape(*data.shape[1:-1], *([2] if model.ndim == 2 else []))
    assert jh.score(model, data[:1], states=known[None])[0] == pytest.approx(logs[3], rel=1e-5)


def test_samples_follow_the_model(case):
    model, data = case
    sites, keys = data.shape[1:-1], jax.random.split(jax.random.key(0), 3000)
    states, x = jax.device_get(jax.jit(jax.vmap(lambda key: model.sample(key, sites)))(keys))
    states = states.reshape(len(keys), *sites, -1)
    every, logs = oracles.alignments(model, sites)
    assert {s.tobytes() for s in states.astype(int)} <= {s.tobytes() for s in every.astype(int)}
    assert_allclose(
        states.mean(0), np.tensordot(np.exp(logs - logsumexp(logs)), every, 1), atol=0.06
    )
    numbers = oracles.emission_numbers(model, states)
    means, variances = (np.asarray(v)[numbers] for v in jax.tree.leaves(model.emission))
    assert np.std((x - means) / np.sqrt(variances)) == pytest.approx(1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cuda", "tpu"])
def test_lowers_for_accelerators_with_every_product_in_full_precision(case, target):
    model, data = case

    def score_and_step():
        return jh.score(model, data), jax.tree.leaves(jh.em_step(model, data))

    with platform("gpu"):
        text = jax.export.export(jax.jit(score_and_step), platforms=[target])().mlir_module()
    products = [
        line for line in text.splitlines() if "dot_general " in line and "stablehlo" in line
    ]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert "callback" not in text

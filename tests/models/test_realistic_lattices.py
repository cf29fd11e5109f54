"""Lattices too large to enumerate, against the formulas written out in float64 NumPy.

They are large enough for states to be grouped by their reach, and some have states so narrow
that the product form of the Gaussians would cancel.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxhmm as jh
from jaxhmm.kernels.reach import Reach
from tests.oracles import forward_backward
from tests.problems import banded_chain

pytestmark = pytest.mark.slow

STATES, SITES, FEATURES = (12, 3), (17, 6), 9


def over_lines(chain, evidence):
    return map(np.array, zip(*(forward_backward(chain, line) for line in evidence), strict=True))


def mean_field(model, table):
    """The bound, the posterior `(H, W, K1, K2)` and the vertical chain's expected moves."""
    shared = isinstance(model, jh.SeparableLatticeHMM)
    pool = (lambda evidence: evidence.sum(0, keepdims=True)) if shared else (lambda e: e)
    guess = forward_backward(model.horizontal, np.zeros((SITES[1], STATES[1])))[1]
    across = np.broadcast_to(guess, (*SITES, STATES[1]))
    for _ in range(model.sweeps):
        evidence = pool(np.einsum("hwij,hwj->whi", table, across))
        totals, down, moves = over_lines(model.vertical, evidence)
        divergence = totals.sum() - (down * evidence).sum()
        down = np.broadcast_to(down, (*SITES[::-1], STATES[0]))
        totals, across, _ = over_lines(
            model.horizontal, pool(np.einsum("hwij,whi->hwj", table, down))
        )
        across = np.broadcast_to(across, (*SITES, STATES[1]))
    return totals.sum() + divergence, np.einsum("whi,hwj->hwij", down, across), moves.sum(0)


def embedded(model, table):
    inner = [over_lines(chain, table[:, :, n]) for n, chain in enumerate(jh.unstack(model.inner))]
    scores, within, _ = map(np.array, zip(*inner, strict=True))
    total, supers, moves = forward_backward(model.outer, scores.T)
    return total, np.einsum("hi,ihwj->hwij", supers, within), moves


def problem(kind, gap):
    """Cells that overlap, in two families `gap` deviations apart; and two pictures of them."""
    rng = np.random.default_rng(0)
    means = 0.4 * rng.normal(size=(*STATES, FEATURES))
    means[..., 0] += gap * (np.arange(STATES[1]) > 0)
    means = means.astype(np.float32)
    emission = jh.Gaussian(means.reshape(-1, FEATURES), rng.uniform(0.5, 2, (36, FEATURES)))
    vertical, horizontal = (banded_chain(rng, count) for count in STATES)
    horizontal = [horizontal] * STATES[0] if kind is jh.EmbeddedHMM else horizontal
    rows, columns = (np.arange(n) * count // n for n, count in zip(SITES, STATES, strict=True))
    data = rng.normal(means[rows][:, columns], size=(2, *SITES, FEATURES)).astype(np.float32)
    return kind(vertical, horizontal, emission), data


@pytest.mark.parametrize(
    ("kind", "gap", "holes"),
    [
        (jh.SeparableLatticeHMM, 0, False),
        (jh.SeparableLatticeHMM, 3000, False),
        (jh.SeparableLatticeHMM, 0, True),
        (jh.ExtendedLatticeHMM, 3000, False),
        (jh.EmbeddedHMM, 3000, False),
    ],
)
def test_an_em_step_is_as_in_float64(kind, gap, holes):
    model, data = problem(kind, gap)
    if holes:
        data[0, 3, 2] = data[1, 5, :, 4] = np.nan
    down = getattr(model, model.parts[0])
    assert (
        len(Reach.of(*down.reach(SITES[0]), SITES[0], 8 if kind is jh.EmbeddedHMM else 1).starts)
        > 1
    )
    means, variances = (
        np.asarray(part, float).reshape(*STATES, -1)
        for part in (model.emission.means, model.emission.covariances)
    )
    x = data[..., None, None, :].astype(float)
    tables = np.nansum(stats.norm.logpdf(x, means, np.sqrt(variances)), -1)
    oracle = embedded if kind is jh.EmbeddedHMM else mean_field
    scores, posteriors, moves = zip(*(oracle(model, table) for table in tables), strict=True)
    weights = np.array(posteriors)[..., None] * ~np.isnan(x)

    def average(values):
        return np.nansum(weights * values, (0, 1, 2)) / weights.sum((0, 1, 2))

    updated, objective = jh.em_step(model, data, prior=jh.Prior(0.0, 0.0), variance_floor=1e-12)
    assert objective == pytest.approx(sum(scores), rel=1e-5)
    assert_allclose(updated.emission.means, average(x).reshape(36, -1), atol=2e-3)
    expected = average((x - average(x)) ** 2).reshape(36, -1)
    assert_allclose(updated.emission.covariances, expected, rtol=5e-3, atol=1e-3)
    found = getattr(updated, model.parts[0]).transition
    assert_allclose(found, sum(moves) / sum(moves).sum(1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize("kind", [jh.SeparableLatticeHMM, jh.ExtendedLatticeHMM])
def test_one_step_finds_the_variance_of_a_state_that_proves_narrow(kind):
    rng, means = np.random.default_rng(0), np.tile([0.0, 60.0], 8)
    x = rng.normal(np.repeat([0, 60], 100), 2, (8, 200)).astype(np.float32)
    x[0, :100] = rng.normal(0.05, 1e-3, 100)
    chains = map(jh.MarkovChain.left_to_right, (8, 2))
    model = kind(*chains, jh.Gaussian(means, np.full(16, 4)), sweeps=1)
    found = jh.em_step(model, [x[..., None]])[0].emission.covariances[0, 0]
    assert found == pytest.approx(x[0, :100].var(dtype=float), rel=0.01)


def test_a_users_family_need_not_have_an_axis_of_states():
    class ByColumn(jh.Emission):
        means: np.ndarray  # (D, K)

        num_states, num_features = 36, FEATURES
        statistics = update = sample = None

        def log_density(self, x, inputs=None):
            return -0.5 * ((x[..., None] - self.means) ** 2).sum(1)

    model, data = problem(jh.SeparableLatticeHMM, 0)
    emission = ByColumn(np.asarray(model.emission.means).T)
    model = jh.SeparableLatticeHMM(model.vertical, model.horizontal, emission)
    table = emission.log_density(data[0].reshape(-1, FEATURES)).reshape(*SITES, *STATES)
    assert model.score(data[0]) == pytest.approx(mean_field(model, table)[0], rel=1e-5)


@pytest.mark.parametrize("skips", [0, 1, 2])
def test_a_chains_reach_is_just_where_its_states_can_be(skips):
    chain = jh.MarkovChain.left_to_right(9, skips=skips)
    possible = forward_backward(chain, np.zeros((11, 9)))[1] > 0
    first, last = chain.reach(11)
    assert first.tolist() == possible.argmax(0).tolist()
    assert last.tolist() == (10 - possible[::-1].argmax(0)).tolist()

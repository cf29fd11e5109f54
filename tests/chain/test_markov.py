import equinox as eqx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxhmm as jh


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0.5, 0.5], [[0.5, 0.5], [0.5, 0.6]]), "row 1 sums to 1.1"),
        (([1.5, -0.5], np.eye(2)), "zero or positive"),
        (([0.5, np.nan], np.eye(2)), "finite"),
        (([0.5, 0.5], np.eye(3)), r"\(2,\), \(3, 3\)"),
        (([0.5, 0.5], np.eye(2), [0, 0]), "not all zero"),
    ],
)
def test_invalid_values_are_refused_at_construction(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        jh.MarkovChain(*arguments)


@pytest.mark.parametrize(("end", "skips", "steps"), [("last", 0, 7), ("last", 2, 3), ("any", 0, 1)])
def test_shortest_path(end, skips, steps):
    assert jh.MarkovChain.left_to_right(7, end, skips=skips).shortest_path() == steps


def test_stationary_distribution_of_slow_periodic_and_absorbing_chains():
    slow = jh.MarkovChain([1, 0], [[1 - 1e-7, 1e-7], [1e-3, 1 - 1e-3]])
    assert_allclose(slow.stationary(), np.array([1e-3, 1e-7]) / (1e-3 + 1e-7), rtol=1e-4)
    assert_allclose(jh.MarkovChain([1, 0], [[0, 1], [1, 0]]).stationary(), [0.5, 0.5])
    assert_allclose(jh.MarkovChain.left_to_right(2).stationary(), [0, 1])


def test_moves_added_behind_the_constructors_back_are_not_ignored():
    model = jh.HMM(jh.MarkovChain.left_to_right(3), jh.Gaussian(np.zeros(3), np.ones(3)))
    model = eqx.tree_at(lambda m: m.chain.transition, model, np.full((3, 3), 1 / 3, np.float32))
    with pytest.raises(ValueError, match="without its constructor"):
        jh.score(model, np.zeros(5))

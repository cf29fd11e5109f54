import numpy as np
import pytest

from jaxhmm.tasks.recognition.alignment import (
    Aligned,
    choose_sample,
    mirroring_keeps_classes,
    relevance,
)

STATES = 40


def surveyed(classes, count, noise=0.5):
    """Noisy pictures of each class, already aligned; reversing the states mirrors one."""
    sample = choose_sample(np.arange(len(classes) * count).reshape(-1, count).tolist())
    means = classes[sample.codes]
    return means + noise * np.random.default_rng(1).normal(size=means.shape), sample


def may_mirror(*arguments):
    means, sample = surveyed(*arguments)
    return mirroring_keeps_classes(means, means[:, ::-1], sample)


@pytest.mark.parametrize("count", [1, 4])
def test_mirrors_only_classes_that_stay_themselves(count):
    lopsided = np.random.default_rng(0).normal(size=(12, STATES, 8))
    symmetric = lopsided + lopsided[:, ::-1]
    b_and_d = 2 * np.stack([lopsided[0], lopsided[0, ::-1]])
    assert may_mirror(symmetric, count)
    assert not may_mirror(lopsided, count)
    assert not may_mirror(np.concatenate([symmetric[1:], b_and_d]), count)


def test_relevance_falls_where_classes_differ_only_by_chance():
    classes = np.random.default_rng(0).normal(size=(12, STATES, 8))
    classes[:, : STATES // 2] = 0
    means, sample = surveyed(classes, 4)
    weights = relevance(Aligned(means, np.linspace(-1, 1, STATES)[:, None]), sample)
    assert weights[:17].max() < 0.1
    assert weights[23:33].min() > 0.8

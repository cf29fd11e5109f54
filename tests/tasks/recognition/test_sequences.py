import numpy as np
import pytest

import jaxhmm as jh

pytestmark = pytest.mark.slow


def switching(stay, count, seed):
    """Ragged sequences that visit the same two levels, and differ only in how long they stay."""
    rng = np.random.default_rng(seed)
    paths = (np.cumsum(rng.random(length) > stay) % 2 for length in rng.integers(20, 33, count))
    return [3 * path[:, None] + rng.normal(0, 0.5, (len(path), 2)) for path in paths]


def test_classes_that_differ_only_in_their_dynamics():
    labels = [2] * 8 + [1] * 8
    train, test = (switching(0.9, 8, seed) + switching(0.1, 8, seed + 1) for seed in (0, 2))
    classifier = jh.fit_classifier(train, labels, model=jh.HMM, num_states=2)
    np.testing.assert_array_equal(classifier.predict(test), labels)
    scores = classifier.scores(np.concatenate(test), lengths=[len(x) for x in test])
    np.testing.assert_allclose(scores[:, 1], jh.score(classifier.model_of(2), test), 1e-5)
    more = classifier.enrol([x + 9 for x in switching(0.5, 8, 4)], [0] * 8).remove(2)
    changed = [x + 9 for x in switching(0.5, 8, 5)] + test[8:]
    np.testing.assert_array_equal(more.predict(changed), [0] * 8 + [1] * 8)


def test_a_symbol_that_a_class_never_showed_does_not_rule_it_out():
    rng = np.random.default_rng(0)
    train = [rng.integers(low, low + 2, 20 + n) for low in (0, 2) for n in range(4)]
    classifier = jh.fit_classifier(
        train,
        list("aaaabbbb"),
        model=jh.HMM,
        num_states=2,
        emission=jh.Categorical,
        calibrate=False,
    )
    mixed = [np.append(x, 3 - x[0]) for x in train]
    assert np.isfinite(classifier.scores(mixed)).all()
    assert "".join(classifier.predict(mixed)) == "aaaabbbb"

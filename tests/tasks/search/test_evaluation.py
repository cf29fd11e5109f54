import numpy as np
import pytest
from scipy.ndimage import maximum_filter
from sklearn.metrics import roc_auc_score

from jaxhmm import Detection
from jaxhmm.tasks.search import hit_rank, roc_curve, window_trials
from jaxhmm.tasks.search.boxes import local_maxima, suppress


def test_the_curve_has_scikit_learns_area():
    rng = np.random.default_rng(0)
    true, false = rng.normal(1, size=20).round(1), rng.normal(size=500).round(1)
    curve = roc_curve(true, false)
    area = roc_auc_score(np.arange(520) < 20, np.r_[true, false])
    assert np.trapezoid(curve.hit_rates, curve.false_rates) == pytest.approx(area)
    assert curve.false_rate_at(0.7) == np.mean(false >= np.sort(true)[-14])


def test_hits_are_judged_by_their_centres():
    found = [Detection(0, 0, 10, 10, 0.9), Detection(18, 28, 10, 10, 0.8)]
    assert hit_rank(found, (20, 30, 30, 40)) == 2
    assert hit_rank(found, (6, 0, 16, 10)) == np.inf
    true, false = window_trials(np.arange(30.0).reshape(5, 6), (4, 2), (2, 3, 3, 4))
    assert (true, len(false)) == (14, 26)
    with pytest.raises(ValueError, match="left, top, right, bottom"):
        hit_rank(found, (20, 30, 10, 10))


def test_local_maxima_match_scipy_and_count_a_plateau_once():
    scores = np.random.default_rng(0).random((30, 40))
    np.testing.assert_array_equal(
        local_maxima(scores, 2), np.argwhere(scores == maximum_filter(scores, 5))
    )
    assert local_maxima(np.ones((9, 9)), 2).tolist() == [[0, 0]]


def test_only_kept_boxes_suppress_others():
    boxes = np.array([[0, 0, 10, 10], [0, 5, 10, 10], [0, 10, 10, 10], [2, 2, 3, 3]])
    assert suppress(boxes, np.array([4, 3, 2, 1]), 0.4, np.inf) == [0, 2]

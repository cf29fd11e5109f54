import numpy as np
import pytest
from scipy.stats import multivariate_normal

import jaxhmm as jh
from jaxhmm.tasks.search.appearance import NUM_FEATURES, appearance
from jaxhmm.tasks.search.evidence import _ODDS, _SPREAD, _TEMPER
from jaxhmm.tasks.search.views import View

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scores(detector, scene):
    return detector.score_map(scene)


def forward(initial, transition, final, log_emissions):
    log_weights = np.log(initial) + log_emissions[0]
    for row in log_emissions[1:]:
        log_weights = np.logaddexp.reduce(log_weights[:, None] + np.log(transition)) + row
    return np.logaddexp.reduce(log_weights + np.log(final))


@np.errstate(divide="ignore")
def embedded_forward(model, table):
    """`table` is (super-state, inner state, line, step)."""
    inner = (
        np.float64(model.inner.initial),
        np.float64(model.inner.transition),
        np.float64(model.inner.final),
    )
    lines = [
        [forward(*chain, own[:, y].T) for y in range(own.shape[1])]
        for *chain, own in zip(*inner, table, strict=True)
    ]
    outer = map(np.float64, (model.outer.initial, model.outer.transition, model.outer.final))
    return forward(*outer, np.transpose(lines))


def test_the_map_equals_each_window_scored_alone(detector, scene, crop, scores):
    background = detector.scan(View.of(scene, (32, 32), (32, 32), 1.0)).evidence
    whitener, centre = np.float64(background.whitener), np.float64(background.centre)
    means = (np.float64(detector.model.emission.means) - centre) @ whitener.T
    unit = np.eye(NUM_FEATURES)
    broad, narrow = multivariate_normal(cov=unit), multivariate_normal(cov=_SPREAD * unit)
    offset = narrow.logpdf(0 * centre) - broad.logpdf(0 * centre)

    def evidence(window):
        z = (
            np.moveaxis(np.float64(appearance(window.transpose(2, 0, 1), 2)), 0, 2) - centre
        ) @ whitener.T
        ratios = narrow.logpdf(z - means[:, None, None]) - broad.logpdf(z) - offset
        table = np.logaddexp(0, _TEMPER * ratios + _ODDS).reshape((13,) * 4)
        return embedded_forward(detector.model, table) - embedded_forward(detector.model, 0 * table)

    assert scores.shape == (299, 279)
    own = evidence(crop)
    for y, x in [(0, 0), (46, 112), (255, 256), (256, 255), (298, 278)]:
        assert scores[y, x] == pytest.approx(
            evidence(scene[y : y + 32, x : x + 32]) / own, abs=1e-4
        )


def test_find_reports_the_peaks_of_the_map(detector, scene, scores):
    found = detector.find(scene, scales=[1.0])
    assert found[0] == jh.Detection(111, 45, 32, 32, pytest.approx(1, abs=1e-4), 1.0, False)
    assert np.unravel_index(scores.argmax(), scores.shape) == (45, 111)
    assert len(found) == 5
    for hit in found:
        assert hit.score == pytest.approx(scores[hit.y, hit.x], abs=1e-4)


def test_a_resampled_map_peaks_in_the_scenes_own_pixels(scene):
    scores = jh.fit_detector([scene[30:110, 90:170]]).score_map(scene)
    assert scores.shape == (251, 231)
    np.testing.assert_allclose(np.unravel_index(scores.argmax(), scores.shape), (30, 90), atol=3)

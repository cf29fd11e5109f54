import jax
import numpy as np
import pytest
from scipy.fft import dctn

import jaxhmm as jh
from jaxhmm.kernels.sliding import long_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def preset(scene):
    return jh.fit_detector([scene[40:80, 115:135]], preset="hymel")


def test_the_preset_has_the_papers_shape(preset, scene):
    assert preset.features(scene[:40, :20]).shape == (36, 1, 9)
    assert preset.model.emission.covariances.shape == (3, 2, 9, 9)
    assert preset.model.chain.final is None
    np.testing.assert_array_equal(preset.model.chain.initial, [1, 0, 0])
    np.testing.assert_array_equal(preset.model.chain.transition > 0, np.eye(3) + np.eye(3, k=1))


def test_the_map_equals_hmmlearn_on_each_window_alone(preset, scene):
    chain, emission = preset.model.chain, preset.model.emission
    peer = pytest.importorskip("hmmlearn.hmm").GMMHMM(3, 2, covariance_type="full")
    peer.startprob_, peer.transmat_ = np.float64(chain.initial), np.float64(chain.transition)
    peer.weights_, peer.means_ = np.float64(emission.weights), np.float64(emission.means)
    peer.covars_ = np.float64(emission.covariances)
    scores = preset.score_map(scene)
    assert scores.shape == (291, 291)
    for y in (0, 1, 35, 36, 40, 287, 288, 290):
        for x in (0, 115, 255, 256, 290):
            strips = np.float64([scene[y + n : y + n + 5, x : x + 20] for n in range(36)])
            vectors = dctn(strips, axes=(1, 2), norm="ortho")[:, [0, 0, 1], [0, 1, 0]]
            expected = peer.score(vectors.swapaxes(1, 2).reshape(36, 9))
            assert scores[y, x] == pytest.approx(expected, rel=1e-4, abs=0.01)


def test_the_preset_finds_its_example_above_a_threshold(preset, scene):
    own = float(preset.score_map(scene[40:80, 115:135])[0, 0])
    (best,) = preset.find(scene, threshold=own - 1, scales=[1.0])
    np.testing.assert_allclose((best.x, best.y), (115, 40), atol=5)  # Strips hardly fix the row.


def test_sliding_forward_keeps_states_that_fall_far_behind():
    chain = jh.MarkovChain.left_to_right(4, end="any", stay=0.7)
    table = np.random.default_rng(0).normal(0, 300, (4, 15, 2)).astype(np.float32)
    runs = np.lib.stride_tricks.sliding_window_view(table, 5, 1)[:, :10].transpose(1, 2, 3, 0)
    paths = np.cumsum([(0, *moves) for moves in np.ndindex(2, 2, 2, 2) if sum(moves) < 4], 1)
    priors = np.log(np.asarray(chain.transition)[paths[:, :-1], paths[:, 1:]]).sum(1)
    expected = np.logaddexp.reduce(runs[..., np.arange(5), paths].sum(-1) + priors, -1)
    np.testing.assert_allclose(
        jax.jit(long_runs, static_argnums=2)(chain.transition, table, 5), expected, atol=1e-3
    )


def test_other_sizes_and_settings(scene):
    tall = scene[20:140, 100:130, 1]
    options = {"regions": [40], "strip_height": 4, "coefficients": 2, "num_components": 1}
    detector = jh.fit_detector([tall], preset="hymel", **options)
    assert detector.model.emission.means.shape == (2, 1, 2)
    picture = np.zeros((150, 150))
    picture[15:135, 60:90] = tall
    best = detector.find(picture, scales=[1.0])[0]
    np.testing.assert_allclose(best.box, (60, 15, 90, 135), atol=4)


@pytest.mark.parametrize("regions", [0, 50, [1], [30, 10]])
def test_regions_without_a_strip_are_refused(scene, regions):
    with pytest.raises(ValueError, match="each holds a strip"):
        jh.fit_detector([scene[:40, :20]], preset="hymel", regions=regions)

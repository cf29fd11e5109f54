import jax
import numpy as np
import pytest
from scipy import ndimage

import jaxhmm as jh

PICTURE = ndimage.gaussian_filter(np.random.default_rng(0).random((30, 24)), 1).astype(np.float32)
describe = jax.jit(jh.Gradients().__call__)


@pytest.mark.parametrize(("down", "across", "direction"), [(0, 1, 0), (1, 1, 1), (-1, 0, 6)])
def test_a_ramp_shows_in_its_own_direction(down, across, direction):
    rows, columns = np.indices(PICTURE.shape)
    features = describe(np.float32(0.5 + (down * rows + across * columns) / 120))
    assert features.shape == (10, 8, 32)
    assert (features.reshape(-1, 8).argmax(1) == direction).all()


def test_larger_cells_give_smoother_features():
    features = jax.jit(jh.Gradients(sizes=(0.5, 1, 2)).__call__)(PICTURE)
    fine, usual, coarse = np.split(np.asarray(features), 3, 2)
    np.testing.assert_allclose(usual, describe(PICTURE), atol=1e-5)
    assert fine.std((0, 1)).mean() > usual.std((0, 1)).mean() > coarse.std((0, 1)).mean()


def test_lighting_matters_far_less_than_content():
    lit = PICTURE * np.geomspace(0.6, 0.8, 24, dtype=np.float32)
    change = lambda other: np.abs(describe(other) - describe(PICTURE)).mean()  # noqa: E731
    assert change(PICTURE / 2) < 0.01 * change(PICTURE[::-1])
    assert change(lit) < 0.4 * change(PICTURE[::-1])


def test_colour_adds_two_features_that_a_tint_leaves_alone():
    picture = np.dstack([PICTURE] * 3)
    picture[:10, :, 0] = 1
    features, tinted = describe(picture), describe(picture * np.float32([0.7, 1, 0.8]))
    assert features[0, :, 32].min() > 0.5 > features[-1, :, 32].max()
    np.testing.assert_allclose(tinted[..., 32:], features[..., 32:], atol=0.1)


def test_a_black_picture_has_finite_features_and_gradients():
    value, gradient = jax.value_and_grad(lambda x: describe(x).sum())(0 * PICTURE)
    assert np.isfinite(value) and np.isfinite(gradient).all()

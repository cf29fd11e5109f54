import numpy as np
import pytest

from jaxhmm.images.resizing import resize


def test_a_ramp_keeps_its_place():
    ramp = np.broadcast_to(((np.arange(40) + 0.5) / 40)[None, :, None], (10, 40, 3))
    small = resize(ramp, (5, 10))
    assert small.shape == (5, 10, 3)
    np.testing.assert_allclose(small[2, 1:-1, 0], (np.arange(1, 9) + 0.5) / 10, atol=1e-6)


def test_shrinking_averages_fine_detail():
    checkerboard = np.indices((63, 63)).sum(0) % 2
    np.testing.assert_allclose(resize(checkerboard, 9), 0.5, atol=0.01)


@pytest.mark.parametrize("size", [(12, 16), (90, 70)])
def test_regions_join_into_the_whole(size):
    picture = np.random.default_rng(0).random((45, 57, 3), np.float32)
    half = size[0], size[1] // 2
    parts = [resize(picture, half, (left, 0, left + 28.5, 45)) for left in (0, 28.5)]
    np.testing.assert_allclose(np.hstack(parts), resize(picture, size), atol=1e-5)

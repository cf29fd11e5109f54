import numpy as np

from jaxhmm.images.resizing import resize


def test_a_ramp_keeps_its_place():
    ramp = np.broadcast_to(((np.arange(40) + 0.5) / 40)[None, :, None], (10, 40, 3))
    small = resize(ramp, (5, 10))
    assert small.shape == (5, 10, 3)
    np.testing.assert_allclose(small[2, 1:-1, 0], (np.arange(1, 9) + 0.5) / 10, atol=1e-6)


def test_shrinking_averages_fine_detail():
    checkerboard = np.indices((63, 63)).sum(0) % 2
    np.testing.assert_allclose(resize(checkerboard, 9), 0.5, atol=0.01)

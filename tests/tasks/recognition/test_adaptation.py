import numpy as np

from jaxhmm.tasks.recognition.adaptation import balance


def test_near_copies_share_one_pictures_weight():
    rng = np.random.default_rng(0)
    pictures = rng.normal(size=(2, 2000))[[0, 1, 1, 1, 1]] + 0.1 * rng.normal(size=(5, 2000))
    np.testing.assert_allclose(balance(pictures), [2.5, *[2.5 / 4] * 4], atol=0.1)


def test_unrelated_or_blank_pictures_weigh_the_same():
    np.testing.assert_allclose(balance(np.eye(300)), 1)
    np.testing.assert_allclose(balance(np.zeros((3, 4))), 1)

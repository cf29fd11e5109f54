import jax
import numpy as np
import pytest
from scipy.fft import dctn

from jaxhmm.images.features import DCT, Pixels

IMAGE = np.random.default_rng(0).random((17, 23, 3), np.float32)


def scipy_windows(image, window, stride):
    """(rows, columns, channels, u, v)."""
    windows = np.lib.stride_tricks.sliding_window_view(image, window, axis=(0, 1))
    return dctn(windows[:: stride[0], :: stride[1]].astype(float), axes=(-2, -1), norm="ortho")


@pytest.mark.parametrize(
    ("window", "kept", "stride"), [((12, 12), (4, 4), (1, 1)), ((5, 20), (2, 3), (3, 2))]
)
def test_square_selection_matches_scipy(window, kept, stride):
    expected = scipy_windows(IMAGE, window, stride)[..., : kept[0], : kept[1]]
    found = jax.jit(DCT(window, kept, stride))(IMAGE)
    np.testing.assert_allclose(found, expected.reshape(*expected.shape[:2], -1), atol=1e-5)


def test_planes_match_scipy():
    expected = scipy_windows(IMAGE, (5, 8), (2, 3))[..., [0, 0, 1], [0, 1, 0]]
    found = jax.jit(DCT((5, 8), 3, (2, 3), "zigzag").planes)(IMAGE.transpose(2, 0, 1))
    np.testing.assert_allclose(found, expected.transpose(3, 2, 0, 1), atol=1e-5)


def test_zigzag_follows_jpeg():
    vertical, horizontal = np.divmod([0, 1, 8, 16, 9, 2, 3, 10, 17, 24], 8)
    expected = scipy_windows(IMAGE, (8, 8), (1, 1))[..., vertical, horizontal]
    found = jax.jit(DCT(8, 10, selection="zigzag"))(IMAGE)
    np.testing.assert_allclose(found, expected.reshape(10, 16, 30), atol=1e-5)


def test_vmap_and_grad():
    whole = DCT((17, 23), (17, 23))
    energy = jax.jit(jax.vmap(jax.grad(lambda image: (whole(image) ** 2).sum() / 2)))
    greys = np.moveaxis(IMAGE, 2, 0)
    np.testing.assert_allclose(energy(greys), greys, atol=1e-5)  # Parseval


def test_pixels_have_one_feature_a_channel():
    np.testing.assert_array_equal(Pixels()(IMAGE), IMAGE)
    np.testing.assert_array_equal(Pixels()(np.full((2, 3), 255, np.uint8)), np.ones((2, 3, 1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window is 0"),
        ({"stride": 1.5}, "stride is 1.5"),
        ({"window": 3}, "more than a window"),
        ({"selection": "spiral"}, "'square' or 'zigzag'"),
        ({"selection": "zigzag", "coefficients": (2, 2)}, "one number"),
        ({"window": 20}, r"\(17, 23\), smaller than the DCT window \(20, 20\)"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        DCT(**options)(IMAGE)

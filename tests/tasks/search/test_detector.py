import itertools
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxhmm as jh
from jaxhmm.images.pixels import to_grey
from jaxhmm.images.resizing import resize
from jaxhmm.tasks.search import hit_rank

pytestmark = pytest.mark.slow


def corner(found):
    return found[0].x, found[0].y


def test_changed_light_size_and_angle(detector, scene):
    turned = Image.fromarray(np.uint8(scene**1.5 * 150)).rotate(
        9, Image.Resampling.BICUBIC, center=(127, 61)
    )
    (best,) = detector.find(turned.resize((217, 231)), top=1)
    assert best.scale == pytest.approx(0.7, rel=0.2)  # Within one step.
    assert best.width == best.height == round(32 * best.scale)
    centre = np.add((best.x, best.y), best.width / 2)
    np.testing.assert_allclose(centre, (127 * 0.7, 61 * 0.7), atol=2)


def test_mirror(detector, scene):
    best = detector.find(scene[:, ::-1], scales=1, mirror=True)[0]
    assert (best.x, best.y, best.mirrored) == (310 - 143, 45, True)
    assert detector.find(scene[:, ::-1], scales=1)[0].score < 0.8


def test_grey_and_colour_mix(detector, scene, crop):
    assert corner(detector.find(to_grey(scene), scales=1)) == (111, 45)
    assert corner(jh.fit_detector(to_grey(crop)).find(scene, scales=1)) == (111, 45)


@pytest.mark.parametrize("ground", ["white", "noise", "photograph"])
def test_one_threshold_serves_unlike_scenes(detector, scene, crop, ground):
    noise = np.random.default_rng(0).random((150, 200, 3))
    picture = {
        "white": np.ones_like(noise),
        "noise": noise,
        "photograph": scene[180:, 110:].copy(),
    }[ground]
    picture[100:132, 150:182] = scene[200:232, 20:52]
    assert detector.find(picture, threshold=0.6, scales=1) == []
    places = [(0, 0), (33, 0), (168, 3), (7, 118), (70, 50), (110, 61)]
    for x, y in places:
        picture[y : y + 32, x : x + 32] = crop
    assert {(hit.x, hit.y) for hit in detector.find(picture, threshold=0.6, scales=1)} == set(
        places
    )


def test_detections_are_sorted_apart_and_inside(detector, scene):
    found = detector.find(scene[:120, :200], top=20, scales=[0.8, 1, 1.3], overlap=0)
    assert [hit.score for hit in found] == sorted((hit.score for hit in found), reverse=True)
    assert all(min(hit.box) >= 0 and hit.box[2] <= 200 and hit.box[3] <= 120 for hit in found)
    assert len(found) > 5
    for a, b in itertools.combinations((hit.box for hit in found), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_a_cut_out_ignores_what_is_masked(scene, crop):
    disc = np.hypot(*(np.indices((32, 32)) - 15.5)) < 12
    noisy = np.where(disc[..., None], crop, np.random.default_rng(0).random(crop.shape))
    masked, transparent = (
        jh.fit_detector([noisy], [disc]),
        jh.fit_detector([np.dstack([crop, disc])]),
    )
    np.testing.assert_allclose(
        masked.model.emission.means, transparent.model.emission.means, atol=1e-4
    )
    picture = scene[150:].copy()
    picture[90:122, 40:72][disc] = crop[disc]
    assert corner(masked.find(picture, scales=1)) == (40, 90)


def test_several_examples_of_mixed_sizes(scene, crop):
    detector = jh.fit_detector([crop**2, resize(crop, 48), resize(crop, 24) / 2])
    assert detector.size == (32, 32)
    assert corner(detector.find(scene, scales=1)) == (111, 45)


@pytest.mark.parametrize(("height", "width"), [(7, 6), (90, 101)])
def test_tiny_and_large_examples(scene, height, width):
    detector = jh.fit_detector(scene[51 : 51 + height, 83 : 83 + width])
    best = detector.find(scene[:150, :200], scales=[1.0])[0]
    np.testing.assert_allclose(best.box, (83, 51, 83 + width, 51 + height), atol=1)


def test_plain_examples_and_scenes(detector, scene, crop):
    picture = scene[:120, :120].copy()
    picture[41:73, 51:83] = 0.9, 0.1, 0.1
    assert jh.fit_detector(picture[41:73, 51:83]).find(picture, scales=[0.7, 1])[0].box == (
        51,
        41,
        83,
        73,
    )
    blank = np.zeros((60, 60))
    assert detector.find(blank, scales=1)[0].score < 0.1
    assert jh.fit_detector(blank[:32, :32]).find(blank, scales=1)[0].score == pytest.approx(
        1, abs=1e-3
    )
    assert [hit.box for hit in detector.find(crop, scales=[1, 2])] == [(0, 0, 32, 32)]


def test_other_scenes_and_scales_reuse_compiled_code(detector, scene, caplog):
    detector.find(scene, scales=1)
    with jax.log_compiles():
        detector.find(scene[:77, :201], top=9, scales=[0.9, 1.4], mirror=True)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scales": [11]}, "scene is 310 x 330 pixels, smaller than the example"),
        ({"scales": []}, "positive scales"),
        ({"scales": [0, 1]}, "positive scales"),
        ({"scales": [1e-3]}, "larger scales"),
        ({"top": 0}, "`top`"),
        ({"threshold": np.nan}, "`threshold`"),
        ({"overlap": 2}, "`overlap`"),
    ],
)
def test_bad_searches_are_refused(detector, scene, options, message):
    with pytest.raises(ValueError, match=message):
        detector.find(scene, **options)


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "at least one example"),
        ([np.ones((9, 9)), np.full((9, 9), np.nan)], {}, "Example 1 holds NaN"),
        ([np.ones((9, 9))], {"masks": [np.ones((9, 8))]}, r"Mask 0 has shape \(9, 8\)"),
        ([np.zeros((9, 9, 4))], {}, "wholly masked out or transparent"),
        ([np.ones((9, 9))], {"preset": "paper"}, "`preset`"),
        ([np.ones((9, 9))], {"regions": 2}, "no settings"),
    ],
)
def test_bad_examples_are_refused(examples, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jh.fit_detector(examples, **options)


@pytest.mark.skipif("JAXHMM_DATA" not in os.environ, reason="JAXHMM_DATA does not name the data")
def test_waldo_is_found_on_another_page():
    folder = Path(os.environ["JAXHMM_DATA"]) / "waldo"
    rows = [line.split(",") for line in (folder / "boxes.csv").read_text().split()[1:6]]
    pages = [(jh.read_image(folder / name), [int(edge) for edge in box]) for name, *box in rows]
    page, (left, top, right, bottom) = pages[0]
    detector = jh.fit_detector(resize(page[top:bottom, left:right], 32))
    ranks = []
    for page, (left, top, right, bottom) in pages[1:]:
        around = page[top - 200 : bottom + 200, left - 200 : right + 200]
        found = detector.find(
            resize(
                around, (len(around) * 32 // (bottom - top), around.shape[1] * 32 // (right - left))
            ),
            scales=1,
        )
        x, y = 200 * 32 / (right - left), 200 * 32 / (bottom - top)
        ranks.append(hit_rank(found, (x, y, x + 32, y + 32)))
    assert sum(rank <= 5 for rank in ranks) >= 3

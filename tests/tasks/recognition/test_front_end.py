import numpy as np
import pytest
from PIL import Image

import jaxhmm as jh
from jaxhmm.tasks.recognition.front_end import fit_front_end, list_pictures

GREY = np.random.default_rng(0).integers(0, 256, (4, 21, 21), np.uint8)


def front_end_for(pictures, features=None, size=None, states=(1, 1)):
    return fit_front_end(pictures, features, size, False, states)


def test_default_features_are_whitened():
    rows = front_end_for(GREY)(GREY).reshape(-1, 40)
    np.testing.assert_allclose(rows.mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(rows.T @ rows / len(rows), np.eye(40), atol=1e-3)


def test_every_form_of_a_picture_gives_the_same_lattice(tmp_path):
    picture = GREY[0]
    Image.fromarray(picture).save(tmp_path / "picture.png")
    forms = [picture, picture / 255, picture.astype(np.uint16) * 257, np.dstack([picture] * 3)]
    lattices = front_end_for(GREY)([*forms, Image.fromarray(picture), tmp_path / "picture.png"])
    np.testing.assert_allclose(lattices, lattices[[0] * 6], atol=1e-3)


def test_given_features_see_the_picture_as_it_is_unless_it_is_large():
    np.testing.assert_allclose(front_end_for(GREY, jh.Pixels())(GREY)[..., 0], GREY / 255, 1e-6)
    assert front_end_for([np.zeros((400, 100))], jh.Pixels()).size == (128, 32)


def test_small_pictures_are_enlarged_to_fit_the_states():
    assert front_end_for(GREY, states=(20, 20))(GREY).shape[1] >= 20


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        (GREY[0], "one picture or 21 flattened"),
        (np.dstack([GREY[0]] * 3), "one picture or 21 very narrow"),
        ("faces/", "read_folder"),
        ([], "no pictures"),
    ],
)
def test_what_is_not_a_list_of_pictures_is_refused(pictures, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list_pictures(pictures)

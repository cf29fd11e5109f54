import numpy as np
import pytest

from jaxhmm import Detection
from jaxhmm.images.drawing import draw_boxes, draw_heat_map

PICTURE = np.full((90, 120), 100, np.uint8)


def test_boxes_surround_what_they_mark():
    drawn = np.asarray(draw_boxes(PICTURE, [Detection(30, 40, 20, 10, 1.0), (80, 0, 100, 30)]))
    assert (drawn[40:50, 30:50] == 100).all()
    assert drawn[45, 29].tolist() == drawn[45, 50].tolist() == [0, 255, 0]
    assert drawn[10, 79].tolist() == [255, 255, 0]


def test_heat_lies_at_the_centre_of_its_window():
    scores = np.zeros((80, 100))  # Windows of 11 x 21.
    scores[7, 9], scores[0, 0] = 3, -np.inf
    lightness = np.asarray(draw_heat_map(PICTURE, scores)).sum(2)
    assert np.unravel_index(lightness.argmax(), PICTURE.shape) == (12, 19)
    with pytest.raises(ValueError, match="no larger than the picture"):
        draw_heat_map(PICTURE, scores.T)

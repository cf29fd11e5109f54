import numpy as np
import pytest
from sklearn.datasets import load_sample_image

import jaxhmm as jh


@pytest.fixture(scope="session")
def scene():
    """Large enough for windows to cross from one tile into the next along both axes."""
    return load_sample_image("china.jpg")[20:350, 60:370] / np.float32(255)


@pytest.fixture(scope="session")
def crop(scene):
    return scene[45:77, 111:143]


@pytest.fixture(scope="session")
def detector(crop):
    return jh.fit_detector([crop])

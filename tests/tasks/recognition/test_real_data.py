import os
from pathlib import Path

import numpy as np
import pytest

import jaxhmm as jh

pytestmark = pytest.mark.skipif(
    "JAXHMM_DATA" not in os.environ, reason="JAXHMM_DATA does not name the data"
)


def test_orl_faces_from_two_pictures_each():
    pictures, names = map(np.array, jh.read_folder(Path(os.environ["JAXHMM_DATA"]) / "orl"))
    ranks = np.arange(400) % 10
    train, test = (np.flatnonzero(part[:160]) for part in (ranks < 2, ranks >= 7))
    classifier = jh.fit_classifier(pictures[train], names[train], calibrate=False)
    assert np.mean(classifier.predict(pictures[test]) == names[test]) > 0.93


def test_japanese_vowels():
    def read(part):
        path = Path(os.environ["JAXHMM_DATA"]) / f"japanese_vowels/JapaneseVowels_{part}.ts"
        rows = [line.split(":") for line in path.read_text().split("@data")[1].split()]
        series = [np.array([values.split(",") for values in row[:-1]], float).T for row in rows]
        return series, [row[-1] for row in rows]

    utterances, speakers = read("TEST")
    classifier = jh.fit_classifier(*read("TRAIN"), model=jh.HMM, calibrate=False)
    assert np.mean(classifier.predict(utterances) == speakers) >= 0.98

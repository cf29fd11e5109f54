"""Classify sequences of different lengths with one HMM a class.

    python examples/gestures.py

The sequences are simulated pen strokes, drawn at uneven speed by a shaky hand.
"""

import numpy as np

import jaxhmm as jh

CORNERS = {
    "N": [(0, 0), (0, 1), (1, 0), (1, 1)],
    "U": [(0, 1), (0, 0), (1, 0), (1, 1)],
    "V": [(0, 1), (0.5, 0), (1, 1)],
    "Z": [(0, 1), (1, 1), (0, 0), (1, 0)],
}
rng = np.random.default_rng(0)


def draw(letter: str) -> np.ndarray:
    """The pen's position at each step, `(T, 2)`."""
    corners, progress = (
        np.array(CORNERS[letter]),
        rng.exponential(size=rng.integers(15, 40)).cumsum(),
    )
    marks = np.linspace(0, progress[-1], len(corners))
    path = np.stack([np.interp(progress, marks, axis) for axis in corners.T], 1)
    return path + 0.2 * rng.normal(size=path.shape)


labels = np.array(list(CORNERS) * 60)
strokes = [draw(letter) for letter in labels]
classifier = jh.fit_classifier(
    strokes[:80], labels[:80], model=jh.HMM, num_states=5, topology="left-to-right"
)
print(f"Named {np.mean(classifier.predict(strokes[80:]) == labels[80:]):.1%} of 160 new strokes")

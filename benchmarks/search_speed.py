"""Speed of sub-image search on 3 megapixels, beside `matchTemplate` and a loop of hmmlearn scores.

python benchmarks/search_speed.py [--memory]
"""

import argparse
import resource
import time
from collections.abc import Callable

import cv2
import numpy as np
from hmmlearn.hmm import GMMHMM
from sklearn.datasets import load_sample_image

import jaxhmm as jh
from jaxhmm.images.reading import as_pixels


def make_scene(height: int, width: int) -> np.ndarray:
    photograph = as_pixels(load_sample_image("china.jpg"))
    return photograph[np.ix_(np.arange(height) % 427, np.arange(width) % 640)]


def seconds(run: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def hmmlearn_loop(preset: jh.Detector, scene: np.ndarray, scores: np.ndarray) -> float:
    """The time to score every window in hmmlearn, from 300 whose features are ready."""
    chain, emission = preset.model.chain, preset.model.emission
    peer = GMMHMM(*emission.weights.shape, covariance_type="full")
    peer.startprob_, peer.transmat_ = np.float64(chain.initial), np.float64(chain.transition)
    peer.weights_, peer.means_ = np.float64(emission.weights), np.float64(emission.means)
    peer.covars_ = np.float64(emission.covariances)
    windows = np.float64(preset.features(scene[:40, :319])).swapaxes(0, 1)
    np.testing.assert_allclose(scores[0, :300], [peer.score(w) for w in windows], rtol=1e-4)
    return seconds(lambda: [peer.score(w) for w in windows]) * scores.size / len(windows)


def speed() -> None:
    scene = make_scene(1500, 2000)
    crop = scene[60:100, 180:200].copy()
    cold = seconds(lambda: jh.fit_detector([crop[:32]]).find(scene, scales=[1.0]), repeats=1)
    default, preset = jh.fit_detector([crop[:32]]), jh.fit_detector([crop], preset="hymel")
    scores = preset.score_map(scene)
    assert default.find(scene, scales=[1.0])[0].score > 0.999

    yardstick = seconds(lambda: cv2.matchTemplate(scene, crop[:32], cv2.TM_CCOEFF_NORMED))
    dense = seconds(lambda: preset.score_map(scene))
    loop = hmmlearn_loop(preset, scene, scores)
    rows = {
        "`matchTemplate`": yardstick,
        "`find`, one scale": seconds(lambda: default.find(scene, scales=[1.0])),
        "`find`, nine scales": seconds(lambda: default.find(scene), repeats=2),
        "`score_map`": seconds(lambda: default.score_map(scene), repeats=1),
        "`score_map`, preset": dense,
        "hmmlearn loop over the preset's windows": loop,
        "`fit_detector`": seconds(lambda: jh.fit_detector([crop[:32]])),
        "first `fit_detector` and one-scale `find`, with compiling": cold,
    }
    print("| 3 megapixels | seconds | times `matchTemplate` |\n|---|---|---|")
    for name, took in rows.items():
        print(f"| {name} | {took:.2f} | {took / yardstick:.1f} |")
    print(f"The preset's map is {loop / dense:.0f} times as fast as the hmmlearn loop.")


def memory() -> None:
    scene = make_scene(5800, 8640)
    crop = scene[60:100, 180:200].copy()
    for name, run in {
        "find": lambda: jh.fit_detector([crop]).find(scene, scales=[0.84, 1.0, 2.0]),
        "and the preset's score_map": lambda: jh.fit_detector([crop], preset="hymel").score_map(
            scene
        ),
    }.items():
        run()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB.
        print(
            f"50 megapixels, {name}: "
            f"the process peaks {(peak - scene.nbytes) / 1e9:.2f} GB beyond the picture"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true", help="measure memory on 50 megapixels")
    memory() if parser.parse_args().memory else speed()

"""Find a crop in a scene, and save the boxes and a heat map.

python examples/find.py                  # a photograph that scikit-learn ships
python examples/find.py EXAMPLE SCENE    # your own files
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
lazy from sklearn.datasets import load_sample_image

import jaxhmm as jh
from jaxhmm.images.drawing import draw_boxes, draw_heat_map


def sample() -> tuple[Image.Image, Image.Image]:
    """The top of a pagoda, and its photograph made smaller, darker and askew."""
    photograph = Image.fromarray(load_sample_image("china.jpg"))
    scene = photograph.rotate(7, Image.Resampling.BICUBIC).resize((512, 342))
    return photograph.crop((150, 30, 230, 110)), ImageEnhance.Brightness(scene).enhance(0.6)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path, help="one or more examples, then the scene")
    parser.add_argument("-o", "--output", type=Path, default=Path("found.png"))
    options = parser.parse_args()
    if len(options.files) == 1:
        parser.error("give an example and a scene, or neither")
    *examples, scene = options.files or sample()

    start = time.perf_counter()
    detector = jh.fit_detector(examples)
    found = detector.find(scene, top=3)
    print(f"Trained and searched in {time.perf_counter() - start:.1f} s, compiling included.")
    for hit in found:
        print(f"score {hit.score:.2f} at x={hit.x}, y={hit.y}, scale {hit.scale:.2f}")

    boxes = draw_boxes(scene, found, [f"{hit.score:.2f}" for hit in found])
    heat = draw_heat_map(scene, detector.score_map(scene, found[0].scale))
    Image.fromarray(np.hstack([boxes, heat])).save(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()

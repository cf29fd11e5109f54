"""Time each command with an empty compilation cache and again with a full one.

python -m benchmarks.commands DATA, where DATA holds the folders `orl` and `waldo`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image


def seconds(arguments: list[object], cache: Path) -> float:
    """The wall time of one run in a new process."""
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    environment["XDG_CACHE_HOME"] = str(cache)
    command, start = [sys.executable, "-m", "jaxhmm", *map(str, arguments)], time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("JAXHMM_DATA"))
    data = parser.parse_args().data or parser.error("give DATA, or set JAXHMM_DATA")
    scene = data / "waldo" / "1.jpg"
    with tempfile.TemporaryDirectory() as name, Image.open(scene) as picture:
        folder = Path(name)
        faces, saved, example = folder / "faces", folder / "faces.npz", folder / "example.png"
        for person in range(1, 11):
            shutil.copytree(data / "orl" / f"s{person}", faces / f"s{person}")
        picture.crop((706, 513, 743, 562)).save(example)
        cases = [
            ("", ["--help"]),
            ("ORL: 10 people, 100 pictures", ["train", faces, "-o", saved]),
            ("one picture, 10 people", ["identify", saved, min(faces.rglob("*.pgm"))]),
            ("ORL: 50 pictures to train, 50 to test", ["evaluate", faces]),
            (
                f"37 x 49 in {picture.width} x {picture.height}, nine scales",
                ["find", example, scene],
            ),
        ]
        print("| command | work | cold (s) | warm (s) |\n|---|---|---|---|")
        for work, arguments in cases:
            cold, warm = (seconds(arguments, folder / f"cache-{arguments[0]}") for _ in range(2))
            print(f"| `{arguments[0]}` | {work} | {cold:.1f} | {warm:.1f} |", flush=True)


if __name__ == "__main__":
    main()

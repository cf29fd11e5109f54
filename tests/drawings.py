"""Generated pictures for the tests of files, plots, adapters and the command."""

import numpy as np

NAMES = ("bars", "rings", "stripes")


def drawing(name, seed):
    """A noisy grey 16 x 16 pattern, as uint8."""
    rng = np.random.default_rng([NAMES.index(name), seed])
    y, x = np.indices((16, 16)) + rng.uniform(-0.5, 0.5, (2, 1, 1))
    phase = {"bars": x, "rings": np.hypot(y - 7.5, x - 7.5), "stripes": y}[name]
    grey = 78 + 50 * NAMES.index(name)
    return (grey + 40 * np.sin(phase) + rng.normal(0, 4, phase.shape)).astype(np.uint8)


def drawings(seeds):
    """Pictures of each pattern, and their labels."""
    labels = [name for name in NAMES for _ in seeds]
    return np.stack([drawing(name, seed) for name in NAMES for seed in seeds]), labels


def blocks(rows, columns, seed):
    """Random colours in 4 x 4 blocks, as uint8."""
    colours = np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), np.uint8)
    return colours.repeat(4, 0).repeat(4, 1)


def example_and_scene():
    """A 16 x 12 example, and a scene that holds it with its corner at x = 28, y = 12."""
    scene = blocks(12, 14, seed=0)
    return scene[12:28, 28:40].copy(), scene

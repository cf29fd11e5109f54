"""What training pictures say of themselves, once the background model has aligned them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...core.model import Model
from ...run.inference import decode
from .front_end import spread

# No state is ignored altogether: a class enrolled later may differ just there.
_LEAST_RELEVANCE = 0.05
# The cosine between two people's faces stays under 0.5; between "b" mirrored and "d" it is 0.7.
_SAME_CLASS = 0.6
# Of what sets a class apart, mirroring keeps over half in faces, and nothing in digits.
_SYMMETRIC_SHARE = 0.25
_CLASSES, _PICTURES = 48, 128


class Sample(NamedTuple):
    """A few pictures of some classes: their positions, their classes, and two halves of each."""

    positions: np.ndarray
    codes: np.ndarray
    halves: np.ndarray


def choose_sample(groups: list[list[int]]) -> Sample:
    """Enough to survey, however many pictures and classes there are."""
    chosen = [groups[n] for n in spread(len(groups), _CLASSES)]
    each = max(_PICTURES // len(chosen), 4)
    rows = [
        (own[n], code, rank % 2)
        for code, own in enumerate(chosen)
        for rank, n in enumerate(spread(len(own), each))
    ]
    return Sample(*np.array(rows).T)


class Aligned(NamedTuple):
    """Examples warped onto a model's states.

    Attributes:
        means: Each example's mean in each state, in units of the features' spread.
        places: Where each state lies, from -1 to 1 on each axis.
    """

    means: Float[np.ndarray, "examples states features"]
    places: Float[np.ndarray, "states axes"]


def align(model: Model, examples: np.ndarray) -> Aligned:
    """Average each example's features over the sites that its best path gives each state."""
    count, size = model.emission.num_states, examples.shape[-1]
    states = np.asarray(model.emission_states(decode(model, examples))).reshape(len(examples), -1)
    rows = examples.reshape(-1, size)
    rows = ((rows - rows.mean(0)) / (rows.std(0) + 1e-12)).reshape(len(examples), -1, size)
    sums, counts = np.zeros((len(examples), count, size)), np.zeros((len(examples), count, 1))
    np.add.at(sums, (np.arange(len(examples))[:, None], states), rows)
    np.add.at(counts, (np.arange(len(examples))[:, None], states), 1)
    # A state that a path misses takes the others' mean.
    overall = sums.sum(0) / np.maximum(counts.sum(0), 1)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), overall)
    axes = [(2 * np.arange(sites) + 1) / sites - 1 for sites in examples.shape[1:-1]]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
    places = np.zeros((count, len(axes)))
    np.add.at(places, states, grid)
    return Aligned(means, places / np.maximum(counts.sum(0), 1))


def _contrasts(
    means: np.ndarray, codes: np.ndarray
) -> Float[np.ndarray, "classes states features"]:
    """How each class's mean differs from the mean of the classes."""
    by_class = np.stack([means[codes == code].mean(0) for code in np.unique(codes)])
    return by_class - by_class.mean(0)


def _paired_contrasts(means: np.ndarray, sample: Sample) -> list[np.ndarray]:
    """The contrasts found in each half of the classes that have two; empty if under two do."""
    paired = np.isin(sample.codes, sample.codes[sample.halves == 1])
    if len(np.unique(sample.codes[paired])) < 2:
        return []
    parts = (paired & (sample.halves == half) for half in (0, 1))
    return [_contrasts(means[part], sample.codes[part]) for part in parts]


def mirroring_keeps_classes(plain: np.ndarray, mirrored: np.ndarray, sample: Sample) -> bool:
    """Whether mirrored pictures look like their own class, as faces do and "b" and "d" do not."""
    both = (_contrasts(means, sample.codes) for means in (mirrored, plain))
    first, second = (part.reshape(len(part), -1) for part in both)
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    likeness = first @ second.T / (lengths + 1e-12)
    own = np.diag(likeness)
    if (likeness - np.diag(own)).max() > _SAME_CLASS:
        return False
    halves = _paired_contrasts(plain, sample)
    if not halves:
        return bool(np.median(own) > 0.05)
    # A picture's tilt and lighting oppose those of its own mirror image, but not another's.
    across = sum(map(np.vdot, halves, _paired_contrasts(mirrored, sample)[::-1])) / 2
    return bool(across > _SYMMETRIC_SHARE * abs(np.vdot(*halves)))


def relevance(aligned: Aligned, sample: Sample) -> Float[np.ndarray, " states"]:
    """How far to trust each state to tell classes apart, from 0 to 1.

    Where two halves of each class's pictures differ from the other classes in the same way, the
    difference belongs to the class; elsewhere it is scenery. The border is more often scenery.
    """
    means, places = aligned
    weights = np.exp(-0.5 * (places**4).sum(1))
    # Mirror images follow the pictures, if there are any.
    halves = _paired_contrasts(
        means.reshape(-1, len(sample.codes), *means.shape[1:]).mean(0), sample
    )
    if not halves:
        return weights
    first, second = halves
    agreement = 2 * (first * second).sum((0, 2)) / ((first**2 + second**2).sum((0, 2)) + 1e-12)
    spacing = 2 / len(places) ** (1 / places.shape[1])
    near = np.exp(-0.5 * ((places[:, None] - places) ** 2).sum(2) / spacing**2)
    agreement = near @ np.maximum(agreement, 0) / near.sum(1) + 1e-6
    trust = np.minimum(agreement / np.quantile(agreement, 0.8), 1) ** 2
    return weights * np.maximum(trust, _LEAST_RELEVANCE)

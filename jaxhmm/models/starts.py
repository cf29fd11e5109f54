"""First guesses at the states of a data set, from which `from_data` builds a model."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..chain.markov import MarkovChain
from ..data.dataset import Annotations, Dataset, join, read_dataset
from ..emissions.base import Emission
from ..emissions.clusters import distances, kmeans, standardise
from ..example import Example
from .base import Model

M = TypeVar("M", bound=Model)

# A start looks at no more of the data than this, however much there is.
_SITES = 2**17


class Start:
    """The sample of a data set that a start is made from, and the options for its emission."""

    def __init__(self, data: Any, ndim: int, key: PRNGKeyArray | int | None, options: dict) -> None:
        names = set(options) & set(Annotations.__annotations__)
        self.dataset: Dataset = read_dataset(data, ndim, **{name: options[name] for name in names})
        self.options = {name: value for name, value in options.items() if name not in names}
        self.examples = self.dataset.thinned(_SITES)
        self.rows = join(self.examples)
        self.observed = ~np.isnan(self.rows.x).all(1)
        if not self.observed.any():
            raise ValueError("The data holds nothing but missing values.")
        seed = key if key is None or isinstance(key, int) else np.asarray(jax.random.key_data(key))
        self.rng = np.random.default_rng(0 if seed is None else seed)

    def checked(self, model: M) -> M:
        """The model, if the data's values suit it."""
        self.dataset.check(model.fault)
        return model

    def typical_size(self, axis: int) -> float:
        """The mean number of sites along an axis."""
        return float(np.mean([example.x.shape[axis] for example in self.examples]))

    def label(self, guess: Callable[[tuple[int, ...]], np.ndarray]) -> np.ndarray:
        """A state for each row: the known one, or else what `guess` gives for an example's shape."""
        labelled = []
        for example in self.examples:
            states = guess(example.x.shape[:-1])
            if example.states is not None:
                states = np.where(example.states < 0, states, example.states)
            labelled.append(Example(example.x, example.mask, states=states))
        return join(labelled).states

    def cluster(self, count: int) -> np.ndarray:
        """A state for each row by k-means, the best of several runs, or from the known states."""
        points = standardise(self.rows.x)
        known = self.rows.states
        sample = points[self.observed]
        sample = sample[self.rng.permutation(len(sample))[: max(2048, 32 * count)]]
        runs = np.broadcast_to(sample, (max(min(8, 128 // count), 1), *sample.shape))
        centres, inertia = kmeans(runs, np.ones(runs.shape[:2], bool), count, self.rng)
        centres = centres[inertia.argmin()]
        if known is not None:
            centres = _anchor(centres, points, known)
        labels = distances(points[None], centres[None])[0].argmin(0)
        return labels if known is None else np.where(known < 0, labels, known)

    def dense_chain(self, labels: np.ndarray, count: int) -> MarkovChain:
        """A chain with the moves seen in `labels`, blended with enough others to stay open."""
        counts = np.bincount(labels[:-1] * count + labels[1:], minlength=count**2) + 1 / count
        counts = counts.reshape(count, count)
        transition = 0.9 * counts / counts.sum(1, keepdims=True) + 0.1 / count
        return self.typed(MarkovChain(np.full(count, 1 / count), transition))

    def left_to_right(self, count: int, axis: int, end: Any, skips: int) -> MarkovChain:
        """A chain that spreads its states evenly over a typical example."""
        stay = float(np.clip(1 - count / self.typical_size(axis), 0.1, 1 - 1e-6))
        return self.typed(MarkovChain.left_to_right(count, end, skips=skips, stay=stay))

    def typed(self, chain: MarkovChain) -> MarkovChain:
        """The chain in the data's precision."""
        dtype = self.rows.x.dtype
        return jax.tree.map(lambda leaf: leaf if leaf.dtype == dtype else leaf.astype(dtype), chain)

    def emission(self, family: type[Emission], labels: np.ndarray, count: int) -> Emission:
        """An emission whose states are fitted to their rows."""
        if not (isinstance(family, type) and issubclass(family, Emission)):
            raise TypeError(
                f"`emission` must be a family, such as jaxhmm.Gaussian, not {family!r}."
            )
        if labels.min() < 0 or labels.max() >= count:
            raise ValueError(f"Known `states` must be -1 or among the model's {count}.")
        x, inputs, labels = jax.tree.map(
            lambda v: v[self.observed], (self.rows.x, self.rows.inputs, labels)
        )
        return family.from_data(x, labels, count, inputs, self.rng, **self.options)


def _anchor(centres: np.ndarray, points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give each state that is known somewhere the mean of its rows; the others keep spare centres."""
    spare, anchored = list(centres), {}
    for state in np.unique(known[(known >= 0) & (known < len(centres))]):
        anchored[state] = points[known == state].mean(0)
        spare.pop(int(np.argmin([((centre - anchored[state]) ** 2).sum() for centre in spare])))
    return np.array([anchored[k] if k in anchored else spare.pop() for k in range(len(centres))])


def segment(size: int, count: Any) -> np.ndarray:
    """Uniform segmentation: which of `count` equal parts each of `size` sites lies in."""
    return (2 * np.arange(size) + 1) * count // (2 * size)


def check_count(count: Any, expected: str) -> int:
    """A number of states."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"`num_states` must be {expected}, but holds {count!r}.")
    return int(count)

"""First guesses at the states of a data set, from which `from_data` builds a model."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..chain.markov import MarkovChain
from ..core.example import Example
from ..core.model import Model
from ..data.checks import check_values
from ..data.dataset import Annotations, Dataset
from ..data.examples import join
from ..data.reading import read_dataset
from ..emissions.base import Emission
from .excerpts import excerpt
from .labellings import labellings
from .trials import most_promising

# A start looks at no more of the data than this, however much there is.
_SITES = 2**17
# A search among dense models looks at less, since it runs EM on it many times.
_SEARCH_SITES = 2**12
_SEARCH_SITES_A_STATE = 256
_MOST_CANDIDATES = 12
# A bound on candidates x sites x parameters, so that large models get fewer.
_WORK = 2**25


class Start:
    """The sample of a data set that a start is made from, and the options for its emission.

    With `dense_states`, the number of states to `search` for, the sample is small.
    """

    def __init__(
        self,
        data: Any,
        ndim: int,
        key: PRNGKeyArray | int | None,
        options: dict,
        dense_states: int = 0,
    ) -> None:
        names = set(options) & set(Annotations.__annotations__)
        self.dataset: Dataset = read_dataset(data, ndim, **{name: options[name] for name in names})
        self.options = {name: value for name, value in options.items() if name not in names}
        sites = max(_SEARCH_SITES, _SEARCH_SITES_A_STATE * dense_states) if dense_states else _SITES
        for _ in range(2):  # If most of the sample is missing, take a larger one.
            self.examples = excerpt(self.dataset, sites, whole=not dense_states)
            self.rows = join(self.examples)
            self.observed = ~np.isnan(self.rows.x).all(1)
            if self.observed.mean() > 0.5:
                break
            sites = int(sites / max(self.observed.mean(), 1e-9))
        if not self.observed.any():
            raise ValueError("The data holds nothing but missing values.")
        seed = (
            key
            if key is None or isinstance(key, int | np.integer)
            else np.asarray(jax.random.key_data(key))
        )
        self.rng = np.random.default_rng(0 if seed is None else seed)

    def checked[M: Model](self, model: M) -> M:
        """The model, if the data's values suit it."""
        check_values(model, self.dataset)
        return model

    def typical_size(self, axis: int) -> float:
        """The mean number of sites along an axis."""
        return float(np.mean([example.x.shape[axis] for example in self.examples]))

    def label(self, guess: Callable[[tuple[int, ...]], np.ndarray]) -> np.ndarray:
        """Each row's state: the known one, or else what `guess` gives for an example's shape."""
        labelled = []
        for example in self.examples:
            states = guess(example.x.shape[:-1])
            if example.states is not None:
                states = np.where(example.states < 0, states, example.states)
            labelled.append(Example(example.x, example.mask, states=states))
        return join(labelled).states

    def search[M: Model](
        self, build: Callable[[MarkovChain, Emission], M], family: Any, count: int, tries: Any
    ) -> M:
        """The most promising of several dense models, each from its own guess at the states."""
        if tries is not None and (not isinstance(tries, int | np.integer) or tries < 1):
            raise ValueError(f"`candidates` must be a positive integer or None, not {tries!r}.")
        models = (
            build(self.dense_chain(labels % count, count), self.emission(family, labels, count))
            for labels in labellings(self.rows, count, self.rng)
        )
        first = self.checked(next(models))
        if tries is None:
            size = sum(leaf.size for leaf in jax.tree.leaves(first))
            tries = min(_MOST_CANDIDATES, _WORK // (len(self.rows.x) * size))
        if (
            tries < 2
            or count == 1
            or (self.rows.states is not None and self.rows.states.min() >= 0)
        ):
            return first
        return most_promising(
            itertools.chain([first], models), int(tries), Dataset(self.examples, 1)
        )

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

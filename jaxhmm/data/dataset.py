"""A data set on the host: its examples, what may accompany them, and checks that name one."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

import numpy as np

from ..core.example import Example
from ..kernels.arrays import as_rows
from .examples import Examples, join
from .layouts import NAMES


class Annotations(TypedDict, total=False):
    """What may accompany a data set. `mask`, `inputs` and `states` are laid out as the data is.

    Attributes:
        lengths: The length of each sequence in a padded `(N, T, D)` or a joined `(sum T, D)` array.
        mask: False at padding, and at sites to be ignored.
        inputs: Covariates at each site, for regression emissions and input-driven chains.
        states: The known state at each site, or -1.
        weights: How many times each example counts in training.
    """

    lengths: Any
    mask: Any
    inputs: Any
    states: Any
    weights: Any


def check_names(annotations: Annotations) -> None:
    """Refuse a misspelt keyword, which would otherwise be ignored."""
    if unknown := set(annotations) - set(Annotations.__annotations__):
        raise TypeError(f"Unexpected argument {', '.join(map(repr, sorted(unknown)))}.")


class Dataset:
    """Checked examples, each without padding, as NumPy arrays.

    Attributes:
        ndim: The number of axes of sites: 1 for sequences, 2 for lattices.
        indexes: Each example's pandas index, if the data came with them.
        stacked: Whether the data came as one array of equal examples, as results then should.
    """

    def __init__(
        self,
        examples: Iterable[Example],
        ndim: int,
        indexes: list | None = None,
        stacked: bool = False,
    ) -> None:
        self.examples, self.ndim = Examples.of(examples), ndim
        self.indexes, self.stacked = indexes, stacked
        self.dtype: np.dtype = self.examples.fields.x[0].dtype
        self._sizes = self.examples.sizes()

    def __len__(self) -> int:
        return len(self.examples)

    @functools.cached_property
    def is_complete(self) -> bool:
        """Whether every value is there: none is masked, NaN or infinite."""
        x, mask, inputs, *_ = self.examples.fields
        return mask is None and _all_finite(x) and (inputs is None or _all_finite(inputs))

    def name(self, index: int) -> str:
        """How an error refers to an example."""
        return f"{NAMES[self.ndim].capitalize()} {index}"

    def shapes(self) -> list[tuple[int, ...]]:
        """The size of each example on each axis of sites."""
        return self.examples.shapes()

    def _unmasked(self) -> np.ndarray:
        masks = self.examples.fields.mask
        return self._sizes if masks is None else np.array([mask.sum() for mask in masks])

    def total_sites(self) -> float:
        """The number of observations, each counted by its example's weight."""
        return float(self._unmasked() @ self.examples.weights().astype(np.float64))

    def counted_sites(self) -> np.ndarray:
        """The number of observations in each example, or zero if it has no weight."""
        return self._unmasked() * (self.examples.weights() > 0)

    def rows_at(self, ranks: np.ndarray) -> np.ndarray:
        """The observations at the given rising places among those that `counted_sites` counts."""
        (x, masks, *_), sizes = self.examples.fields, self.counted_sites()
        if len(ranks) == self._sizes.sum() == sizes.sum():
            return join(self.examples).x
        starts = np.cumsum(sizes) - sizes
        cuts = np.searchsorted(ranks, np.append(starts, sizes.sum()))
        owners = np.repeat(np.arange(len(self)), np.diff(cuts))
        places = ranks - starts[owners]
        if isinstance(x, np.ndarray):
            return x[owners, *np.unravel_index(places, x.shape[1:-1])]
        rows = [as_rows(x[0])[:0]]
        for n in np.flatnonzero(np.diff(cuts)).tolist():
            own = as_rows(x[n]) if masks is None else x[n][masks[n]]
            rows.append(own.take(places[cuts[n] : cuts[n + 1]], 0))
        return np.concatenate(rows)

    def check_sizes(self, least: tuple[int, ...]) -> None:
        """Raise, naming the example, if any is smaller than `least`."""
        shapes = self.shapes() if max(least) > 1 else []
        for shape in dict.fromkeys(shapes):
            if fault := size_fault(shape, least):
                raise ValueError(f"{self.name(shapes.index(shape))} has {fault}.")

    def check(self, fault: Callable[[Example], str | None]) -> None:
        """Raise, naming the example, if `fault` finds one in the rows of any."""
        together = max(2**16 * len(self) // int(self._sizes.sum()), 1)
        for start in range(0, len(self), together):
            group = self.examples[start : start + together]
            if fault(join(group)) is None:
                continue
            for index, example in enumerate(group, start):
                if found := fault(join([example])):
                    raise ValueError(f"{self.name(index)} has {found}.")


def _all_finite(arrays: Any) -> bool:
    if isinstance(arrays, np.ndarray):
        return bool(np.isfinite(arrays).all())
    return all(np.isfinite(np.concatenate(run, None)).all() for run in _runs(arrays))


def _runs(arrays: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Enough arrays at a time to make a call on them worth its overhead."""
    together = max(2**18 * len(arrays) // sum(values.size for values in arrays), 1)
    return (arrays[start : start + together] for start in range(0, len(arrays), together))


def size_fault(sites: tuple[int, ...], least: tuple[int, ...]) -> str | None:
    """Why an example of this size is too small for a model's chains, as a phrase; or None."""
    if all(size >= need for size, need in zip(sites, least, strict=True)):
        return None
    given, needed = (" x ".join(map(str, shape)) for shape in (sites, least))
    return (
        f"size {given}, but the model needs at least {needed} to reach its last state; use "
        'fewer states, skips or end="any"'
    )

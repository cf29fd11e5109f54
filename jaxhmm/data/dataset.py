"""A data set on the host: examples in any of the usual layouts, read and checked once."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict, Unpack

import numpy as np

from ..example import Example, as_rows
from ..numerics import float_type
from .examples import Examples, join
from .layouts import NAMES, check_lengths, holds_examples, is_stack, is_table, to_array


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

    def total_sites(self) -> float:
        """The number of observations, each counted by its example's weight."""
        masks = self.examples.fields.mask
        sizes = self._sizes if masks is None else np.array([mask.sum() for mask in masks])
        return float(sizes @ self.examples.weights().astype(np.float64))

    def sample_rows(self, count: int) -> np.ndarray:
        """About `count` observations, spread over the examples that have any weight."""
        weights = self.examples.fields.weight
        counted = range(len(self)) if weights is None else np.flatnonzero(weights).tolist()
        chosen = counted[:: -(-len(counted) // 256)]
        examples = self.examples.take(chosen)
        stride = int(examples.sizes().sum()) // count | 1
        if examples.fields.mask is None:
            return np.concatenate([as_rows(x)[::stride] for x in examples.fields.x])
        return np.concatenate([example.x[example.mask][::stride] for example in examples])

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


def read_dataset(
    data: Any, ndim: int, features: int | None = None, **annotations: Unpack[Annotations]
) -> Dataset:
    """Split `data` into examples with `ndim` axes of sites, and check all that any model needs."""
    check_names(annotations)
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Iterator):
        raise TypeError("The data is an iterator; pass a list, or train with jaxhmm.fit_stream.")
    split, indexes, stacked = _splitter(data, ndim, features, annotations.get("lengths"))
    columns = {"x": split(data, "the data")}
    count = len(columns["x"])
    if count == 0:
        raise ValueError(f"The data holds no {NAMES[ndim]}s.")
    for field in ("mask", "inputs", "states"):
        if (values := annotations.get(field)) is not None:
            columns[field] = split(values, f"`{field}`")
            if len(columns[field]) != count:
                raise ValueError(f"Got `{field}` for {len(columns[field])} of {count} examples.")
    x = columns["x"]
    kinds = {(v.dtype, v.shape[ndim:], v.ndim) for v in (x[:1] if isinstance(x, np.ndarray) else x)}
    dtype = float_type(np.result_type(*(kind[0] for kind in kinds)))

    def tidied(index: int) -> Example:
        try:
            example = _tidy(
                Example(**{name: part[index] for name, part in columns.items()}), ndim, dtype
            )
            _check_columns(example, first if index else example, features)
        except _Fault as fault:
            raise ValueError(f"{NAMES[ndim].capitalize()} {index} {fault}.") from None
        return example

    first = tidied(0)
    if x[0].dtype.itemsize > dtype.itemsize and len(kinds) == 1 and "mask" not in columns:
        _check_resolution(x, first.x.shape[-1], dtype)
    if len(columns) > 1 or len(kinds) > 1:
        examples = Examples.of([first, *map(tidied, range(1, count))])
    elif isinstance(x, np.ndarray):  # The first speaks for all, and nothing needs copying.
        examples = Examples(Example(_observations(x, ndim + 1, dtype)))
    else:
        ready = first.x is x[0]
        examples = Examples(
            Example(
                [
                    (v if ready else _observations(v, ndim, dtype)) if v.size else tidied(n)
                    for n, v in enumerate(x)
                ]
            )
        )
    if annotations.get("weights") is not None:
        weights = _check_weights(annotations.get("weights"), count).astype(dtype)
        examples = Examples(examples.fields._replace(weight=weights))
    dataset = Dataset(examples, ndim, indexes, stacked and "mask" not in columns)
    if not dataset.is_complete:
        dataset.check(_non_finite)
    return dataset


class _Fault(Exception):
    """What is wrong with one example, to follow its name."""


def _splitter(
    data: Any, ndim: int, features: int | None, lengths: Any
) -> tuple[Callable[[Any, str], Any], list[Any] | None, bool]:
    """A function to split anything laid out as `data` is; the pandas indexes; whether stacked."""
    if lengths is not None and ndim != 1:
        raise ValueError("`lengths` is for sequences; give padded lattices a `mask`.")
    if lengths is None and holds_examples(data, ndim, features):
        indexes = [item.index for item in data] if all(map(is_table, data)) else None

        def each(items: Any, what: str) -> list[np.ndarray]:
            return [to_array(item, what, n) for n, item in enumerate(items)]

        return each, indexes, False
    shape = to_array(data, "The data").shape
    if lengths is None:
        if is_stack(shape, ndim, features):
            return lambda values, what: to_array(values, what), None, True
        indexes = [data.index] if is_table(data) else None
        return lambda values, what: [to_array(values, what)], indexes, indexes is None
    if len(shape) == 3 or (len(shape) == 2 and features == 1 and shape[1] > 1):
        lengths = check_lengths(lengths, shape[0], shape[1])

        def trim(values: Any, what: str) -> list[np.ndarray]:
            return [row[:n] for row, n in zip(to_array(values, what), lengths, strict=False)]

        return trim, None, False
    ends = np.cumsum(check_lengths(lengths, shape[0] if shape else 0, None))
    cuts = [slice(*span) for span in itertools.pairwise([0, *ends])]

    def cut(values: Any, what: str) -> list[np.ndarray]:
        joined = to_array(values, what)
        if len(joined) != shape[0]:
            raise ValueError(f"{what} has {len(joined)} rows, but the data has {shape[0]}.")
        return [joined[part] for part in cuts]

    return cut, [data.index[part] for part in cuts] if is_table(data) else None, False


def _check_weights(weights: Any, count: int) -> np.ndarray:
    weights = to_array(weights, "`weights`")
    if weights.shape != (count,):
        raise ValueError(f"Expected one weight for each of {count} examples, not {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() >= 1e-6):
        raise ValueError(
            "`weights` count examples, so they must be finite, zero or more, and not all below "
            "1e-6; divide them by their largest."
        )
    return weights


def _observations(x: np.ndarray, ndim: int, dtype: np.dtype) -> np.ndarray:
    """The values in the working type, with an axis of features after the first `ndim`."""
    if x.dtype != dtype:
        with np.errstate(over="ignore"):  # Too large a value is reported as infinite.
            x = x.astype(dtype)
    return x if x.ndim > ndim else x[..., None]


def _check_resolution(x: Any, features: int, dtype: np.dtype) -> None:
    """Refuse a feature that varies, but by less than the working type can hold."""

    def lost(examples: Any) -> np.ndarray:
        rows = np.concatenate([v.reshape(-1, features)[:: len(v) // 256 | 1] for v in examples])
        low, high = np.fmin.reduce(rows).astype(float), np.fmax.reduce(rows).astype(float)
        with np.errstate(all="ignore"):
            spread = (high - low) / np.abs(high)
        return np.flatnonzero((spread > 1e-12) & (spread < 4 * np.finfo(dtype).eps))

    for feature in lost(x) if len(lost(x[:1])) else []:
        raise ValueError(
            f"Feature {feature} varies too little, for its size, to be told apart in {dtype}. "
            "Subtract an offset from it, or use jax.enable_x64."
        )


def _tidy(example: Example, ndim: int, dtype: np.dtype) -> Example:
    """The example with axes of features, the working types, and no padding."""
    x, mask, inputs, states, weight = example
    if x.ndim not in (ndim, ndim + 1):
        raise _Fault(f"has shape {x.shape}, not {'(T, D)' if ndim == 1 else '(H, W, D)'}")
    if x.size == 0:
        raise _Fault(f"is empty (shape {x.shape})")
    sites = x.shape[:ndim]
    x = _observations(x, ndim, dtype)
    if inputs is not None:
        inputs = (inputs if inputs.ndim > ndim else inputs[..., None]).astype(dtype, copy=False)
        _check_sites("inputs", inputs.shape[:-1], sites)
    if states is not None:
        _check_sites("states", states.shape, sites if ndim == 1 else (*sites, 2))
        states = np.where(np.isnan(states), -1, states)
        if (states != np.round(states)).any():
            raise _Fault("has known `states` that are not whole numbers")
        states = np.clip(states, -2, 2**30).astype(np.int32)
    if mask is None:
        return Example(x, mask, inputs, states, weight)
    _check_sites("mask", mask.shape, sites)
    mask = mask.astype(bool)
    if not mask.any():
        raise _Fault("is empty: its mask is False everywhere")
    used = tuple(slice(indices.max() + 1) for indices in np.nonzero(mask))
    kept = (None if part is None else part[used] for part in (x, mask, inputs, states))
    return Example(*kept)._replace(weight=weight)


def _check_sites(field: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise _Fault(f"needs `{field}` for sites of shape {expected}, but has them for {shape}")


def _check_columns(example: Example, first: Example, features: int | None) -> None:
    expected = features or first.x.shape[-1]
    if example.x.shape[-1] != expected:
        owner = "the model" if features else "the first"
        raise _Fault(f"has {example.x.shape[-1]} features, but {owner} has {expected}")
    if example.inputs is not None and example.inputs.shape[-1] != first.inputs.shape[-1]:
        raise _Fault(
            f"has {example.inputs.shape[-1]} inputs, but the first has {first.inputs.shape[-1]}"
        )


def _non_finite(rows: Example) -> str | None:
    if np.isinf(rows.x).any():
        return f"a value that is infinite in {rows.x.dtype}; mark missing values with NaN"
    if rows.inputs is not None and not np.isfinite(rows.inputs).all():
        return "`inputs` that are NaN or infinite"
    return None

"""Reading a data set from any of the usual layouts, with the checks that every model needs."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import numpy as np

from ..core.example import Example
from ..kernels.arrays import float_type
from .dataset import Annotations, Dataset, check_names
from .examples import Examples
from .layouts import NAMES, check_lengths, holds_examples, is_stack, is_table, to_array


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
        for index in (n for n, values in enumerate(x) if values.size == 0):
            tidied(index)  # It raises, with the example's name.
        examples = Examples(Example(x if ready else [_observations(v, ndim, dtype) for v in x]))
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
    x, mask, inputs, states, weight, _ = example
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

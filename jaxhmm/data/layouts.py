"""Working out which examples an array, a list or a table holds."""

import sys
from typing import Any

import numpy as np

NAMES = {1: "sequence", 2: "lattice"}


def is_table(data: Any) -> bool:
    """Whether `data` is a pandas object. One can only exist if pandas is already imported."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.Series | pandas.DataFrame)


def _is_ready(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "fiub"


def to_array(values: Any, what: str, item: int | None = None) -> np.ndarray:
    """Numbers as a NumPy array, with NaN for pandas' and NumPy's masked missing values."""
    if _is_ready(values):
        return values
    what = what if item is None else f"Item {item} of {what}"
    try:
        if is_table(values):
            if any(dtype.kind in "mM" for dtype in np.atleast_1d(values.dtypes)):
                raise TypeError("it holds times; move them to the index")
            return values.to_numpy(np.float64, na_value=np.nan)
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "fiub" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not a rectangular array of real numbers: {error}") from None


def holds_examples(data: Any, ndim: int, features: int | None) -> bool:
    """Whether `data` is a list of examples, rather than one array or nested lists of numbers."""
    if isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1:
        return len(data) == 0 or np.ndim(data[0]) > 0
    if not isinstance(data, list | tuple):
        return False
    if len(data) == 0:
        return True
    rank = to_array(data[0], f"{NAMES[ndim].capitalize()} 0").ndim
    if rank != ndim or len({np.shape(item) for item in data}) > 1:
        return rank >= ndim
    # Equal items without an axis of features: examples of one feature, or one example's rows.
    shape = (len(data), *np.shape(data[0]))
    if features is not None and features > 1:
        return shape[-1] != features
    nested = features is None and isinstance(data[0], list | tuple)
    if len(data) > 1 and (shape[-1] == 1 or nested):
        raise ValueError(_two_readings(shape, ndim))
    return True


def is_stack(shape: tuple[int, ...], ndim: int, features: int | None) -> bool:
    """Whether an array's first axis counts examples, rather than it being one example."""
    if len(shape) not in (ndim, ndim + 1, ndim + 2):
        sites = "T" if ndim == 1 else "H, W"
        raise ValueError(
            f"Expected one {NAMES[ndim]} ({sites}, D), a stack (N, {sites}, D) or a list of them, "
            f"but got an array of shape {shape}."
        )
    if len(shape) != ndim + 1:
        return len(shape) == ndim + 2
    if (features == 1 and shape[-1] > 1) or (features is None and ndim == 2):
        raise ValueError(_two_readings(shape, ndim, features))
    return False


def _two_readings(shape: tuple[int, ...], ndim: int, features: int | None = None) -> str:
    name = NAMES[ndim]
    model = "" if features is None else f" The model has {features}."
    return (
        f"Data of shape {shape} could be one {name} with {shape[-1]} features, or {shape[0]} "
        f"{name}s with one feature each.{model} Pass an array of shape {(1, *shape)} for the "
        f"first, or {(*shape, 1)} for the second."
    )


def check_lengths(lengths: Any, rows: int, padded_to: int | None) -> np.ndarray:
    """Sequence lengths that fit `rows` padded sequences, or add up to `rows` joined steps."""
    given = to_array(lengths, "`lengths`")
    if given.ndim != 1 or not np.array_equal(given, np.maximum(np.round(given), 0)):
        raise ValueError(f"`lengths` must be a list of whole numbers, but is {lengths}.")
    if padded_to is None and given.sum() != rows:
        raise ValueError(
            f"`lengths` add up to {given.sum():.0f}, but the joined sequences have {rows} steps. "
            "For padded sequences, pass an array of shape (N, T, D)."
        )
    if padded_to is not None and (len(given) != rows or given.max(initial=0) > padded_to):
        raise ValueError(
            f"Expected {rows} `lengths` of at most {padded_to}, but got {len(given)} of up to "
            f"{given.max(initial=0):.0f}."
        )
    return given.astype(int)

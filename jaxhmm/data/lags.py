"""Inputs for autoregression."""

from typing import Any

import numpy as np

from .layouts import is_table, to_array


def lagged(data: Any, order: int) -> tuple[Any, Any]:
    """The data and `inputs` on which `Regression` is an autoregression.

    Row t of the inputs is `x[t - 1], ..., x[t - order]`, joined. Frames without that whole past,
    at the start or after a missing value, are marked as missing, so scores are conditional on them
    and results line up with the original steps.

    Args:
        data: One sequence `(T, D)` or `(T,)`, a pandas object, a stack `(N, T, D)`, or a list of
            sequences.
        order: How many earlier frames each one depends on.
    """
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"`order` must be a positive integer, not {order!r}.")
    if isinstance(data, list | tuple) and len(data) and np.ndim(data[0]):
        x, inputs = zip(*(lagged(sequence, order) for sequence in data), strict=True)
        return list(x), list(inputs)
    values = to_array(data, "The data")
    x = values[:, None] if values.ndim == 1 else values
    if x.ndim not in (2, 3) or x.shape[-2] <= order:
        raise ValueError(
            f"Expected sequences (T, D) with more than {order} steps, but got shape {values.shape}."
        )
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    inputs = np.full((*x.shape[:-1], order, x.shape[-1]), np.nan, x.dtype)
    for lag in range(1, order + 1):
        inputs[..., lag:, lag - 1, :] = x[..., :-lag, :]
    inputs = inputs.reshape(*x.shape[:-1], -1)
    unknown = np.isnan(inputs).any(-1, keepdims=True)
    unknown_values = np.broadcast_to(unknown, x.shape).reshape(values.shape)
    table: Any = data
    marked = table.mask(unknown_values) if is_table(data) else np.where(unknown, np.nan, x)
    return marked, np.where(unknown, 0, inputs)

"""What families with independent features share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ..numerics import as_float, einsum
from ..strategy import missing
from .base import Emission, Observations, Table

type ByFeature = Float[Array, "states features"]
# With the features first, sums over them are wide vector work.
type Columns = Float[Array, "features observations"]


def as_columns(values: Any) -> Array:
    """Parameters `(K, D)`, which for one feature may be given as `(K,)`."""
    values = as_float(values)
    return values[:, None] if values.ndim == 1 else values


def check_columns(family: Emission) -> None:
    """Raise unless the family's parameters all have one shape `(K, D)`."""
    shapes = {name: getattr(family, name).shape for name in family.constraints()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 2 for shape in shapes.values()):
        raise ValueError(
            f"{type(family).__name__}: expected parameters of one shape (K, D), or (K,) for one "
            f"feature, but got {shapes}."
        )


def column_means(x: np.ndarray, default: float) -> Float[np.ndarray, " features"]:
    """The mean of each feature where it is present, or `default` if it never is."""
    counts = (~np.isnan(x)).sum(0)
    return np.where(counts > 0, np.nansum(x, 0, np.float64) / np.maximum(counts, 1), default)


def for_each_state(values: np.ndarray, num_states: int, x: np.ndarray) -> np.ndarray:
    """A copy of one state's parameters for each state, in the precision of `x`."""
    return np.repeat(np.asarray(values, x.dtype)[None], num_states, 0)


def weighted_sums(weights: Table, *columns: Columns) -> list[ByFeature]:
    """Each state's weighted sums of several arrays of one shape, by one product."""
    return jnp.hsplit(einsum("kn,dn->kd", weights.T, jnp.vstack(columns)), len(columns))


def combine(
    coefficients: list[ByFeature], columns: list[Columns]
) -> Float[Array, "states observations"]:
    """The sum of each of `coefficients` times its `columns`, by one product."""
    return einsum("kd,dn->kn", jnp.hstack(coefficients), jnp.vstack(columns))


def _columns(x: Observations, parameters: tuple[ByFeature, ...]) -> tuple[Array, ...]:
    present = ~missing(x)
    return present.T, jnp.where(present, x, 1).T, *(values.T[..., None] for values in parameters)


def sum_features(function: Callable[..., Array], x: Observations, *parameters: ByFeature) -> Table:
    """Add up, over the features present, `function` of a column `(N,)` and parameters `(K, 1)`."""

    def add(total: Array, column: tuple[Array, ...]) -> tuple[Array, None]:
        return total + jnp.where(column[0], function(*column[1:]), 0), None

    start = jnp.zeros((len(parameters[0]), len(x)), jnp.result_type(x, *parameters))
    return lax.scan(add, start, _columns(x, parameters))[0].T


def sum_observations(
    function: Callable[..., tuple], x: Observations, weights: Table, *parameters: ByFeature
) -> tuple[ByFeature, ...]:
    """The weighted sums, where a feature is present, of 1 and of each of `function`'s results."""

    def of_feature(column: tuple[Array, ...]) -> list[Array]:
        terms = 1, *function(*column[1:])
        counted = column[0] & (weights.T != 0)
        return [jnp.where(counted, weights.T * term, 0).sum(1) for term in terms]

    return tuple(map(jnp.transpose, lax.map(of_feature, _columns(x, parameters))))

"""Sums over independent features, and over observations, with missing values left out."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PyTree

from .arithmetic import einsum
from .device import varying_like
from .expansions import Observations, Table
from .sums import row_products

type ByFeature = Float[Array, "states features"]

# With the features first, sums over them are wide vector work.
type Columns = Float[Array, "features observations"]


def weighted_sums(weights: Table, *columns: Columns) -> list[ByFeature]:
    """Each state's weighted sums of several arrays of one shape, by one product."""
    return jnp.hsplit(row_products(weights.T, jnp.vstack(columns)), len(columns))


def combine(
    coefficients: list[ByFeature], columns: list[Columns]
) -> Float[Array, "states observations"]:
    """The sum of each of `coefficients` times its `columns`, by one product."""
    return einsum("kd,dn->kn", jnp.hstack(coefficients), jnp.vstack(columns))


def _columns(x: Observations, parameters: PyTree) -> tuple:
    """By feature: where it is present, its values with a stand-in for gaps, and its parameters."""
    present = ~jnp.isnan(x)
    columns = jax.tree.map(lambda values: values.T[..., None], parameters)
    return present.T[:, None], jnp.where(present, x, _stand_in(x)).T[:, None], *columns


def _stand_in(x: Observations) -> Array:
    """A value that each feature does take, so one that lies in the family's support."""
    largest = lax.stop_gradient(jnp.where(jnp.isnan(x), -jnp.inf, x).max(0, keepdims=True))
    return jnp.where(largest > -jnp.inf, largest, 1)


def sum_features(function: Callable[..., Array], x: Observations, *parameters: PyTree) -> Table:
    """The sum over present features of `function` of values `(1, N)` and parameters `(K, 1)`."""

    def add(total: Array, column: tuple[Array, ...]) -> tuple[Array, None]:
        return total + jnp.where(column[0], function(*column[1:]), 0), None

    leaves = jax.tree.leaves(parameters)
    start = varying_like(
        jnp.zeros((len(leaves[0]), len(x)), jnp.result_type(x, *leaves)), (x, leaves)
    )
    return lax.scan(add, start, _columns(x, parameters))[0].T


def sum_observations(
    function: Callable[..., tuple], x: Observations, weights: Table, *parameters: PyTree
) -> tuple[ByFeature, ...]:
    """The weighted sums, where a feature is present, of 1 and of each of `function`'s results.

    Those are `(K, N)`, and may have further axes in front, which come last in their sums.
    """

    def of_feature(column: tuple[Array, ...]) -> list[Array]:
        counted, terms = column[0] & (weights.T != 0), (1.0, *function(*column[1:]))
        return [
            jnp.where(counted, jnp.multiply(*jnp.broadcast_arrays(weights.T, term)), 0).sum(-1)
            for term in terms
        ]

    sums = lax.map(of_feature, _columns(x, parameters))
    return tuple(jnp.moveaxis(total, (-1, 0), (0, 1)) for total in sums)

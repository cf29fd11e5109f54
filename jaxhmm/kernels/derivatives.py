"""Derivatives that stay accurate over many rows, and those of functions that are only quick."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from .arrays import even_size, split_rows

# The most terms that a gradient may gather in one running sum.
_RUNNING_SUM = 1024


def own_copy(change: PyTree, rows: Array) -> PyTree:
    """The same tangents, of which every enclosing `vmap` over `rows` gets a copy.

    A gradient is then completed for each set of rows before the sets are added up. Otherwise it
    would be one product over all of them, which XLA adds up in a single running sum.
    """
    one = jnp.where(rows[(0,) * rows.ndim] > 0, 1, 1)
    floats, others = eqx.partition(change, eqx.is_inexact_array)
    copies = jax.tree.map(
        lambda leaf: lax.optimization_barrier(leaf * one.astype(leaf.dtype)), floats
    )
    return eqx.combine(copies, others)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def tabulate(
    function: Callable[[PyTree, PyTree], Array], parameters: PyTree, rows: PyTree
) -> Array:
    """`function(parameters, rows)`, row by row, with a gradient that is right for any number."""
    return function(parameters, rows)


@tabulate.defjvp
def _tabulate_jvp(function: Callable, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (parameters, rows), (change, row_changes) = primals, tangents
    count = len(jax.tree.leaves(rows)[0])
    # Copies of a large model for few rows would take far more memory than the table does.
    fewest = sum(leaf.size for leaf in jax.tree.leaves(parameters)) // 64
    if count < fewest:
        return jax.jvp(function, primals, tangents)

    def of_piece(rows: PyTree, row_changes: PyTree) -> tuple[Array, Array]:
        own = own_copy(change, jax.tree.leaves(rows)[0])
        return jax.jvp(function, (parameters, rows), (own, row_changes))

    size = even_size(count, max(_RUNNING_SUM, fewest))
    if size == count:
        return of_piece(rows, row_changes)
    pieces = jax.tree.map(lambda part: split_rows(part, size, None), (rows, row_changes))
    return jax.tree.map(lambda part: lax.collapse(part, 0, 2)[:count], jax.vmap(of_piece)(*pieces))


def differentiated_as[T](plain: Callable[..., T], quick: Callable[..., T]) -> Callable[..., T]:
    """`quick`, but under `grad` the `plain` function, which must give the same."""
    function = jax.custom_jvp(quick)
    function.defjvp(functools.partial(jax.jvp, plain))
    return function

"""Sums over many terms that stay accurate, in the forms that XLA runs quickest."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PyTree

from .arithmetic import einsum
from .arrays import even_size, pad_axis, split_rows
from .device import on_cpu

_MOST_TERMS = 64

# The most terms that a gradient may gather in one running sum.
_RUNNING_SUM = 1024


def sum_rows(values: Array) -> Array:
    """The sum over the last axis, as a product, which XLA does several times quicker than `sum`."""
    return einsum("...n,n->...", values, jnp.ones(values.shape[-1], values.dtype))


def sum_terms(function: Callable[..., Array], axis: int, *arrays: Array) -> Array:
    """The sum of an elementwise `function` of `arrays` over one axis, which all of them have.

    Written out, the terms fuse into one pass, whereas a CPU's reduction would store them all. Long
    sums take a loop of such passes, for which `function` must give zero from zeros.
    """
    terms = [jnp.moveaxis(values, axis, 0) for values in arrays]
    if not on_cpu():
        return jax.vmap(function)(*terms).sum(0)
    if len(terms[0]) <= _MOST_TERMS:
        return functools.reduce(jnp.add, map(function, *terms))
    size = even_size(len(terms[0]), _MOST_TERMS // 2)
    groups = [split_rows(rows, size) for rows in terms]
    add = lambda total, group: (total + sum_terms(function, 0, *group), None)  # noqa: E731
    zeros = jnp.zeros_like(jax.eval_shape(function, *(rows[0] for rows in terms)))
    return lax.scan(add, zeros, groups)[0]


def pairwise_sum(values: Float[Array, "lanes steps"]) -> Float[Array, " lanes"]:
    """Sum each row as a tree, so that rounding does not grow with its length."""
    while values.shape[1] > 4096:
        values = pad_axis(values, -(-values.shape[1] // 256) * 256, 1).reshape(len(values), -1, 256)
        values = values.sum(2)
    return values.sum(1)


def sum_over_pieces(
    function: Callable[[PyTree, Array], PyTree], size: int, rows: PyTree, weights: Array
) -> PyTree:
    """Add up `function(rows, weights)` over pieces of `size` rows; it is linear in `weights`."""
    if len(weights) <= size:
        return function(rows, weights)
    # A table of weights is laid out with its rows last, as it comes and as products take it.
    axis = -1 if weights.ndim == 2 else 0
    pieces = jax.tree.map(lambda part: split_rows(part, size, None), rows)
    pieces = pieces, jax.vmap(lambda piece: piece.swapaxes(0, axis))(split_rows(weights, size))

    def of_piece(rows: PyTree, weights: Array) -> PyTree:
        return function(rows, weights.swapaxes(0, axis))

    def add(total: PyTree, piece: PyTree) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, of_piece(*piece)), None

    shapes = jax.eval_shape(of_piece, *jax.tree.map(lambda rows: rows[0], pieces))
    return lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), pieces)[0]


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

"""Sums over many terms that stay accurate, in the forms that XLA runs quickest."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

from .arithmetic import einsum, finite_shift
from .arrays import even_size, split_rows
from .budget import rows_per_piece
from .device import on_cpu, stored, varying_like
from .trees import add_trees

_MOST_TERMS = 64
# The elements of working arrays that a table may have before it is made in pieces.
_WORKING_SPACE = 2**19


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
    zeros = jnp.zeros_like(function(*(rows[0] for rows in terms)))
    return lax.scan(add, zeros, groups)[0]


def fold_terms(combine: Callable[[Array, Array], Array], values: Array, axis: int = 0) -> Array:
    """The sum or the maximum over one axis. Written out, a few terms fuse into one pass."""
    if values.shape[axis] <= _MOST_TERMS // 4 and on_cpu():
        return functools.reduce(combine, jnp.unstack(values, axis=axis))
    return values.sum(axis) if combine is jnp.add else values.max(axis)


def all_of(flags: Array) -> Array:
    """`flags.all()`, which a CPU does several times quicker by adding floats."""
    return jnp.where(flags, np.float32(0), np.float32(1)).sum() == 0


def exp_shares(logs: Float[Array, "groups terms n"]) -> tuple[Array, Array, Array]:
    """`exp(logs)` over a scale for each group; their sums; and the logs of the scales."""
    shift = stored(finite_shift(fold_terms(jnp.maximum, logs, 1)))
    shares = stored(jnp.exp(logs - shift[:, None]))
    return shares, stored(fold_terms(jnp.add, shares, 1)), shift


def row_products(a: Float[Array, "i n"], b: Float[Array, "j n"]) -> Float[Array, "i j"]:
    """`a @ b.T`. A CPU repacks the second operand, so that is made the smaller one."""
    return einsum("in,jn->ij", a, b) if len(a) >= len(b) else stored(einsum("jn,in->ji", b, a)).T


def _pieces(count: int, working: int) -> tuple[int, Array]:
    """The size and the starts of pieces that cover `count` rows; the last two may overlap."""
    most = 2 * rows_per_piece(working)
    size = min(-(-even_size(count, most) // 16) * 16, count)
    return size, jnp.arange(-(-count // size), dtype=jnp.int32) * size


def _piece(rows: PyTree, start: Any, size: int) -> PyTree:
    """Arrays lie with their rows last, as products take them, and are sliced that way."""
    return jax.tree.map(lambda v: lax.dynamic_slice_in_dim(v.T, start, size, v.ndim - 1).T, rows)


def sum_over_pieces(
    function: Callable[[PyTree, Array], PyTree], rows: PyTree, weights: Array, working: int = 1
) -> PyTree:
    """Add up `function(rows, weights)`, which is linear in `weights` `(N, K)`, piece by piece."""
    size, starts = _pieces(len(weights), max(working, weights.shape[1]))
    if len(starts) == 1:
        return function(rows, weights)

    def add(total: PyTree, start: Array) -> tuple[PyTree, None]:
        own, shares = _piece((rows, weights), start, size)
        is_new = (
            jnp.minimum(start, len(weights) - size) + jnp.arange(size, dtype=start.dtype) >= start
        )
        return add_trees(total, function(own, jnp.where(is_new[None], shares.T, 0).T)), None

    shapes = jax.eval_shape(lambda *all: function(*_piece(all, 0, size)), rows, weights)
    zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), shapes)
    return lax.scan(add, varying_like(zeros, (rows, weights)), starts)[0]


def table_in_pieces(function: Callable[[PyTree], Array], rows: PyTree, working: int) -> Array:
    """`function(rows)`, `(N, K)`, piece by piece if its `working` elements a row are many."""
    count = len(jax.tree.leaves(rows)[0])
    size, starts = _pieces(count, working)
    if count <= max(size, _WORKING_SPACE // working):
        return function(rows)

    def fill(table: Array, start: Array) -> tuple[Array, None]:
        return lax.dynamic_update_slice_in_dim(
            table, function(_piece(rows, start, size)).T, start, 1
        ), None

    like = jax.eval_shape(function, rows)
    return lax.scan(fill, varying_like(jnp.zeros(like.shape[::-1], like.dtype), rows), starts)[0].T


def none_missing(x: Array) -> Array:
    """Whether no value is NaN. Infinities can make it say no, which is the safe side."""
    return ~jnp.isnan(lax.stop_gradient(x).T.sum())

"""Arithmetic that stays exact, and differentiable, around zeros and infinities."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jaxtyping import ArrayLike, Float, PyTree

# Accelerators round the operands of float32 products unless told not to.
einsum = functools.partial(jnp.einsum, precision="highest")

# Less weight than this is rounding noise: a state that gets no more keeps its parameters.
NEGLIGIBLE = 1e-10

_MOST_TERMS = 64
# The most terms that a gradient may gather in one running sum.
_RUNNING_SUM = 1024


def is_concrete(tree: PyTree) -> bool:
    """Whether every value is known now, rather than being traced by `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def float_type(dtype: Any) -> np.dtype:
    """The type to compute in for values of `dtype`: float32, or float64 if that is enabled."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize <= 4
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64))


def to_float(values: Any) -> Any:
    """Floating-point values: on the host if concrete, where converting compiles nothing."""
    values = np.asarray(values) if is_concrete(values) else jnp.asarray(values)
    return values.astype(float_type(values.dtype), copy=False)


def as_float(values: Any) -> Array:
    """A floating-point device array, which shares no memory with the caller's."""
    values = to_float(values)
    return jax.device_put(values.copy()) if isinstance(values, np.ndarray) else values


def safe_log(probs: ArrayLike) -> Array:
    """The logarithm, with `-inf` and a zero derivative at zero."""
    zero = jnp.asarray(probs) == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, probs)))


def safe_divide(numerator: Any, denominator: ArrayLike) -> Array:
    """The quotient, taking a zero denominator for one."""
    return numerator / jnp.where(jnp.asarray(denominator) == 0, 1, denominator)


def weighted_log(weights: Any, logs: ArrayLike) -> Array:
    """`weights * logs`, where no weight on `-inf` counts as zero."""
    return weights * jnp.where((jnp.asarray(weights) == 0) & jnp.isneginf(logs), 0, logs)


def finite_shift(top: Array) -> Array:
    """What to subtract from logs whose largest is `top`; never `-inf`, so never giving NaN."""
    return lax.stop_gradient(jnp.where(top == -jnp.inf, 0, top))


def logsumexp(logs: Array, axis: int) -> Array:
    """`log(sum(exp(logs)))`, with a zero derivative where every term is `-inf`."""
    shift = finite_shift(logs.max(axis, keepdims=True))
    return safe_log(jnp.exp(logs - shift).sum(axis)) + shift.squeeze(axis)


def logaddexp(a: Array, b: Array) -> Array:
    """`log(exp(a) + exp(b))` for one `exp` and one `log`, smooth at ties and finite at `-inf`."""
    high, low = jnp.where(a > b, a, b), jnp.where(a > b, b, a)
    return high + jnp.log(1 + jnp.exp(low - jnp.maximum(high, jnp.finfo(high.dtype).min)))


def softmax(logs: Array, axis: int) -> Array:
    """Probabilities proportional to `exp(logs)`; all zero where every term is `-inf`."""
    weights = jnp.exp(logs - finite_shift(logs.max(axis, keepdims=True)))
    return safe_divide(weights, weights.sum(axis, keepdims=True))


def kept_open(estimate: Array, previous: Array) -> Array:
    """The estimate, kept just above zero where `previous` is, so that only structure is zero."""
    least = math.sqrt(jnp.finfo(estimate.dtype).tiny)
    return jnp.where(previous > 0, jnp.maximum(estimate, least), 0)


def normalise_counts(counts: Array, previous: Array) -> Array:
    """Probabilities from counts on the last axis; `previous` where there is nothing to count."""
    total = counts.sum(-1, keepdims=True)
    return jnp.where(total > NEGLIGIBLE, kept_open(safe_divide(counts, total), previous), previous)


def pad_axis(values: Array, size: int, axis: int = 0, fill: Any = 0) -> Array:
    """Extend one axis to `size` at its end, with `fill`, or if that is None with the last entry."""
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, size - values.shape[axis])
    if fill is None:
        return jnp.pad(values, widths, mode="edge")
    return jnp.pad(values, widths, constant_values=fill)


def even_size(count: int, most: int) -> int:
    """The size of the fewest equal pieces, of at most `most`, that hold `count`."""
    return math.ceil(count / math.ceil(count / most))


def split_rows(values: Array, size: int, fill: Any = 0) -> Array:
    """Cut the first axis into pieces of `size` rows, filling up the last."""
    pieces = -(-len(values) // size)
    return pad_axis(values, pieces * size, fill=fill).reshape(pieces, size, *values.shape[1:])


def sum_rows(values: Array) -> Array:
    """The sum over the last axis, as a product, which XLA does several times quicker than `sum`."""
    return einsum("...n,n->...", values, jnp.ones(values.shape[-1], values.dtype))


def sum_terms(function: Callable[..., Array], axis: int, *arrays: Array) -> Array:
    """The sum of an elementwise `function` of `arrays` over one axis, which all of them have.

    Written out, the terms fuse into one pass, whereas XLA's reduction would store them all. Long
    sums take a loop of such passes, for which `function` must give zero from zeros.
    """
    terms = [jnp.moveaxis(values, axis, 0) for values in arrays]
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

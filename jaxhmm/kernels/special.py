"""Special functions in forms that do not cancel, however large the counts or concentrations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .arithmetic import safe_divide

_STIRLING_SERIES = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360
_STIRLING_FROM = 8


def _stirling_series(x: Array, terms: int) -> Array:
    inverse = 1 / x
    return -0.5 * jnp.log(math.tau * x) - inverse * lax.polynomial(
        inverse**2, _STIRLING_SERIES[:terms], unroll=16
    )


def stirling(x: Array) -> Array:
    """`x log x - x - log x!` for x > 0: the log-probability of x under a Poisson of rate x.

    Small arguments are first moved up to where Stirling's series holds.
    """
    small = x < _STIRLING_FROM
    low = jnp.where(small, x, 1)
    z = jnp.where(small, low + _STIRLING_FROM, x)
    top = low + _STIRLING_FROM
    factors = math.prod(low + step for step in range(1, _STIRLING_FROM + 1)) / top**_STIRLING_FROM
    moved = low * jnp.log(low / top) + _STIRLING_FROM + jnp.log(factors)
    return _stirling_series(z, len(_STIRLING_SERIES)) + jnp.where(small, moved, 0)


def stirling_of_count(counts: Array) -> Array:
    """`stirling` of whole numbers, for one logarithm: the smallest few are simply listed."""
    listed, terms = (3, 3) if counts.dtype.itemsize <= 4 else (12, 6)
    values = _stirling_series(jnp.maximum(counts, listed), terms)
    for count in range(listed):
        exact = math.log(count**count / math.factorial(count)) - count
        values = jnp.where(counts == count, exact, values)
    return values


def deviance(x: Array, rate: Array) -> Array:
    """`x log(x / rate) + rate - x`, for both zero or more: how far a Poisson is below `stirling`.

    Where the two are close it is summed as a series in their relative difference (Loader, 2000).
    """
    positive, safe_rate = jnp.where(x > 0, x, 1), jnp.where(rate > 0, rate, 1)
    ratio = (positive - safe_rate) / (positive + safe_rate)
    terms = range(jnp.finfo(ratio.dtype).nmant * 2 // 7)
    tail = ratio**2 * lax.polynomial(ratio**2, [2 / (2 * n + 3) for n in terms], unroll=16)
    near = ratio * (x - rate + x * tail)
    far = x * (jnp.log(positive) - jnp.log(safe_rate)) + (rate - x)
    both = jnp.where(jnp.abs(ratio) < 0.3, near, far)
    return jnp.where(x > 0, jnp.where(rate > 0, both, jnp.inf), rate)


def gamma_height(shape: Array) -> Array:
    """`a log a - a - log Γ(a)`: the log-density at 1 of a gamma distribution with mean 1."""
    return stirling(shape) + jnp.log(shape)


def slope(function: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of an elementwise function."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def bisect(
    is_low: Callable[[Any], Any],
    low: Any,
    high: Any,
    steps: int,
    middle: Callable = lambda a, b: (a + b) / 2,
) -> Any:
    """The point between the bounds, or the bound, at which `is_low` stops holding; elementwise."""
    xp = jnp if isinstance(low, jax.Array) else np

    def halve(_: Any, bounds: tuple) -> tuple:
        below = is_low(point := middle(*bounds))
        return xp.where(below, point, bounds[0]), xp.where(below, bounds[1], point)

    if xp is jnp:
        return lax.fori_loop(0, steps, halve, (low, high))[0]
    return functools.reduce(lambda bounds, step: halve(step, bounds), range(steps), (low, high))[0]


def find_root(decreasing: Callable[[Array], Array], low: Any, high: Any, like: Array) -> Array:
    """Where an elementwise decreasing function crosses zero between positive bounds, or the bound.

    For the derivative of a concave objective, that is its maximum within the bounds.
    """
    low, high = (jnp.zeros_like(like) + bound for bound in (jnp.minimum(low, high), high))
    low, high, steps = *lax.stop_gradient((low, high)), jnp.finfo(like.dtype).nmant + 8
    root = bisect(lambda x: decreasing(x) > 0, low, high, steps, lambda a, b: a**0.5 * b**0.5)
    root = lax.stop_gradient(root)
    # This adds nothing to the root but its derivative, which the halving does not have.
    value, inside = decreasing(root), (root > low) & (root < high * (1 - 1e-5))
    change = safe_divide(
        value - lax.stop_gradient(value), lax.stop_gradient(slope(decreasing, root))
    )
    return root - jnp.where(inside, change, 0)

"""Arithmetic that stays exact, and differentiable, around zeros and infinities."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike

# Accelerators round the operands of float32 products unless told not to.
einsum = functools.partial(jnp.einsum, precision="highest")

# Less weight than this is rounding noise: a state that gets no more keeps its parameters.
NEGLIGIBLE = 1e-10


@jax.custom_jvp
def safe_log(probs: ArrayLike) -> Array:
    """The logarithm, with `-inf` and a zero derivative at zero."""
    zero = jnp.asarray(probs) == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, probs)))


@safe_log.defjvp
def _safe_log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # In units of each value itself, so that a second derivative at 1e-20 does not overflow.
    (probs,), zero = primals, jnp.asarray(primals[0]) == 0
    unit = lax.stop_gradient(jnp.where(zero, 1, probs))
    return safe_log(probs), jnp.where(zero, 0, tangents[0] / unit) / jnp.where(
        zero, 1, probs / unit
    )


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


def estimate_ratio(events: Array, size: Array, previous: Array) -> Array:
    """`events / size`, with the zeros of `previous`; all of that where there is no `size`."""
    return jnp.where(size > NEGLIGIBLE, kept_open(safe_divide(events, size), previous), previous)


def normalise_counts(counts: Array, previous: Array) -> Array:
    """Probabilities from counts on the last axis; `previous` where there is nothing to count."""
    return estimate_ratio(counts, counts.sum(-1, keepdims=True), previous)


def short_of_one(probs: Array) -> Array:
    """Rounding to 1 would rule out a zero for good."""
    return jnp.minimum(probs, 1 - jnp.finfo(probs.dtype).epsneg)

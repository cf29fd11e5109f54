"""Log-densities and statistics of symbols and counts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from .arithmetic import einsum, safe_divide, safe_log
from .arrays import pad_axis
from .device import stored
from .expansions import Expansion, Observations, Table, cancels_unless, from_pieces
from .features import ByFeature, Columns, combine, sum_features, weighted_sums
from .shortcuts import shortcut
from .special import deviance, stirling_of_count
from .sums import none_missing, sum_terms

# Stands in for log 0 inside a product, where a count of zero must cancel it.
_NEVER = -1e30


# Beyond this rate the terms of `x log(rate) - rate - log x!` cancel too much for float32.
_LARGE_RATE = 64

# JAX's sampler cancels in the same way, so from here on a skewed normal takes its place.
_NEARLY_NORMAL = 1e4


# Up to this many symbols, a product with indicators is quicker than indexing.
_FEW = 32


def is_count(x: Any, most: float = np.inf) -> Any:
    """Whether each value is a whole number from 0 to `most`."""
    return (x >= 0) & (x <= most) & (x == x.round())


class Counts(NamedTuple):
    """Observations as counts.

    Attributes:
        values: The counts, and zero where missing or invalid.
        present: One where there is a valid count, and otherwise zero.
        support: `-inf` where a value is invalid, and otherwise zero.
    """

    values: Columns
    present: Columns
    support: Columns


def read_counts(x: Observations, most: float = np.inf) -> Counts:
    """Sort the observations into counts from 0 to `most`, missing values and invalid ones."""
    x = x.T
    usable = is_count(x, most)
    support = jnp.where(usable | jnp.isnan(x), jnp.zeros_like(x), -jnp.inf)
    return Counts(jnp.where(usable, x, 0), usable.astype(x.dtype), support)


def finite_log(probs: Array) -> Array:
    """Logarithms for `log_product`, in which a count of zero cancels that of zero."""
    return jnp.maximum(safe_log(probs), _NEVER)


def log_product(logs: list[ByFeature], counts: list[Columns]) -> Array:
    """Counts times logs, `(K, N)`; it is `-inf` where a probability of zero has a count."""
    table = combine(logs, counts)
    return jnp.where(table < _NEVER / 2, -jnp.inf, table)


def expand_poisson(rates: ByFeature, x: Observations) -> Expansion:
    """`x log(rate) - rate - log x!`. Its statistics are the events and the observations."""
    counts, present, support = read_counts(x)
    own = counts * (1 - jnp.log(jnp.maximum(counts, 1))) + stirling_of_count(counts)
    terms = jnp.vstack([counts, present, stored(sum_terms(jnp.positive, 0, stored(own)))])
    coefficients = jnp.hstack([finite_log(rates), -rates, jnp.ones_like(rates[:, :1])])
    harmless = (rates > 0) & (rates <= _LARGE_RATE) & (support.sum() == 0)
    split = from_pieces(lambda *sums: list(sums), 2)
    return Expansion(
        terms, coefficients, cancels_unless(harmless), lambda sums: split(sums[:, :-1])
    )


def count_events(x: Observations, weights: Table) -> list[ByFeature]:
    """Each state's weighted sums of the counts, and of the observations that have one."""
    return weighted_sums(weights, *read_counts(x)[:2])


def log_poisson(x: Array, rate: Array) -> Array:
    """The log-probability of each count, however large."""
    counts = jnp.where(is_count(x), x, 0)
    return jnp.where(is_count(x), stirling_of_count(counts) - deviance(counts, rate), -jnp.inf)


def draw_poisson(key: PRNGKeyArray, rates: Array) -> Array:
    """A count at each rate, however large."""
    key, normal_key = jax.random.split(key)
    noise = jax.random.normal(normal_key, rates.shape, rates.dtype)
    large = jnp.round(rates + jnp.sqrt(rates) * noise + (noise**2 - 1) / 6)
    small = jax.random.poisson(key, jnp.minimum(rates, _NEARLY_NORMAL)).astype(rates.dtype)
    return jnp.where(rates < _NEARLY_NORMAL, small, large)


def _symbols(x: Observations, size: int) -> Int[Array, "features observations"]:
    """The symbols, with `size` for a missing one and `size + 1` for one outside the alphabet."""
    others = jnp.where(jnp.isnan(x.T), size, size + 1)
    return stored(jnp.where(is_count(x.T, size - 1), x.T.astype(jnp.int32), others))


def symbol_table(probs: Float[Array, "states features symbols"], x: Observations) -> Table:
    """The log-probability of each row of symbols."""
    size = probs.shape[2]

    def look_up(logs: Array, symbols: Array) -> Array:
        if size <= _FEW:
            # Half the cost of indexing. The least float stands in, as zero times -inf is NaN.
            least = jnp.finfo(logs.dtype).min
            seen = jax.nn.one_hot(symbols, logs.shape[1], dtype=logs.dtype, axis=0)
            found = einsum("km,mn->kn", jnp.maximum(logs, least / 2), seen)
            return jnp.where(found < least / 4, -jnp.inf, found)
        return logs.T.at[symbols].get(mode="promise_in_bounds", wrap_negative_indices=False).T

    logs = safe_log(probs).swapaxes(0, 1).astype(jnp.result_type(x, probs))
    logs, symbols = pad_axis(pad_axis(logs, size + 1, 2), size + 2, 2, -jnp.inf), _symbols(x, size)
    add = lambda total, column: (total + look_up(*column), None)  # noqa: E731
    return lax.scan(add, look_up(logs[0], symbols[0]), (logs[1:], symbols[1:]))[0].T


def count_symbols(
    x: Observations, weights: Table, size: int
) -> Float[Array, "states features symbols"]:
    """The weight that each state gives to each symbol."""

    def count(symbols: Array) -> Array:
        if size > _FEW:
            return jax.ops.segment_sum(weights, symbols, size).T
        return weighted_sums(weights, jax.nn.one_hot(symbols, size, dtype=weights.dtype, axis=0))[0]

    return lax.map(count, _symbols(x, size)).swapaxes(0, 1)


def _unseen(probs: ByFeature, trials: int | None, x: Observations) -> tuple[Array, Array]:
    """A multinomial's missing categories as one: its count `(1, N)` and probabilities `(K, N)`."""
    gaps = jnp.isnan(x.T)
    rest = (jnp.nan if trials is None else trials) - read_counts(x).values.sum(0)
    return jnp.where(gaps.any(0), rest, 0)[None], combine([probs], [gaps.astype(x.dtype)])


def multinomial_table(probs: ByFeature, trials: int | None, x: Observations) -> Table:
    """The log-probability of each row of counts, given its total."""
    counts, _, support = read_counts(x)
    known = counts.sum(0, keepdims=True)

    def by_product(probs: Array) -> Array:
        own = (counts * jnp.log(jnp.maximum(counts, 1) / jnp.maximum(known, 1))).sum(0)[None]
        return log_product([finite_log(probs)], [counts]) - (own + stirling_of_count(known))

    def by_difference() -> Array:
        # Independent Poisson counts, conditioned on their total.
        rest, share = _unseen(probs, trials, x)
        total = known + rest
        table = -sum_features(lambda x, p: deviance(x, total * p), x, probs).T
        table += stirling_of_count(rest) - stirling_of_count(total)
        return jnp.where(rest < 0, -jnp.inf, table - deviance(rest, total * share))

    small = (known.max() <= max(16 * x.shape[1], 256)) & none_missing(x)
    table = shortcut(small, by_product, by_difference, probs)
    return (table + (stirling_of_count(counts) + support).sum(0, keepdims=True)).T


def count_categories(
    probs: ByFeature, trials: int | None, x: Observations, weights: Table
) -> ByFeature:
    """Each state's weighted counts, with the missing ones at their expected values."""
    (seen,), gaps = weighted_sums(weights, read_counts(x).values), jnp.isnan(x.T)

    def with_unseen() -> ByFeature:
        ratios = safe_divide(*_unseen(probs, trials, x)).T
        return seen + probs * weighted_sums(weights * ratios, gaps.astype(x.dtype))[0]

    return shortcut(none_missing(x), lambda: seen, with_unseen)

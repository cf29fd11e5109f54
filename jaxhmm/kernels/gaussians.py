"""The arithmetic of Gaussians, for independent features and for correlated ones.

Each quantity has a fast form, one product with the terms `[1, x, x²]`, and an exact form from
differences about each state's mean. The fast form cancels when a mean is many of its own
deviations from the centre, so it reports whether it is accurate.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

from .arithmetic import einsum
from .arrays import as_diagonal, diagonal, even_size, outer, pad_axis, split_rows
from .derivatives import differentiated_as
from .device import stored
from .expansions import Expansion, Observations, Table, statistics_by_product, table_by_product
from .linalg import cholesky, whiten
from .moments import Known, Moments, checked_moments, map_states, moments_by_state
from .shortcuts import shortcut
from .sums import none_missing, sum_terms

LOG_TAU = math.log(math.tau)
_RUNS = 16


def _cancellation(terms: Array, x: Observations) -> Array:
    return jnp.where(none_missing(x), terms.ravel() / max(128 * x.shape[1], 512), jnp.inf)


def _centre(means: Array, precisions: Array) -> Array:
    """The origin of the expansion: nearest to the states that would suffer most from distance."""
    return lax.stop_gradient((means * precisions).sum(0) / precisions.sum(0))


def residuals(x: Observations, mean: Array) -> tuple[Array, Array]:
    """Which features are present, and their differences from `mean`, zero for the others."""
    present = ~jnp.isnan(x)
    return present, jnp.where(present, x - mean, 0)


class DiagonalGaussians(NamedTuple):
    """Gaussians with diagonal covariances."""

    means: Float[Array, "states features"]
    variances: Float[Array, "states features"]

    def expand(self, x: Observations) -> Expansion:
        precisions = 1 / self.variances
        centre = _centre(self.means, precisions)
        offsets, size = self.means - centre[None], x.shape[1]
        distances = (offsets**2 * precisions).sum(1, keepdims=True)
        constants = -0.5 * (distances + (jnp.log(self.variances) + LOG_TAU).sum(1, keepdims=True))
        parts = offsets * precisions, -0.5 * precisions, constants

        def from_sums(sums: Array) -> Moments:
            count = jnp.broadcast_to(sums[:, -1:], offsets.shape)
            return Moments(count, sums[:, :size], sums[:, size:-1]).about(offsets)

        _, columns = residuals(x.T, centre[:, None])
        terms = jnp.concatenate([columns, columns**2, jnp.ones_like(columns[:1])])
        coefficients, statistics = jnp.concatenate(parts, 1), partial(checked_moments, from_sums)
        return Expansion(terms, coefficients, _cancellation(distances, x), statistics, self)

    def weights(self) -> tuple[Array, Array]:
        """The factor on each feature's squared difference in the log-density, and its constant."""
        return -0.5 / self.variances, -0.5 * (jnp.log(self.variances) + LOG_TAU)

    def exact_table(self, x: Observations) -> Table:
        def of_feature(x: Array, mean: Array, factor: Array, constant: Array) -> Array:
            present, difference = residuals(x, mean)
            return jnp.where(present, constant, 0) + factor * difference**2

        parts = self.means, *self.weights()
        columns = x.T[:, None], *(stored(part.T)[..., None] for part in parts)
        return stored(sum_terms(of_feature, 0, *columns)).T

    def exact_moments(self, x: Observations, weights: Table, known: Known = None) -> Moments:
        # The observations in a few runs, to be added up side by side before any reduction.
        size = -(-len(x) // (8 * _RUNS)) * 8
        runs = split_rows(x, size).swapaxes(1, 2)
        weights = pad_axis(weights.T, len(runs) * size, 1).reshape(-1, len(runs), 1, size)

        def of_state(mean: Array, weights: Array) -> Moments:
            def total(power: int) -> Array:
                def term(x: Array, weights: Array) -> Array:
                    present, difference = residuals(x, mean[:, None])
                    return weights * (difference**power if power else present.astype(x.dtype))

                return sum_terms(term, 0, runs, weights).sum(-1)

            return Moments(*map(total, range(3)))

        return moments_by_state(of_state, known, self.means, weights)

    def table(self, x: Observations) -> Table:
        """The log-densities. For a few features the differences are quicker than a product."""
        if x.shape[1] > 4:
            return _by_product(self, x)
        # Not so their derivative, which needs a reduction for each feature.
        return differentiated_as(_by_product, DiagonalGaussians.exact_table)(self, x)

    def moments(self, x: Observations, weights: Table) -> Moments:
        """The statistics."""
        return statistics_by_product(
            self.expand(x), weights, partial(self.exact_moments, x, weights)
        )

    def peaks(self) -> Float[Array, " states"]:
        """The log-density at each mean."""
        return self.weights()[1].sum(1)

    def draw(self, noise: Observations, states: Array) -> Observations:
        """Observations from the given states, made of standard normal `noise`."""
        return self.means[states] + jnp.sqrt(self.variances)[states] * noise


class TiedDiagonalGaussians(DiagonalGaussians):
    """The same with equal variances in all states, so that one term serves for all the squares."""

    def table(self, x: Observations) -> Table:
        centre, unit = lax.stop_gradient(self.means.mean(0)), lax.rsqrt(self.variances[0])[:, None]
        offsets = (self.means - centre[None]) * unit.T
        columns = residuals(x.T, centre[:, None])[1] * unit
        distances, ones = (offsets**2).sum(-1)[:, None], jnp.ones_like(columns[:1])
        terms = jnp.vstack([columns, (columns**2).sum(0)[None], ones])
        parts = offsets, jnp.full_like(distances, -0.5), self.peaks()[:, None] - distances / 2
        short = self.expand(x)._replace(terms=terms, coefficients=jnp.hstack(parts))
        return table_by_product(short, partial(self.exact_table, x))


def marginal(covariance: Array, present: Array) -> Array:
    """The covariance of the present features, with the identity in place of the others."""
    identity = jnp.eye(len(covariance), dtype=covariance.dtype)
    return jnp.where(outer(present, present), covariance, identity)


class FullGaussians(NamedTuple):
    """Gaussians with full covariances."""

    means: Float[Array, "states features"]
    covariances: Float[Array, "states features features"]

    def expand(self, x: Observations) -> Expansion:
        whiteners, log_determinants = whiten(self.covariances)
        precisions = einsum("kji,kjl->kil", whiteners, whiteners)
        centre = _centre(self.means, jnp.diagonal(precisions, axis1=1, axis2=2))
        offsets, size = self.means - centre[None], x.shape[1]
        slopes = einsum("kij,kj->ki", precisions, offsets)
        constants = -0.5 * ((slopes * offsets).sum(1) + log_determinants + size * LOG_TAU)
        # One quadratic form in [x, 1], of which the upper triangle is enough.
        rows, columns = np.triu_indices(size + 1)
        upper = jnp.concatenate(
            [as_diagonal(diagonal(precisions)) / 2 - precisions, slopes[..., None]], 2
        )
        coefficients = jnp.hstack([upper[:, rows[:-1], columns[:-1]], constants[:, None]])
        places = np.zeros((size + 1, size + 1), int)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        reach = jnp.sqrt(offsets**2 + jnp.diagonal(self.covariances, axis1=1, axis2=2))
        cancellation = (jnp.abs(precisions) * outer(reach, reach)).sum((1, 2))

        def from_sums(sums: Array) -> Moments:
            sums = sums[:, places]
            return Moments(sums[:, -1, -1:], sums[:, -1, :-1], sums[:, :-1, :-1]).about(offsets)

        gaps = stored(pad_axis(residuals(x.T, centre[:, None])[1], size + 1, fill=1))
        terms = jnp.vstack([gaps[row : row + 1] * gaps[row:] for row in range(size + 1)])
        return Expansion(
            terms, coefficients, _cancellation(cancellation, x), partial(checked_moments, from_sums)
        )

    def exact_table(self, x: Observations) -> Table:
        columns = x.T

        def whole(mean: Array, whitener: Array, log_determinant: Array) -> Array:
            squares = einsum("ij,jn->in", whitener, columns - mean[:, None]) ** 2
            distances = sum(squares) if len(mean) <= 32 else squares.sum(0)
            return -0.5 * (distances + log_determinant + len(mean) * LOG_TAU)

        def gappy(mean: Array, covariance: Array, x: Observations) -> Array:
            present, difference = residuals(x, mean[None])
            whiteners, log_determinants = whiten(marginal(covariance, present))
            white = einsum("nij,nj->ni", whiteners, difference)
            return -0.5 * (
                (white**2).sum(1) + log_determinants + present.sum(1, dtype=x.dtype) * LOG_TAU
            )

        return shortcut(
            none_missing(x),
            lambda: map_states(whole, self.means, *whiten(self.covariances)),
            lambda: lax.map(
                lambda own: _in_pieces(partial(gappy, *own), x).ravel()[: len(x)], self
            ),
        ).T

    def exact_moments(self, x: Observations, weights: Table, known: Known = None) -> Moments:
        columns = pad_axis(x.T, x.shape[1] + 1, fill=1)

        def sums(differences: Array, weights: Array) -> Moments:
            """With a last row of ones, one product holds all three sums."""
            every = einsum("in,jn->ij", differences * weights[None], differences)
            return Moments(every[-1, -1:], every[-1, :-1], every[:-1, :-1])

        def whole(mean: Array, weights: Array) -> Moments:
            return sums(columns - pad_axis(mean, len(columns))[:, None], weights)

        def gappy(mean: Array, covariance: Array, x: Observations, weights: Array) -> Moments:
            """Missing features enter by their mean and covariance given the present ones."""
            present, difference = residuals(x, mean[None])
            whiteners, _ = whiten(marginal(covariance, present))
            gains = einsum("nij,njk->nik", whiteners, jnp.where(present[..., None], covariance, 0))
            expected = einsum("nik,nij,nj->nk", gains, whiteners, difference)
            spread = covariance[None] - einsum("nij,nik->njk", gains, gains)
            spread = einsum("n,nij->ij", weights, jnp.where(outer(~present, ~present), spread, 0))
            count, first, second = sums(
                pad_axis(jnp.where(present, difference, expected).T, len(columns), fill=1), weights
            )
            return Moments(count, first, second + spread)

        def of_gappy(state: tuple[Array, Array, Array]) -> Moments:
            pieces = _in_pieces(partial(gappy, *state[:2]), x, state[2])
            return Moments(*(part.sum(0) for part in pieces))

        return shortcut(
            none_missing(x),
            lambda: moments_by_state(whole, known, self.means, weights.T),
            lambda: lax.map(of_gappy, (*self, weights.T)),
        )

    def _expansion_pays(self) -> bool:
        """Writing an observation's D² / 2 terms pays only if several states share them."""
        return len(self.means) >= max(self.means.shape[1] // 2, 2)

    def table(self, x: Observations) -> Table:
        """The log-densities."""
        if not self._expansion_pays():
            return self.exact_table(x)
        # The rounding of the product's coefficients is the same at every step, and would add up
        # in a long gradient.
        return differentiated_as(FullGaussians.exact_table, _by_product)(self, x)

    def moments(self, x: Observations, weights: Table) -> Moments:
        """The statistics."""
        exact = partial(self.exact_moments, x, weights)
        return (
            statistics_by_product(self.expand(x), weights, exact)
            if self._expansion_pays()
            else exact()
        )

    def peaks(self) -> Float[Array, " states"]:
        """The log-density at each mean."""
        return -0.5 * (whiten(self.covariances)[1] + self.means.shape[1] * LOG_TAU)

    def draw(self, noise: Observations, states: Array) -> Observations:
        """Observations from the given states, made of standard normal `noise`."""
        return self.means[states] + einsum("nij,nj->ni", cholesky(self.covariances)[states], noise)


type Gaussians = DiagonalGaussians | FullGaussians


def _in_pieces(function: Callable[..., PyTree], *rows: Array) -> PyTree:
    """Map over runs of rows so short that a D x D matrix for each is no larger than the data."""
    size = even_size(len(rows[0]), max(len(rows[0]) // rows[0].shape[1], 64))
    return lax.map(
        jax.checkpoint(lambda piece: function(*piece)), [split_rows(v, size) for v in rows]
    )


def _by_product(gaussians: Gaussians, x: Observations) -> Table:
    return table_by_product(gaussians.expand(x), partial(gaussians.exact_table, x))


def gaps_of(x: Observations) -> Observations:
    """Zeros, missing wherever `x` is."""
    return jnp.where(jnp.isnan(x), jnp.nan, jnp.zeros_like(x))


def with_distances[T](
    gaussians: Gaussians, x: Observations, use: Callable[[Array, Array, Array], T]
) -> T:
    """`use(distances, peaks, sizes)`, each over only the features that are present.

    They are the squared Mahalanobis distances `(K, N)`, the log-densities at the means and the
    numbers of features. With nothing missing, one column of the last two stands for all N.
    """

    def given(gaussians: Gaussians, peaks: Array, sizes: Array) -> T:
        distances = 2 * (peaks - gaussians.table(x).T)
        return use(jnp.where(distances < 0, 0, distances), peaks, sizes)

    def whole(gaussians: Gaussians) -> T:
        return given(gaussians, gaussians.peaks()[:, None], jnp.full(1, x.shape[1]))

    def gappy() -> T:
        centred = gaussians._replace(means=jnp.zeros_like(gaussians.means))
        return given(gaussians, centred.exact_table(gaps_of(x)).T, (~jnp.isnan(x)).sum(1))

    return shortcut(none_missing(x), whole, gappy, gaussians)

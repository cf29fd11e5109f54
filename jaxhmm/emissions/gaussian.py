"""Gaussian emissions."""

import functools
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Positive, PositiveDefinite, Real
from ..example import as_rows
from ..linalg import cholesky, eigh, whiten
from ..numerics import NEGLIGIBLE, as_float, einsum, safe_divide
from ..parameters import replace
from ..rules import Rules
from ..strategy import in_every_lane, shortcut
from .base import Emission, Expansion, Inputs, Observations, Table
from .floors import variance_floor
from .moments import Correlated, Independent, Moments, outer

type CovarianceType = Literal["diag", "full", "spherical", "tied"]


class Gaussian(Emission):
    """A multivariate normal in each state. Missing features are marginalised out.

    Args:
        means: `(K, D)`, or `(K,)` for one feature.
        covariances: Variances `(K, D)` for "diag" and `(K,)` for "spherical"; matrices
            `(K, D, D)` for "full" and `(D, D)` for "tied". Tied matrices `(G, D, D)` each serve
            a run of K / G states.
        covariance_type: Which of those is meant.
    """

    means: Float[Array, "states features"]
    covariances: Array
    covariance_type: str = eqx.field(static=True)

    handles_missing: ClassVar[bool] = True
    has_zeros: ClassVar[bool] = False

    def __init__(
        self, means: Any, covariances: Any, covariance_type: CovarianceType = "diag"
    ) -> None:
        means, covariances = as_float(means), as_float(covariances)
        if means.ndim == 1:
            means = means[:, None]
            covariances = (
                covariances[:, None]
                if covariance_type == "diag" and covariances.ndim == 1
                else covariances
            )
        if means.ndim != 2:
            raise ValueError(f"Gaussian: expected `means` of shape (K, D), but got {means.shape}.")
        expected = _covariance_shape(covariance_type, *means.shape)
        grouped = covariance_type == "tied" and covariances.shape[1:] == expected
        if covariances.shape != expected and not (grouped and len(means) % len(covariances) == 0):
            raise ValueError(
                f"Gaussian: with means of shape {means.shape} and covariance_type="
                f"{covariance_type!r}, expected `covariances` of shape {expected}, but got "
                f"{covariances.shape}."
            )
        self.means, self.covariances, self.covariance_type = means, covariances, covariance_type

    @classmethod
    def broad(
        cls,
        x: np.ndarray,
        num_states: int,
        inputs: np.ndarray | None,
        covariance_type: CovarianceType = "diag",
    ) -> Self:
        sample = np.ma.masked_invalid(x[:: len(x) // 4096 | 1].astype(np.float64))
        variances = np.maximum(sample.var(0).filled(1), variance_floor(x))
        shape = _covariance_shape(covariance_type, num_states, x.shape[1])
        one = {"diag": variances, "spherical": variances.mean()}.get(
            covariance_type, np.diag(variances)
        )
        means = np.tile(sample.mean(0).filled(0), (num_states, 1))
        return cls(
            means.astype(x.dtype), np.broadcast_to(one, shape).astype(x.dtype), covariance_type
        )

    @property
    def correlated(self) -> bool:
        """Whether the covariances are matrices."""
        return self.covariance_type in ("full", "tied")

    def constraints(self) -> dict[str, Constraint | None]:
        return {
            "means": Real(self._deviations),
            "covariances": PositiveDefinite() if self.correlated else Positive(),
        }

    def _by_state(self) -> Independent | Correlated:
        """Each state's own variances or covariance matrix."""
        states, size = self.means.shape
        if not self.correlated:
            variances = jnp.broadcast_to(self.covariances.reshape(states, -1), (states, size))
            return Independent(self.means, variances)
        matrices = self.covariances.reshape(-1, size, size)
        return Correlated(self.means, jnp.repeat(matrices, states // len(matrices), 0))

    def _deviations(self) -> Float[Array, "states features"]:
        """Each state's standard deviations; for a stack of models, all their states in turn."""
        means, variances = as_rows(self.means), self.covariances
        variances = jnp.diagonal(variances, axis1=-2, axis2=-1) if self.correlated else variances
        rows = as_rows(variances[..., None] if self.covariance_type == "spherical" else variances)
        return jnp.broadcast_to(jnp.sqrt(rows).repeat(len(means) // len(rows), 0), means.shape)

    def expand(self, x: Observations) -> Expansion:
        return self._by_state().expand(x)

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        gaussians = self._by_state()
        if gaussians.expansion_pays(for_statistics=False):
            return _by_product(gaussians, x)
        return gaussians.log_density(x) if self.correlated else _by_difference(gaussians, x)

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Moments:
        gaussians, weights = (
            self._by_state(),
            weights.astype(jnp.result_type(x, weights, self.means)),
        )
        if not gaussians.expansion_pays(for_statistics=True):
            return gaussians.statistics(x, weights)
        expansion = gaussians.expand(x)
        fast, survived = expansion.statistics(einsum("kn,fn->kf", weights.T, expansion.terms))
        sound = in_every_lane(expansion.sound & survived)
        exact = functools.partial(gaussians.statistics, x, weights, (sound, fast))
        return shortcut(sound, lambda: fast, exact)

    def _prior_moments(self, rules: Rules) -> tuple[Moments, Array]:
        """The prior as pseudo-observations, and how many of them count towards the covariance."""
        prior, reference = rules.prior, rules.prior.emission
        if (
            not isinstance(reference, Gaussian)
            or reference.correlated != self.correlated
            or reference.num_features != self.num_features
            or reference.num_states not in (1, self.num_states)
        ):
            raise ValueError(
                f"The prior's `emission` must be a {self.covariance_type!r} Gaussian with "
                f"{self.num_features} features and 1 or {self.num_states} states, not {reference}."
            )
        means, spreads = reference._by_state()
        gaps = means - self.means
        squares = outer(gaps, gaps) if self.correlated else gaps**2
        second = prior.mean_strength * squares + prior.covariance_strength * spreads
        pseudo = Moments(prior.mean_strength, prior.mean_strength * gaps, second)
        return pseudo, prior.covariance_strength

    def update(self, statistics: Moments, rules: Rules) -> Self:
        moments, count = statistics, statistics.count
        if rules.prior.emission is not None:
            pseudo, extra = self._prior_moments(rules)
            moments, count = Moments(*map(jnp.add, statistics, pseudo)), count + extra
        moves = (moments.count > NEGLIGIBLE) & (not rules.is_frozen("means"))
        shift = jnp.where(moves, safe_divide(moments.first, moments.count), 0)
        # A long move is subtracted from the sums, and its rounding must not pass for a tight fit.
        doubt = 4 * jnp.finfo(shift.dtype).eps * moments.count * shift**2
        doubt = (
            doubt[..., None] * jnp.eye(shift.shape[1], dtype=shift.dtype)
            if self.correlated
            else doubt
        )
        covariances = self._estimate_covariances(
            moments.about(shift).second + doubt, count, rules.floor
        )
        return replace(self, means=self.means + shift, covariances=covariances)

    def _estimate_covariances(self, scatter: Array, count: Array, floor: Any) -> Array:
        if self.covariance_type == "spherical":
            scatter, count, floor = scatter.sum(1), count.sum(1), floor.min()
        if not self.correlated:
            estimate = jnp.maximum(safe_divide(scatter, count), floor)
            return jnp.where(count > NEGLIGIBLE, estimate, self.covariances)
        previous = self.covariances.reshape(-1, *scatter.shape[1:])
        scatter = scatter.reshape(len(previous), -1, *scatter.shape[1:]).sum(1)
        count = count.reshape(len(previous), -1).sum(1)[:, None, None]
        estimate = floor_covariances(safe_divide(scatter, count), previous, floor)
        return jnp.where(count > NEGLIGIBLE, estimate, previous).reshape(self.covariances.shape)

    def rebase(self, statistics: Moments, updated: Self) -> Moments:
        return statistics.about(updated.means - self.means)

    def floored(self, floor: Any) -> Self:
        spreads = self._by_state()[1]
        count = jnp.ones_like(self.means[:, :1] if self.correlated else self.means)
        # Nothing is likelier than a matrix itself, so one that is too narrow must not be on offer.
        narrowest = replace(self, covariances=self.covariances * 0)
        return replace(self, covariances=narrowest._estimate_covariances(spreads, count, floor))

    def log_prior(self, rules: Rules) -> Float[Array, ""] | float:
        if rules.prior.emission is None:
            return 0.0
        pseudo, count = self._prior_moments(rules)
        spreads = self._by_state()[1]
        if self.correlated:
            return -0.5 * _misfit(spreads, pseudo.second, count).sum()
        return -0.5 * (count * jnp.log(spreads) + pseudo.second / spreads).sum()

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        return self.means

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        means, spreads = self._by_state()
        noise = jax.random.normal(key, (len(states), self.num_features), means.dtype)
        if self.correlated:
            return means[states] + einsum("nij,nj->ni", cholesky(spreads)[states], noise)
        return means[states] + jnp.sqrt(spreads)[states] * noise

    def take(self, states: Int[Array, " chosen"]) -> Self:
        if self.covariance_type != "tied":
            return super().take(states)
        chosen = replace(self, means=jnp.asarray(self.means)[states])
        if self.covariances.ndim == 2:
            return chosen
        return replace(chosen, covariances=self._by_state()[1][states])


def as_gaussian(means: Array, covariances: Array, covariance_type: str) -> Gaussian:
    """A view of another family's parameters, which may be stacked, so nothing is checked."""
    fields = {"means": means, "covariances": covariances, "covariance_type": covariance_type}
    return replace(object.__new__(Gaussian), **fields)


def _by_product(gaussians: Independent | Correlated, x: Observations) -> Table:
    """The log-densities as one product, unless that would cancel."""
    expansion = gaussians.expand(x)
    return shortcut(
        expansion.accurate,
        lambda coefficients: einsum("kf,fn->kn", coefficients, expansion.terms),
        lambda: gaussians.log_density(x).T,
        expansion.coefficients,
    ).T


@jax.custom_jvp
def _by_difference(gaussians: Independent, x: Observations) -> Table:
    """Quicker for a few features. Not so its derivative, which needs a reduction for each."""
    return gaussians.log_density(x)


_by_difference.defjvp(functools.partial(jax.jvp, _by_product))


def _covariance_shape(covariance_type: str, states: int, size: int) -> tuple[int, ...]:
    shapes = {
        "diag": (states, size),
        "full": (states, size, size),
        "spherical": (states,),
        "tied": (size, size),
    }
    if covariance_type not in shapes:
        raise ValueError(
            f"`covariance_type` must be one of {list(shapes)}, not {covariance_type!r}."
        )
    return shapes[covariance_type]


def _misfit(covariances: Array, scatter: Array, count: Any) -> Array:
    """Twice the negative log-likelihood of `count` observations with this scatter."""
    whiteners, log_determinants = whiten(covariances)
    return count * log_determinants + einsum("kij,kjl,kil->k", whiteners, scatter, whiteners)


def floor_covariances(estimate: Array, previous: Array, floor: Any) -> Array:
    """The likeliest matrices `(K, D, D)` that are nowhere narrower than the floor.

    Clipping eigenvalues, in units of the floor, solves that exactly, so EM stays monotone. The
    floor is raised where a matrix would otherwise round to a singular one; as that part moves
    between iterations, the previous matrix stays if it is the likelier.
    """
    estimate = (estimate + estimate.swapaxes(1, 2)) / 2
    rounding = 32 * estimate.shape[1] * jnp.finfo(estimate.dtype).eps
    scales = jnp.sqrt(jnp.maximum(floor, rounding * jnp.diagonal(estimate, axis1=1, axis2=2)))
    values, vectors = eigh(estimate / outer(scales, scales))
    # Adding only what is missing leaves a matrix that needs no clipping exactly as it was.
    missing = einsum("kij,kj,klj->kil", vectors, jnp.maximum(1 - values, 0), vectors)
    clipped = estimate + (missing + missing.swapaxes(1, 2)) / 2 * outer(scales, scales)
    misfits = _misfit(jnp.concatenate([previous, clipped]), jnp.tile(estimate, (2, 1, 1)), 1)
    stays = (
        (values[:, 0] < 1)
        & (misfits[: len(previous)] < misfits[len(previous) :])
        & (jnp.diagonal(previous, axis1=1, axis2=2) >= floor).all(1)
    )
    return jnp.where(stays[:, None, None], previous, clipped)

"""Gaussian emissions."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Real
from ..core.priors import Regulariser
from ..kernels.arithmetic import NEGLIGIBLE, safe_divide
from ..kernels.arrays import as_diagonal, as_float, as_rows, outer
from ..kernels.expansions import Expansion, Observations, Table
from ..kernels.gaussians import Gaussians
from ..kernels.moments import Moments
from ..kernels.trees import replace
from .base import Emission, Inputs
from .covariances import Covariance, CovarianceType, covariance_structure
from .floors import misfit, variance_floor


class Gaussian(Emission):
    """A multivariate normal in each state. Missing features are marginalised out.

    Args:
        means: `(K, D)`, or `(K,)` for one feature.
        covariances: Variances `(K, D)` for "diag" and `(K,)` for "spherical"; matrices
            `(K, D, D)` for "full". All states share variances `(D,)` for "tied-diag" and a matrix
            `(D, D)` for "tied", where matrices `(G, D, D)` each serve a run of K / G states.
            "low-rank" takes `(K, D, 1 + R)`: each feature's noise variance and then its loadings
            on R factors. In `from_data`, `rank` sets R.
        covariance_type: Which of those is meant.
    """

    means: Float[Array, "states features"]
    covariances: Array
    covariance_type: CovarianceType = eqx.field(static=True)

    handles_missing: ClassVar[bool] = True
    selectable: ClassVar[bool] = True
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
        expected = covariance_structure(covariance_type).shape(
            *means.shape, given=covariances.shape
        )
        if covariances.shape != expected:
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
        rank: int = 1,
    ) -> Self:
        sample = np.ma.masked_invalid(x[:: len(x) // 4096 | 1].astype(np.float64))
        variances = np.maximum(sample.var(0).filled(1), variance_floor(x))
        covariances = covariance_structure(covariance_type).from_variances(
            variances, num_states, rank
        )
        means = np.tile(sample.mean(0).filled(0), (num_states, 1))
        return cls(means.astype(x.dtype), covariances.astype(x.dtype), covariance_type)

    @property
    def structure(self) -> Covariance:
        return covariance_structure(self.covariance_type)

    @property
    def correlated(self) -> bool:
        """Whether the covariances are matrices."""
        return self.structure.correlated

    @property
    def by_state(self) -> Gaussians:
        """The means, and each state's own variances `(K, D)` or matrix `(K, D, D)`."""
        return self.structure.gaussians(self.means, self.covariances)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"means": Real(self._deviations), "covariances": self.structure.constraint()}

    def _deviations(self) -> Float[Array, "states features"]:
        """Each state's standard deviations; for a stack of models, all their states in turn."""
        means, rows = as_rows(self.means), self.structure.variances(self.covariances)
        return jnp.broadcast_to(jnp.sqrt(rows).repeat(len(means) // len(rows), 0), means.shape)

    def expand(self, x: Observations) -> Expansion:
        return self.by_state.expand(x)

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        return self.by_state.table(x)

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Moments:
        return self.by_state.moments(x, weights.astype(jnp.result_type(x, weights, self.means)))

    def _prior_moments(self, regulariser: Regulariser) -> tuple[Moments, Array]:
        """The prior as pseudo-observations, and how many of them count towards the covariance."""
        prior, reference = regulariser.prior, regulariser.prior.emission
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
        means, spreads = reference.by_state
        gaps = means - self.means
        squares = outer(gaps, gaps) if self.correlated else gaps**2
        second = prior.mean_strength * squares + prior.covariance_strength * spreads
        pseudo = Moments(prior.mean_strength, prior.mean_strength * gaps, second)
        return pseudo, prior.covariance_strength

    def update(self, statistics: Moments, regulariser: Regulariser) -> Self:
        moments, count = statistics, statistics.count
        if regulariser.prior.emission is not None:
            pseudo, extra = self._prior_moments(regulariser)
            moments, count = Moments(*map(jnp.add, statistics, pseudo)), count + extra
        moves = (moments.count > NEGLIGIBLE) & (not regulariser.is_frozen("means"))
        shift = jnp.where(moves, safe_divide(moments.first, moments.count), 0)
        # A long move is subtracted from the sums, and its rounding must not pass for a tight fit.
        doubt = 4 * jnp.finfo(shift.dtype).eps * moments.count * shift**2
        scatter = moments.about(shift).second + (as_diagonal(doubt) if self.correlated else doubt)
        covariances = self.structure.estimate(scatter, count, self.covariances, regulariser.floor)
        return replace(self, means=self.means + shift, covariances=covariances)

    def rebase(self, statistics: Moments, updated: Self) -> Moments:
        return statistics.about(updated.means - self.means)

    def floored(self, floor: Any) -> Self:
        return replace(self, covariances=self.structure.floored(self.covariances, floor))

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""] | float:
        if regulariser.prior.emission is None:
            return 0.0
        pseudo, count = self._prior_moments(regulariser)
        spreads = self.by_state[1]
        if self.correlated:
            return -0.5 * misfit(spreads, pseudo.second, count).sum()
        return -0.5 * (count * jnp.log(spreads) + pseudo.second / spreads).sum()

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        return self.means

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        noise = jax.random.normal(key, (len(states), self.num_features), self.means.dtype)
        return self.by_state.draw(noise, states)

    def take(self, states: Int[Array, " chosen"]) -> Self:
        covariances = self.structure.take(self.covariances, states, self.num_states)
        return replace(self, means=jnp.asarray(self.means)[states], covariances=covariances)


def as_gaussian(means: Array, covariances: Array, covariance_type: str) -> Gaussian:
    """A view of another family's parameters, which may be stacked, so nothing is checked."""
    fields = {"means": means, "covariances": covariances, "covariance_type": covariance_type}
    return replace(object.__new__(Gaussian), **fields)

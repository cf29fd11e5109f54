"""Student's t emissions: Gaussians with heavy tails."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Positive
from ..core.priors import Regulariser
from ..kernels.arithmetic import NEGLIGIBLE, safe_divide
from ..kernels.arrays import as_float
from ..kernels.expansions import Observations, Table
from ..kernels.features import combine
from ..kernels.gaussians import gaps_of, with_distances
from ..kernels.moments import Moments
from ..kernels.special import deviance, find_root, gamma_height, slope
from ..kernels.trees import array_module, replace
from .base import Emission, Inputs
from .covariances import CovarianceType
from .gaussian import Gaussian, as_gaussian

_DOF_RANGE = 0.5, 1e4


class StudentT(Emission):
    """A multivariate t: a Gaussian whose covariance each observation divides by a gamma variable.

    In `from_data`, `dof` sets where the degrees of freedom start. EM keeps them from 0.5 to 10,000.

    Args:
        means: `(K, D)`, or `(K,)` for one feature.
        squared_scales: The covariances of that Gaussian, shaped as for `Gaussian`.
        dof: The degrees of freedom: `(K,)`, or one number for each state to start from.
        covariance_type: As for `Gaussian`.
    """

    means: Float[Array, "states features"]
    squared_scales: Array
    dof: Float[Array, " states"]
    covariance_type: CovarianceType = eqx.field(static=True)

    handles_missing: ClassVar[bool] = True
    selectable: ClassVar[bool] = True
    has_zeros: ClassVar[bool] = False

    def __init__(
        self, means: Any, squared_scales: Any, dof: Any, covariance_type: CovarianceType = "diag"
    ) -> None:
        gaussian = Gaussian(means, squared_scales, covariance_type)
        self.means, self.squared_scales = gaussian.means, gaussian.covariances
        self.covariance_type, size = covariance_type, gaussian.num_states
        if np.shape(dof) not in ((), (size,)):
            raise ValueError(f"StudentT: expected `dof` of shape ({size},), not {np.shape(dof)}.")
        self.dof = as_float(array_module(dof).full(size, dof, self.means.dtype))

    @classmethod
    def broad(
        cls,
        x: np.ndarray,
        num_states: int,
        inputs: Any,
        dof: float = 5.0,
        **covariance: Any,
    ) -> Self:
        # A few outliers would otherwise set the scale.
        sample = x[:: len(x) // 4096 | 1]
        sample = np.where(np.isnan(sample).all(0), 0, sample)
        bounds = np.nanquantile(sample, [0.02, 0.98], 0).astype(x.dtype)
        gaussian = Gaussian.broad(sample.clip(*bounds), num_states, None, **covariance)
        return cls(gaussian.means, gaussian.covariances, dof, gaussian.covariance_type)

    def _gaussian(self, means: Array) -> Gaussian:
        return as_gaussian(means, self.squared_scales, self.covariance_type)

    def constraints(self) -> dict[str, Constraint | None]:
        means, scales = self._gaussian(self.means).constraints().values()
        return {"means": means, "squared_scales": scales, "dof": Positive()}

    def _shapes(self) -> Float[Array, "states sizes"]:
        """The gamma variable's posterior shape, for each number of features that are present."""
        return (
            self.dof[:, None] + np.arange(self.num_features + 1, dtype=self.dof.dtype)[None]
        ) / 2

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        shapes, heights = self._shapes(), gamma_height(self._shapes())
        constants = deviance(shapes, shapes[:, :1]) + heights[:, :1] - heights

        def density(distances: Array, peaks: Array, sizes: Array) -> Array:
            stretch = jnp.log1p(distances * (1 / self.dof[:, None]))
            return peaks + constants[:, sizes] - shapes[:, sizes] * stretch

        return with_distances(self._gaussian(self.means).by_state, x, density).T

    def precisions(self, x: Observations) -> Float[Array, "states observations"]:
        """The gamma variable's posterior mean: how much each observation counts in each state."""

        def expected(distances: Array, peaks: Array, sizes: Array) -> Array:
            return 2 * self._shapes()[:, sizes] / (self.dof[:, None] + distances)

        found = with_distances(self._gaussian(self.means).by_state, x, expected)
        return jnp.maximum(found, jnp.finfo(found.dtype).tiny)

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> tuple:
        """Moments weighted by the gamma variable, the rest of the scatter, and its deviance."""
        precisions, sizes = self.precisions(x), (~jnp.isnan(x.T)).sum(0)
        chosen = jax.nn.one_hot(sizes, x.shape[1] + 1, dtype=x.dtype, axis=0)
        slopes = combine([slope(gamma_height, self._shapes())], [chosen])
        spread = deviance(jnp.ones((), precisions.dtype), precisions) + slopes
        # The uncertainty about a missing feature counts in full, whatever the row's precision.
        centred, scaled = self._gaussian(jnp.zeros_like(self.means)), weights.T * precisions
        return (
            self._gaussian(self.means).statistics(x, scaled.T),
            centred.statistics(gaps_of(x), (weights.T - scaled).T),
            weights.T.sum(1),
            (weights.T * spread).sum(1),
        )

    def update(self, statistics: tuple, regulariser: Regulariser) -> Self:
        weighted, rest, count, spread = statistics
        moves = (weighted.count > NEGLIGIBLE) & (not regulariser.is_frozen("means"))
        shift = jnp.where(moves, safe_divide(weighted.first, weighted.count), 0)
        scatter = weighted.about(shift).second + rest.second
        moments = Moments(weighted.count + rest.count, jnp.zeros_like(shift), scatter)
        gaussian = self._gaussian(self.means + shift).update(moments, regulariser)
        spread = safe_divide(spread, count)
        dof = find_root(lambda dof: slope(gamma_height, dof / 2) - spread, *_DOF_RANGE, spread)
        dof = jnp.where(count > NEGLIGIBLE, dof, self.dof)
        return replace(self, means=gaussian.means, squared_scales=gaussian.covariances, dof=dof)

    def floored(self, floor: Any) -> Self:
        return replace(self, squared_scales=self._gaussian(self.means).floored(floor).covariances)

    def rebase(self, statistics: tuple, updated: Self) -> tuple:
        return statistics[0].about(updated.means - self.means), *statistics[1:]

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        """The centres, which are the means if `dof` is above 1."""
        return self.means

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        key, gamma_key = jax.random.split(key)
        shapes = self.dof[states, None] / 2
        precisions = jax.random.gamma(gamma_key, shapes, dtype=shapes.dtype) / shapes
        noise = self._gaussian(jnp.zeros_like(self.means)).sample(key, states)
        return self.means[states] + noise / jnp.sqrt(precisions + jnp.finfo(shapes.dtype).tiny)

    def take(self, states: Int[Array, " chosen"]) -> Self:
        gaussian, dof = self._gaussian(self.means).take(states), jnp.asarray(self.dof)[states]
        return replace(self, means=gaussian.means, squared_scales=gaussian.covariances, dof=dof)

"""Student's t emissions: Gaussians with heavy tails."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Positive
from ..numerics import NEGLIGIBLE, as_float, is_concrete, safe_divide
from ..parameters import replace
from ..rules import Rules
from ..strategy import missing, none_missing, shortcut
from .base import Emission, Inputs, Observations, Table
from .gaussian import CovarianceType, Gaussian, as_gaussian
from .independent import combine
from .moments import Moments
from .special import deviance, find_root, gamma_height, slope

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
    covariance_type: str = eqx.field(static=True)

    handles_missing: ClassVar[bool] = True
    has_zeros: ClassVar[bool] = False

    def __init__(
        self, means: Any, squared_scales: Any, dof: Any, covariance_type: CovarianceType = "diag"
    ) -> None:
        gaussian = Gaussian(means, squared_scales, covariance_type)
        self.means, self.squared_scales = gaussian.means, gaussian.covariances
        self.covariance_type, size = covariance_type, gaussian.num_states
        if np.shape(dof) not in ((), (size,)):
            raise ValueError(f"StudentT: expected `dof` of shape ({size},), not {np.shape(dof)}.")
        self.dof = as_float((np if is_concrete(dof) else jnp).full(size, dof, self.means.dtype))

    @classmethod
    def broad(
        cls,
        x: np.ndarray,
        num_states: int,
        inputs: Any,
        covariance_type: CovarianceType = "diag",
        dof: float = 5.0,
    ) -> Self:
        # A few outliers would otherwise set the scale.
        sample = x[:: len(x) // 4096 | 1]
        sample = np.where(np.isnan(sample).all(0), 0, sample)
        bounds = np.nanquantile(sample, [0.02, 0.98], 0).astype(x.dtype)
        gaussian = Gaussian.broad(sample.clip(*bounds), num_states, None, covariance_type)
        return cls(gaussian.means, gaussian.covariances, dof, covariance_type)

    def _gaussian(self, means: Array) -> Gaussian:
        return as_gaussian(means, self.squared_scales, self.covariance_type)

    def constraints(self) -> dict[str, Constraint | None]:
        means, scales = self._gaussian(self.means).constraints().values()
        return {"means": means, "squared_scales": scales, "dof": Positive()}

    def _distances(self, x: Observations) -> tuple[Array, Array]:
        """Squared Mahalanobis distances, and the Gaussian's log-density at its mean, `(K, N)`."""
        centred = self._gaussian(jnp.zeros_like(self.means))
        peaks = shortcut(
            none_missing(x),
            lambda: jnp.repeat(centred.log_density(jnp.zeros_like(x[:1])).T, len(x), 1),
            lambda: centred.log_density(_gaps(x)).T,
        )
        distances = 2 * (peaks - self._gaussian(self.means).log_density(x).T)
        return jnp.where(distances < 0, 0, distances), peaks

    def _of_shapes(
        self, function: Callable[[Array], Array], x: Observations
    ) -> tuple[Array, Array]:
        """The gamma variable's posterior shapes `(K, N)`, and a costly `function` of them.

        They depend only on how many features are present, so there are few different ones.
        """
        sizes, possible = (~missing(x.T)).sum(0), np.arange(x.shape[1] + 1, dtype=x.dtype)
        values = function((self.dof[:, None] + possible) / 2)
        picked = combine([values], [(possible[:, None] == sizes).astype(x.dtype)])
        return (self.dof[:, None] + sizes) / 2, picked

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        def normaliser(shapes: Array) -> Array:
            heights = gamma_height(shapes)
            return deviance(shapes, shapes[:, :1]) + heights[:, :1] - heights

        (distances, peaks), (shapes, constants) = self._distances(x), self._of_shapes(normaliser, x)
        return (peaks + constants - shapes * jnp.log1p(distances / self.dof[:, None])).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> tuple:
        """Moments weighted by the gamma variable, the rest of the scatter, and its deviance."""
        shapes, slopes = self._of_shapes(functools.partial(slope, gamma_height), x)
        precisions = 2 * shapes / (self.dof[:, None] + self._distances(x)[0])
        precisions = jnp.maximum(precisions, jnp.finfo(precisions.dtype).tiny)
        spread = deviance(jnp.ones((), precisions.dtype), precisions) + slopes
        # The uncertainty about a missing feature counts in full, whatever the row's precision.
        centred, scaled = self._gaussian(jnp.zeros_like(self.means)), weights.T * precisions
        return (
            self._gaussian(self.means).statistics(x, scaled.T),
            centred.statistics(_gaps(x), (weights.T - scaled).T),
            weights.T.sum(1),
            (weights.T * spread).sum(1),
        )

    def update(self, statistics: tuple, rules: Rules) -> Self:
        weighted, rest, count, spread = statistics
        moves = (weighted.count > NEGLIGIBLE) & (not rules.is_frozen("means"))
        shift = jnp.where(moves, safe_divide(weighted.first, weighted.count), 0)
        scatter = weighted.about(shift).second + rest.second
        moments = Moments(weighted.count + rest.count, jnp.zeros_like(shift), scatter)
        gaussian = self._gaussian(self.means + shift).update(moments, rules)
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


def _gaps(x: Observations) -> Observations:
    """Zeros, missing wherever `x` is."""
    return jnp.where(missing(x), jnp.nan, jnp.zeros_like(x))

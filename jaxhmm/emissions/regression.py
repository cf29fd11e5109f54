"""Linear regression on the inputs, with Gaussian noise."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Real
from ..core.priors import Regulariser
from ..kernels.arithmetic import NEGLIGIBLE, einsum, safe_divide
from ..kernels.arrays import as_diagonal, as_float
from ..kernels.expansions import Observations, Table
from ..kernels.gaussians import FullGaussians
from ..kernels.linalg import solve_normal
from ..kernels.moments import Moments, map_states
from ..kernels.trees import replace
from .base import Emission, Inputs
from .covariances import CovarianceType
from .floors import variance_floor
from .gaussian import Gaussian, as_gaussian
from .independent import column_means, for_each_state

_NO_INPUTS = "no `inputs`, which Regression needs; for autoregression, see jaxhmm.lagged"


class Regression(Emission):
    """In state k, `x = coefficients[k] @ inputs + intercepts[k] + noise`.

    With inputs from `lagged` it is a switching autoregression.

    Args:
        coefficients: `(K, D, U)`, or `(K, U)` for one feature.
        intercepts: `(K, D)`, or `(K,)` for one feature.
        covariances: Of the noise, shaped as for `Gaussian`.
        covariance_type: As for `Gaussian`.
    """

    coefficients: Float[Array, "states features inputs"]
    intercepts: Float[Array, "states features"]
    covariances: Array
    # Not in the density: EM sums the inputs about these, their last means, so none cancel.
    origins: Float[Array, "states inputs"]
    covariance_type: CovarianceType = eqx.field(static=True)

    handles_missing: ClassVar[bool] = True
    selectable: ClassVar[bool] = True

    def __init__(
        self,
        coefficients: Any,
        intercepts: Any,
        covariances: Any,
        covariance_type: CovarianceType = "diag",
    ) -> None:
        noise, slopes = Gaussian(intercepts, covariances, covariance_type), as_float(coefficients)
        slopes = slopes[:, None] if slopes.ndim == 2 and noise.num_features == 1 else slopes
        if slopes.shape[:-1] != noise.means.shape:
            raise ValueError(
                f"Regression: with intercepts of shape {noise.means.shape}, expected "
                f"`coefficients` of shape ({noise.num_states}, {noise.num_features}, U), but got "
                f"{slopes.shape}."
            )
        self.coefficients, self.intercepts = slopes, noise.means
        self.covariances, self.covariance_type = noise.covariances, covariance_type
        self.origins = as_float(np.zeros(slopes.shape[::2], slopes.dtype))

    @classmethod
    def broad(
        cls,
        x: np.ndarray,
        num_states: int,
        inputs: np.ndarray | None,
        **covariance: Any,
    ) -> Self:
        if inputs is None:
            raise ValueError(f"The data has {_NO_INPUTS}.")
        noise = Gaussian.broad(x, num_states, None, **covariance)
        slopes = np.zeros((*noise.means.shape, inputs.shape[1]), x.dtype)
        origins = as_float(for_each_state(column_means(inputs, 0), num_states, x))
        return replace(
            cls(slopes, noise.means, noise.covariances, noise.covariance_type), origins=origins
        )

    @property
    def _noise(self) -> Gaussian:
        """What is left of x when the inputs' part is taken away."""
        return as_gaussian(self.intercepts, self.covariances, self.covariance_type)

    def constraints(self) -> dict[str, Constraint | None]:
        intercepts, spread = self._noise.constraints().values()
        return {
            "coefficients": Real(),
            "intercepts": intercepts,
            "covariances": spread,
            "origins": None,
        }

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        if inputs is None:
            return _NO_INPUTS
        given, expected = inputs.shape[-1], self.coefficients.shape[-1]
        return None if given == expected else f"{given} inputs, but the model has {expected}"

    def variance_floor(self, x: Any, fraction: float | None = None) -> Any:
        """By default next to none: the noise may be far narrower than the spacing of the data."""
        return variance_floor(x, 1e-12 if fraction is None else fraction)

    def _checked(self, inputs: Any) -> Array:
        if fault := self.fault(np.empty(0), inputs):
            raise ValueError(f"The data has {fault}.")
        return inputs

    def _residuals(self, state: Array, x: Observations, inputs: Inputs) -> Observations:
        return x - einsum("nu,du->nd", self._checked(inputs), self.coefficients[state])

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        def of_state(_: Array, state: Array) -> Array:
            noise = self._noise.take(state[None])
            return noise.log_density(self._residuals(state, x, inputs))[:, 0]

        return map_states(of_state, self.intercepts, jnp.arange(self.num_states)).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Moments:
        """Joint moments of residuals and inputs; a missing feature enters by its expectation."""
        spreads = self._noise.by_state[1]
        identity = jnp.eye(self.origins.shape[1], dtype=spreads.dtype)

        def of_state(intercepts: Array, state: Array, weights: Array) -> Moments:
            spread = spreads[state] if self._noise.correlated else jnp.diag(spreads[state])
            origin = jnp.concatenate([intercepts, self.origins[state]])
            joint = jnp.concatenate([self._residuals(state, x, inputs), self._checked(inputs)], 1)
            both = FullGaussians(origin[None], block_diag(spread, identity)[None])
            return Moments(*(part[0] for part in both.exact_moments(joint, weights[:, None])))

        return map_states(of_state, self.intercepts, jnp.arange(self.num_states), weights.T)

    def update(self, statistics: Moments, regulariser: Regulariser) -> Self:
        """Least squares on the residuals, so that each step also corrects the last's rounding."""
        size, count, moves = self.num_features, statistics.count, statistics.count > NEGLIGIBLE
        shift = jnp.where(moves, safe_divide(statistics.first, count), 0)
        if regulariser.is_frozen("intercepts"):
            shift = jnp.concatenate([jnp.zeros_like(self.intercepts), -self.origins], 1)
        second, origins = statistics.about(shift).second, self.origins + shift[:, size:]
        # Each sum is known to within rounding of the larger of its values at the two origins.
        sizes = jnp.diagonal(jnp.maximum(second, statistics.second), axis1=1, axis2=2)
        change = solve_normal(second[:, size:, size:], second[:, :size, size:], sizes[:, size:])
        change = jnp.where(
            moves[..., None] & (not regulariser.is_frozen("coefficients")), change, 0
        )

        scatter = _less(statistics.about(shift), change).second[:, :size, :size]
        # What a step explains is subtracted, and its rounding must not pass for a perfect fit.
        explained = sizes[:, :size] - jnp.diagonal(scatter, axis1=1, axis2=2)
        scatter += 8 * jnp.finfo(scatter.dtype).eps * as_diagonal(jnp.abs(explained))
        if not self._noise.correlated:
            scatter, count = jnp.diagonal(scatter, axis1=1, axis2=2), count.repeat(size, 1)
        noise = self._noise.update(
            Moments(count, jnp.zeros_like(self.intercepts), scatter), regulariser
        )
        return replace(
            self,
            coefficients=self.coefficients + change,
            intercepts=self.intercepts + (shift[:, :size] - einsum("kdu,ku->kd", change, origins)),
            covariances=noise.covariances,
            origins=self.origins if regulariser.is_frozen("coefficients") else origins,
        )

    def floored(self, floor: Any) -> Self:
        return replace(self, covariances=self._noise.floored(floor).covariances)

    def rebase(self, statistics: Moments, updated: Self) -> Moments:
        change = updated.coefficients - self.coefficients
        offsets = updated.intercepts - self.intercepts + einsum("kdu,ku->kd", change, self.origins)
        return _less(statistics, change).about(
            jnp.hstack([offsets, updated.origins - self.origins])
        )

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        return self.intercepts + einsum("kdu,u->kd", self.coefficients, self._checked(inputs))

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        explained = einsum("ndu,nu->nd", self.coefficients[states], self._checked(inputs))
        return explained + self._noise.sample(key, states)

    def take(self, states: Int[Array, " chosen"]) -> Self:
        own = super().take(states)
        return replace(own, covariances=self._noise.take(states).covariances)


def _less(joint: Moments, change: Float[Array, "states features inputs"]) -> Moments:
    """Joint moments of residuals and inputs, once `change @ inputs` is taken from the residuals."""
    _, size, inputs = change.shape
    identity = jnp.eye(size + inputs, dtype=change.dtype)[None]
    matrices = identity - jnp.pad(change, [(0, 0), (0, inputs), (size, 0)])
    second = einsum("kia,kab,kjb->kij", matrices, joint.second, matrices)
    return Moments(joint.count, einsum("kia,ka->ki", matrices, joint.first), second)

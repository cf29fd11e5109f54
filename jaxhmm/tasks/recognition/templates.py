"""The default emission for pictures: all that a state learns is its mean."""

import math
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ...constraints import Constraint, Real
from ...emissions.base import Emission, Inputs, Observations, Table, as_features
from ...emissions.floors import variance_floor
from ...emissions.gaussian import Gaussian, as_gaussian
from ...emissions.independent import combine
from ...numerics import NEGLIGIBLE, as_float, einsum, safe_divide, sum_rows
from ...parameters import replace
from ...rules import Rules


class Template(Emission):
    """A Student-t about each state's mean, with one fixed scale a feature for all states.

    A few pictures cannot estimate variances. The heavy tail limits what a shadow, a pair of
    glasses or a changed background can cost.

    Args:
        means: `(K, D)`.
        scales: `(D,)`, in the units of the features.
    """

    means: Float[Array, "states features"] = eqx.field(converter=as_float)
    scales: Float[Array, " features"] = eqx.field(converter=as_float)

    shared: ClassVar[tuple[str, ...]] = ("scales",)
    has_zeros: ClassVar[bool] = False

    def constraints(self) -> dict[str, Constraint | None]:
        return {"means": Real(), "scales": None}

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: np.ndarray | None) -> Self:
        variances = np.maximum(x.var(0, dtype=np.float64), variance_floor(x))
        return cls(np.tile(x.mean(0), (num_states, 1)), np.sqrt(variances).astype(x.dtype))

    @property
    def degrees_of_freedom(self) -> float:
        """In proportion to the number of features, as a typical squared distance is."""
        return 0.4 * self.num_features

    def _stretch(self, x: Observations) -> Float[Array, "states observations"]:
        """One plus each squared distance over the degrees of freedom."""
        # The scales are the whole data's, so no mean is far enough out for the product to cancel.
        centre, unit = self.means.mean(0), self.scales * math.sqrt(self.degrees_of_freedom)
        x, means = (as_features(x) - centre[:, None]) / unit[:, None], (self.means - centre) / unit
        ones = jnp.ones_like(x[:1])
        squares = 1 + sum_rows(means**2)[:, None], sum_rows(x.T**2)[None]
        return combine([-2 * means, squares[0], jnp.ones_like(squares[0])], [x, ones, squares[1]])

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        freedom, size = self.degrees_of_freedom, self.num_features
        power = (freedom + size) / 2
        constant = math.lgamma(power) - math.lgamma(freedom / 2)
        constant -= size / 2 * math.log(freedom * math.pi)
        return constant - jnp.log(self.scales).sum() - power * jnp.log(self._stretch(x)).T

    def statistics(
        self, x: Observations, weights: Table, inputs: Inputs = None
    ) -> tuple[Array, Array]:
        weights = weights.T * (1 + self.num_features / self.degrees_of_freedom) / self._stretch(x)
        return sum_rows(weights), einsum("kn,nd->kd", weights, x)

    def update(self, statistics: tuple[Array, Array], rules: Rules) -> Self:
        counts, sums = statistics[0][:, None], statistics[1]
        if rules.prior.emission is not None:
            counts = counts + rules.prior.mean_strength
            sums = sums + rules.prior.mean_strength * rules.prior.emission.means
        means = jnp.where(counts > NEGLIGIBLE, safe_divide(sums, counts), self.means)
        return replace(self, means=means)

    def log_prior(self, rules: Rules) -> Float[Array, ""] | float:
        if rules.prior.emission is None:
            return 0.0
        gaps = (self.means - rules.prior.emission.means) / self.scales
        return -0.5 * rules.prior.mean_strength * (gaps**2).sum()

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        return self.means

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        noise_key, key = jax.random.split(key)
        half, dtype = self.degrees_of_freedom / 2, self.means.dtype
        precisions = jax.random.gamma(key, half, (len(states), 1), dtype) / half
        noise = jax.random.normal(noise_key, (len(states), self.num_features), dtype)
        return self.means[states] + self.scales * noise / jnp.sqrt(precisions)

    def as_gaussian(self) -> Gaussian:
        """Gaussians with these means and scales, for one model or a stack."""
        variances = np.broadcast_to(np.asarray(self.scales)[..., None, :] ** 2, self.means.shape)
        return as_gaussian(self.means, as_float(variances), "diag")

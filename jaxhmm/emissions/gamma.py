"""Gamma emissions: positive quantities, such as step lengths and waiting times."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from ..constraints import Constraint, Positive
from ..core import shell
from ..core.priors import Regulariser
from ..kernels.arithmetic import NEGLIGIBLE, safe_divide
from ..kernels.expansions import (
    Expansion,
    Observations,
    Table,
    cancels_unless,
    from_pieces,
    statistics_by_product,
)
from ..kernels.features import ByFeature, sum_observations
from ..kernels.special import deviance, find_root, gamma_height, slope
from ..kernels.sums import all_of
from ..kernels.trees import array_module, replace
from .base import Inputs
from .floors import variance_floor
from .independent import Independent, as_columns, column_means, for_each_state

_LEAST_SHAPE = 1e-4
# Terms up to this size may cancel in a product and leave errors near 1e-5.
_MOST_CANCELLED = 128


class Gamma(Independent):
    """Independent positive features, with mean `shapes / rates`.

    The floor applies to 1 / shape, which is about the variance of log x, so it suits states whose
    sizes differ by any factor.

    Args:
        shapes: `(K, D)`, or `(K,)` for one feature.
        rates: Likewise; the inverse of SciPy's `scale`.
    """

    shapes: ByFeature = eqx.field(converter=as_columns)
    rates: ByFeature = eqx.field(converter=as_columns)

    @classmethod
    def from_moments(cls, means: np.ndarray, variances: np.ndarray) -> Self:
        means = np.where(means > 0, means, 1)
        return cls(means**2 / variances, means / variances)

    @classmethod
    def from_data(
        cls, x: np.ndarray, labels: np.ndarray, num_states: int, inputs: Any, rng: Any
    ) -> Self:
        """By likelihood, as the moments of states whose sizes differ widely blur one another."""
        rates = for_each_state(1 / column_means(np.where(x > 0, x, np.nan), 1), num_states, x)
        return shell.fit_to_labels(cls(np.ones_like(rates), rates), x, labels, inputs)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"shapes": Positive(), "rates": Positive()}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        if not (x <= 0).any():
            return None
        return f"the value {np.nanmin(x):g}, but Gamma features must be above zero"

    def variance_floor(self, x: Any, fraction: float | None = None) -> Any:
        xp = array_module(x)
        logs = xp.log(xp.where(x > 0, x, np.nan))
        return xp.maximum(variance_floor(logs, fraction), (16 * np.finfo(x.dtype).eps) ** 2)

    def feature_log_density(self, x: Array) -> Array:
        positive = jnp.where(x > 0, x, 1)
        scaled = jnp.maximum(self.rates * positive, jnp.finfo(x.dtype).tiny)
        logs = gamma_height(self.shapes) - deviance(self.shapes, scaled)
        return logs - jnp.where(x > 0, jnp.log(positive), jnp.inf)

    def expand(self, x: Observations) -> Expansion:
        """In the terms 1, x and log x, with x in a middling unit."""
        unit = lax.stop_gradient(jnp.exp(jnp.log(self.mean()).mean(0, keepdims=True)))
        means, ratios = self.mean() / unit, jnp.where(x > 0, x / unit, 1).T
        terms = [jnp.where(x.T > 0, v, 0) for v in (jnp.ones_like(ratios), ratios, jnp.log(ratios))]
        constants = gamma_height(self.shapes) + self.shapes * (1 - jnp.log(means)) - jnp.log(unit)
        coefficients = jnp.hstack([constants, -self.shapes / means, self.shapes - 1])
        harmless = self.shapes * (1 + jnp.abs(jnp.log(means))) <= _MOST_CANCELLED
        harmless &= all_of((ratios > 0) & ~(x.T <= 0))

        def statistics(count: Array, total: Array, logs: Array) -> tuple:
            spread = total / means - count - (logs - count * jnp.log(means))
            # Rounding must not pass for a state with no spread.
            return count, total / means, spread + 8 * jnp.finfo(spread.dtype).eps * count

        return Expansion(
            jnp.vstack(terms), coefficients, cancels_unless(harmless), from_pieces(statistics, 3)
        )

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> tuple:
        """Sums of 1, of x and of the deviance from the current mean, in units of that mean."""

        def of_feature(x: Array, mean: Array) -> tuple[Array, Array]:
            ratio = jnp.maximum(x / mean, jnp.finfo(x.dtype).tiny)
            return ratio, deviance(jnp.ones_like(mean), ratio)

        return statistics_by_product(
            self.expand(x), weights, lambda _: sum_observations(of_feature, x, weights, self.mean())
        )

    def update(self, statistics: tuple, regulariser: Regulariser) -> Self:
        count, *sums = statistics
        ratio, spread = (safe_divide(total, count) for total in sums)
        moved = deviance(jnp.ones_like(ratio), ratio)

        def gradient(shapes: Array) -> Array:
            # The deviance from the new mean: the best one, or the one that frozen rates imply.
            excess = spread - moved + 4 * jnp.finfo(moved.dtype).eps * moved
            if regulariser.is_frozen("rates"):
                excess += jnp.log(shapes / (self.shapes * ratio))
            return slope(gamma_height, shapes) - excess

        shapes = self.shapes
        if not regulariser.is_frozen("shapes"):
            shapes = find_root(gradient, _LEAST_SHAPE, 1 / regulariser.floor[None], ratio)
        rates = safe_divide(shapes, ratio * self.mean())
        moves = count > NEGLIGIBLE
        return replace(
            self,
            shapes=jnp.where(moves, shapes, self.shapes),
            rates=jnp.where(moves, rates, self.rates),
        )

    def floored(self, floor: Any) -> Self:
        excess = jnp.maximum(self.shapes * floor[None], 1)
        return replace(self, shapes=self.shapes / excess, rates=self.rates / excess)

    def rebase(self, statistics: tuple, updated: Self) -> tuple:
        (count, ratios, spread), factor = statistics, self.mean() / updated.mean()
        spread += (factor - 1) * (ratios - count) + count * deviance(jnp.ones_like(factor), factor)
        return count, factor * ratios, spread

    def mean(self, inputs: Array | None = None) -> ByFeature:
        return self.shapes / self.rates

    def draw(self, key: PRNGKeyArray) -> Array:
        draws = jax.random.gamma(key, self.shapes, dtype=self.shapes.dtype) / self.rates
        return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)

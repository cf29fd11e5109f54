"""Gamma emissions: positive quantities, such as step lengths and waiting times."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PRNGKeyArray

from ..constraints import Constraint, Positive
from ..numerics import NEGLIGIBLE, safe_divide
from ..parameters import replace
from ..rules import Rules
from ..strategy import shortcut
from .base import Emission, Inputs, Observations, Table
from .floors import variance_floor
from .independent import (
    ByFeature,
    Columns,
    as_columns,
    check_columns,
    column_means,
    combine,
    for_each_state,
    sum_features,
    sum_observations,
    weighted_sums,
)
from .special import deviance, find_root, gamma_height, slope

_LEAST_SHAPE = 1e-4
# Terms up to this size may cancel in a product and leave errors near 1e-5.
_MOST_CANCELLED = 128


class Gamma(Emission):
    """Independent positive features, with mean `shapes / rates`.

    The floor applies to 1 / shape, which is about the variance of log x, so it suits states whose
    sizes differ by any factor.

    Args:
        shapes: `(K, D)`, or `(K,)` for one feature.
        rates: Likewise; the inverse of SciPy's `scale`.
    """

    shapes: ByFeature = eqx.field(converter=as_columns)
    rates: ByFeature = eqx.field(converter=as_columns)

    handles_missing: ClassVar[bool] = True

    def __check_init__(self) -> None:
        check_columns(self)

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: Any) -> Self:
        rates = for_each_state(1 / column_means(np.where(x > 0, x, np.nan), 1), num_states, x)
        return cls(np.ones_like(rates), rates)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"shapes": Positive(), "rates": Positive()}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        if not (x <= 0).any():
            return None
        return f"the value {np.nanmin(x):g}, but Gamma features must be above zero"

    def variance_floor(self, x: np.ndarray, fraction: float | None = None) -> np.ndarray:
        logs = np.log(np.where(x > 0, x, np.nan))
        return np.maximum(variance_floor(logs, fraction), (16 * np.finfo(x.dtype).eps) ** 2)

    def _expansion(self, x: Observations) -> tuple[list[Columns], ByFeature, Array]:
        """The terms 1, x and log x, and the means, in a middling unit; and if products will do."""
        unit = lax.stop_gradient(jnp.exp(jnp.log(self.mean()).mean(0)))
        means, ratios = self.mean() / unit, jnp.where(x > 0, x / unit, 1).T
        terms = [
            jnp.where(x.T > 0, term, 0) for term in (jnp.ones_like(ratios), ratios, jnp.log(ratios))
        ]
        accurate = (self.shapes * (1 + jnp.abs(jnp.log(means))) <= _MOST_CANCELLED).all()
        return terms, means, accurate & (ratios > 0).all() & ~(x <= 0).any()

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        (terms, means, accurate), heights = self._expansion(x), gamma_height(self.shapes)

        def by_product(shapes: Array) -> Array:
            constants = heights + shapes * (1 - jnp.log(means)) - jnp.log(self.mean() / means)
            return combine([constants, -shapes / means, shapes - 1], terms)

        def of_feature(x: Array, shape: Array, rate: Array, height: Array) -> Array:
            positive = jnp.where(x > 0, x, 1)
            scaled = jnp.maximum(rate * positive, jnp.finfo(x.dtype).tiny)
            return height - deviance(shape, scaled) - jnp.where(x > 0, jnp.log(positive), jnp.inf)

        def by_difference() -> Array:
            return sum_features(of_feature, x, self.shapes, self.rates, heights).T

        return shortcut(accurate, by_product, by_difference, self.shapes).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> tuple:
        """Sums of 1, of x and of the deviance from the current mean, in units of that mean."""
        terms, means, accurate = self._expansion(x)

        def by_product() -> tuple:
            count, total, logs = weighted_sums(weights, *terms)
            spread = total / means - count - (logs - count * jnp.log(means))
            # Rounding must not pass for a state with no spread.
            return count, total / means, spread + 8 * jnp.finfo(spread.dtype).eps * count

        def of_feature(x: Array, mean: Array) -> tuple[Array, Array]:
            ratio = jnp.maximum(x / mean, jnp.finfo(x.dtype).tiny)
            return ratio, deviance(jnp.ones_like(mean), ratio)

        return shortcut(
            accurate, by_product, lambda: sum_observations(of_feature, x, weights, self.mean())
        )

    def update(self, statistics: tuple, rules: Rules) -> Self:
        count, *sums = statistics
        ratio, spread = (safe_divide(total, count) for total in sums)
        moved = deviance(jnp.ones_like(ratio), ratio)

        def gradient(shapes: Array) -> Array:
            # The deviance from the new mean: the best one, or the one that frozen rates imply.
            excess = spread - moved + 4 * jnp.finfo(moved.dtype).eps * moved
            if rules.is_frozen("rates"):
                excess += jnp.log(shapes / (self.shapes * ratio))
            return slope(gamma_height, shapes) - excess

        shapes = self.shapes
        if not rules.is_frozen("shapes"):
            shapes = find_root(gradient, _LEAST_SHAPE, 1 / rules.floor, ratio)
        rates = safe_divide(shapes, ratio * self.mean())
        moves = count > NEGLIGIBLE
        return replace(
            self,
            shapes=jnp.where(moves, shapes, self.shapes),
            rates=jnp.where(moves, rates, self.rates),
        )

    def floored(self, floor: Any) -> Self:
        excess = jnp.maximum(self.shapes * floor, 1)
        return replace(self, shapes=self.shapes / excess, rates=self.rates / excess)

    def rebase(self, statistics: tuple, updated: Self) -> tuple:
        (count, ratios, spread), factor = statistics, self.mean() / updated.mean()
        spread += (factor - 1) * (ratios - count) + count * deviance(jnp.ones_like(factor), factor)
        return count, factor * ratios, spread

    def mean(self, inputs: Array | None = None) -> ByFeature:
        return self.shapes / self.rates

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        dtype = self.shapes.dtype
        draws = jax.random.gamma(key, self.shapes[states], dtype=dtype) / self.rates[states]
        return jnp.maximum(draws, jnp.finfo(dtype).tiny)

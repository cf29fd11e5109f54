"""Gamma emissions: positive quantities, such as step lengths and waiting times."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, PRNGKeyArray

from ..constraints import Constraint, Positive
from ..numerics import NEGLIGIBLE, safe_divide
from ..parameters import replace
from ..rules import Rules
from .base import Emission, Inputs, Observations, Table
from .floors import variance_floor
from .independent import (
    ByFeature,
    as_columns,
    check_columns,
    column_means,
    for_each_state,
    sum_features,
    sum_observations,
)
from .special import deviance, find_root, gamma_height, slope

_LEAST_SHAPE = 1e-4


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

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        def of_feature(x: Array, shape: Array, rate: Array, height: Array) -> Array:
            positive = jnp.where(x > 0, x, 1)
            scaled = jnp.maximum(rate * positive, jnp.finfo(x.dtype).tiny)
            return height - deviance(shape, scaled) - jnp.where(x > 0, jnp.log(positive), jnp.inf)

        return sum_features(of_feature, x, self.shapes, self.rates, gamma_height(self.shapes))

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> tuple:
        """Sums of 1, of x and of the deviance from the current mean, in units of that mean."""

        def terms(x: Array, mean: Array) -> tuple[Array, Array]:
            ratio = jnp.maximum(x / mean, jnp.finfo(x.dtype).tiny)
            return ratio, deviance(jnp.ones_like(mean), ratio)

        return sum_observations(terms, x, weights, self.mean())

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

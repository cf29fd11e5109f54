"""Von Mises emissions: angles, such as headings and turns."""

import math
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from ..constraints import Constraint, Positive, Real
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
from ..kernels.special import find_root, slope
from ..kernels.trees import replace
from .base import Inputs
from .independent import Independent, as_columns, column_means, for_each_state

_LEAST_CONCENTRATION = 1e-6
# Beyond this concentration, products with sines and cosines cancel too much for float32.
_SHARP = 128


class VonMises(Independent):
    """Independent angles in radians. The floor applies to 1 / concentration.

    Args:
        means: The mean directions, `(K, D)`, or `(K,)` for one feature.
        concentrations: Likewise. A zero is a uniform angle, and stays one.
    """

    means: ByFeature = eqx.field(converter=as_columns)
    concentrations: ByFeature = eqx.field(converter=as_columns)

    has_zeros: ClassVar[bool] = False

    @classmethod
    def from_moments(cls, means: np.ndarray, variances: np.ndarray) -> Self:
        return cls(means, 1 / variances)

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: Any) -> Self:
        direction = np.arctan2(column_means(np.sin(x), 0), column_means(np.cos(x), 1))
        means = for_each_state(direction, num_states, x)
        return cls.from_moments(means, np.ones_like(means))

    @classmethod
    def from_data(
        cls, x: np.ndarray, labels: np.ndarray, num_states: int, inputs: Any, rng: Any
    ) -> Self:
        """By likelihood, as plain moments ignore that angles wrap."""
        return shell.fit_to_labels(cls.broad(x, num_states, inputs), x, labels, inputs)

    def constraints(self) -> dict[str, Constraint | None]:
        means = Real(lambda: lax.rsqrt(1 + self.concentrations))
        return {"means": means, "concentrations": Positive(or_zero=True)}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        if not (beyond := x[np.abs(x) > math.tau + 0.01]).size:
            return None
        return f"the angle {beyond[0]:g}, but VonMises takes radians from -2π to 2π"

    def feature_log_density(self, x: Array) -> Array:
        return (
            _height(self.concentrations)
            - 2 * self.concentrations * jnp.sin((x - self.means) / 2) ** 2
        )

    def expand(self, x: Observations) -> Expansion:
        """In the terms 1, sin x and cos x."""
        gaps, sizes = jnp.isnan(x.T), self.concentrations
        angles = jnp.where(gaps, 0, x.T)
        terms = [
            jnp.where(gaps, 0, v) for v in (jnp.ones_like(angles), jnp.sin(angles), jnp.cos(angles))
        ]
        parts = [_height(sizes) - sizes, sizes * jnp.sin(self.means), sizes * jnp.cos(self.means)]

        def statistics(count: Array, sines: Array, cosines: Array) -> tuple:
            # Rounding must not pass for a state with no spread.
            spread = count - cosines + 8 * jnp.finfo(count.dtype).eps * count
            return _turned((count, sines, spread), self.means)

        return Expansion(
            jnp.vstack(terms),
            jnp.hstack(parts),
            cancels_unless(sizes <= _SHARP),
            from_pieces(statistics, 3),
        )

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> tuple:
        """Sums of 1, and of the sine and of one minus the cosine of the turn from the mean."""

        def of_feature(x: Array, mean: Array) -> tuple[Array, Array]:
            return jnp.sin(x - mean), 2 * jnp.sin((x - mean) / 2) ** 2

        return statistics_by_product(
            self.expand(x), weights, lambda _: sum_observations(of_feature, x, weights, self.means)
        )

    def update(self, statistics: tuple, regulariser: Regulariser) -> Self:
        count, *sums = statistics
        sine, spread = (safe_divide(total, count) for total in sums)
        means = _wrap(self.means + jnp.arctan2(sine, 1 - spread))
        if not regulariser.is_frozen("means"):
            # One minus the length of the mean vector, without subtracting from one.
            rounding = 4 * jnp.finfo(spread.dtype).eps * spread
            length = jnp.hypot(sine, 1 - spread)
            spread = (spread * (2 - spread) - sine**2) / (1 + length) + rounding
        concentrations = find_root(
            lambda value: slope(_height, value) - spread,
            _LEAST_CONCENTRATION,
            1 / regulariser.floor[None],
            spread,
        )
        moves = (count > NEGLIGIBLE) & (self.concentrations > 0)
        return replace(
            self,
            means=jnp.where(moves, means, self.means),
            concentrations=jnp.where(moves, concentrations, self.concentrations),
        )

    def floored(self, floor: Any) -> Self:
        return replace(self, concentrations=jnp.minimum(self.concentrations, 1 / floor[None]))

    def rebase(self, statistics: tuple, updated: Self) -> tuple:
        return _turned(statistics, updated.means - self.means)

    def mean(self, inputs: Array | None = None) -> ByFeature:
        """The mean directions. Averaging them over states ignores that angles wrap."""
        return self.means

    def draw(self, key: PRNGKeyArray) -> Array:
        """Rejection from a uniform or a normal turn; as |sin(t / 2)| >= |t| / π, it bounds."""
        concentrations = self.concentrations
        shape, dtype, flat = concentrations.shape, concentrations.dtype, concentrations < 0.5

        def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, uniform_key, normal_key = jax.random.split(state[0], 3)
            level, anywhere = jax.random.uniform(uniform_key, (2, *shape), dtype)
            noise = jnp.where(flat, 0, jax.random.normal(normal_key, shape, dtype))
            turn = math.pi * jnp.where(flat, 2 * anywhere - 1, noise / jnp.sqrt(4 * concentrations))
            chance = jnp.exp(noise**2 / 2 - 2 * concentrations * jnp.sin(turn / 2) ** 2)
            rejected = (level > chance) | (jnp.abs(turn) > math.pi)
            return key, jnp.where(state[2], turn, state[1]), state[2] & rejected

        start = key, jnp.zeros_like(concentrations), jnp.ones_like(flat)
        turns = lax.while_loop(lambda state: state[2].any(), attempt, start)[1]
        return _wrap(self.means + turns)


def _turned(statistics: tuple, turn: Array) -> tuple:
    """The same sums about a direction that is further round by `turn`."""
    count, sines, spread = statistics
    cosines = count - spread
    spread += 2 * cosines * jnp.sin(turn / 2) ** 2 - sines * jnp.sin(turn)
    return count, sines * jnp.cos(turn) - cosines * jnp.sin(turn), spread


def _height(concentration: Array) -> Array:
    """The log-density at the mean. Its derivative would cancel if not for the series."""
    limit = float(jnp.finfo(concentration.dtype).eps) ** (-1 / 6)
    is_large = concentration > limit
    large = jnp.where(is_large, concentration, limit)
    tail = lax.polynomial(1 / large, (0, 1 / 8, 1 / 16, 25 / 384, 13 / 128, 1073 / 5120), unroll=16)
    series = 0.5 * jnp.log(large / math.tau) - tail
    return jnp.where(is_large, series, -jnp.log(math.tau * lax.bessel_i0e(concentration)))


def _wrap(angles: Array) -> Array:
    return angles - math.tau * jnp.round(angles / math.tau)

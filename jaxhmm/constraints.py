"""The sets that parameters live in: how to check a value, count its freedoms and free it."""

import abc
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .kernels.arithmetic import einsum, safe_divide, safe_log, short_of_one, softmax
from .kernels.arrays import as_diagonal, diagonal
from .kernels.linalg import cholesky, lower_triangular, whiten
from .kernels.trees import array_module

# Free logarithms are held within this, so that any finite value gives a usable parameter.
_LOG_RANGE = 60.0
_LEAST_LOG_SHARE = -75.0


class Constraint(abc.ABC):
    """A set of valid arrays, and a smooth map onto it from coordinates of the same shape.

    `held` marks the entries that must keep their values, and is always concrete.
    """

    # How many last axes hold one state's value, at the least.
    axes: int = 0

    @abc.abstractmethod
    def fault(self, value: np.ndarray) -> str | None:
        """What is wrong with a finite `value`, as the end of a sentence, or None."""

    @abc.abstractmethod
    def free(self, value: Array) -> Array:
        """Unconstrained coordinates of `value`."""

    @abc.abstractmethod
    def bind(self, free: Array, original: Array) -> Array:
        """The valid value at coordinates `free`, with the structural zeros of `original`."""

    @abc.abstractmethod
    def log_jacobian(self, value: Array, original: Array, held: np.ndarray) -> Array:
        """The log-determinant of the derivative of the movable entries by their coordinates."""

    def movable(self, value: Any, held: np.ndarray) -> Any:
        """The fewest coordinates that reach every valid value."""
        return ~held

    def hold(self, value: Array, original: Array, held: np.ndarray) -> Array:
        """A valid value like `value`, with the `held` entries of `original`."""
        return jnp.where(held, original, value)

    def halfway(self, start: Array, end: Array) -> Array:
        """The value whose coordinates are midway between those of two others."""
        return self.bind((self.free(start) + self.free(end)) / 2, start)


class Real(Constraint):
    """Any finite numbers. `unit` gives their natural scale, so one step size suits any data."""

    def __init__(self, unit: Callable[[], Array] | None = None) -> None:
        self.unit = unit

    def fault(self, value: np.ndarray) -> None:
        return None

    def free(self, value: Array) -> Array:
        return value if self.unit is None else jnp.zeros_like(value)

    def bind(self, free: Array, original: Array) -> Array:
        return free if self.unit is None else original + free * self.unit().reshape(free.shape)

    def log_jacobian(self, value: Array, original: Array, held: np.ndarray) -> Array:
        unit = jnp.ones_like(value) if self.unit is None else self.unit().reshape(value.shape)
        return jnp.log(unit).sum(where=~held)

    def halfway(self, start: Array, end: Array) -> Array:
        return start + (end - start) / 2


class Positive(Constraint):
    """Numbers above zero. With `or_zero`, zeros are allowed and stay zero."""

    def __init__(self, or_zero: bool = False, axes: int = 0) -> None:
        self.or_zero, self.axes = or_zero, axes

    def fault(self, value: np.ndarray) -> str | None:
        if value.min() > 0 or (self.or_zero and value.min() == 0):
            return None
        return f"must be {'zero or ' * self.or_zero}positive, but holds {value.min():g}"

    def free(self, value: Array) -> Array:
        return jnp.log(jnp.where(value > 0, value, 1))

    def bind(self, free: Array, original: Array) -> Array:
        return jnp.where(original > 0, jnp.exp(jnp.clip(free, -_LOG_RANGE, _LOG_RANGE)), 0)

    def log_jacobian(self, value: Array, original: Array, held: np.ndarray) -> Array:
        return self.free(value).sum(where=~held)

    def movable(self, value: Any, held: np.ndarray) -> Any:
        return (value > 0) & ~held


class Probability(Constraint):
    """Numbers from 0 to 1, of which both ends are structural."""

    def fault(self, value: np.ndarray) -> str | None:
        outside = value[(value < 0) | (value > 1)]
        return f"must be from 0 to 1, but holds {outside[0]:g}" if outside.size else None

    def free(self, value: Array) -> Array:
        value = jnp.where((value > 0) & (value < 1), value, 0.5)
        return jnp.log(value) - jnp.log1p(-value)

    def bind(self, free: Array, original: Array) -> Array:
        inside = short_of_one(jax.nn.sigmoid(jnp.maximum(free, -_LOG_RANGE)))
        return jnp.where((original > 0) & (original < 1), inside, original)

    def log_jacobian(self, value: Array, original: Array, held: np.ndarray) -> Array:
        return safe_log(value * (1 - value)).sum(where=self.movable(value, held))

    def movable(self, value: Any, held: np.ndarray) -> Any:
        return (value > 0) & (value < 1) & ~held


class Simplex(Positive):
    """Probabilities that sum to one on the last axis. Zeros are structural."""

    def __init__(self) -> None:
        super().__init__(or_zero=True, axes=1)

    def fault(self, value: np.ndarray) -> str | None:
        totals = value.sum(-1, dtype=np.float64).ravel()
        worst = np.abs(totals - 1).argmax()
        if value.min() < 0 or abs(totals[worst] - 1) <= 1e-4:
            return super().fault(value)
        where = f"row {worst}" if value.ndim > 1 else "it"
        return f"must sum to 1, but {where} sums to {totals[worst]:.6g}; divide by the sum"

    def bind(self, free: Array, original: Array) -> Array:
        logs = jnp.where(original > 0, free, -jnp.inf)
        logs = jnp.maximum(logs - logs.max(-1, keepdims=True), _LEAST_LOG_SHARE)
        return softmax(jnp.where(original > 0, logs, -jnp.inf), -1)

    def log_jacobian(self, value: Array, original: Array, held: np.ndarray) -> Array:
        return (
            super().log_jacobian(value, original, held)
            - self.free(value.sum(-1, where=~held)).sum()
        )

    def movable(self, value: Any, held: np.ndarray) -> Any:
        return but_largest(super().movable(value, held), value)

    def hold(self, value: Array, original: Array, held: np.ndarray) -> Array:
        """The other entries of a row share what the held ones leave."""
        rest, room = (v.sum(-1, keepdims=True, where=~held) for v in (value, original))
        return jnp.where(held, original, safe_divide(value, rest) * room)


class PositiveDefinite(Constraint):
    """Covariance matrices on the last two axes.

    The coordinates are log standard deviations on the diagonal and, below it, the rows of the
    correlations' Cholesky factor over their diagonal entries.
    """

    axes = 2

    def fault(self, value: np.ndarray) -> str | None:
        variances = np.diagonal(value, axis1=-2, axis2=-1).astype(np.float64)
        if variances.min() <= 0:
            return f"must be positive definite, but holds the variance {variances.min():g}"
        correlations = value / np.sqrt(variances[..., :, None] * variances[..., None, :])
        if np.abs(correlations - correlations.swapaxes(-1, -2)).max() > 1e-4:
            return "must be symmetric"
        if np.linalg.eigvalsh(correlations).min() <= 0:
            return "must be positive definite, but has an eigenvalue of zero or less"
        return None

    def free(self, value: Array) -> Array:
        factor = cholesky(value)
        slopes = factor / jnp.diagonal(factor, axis1=-2, axis2=-1)[..., None]
        log_scales = 0.5 * jnp.log(jnp.diagonal(value, axis1=-2, axis2=-1))
        return jnp.tril(slopes, -1) + as_diagonal(log_scales)

    def bind(self, free: Array, original: Array) -> Array:
        identity = as_diagonal(jnp.ones_like(diagonal(free)))
        factor = jnp.tril(free, -1) + identity
        factor /= jnp.linalg.norm(factor, axis=-1, keepdims=True)
        # A product of factors can round to a singular matrix; a trace of the identity cannot.
        margin = 2 * free.shape[-1] * jnp.finfo(free.dtype).eps
        correlations = (1 - margin) * einsum("...ik,...jk->...ij", factor, factor)
        log_scales = jnp.diagonal(free, axis1=-2, axis2=-1)
        scales = jnp.exp(jnp.clip(log_scales, -_LOG_RANGE / 2, _LOG_RANGE / 2))
        return (correlations + margin * identity) * (scales[..., :, None] * scales[..., None, :])

    def log_jacobian(self, value: Array, original: Array, held: np.ndarray) -> Array:
        size, whole = value.shape[-1], held.all((-2, -1))
        log_variances = jnp.log(jnp.diagonal(value, axis1=-2, axis2=-1))
        own = (math.log(2) + log_variances).sum(-1, where=~np.diagonal(held, axis1=-2, axis2=-1))
        # The part due to the entries off the diagonal reduces to the determinant.
        others = (size + 1) / 2 * whiten(value)[1] - log_variances.sum(-1)
        return (own + others).sum(where=~whole)

    def movable(self, value: Any, held: np.ndarray) -> Any:
        correlations = (held & ~np.eye(held.shape[-1], dtype=bool)).any((-2, -1))
        if (correlations & ~held.all((-2, -1))).any():
            raise ValueError("Of a covariance matrix, freeze either some variances or all of it.")
        return np.tril(~held)


class Loadings(Constraint):
    """Matrices `(D, 1 + R)` with a positive noise variance and then R factor loadings in each row.

    Rotating the factors changes nothing, so the coordinates are those of lower-triangular loadings.
    """

    axes = 2

    @staticmethod
    def variances(value: Array) -> Array:
        """Each feature's total variance."""
        return value[..., 0] + (value[..., 1:] ** 2).sum(-1)

    def fault(self, value: np.ndarray) -> str | None:
        fault = Positive().fault(value[..., 0])
        return fault and f"starts each row with a noise variance, which {fault}"

    def free(self, value: Array) -> Array:
        loadings = lower_triangular(value[..., 1:]) / jnp.sqrt(self.variances(value))[..., None]
        return jnp.concatenate([jnp.log(value[..., :1]), loadings], -1)

    def bind(self, free: Array, original: Array) -> Array:
        loadings = free[..., 1:] * jnp.sqrt(self.variances(original))[..., None]
        # Less noise than this would be lost in the rounding of the covariance matrix.
        least = (
            2 * free.shape[-2] * jnp.finfo(free.dtype).eps * (loadings**2).sum(-1, keepdims=True)
        )
        noise = Positive().bind(free[..., :1], original[..., :1])
        return jnp.concatenate([jnp.maximum(noise, least), loadings], -1)

    def log_jacobian(self, value: Array, original: Array, held: np.ndarray) -> Array:
        units = jnp.broadcast_to(jnp.sqrt(self.variances(original))[..., None], value.shape)
        return jnp.log(units.at[..., 0].set(value[..., 0])).sum(where=self.movable(value, held))

    def movable(self, value: Any, held: np.ndarray) -> Any:
        if (held[..., 1:].any((-2, -1)) & ~held[..., 1:].all((-2, -1))).any():
            raise ValueError("Of a state's factor loadings, freeze either all or none.")
        return ~held & np.tri(held.shape[-2], held.shape[-1], 1, dtype=bool)

    def halfway(self, start: Array, end: Array) -> Array:
        noise = jnp.sqrt(start[..., :1]) * jnp.sqrt(end[..., :1])
        return jnp.concatenate([noise, (start[..., 1:] + end[..., 1:]) / 2], -1)


def but_largest(marked: Any, value: Any) -> Any:
    """The marked entries, but for the one in each row where `value` is largest."""
    largest = array_module(value).where(marked, value, -1).argmax(-1)
    return marked & (
        largest[..., None] != np.arange(value.shape[-1]).reshape((1,) * largest.ndim + (-1,))
    )

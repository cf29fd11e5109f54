"""The sets that parameters live in: how to check a value, count its freedoms and free it."""

import abc
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from .linalg import cholesky
from .numerics import einsum, safe_log, softmax

# Free logarithms are held within this, so that any finite value gives a usable parameter.
_LOG_RANGE = 60.0


class Constraint(abc.ABC):
    """A set of valid arrays, and a smooth map onto it from all arrays of the same shape."""

    @abc.abstractmethod
    def fault(self, value: np.ndarray) -> str | None:
        """What is wrong with a finite `value`, as the end of a sentence, or None."""

    @abc.abstractmethod
    def free(self, value: Array) -> Array:
        """Unconstrained coordinates of `value`."""

    @abc.abstractmethod
    def bind(self, free: Array, original: Array) -> Array:
        """The valid value at coordinates `free`, with the structural zeros of `original`."""

    def count(self, value: np.ndarray) -> int:
        """The number of free parameters."""
        return value.size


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


class Positive(Constraint):
    """Numbers above zero. With `or_zero`, zeros are allowed and stay zero."""

    def __init__(self, or_zero: bool = False) -> None:
        self.or_zero = or_zero

    def fault(self, value: np.ndarray) -> str | None:
        if value.min() > 0 or (self.or_zero and value.min() == 0):
            return None
        return f"must be {'zero or ' * self.or_zero}positive, but holds {value.min():g}"

    def free(self, value: Array) -> Array:
        return jnp.log(jnp.where(value > 0, value, 1))

    def bind(self, free: Array, original: Array) -> Array:
        return jnp.where(original > 0, jnp.exp(jnp.clip(free, -_LOG_RANGE, _LOG_RANGE)), 0)


class Simplex(Positive):
    """Probabilities that sum to one on the last axis. Zeros are structural."""

    def __init__(self) -> None:
        super().__init__(or_zero=True)

    def fault(self, value: np.ndarray) -> str | None:
        totals = value.sum(-1, dtype=np.float64).ravel()
        worst = np.abs(totals - 1).argmax()
        if value.min() < 0 or abs(totals[worst] - 1) <= 1e-4:
            return super().fault(value)
        where = f"row {worst}" if value.ndim > 1 else "it"
        return f"must sum to 1, but {where} sums to {totals[worst]:.6g}; divide by the sum"

    def bind(self, free: Array, original: Array) -> Array:
        logs = jnp.where(original > 0, free, -jnp.inf)
        logs = jnp.maximum(logs - logs.max(-1, keepdims=True), -_LOG_RANGE)
        return softmax(logs + safe_log(original > 0).astype(logs.dtype), -1)

    def count(self, value: np.ndarray) -> int:
        return int(np.count_nonzero(value)) - value.size // value.shape[-1]


class PositiveDefinite(Constraint):
    """Covariance matrices on the last two axes.

    The coordinates are log standard deviations on the diagonal and, below it, the rows of the
    correlations' Cholesky factor over their diagonal entries.
    """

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
        return jnp.tril(slopes, -1) + log_scales[..., None] * jnp.eye(value.shape[-1])

    def bind(self, free: Array, original: Array) -> Array:
        identity = jnp.eye(free.shape[-1], dtype=free.dtype)
        factor = jnp.tril(free, -1) + identity
        factor /= jnp.linalg.norm(factor, axis=-1, keepdims=True)
        # A product of factors can round to a singular matrix; a trace of the identity cannot.
        margin = 2 * free.shape[-1] * jnp.finfo(free.dtype).eps
        correlations = (1 - margin) * einsum("...ik,...jk->...ij", factor, factor)
        log_scales = jnp.diagonal(free, axis1=-2, axis2=-1)
        scales = jnp.exp(jnp.clip(log_scales, -_LOG_RANGE / 2, _LOG_RANGE / 2))
        return (correlations + margin * identity) * (scales[..., :, None] * scales[..., None, :])

    def count(self, value: np.ndarray) -> int:
        size = value.shape[-1]
        return value.size // size * (size + 1) // 2

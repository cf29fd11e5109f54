"""The structures that the covariances of a Gaussian-like family can have."""

import abc
from typing import ClassVar, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..constraints import Constraint, Loadings, Positive, PositiveDefinite
from ..kernels.arithmetic import NEGLIGIBLE, einsum, safe_divide
from ..kernels.arrays import as_diagonal, as_rows, diagonal
from ..kernels.gaussians import DiagonalGaussians, FullGaussians, Gaussians, TiedDiagonalGaussians
from ..kernels.linalg import inverse
from .floors import floor_covariances, least_variances

type CovarianceType = Literal["diag", "full", "spherical", "tied", "tied-diag", "low-rank"]

_FACTOR_STEPS = 20


class Covariance(abc.ABC):
    """How one array, `values`, holds the covariances of K states in D features."""

    # Whether a state's covariance, and so its scatter, is a matrix rather than D variances.
    correlated: ClassVar[bool]

    @abc.abstractmethod
    def shape(self, states: int, features: int, given: tuple[int, ...] = ()) -> tuple[int, ...]:
        """The shape of `values`; if several will do, the one most like `given`."""

    @abc.abstractmethod
    def constraint(self) -> Constraint:
        """Which values are valid."""

    @abc.abstractmethod
    def gaussians(self, means: Array, values: Array) -> Gaussians:
        """The states, each with its own variances or matrix."""

    @abc.abstractmethod
    def variances(self, values: Array) -> Array:
        """A row of D variances, or of one, for each run of states; also for a stack."""

    @abc.abstractmethod
    def from_variances(self, variances: np.ndarray, states: int, rank: int) -> np.ndarray:
        """Values with about these variances in every state, and little correlation."""

    @abc.abstractmethod
    def estimate(self, scatter: Array, count: Array, previous: Array, floor: Array) -> Array:
        """The likeliest values that respect the floor, or at least likelier ones than before."""

    def floored(self, values: Array, floor: Array) -> Array:
        """The same values, raised to the floor."""
        return jnp.maximum(values, floor)

    def take(self, values: Array, chosen: Array, states: int) -> Array:
        """The values for some of the states."""
        return jnp.asarray(values)[chosen]


class Diagonal(Covariance):
    """A variance for each state and feature, or one for each entry of the axis that is `kept`."""

    correlated = False

    def __init__(self, kept: Literal["states", "features"] | None = None) -> None:
        self.pooled = {None: (), "states": (1,), "features": (0,)}[kept]

    def shape(self, states: int, features: int, given: tuple[int, ...] = ()) -> tuple[int, ...]:
        return tuple(
            size for axis, size in enumerate((states, features)) if axis not in self.pooled
        )

    def constraint(self) -> Constraint:
        return Positive(axes=int(0 in self.pooled))

    def gaussians(self, means: Array, values: Array) -> Gaussians:
        kind = TiedDiagonalGaussians if 0 in self.pooled else DiagonalGaussians
        return kind(means, jnp.broadcast_to(jnp.expand_dims(values, self.pooled), means.shape))

    def variances(self, values: Array) -> Array:
        return as_rows(values[..., None] if 1 in self.pooled else values)

    def from_variances(self, variances: np.ndarray, states: int, rank: int) -> np.ndarray:
        return np.tile(variances, (states, 1)).mean(self.pooled)

    def estimate(self, scatter: Array, count: Array, previous: Array, floor: Array) -> Array:
        scatter, count = scatter.sum(self.pooled), count.sum(self.pooled)
        return jnp.where(
            count > NEGLIGIBLE, self.floored(safe_divide(scatter, count), floor), previous
        )

    def floored(self, values: Array, floor: Array) -> Array:
        return jnp.maximum(values, floor[None].min(self.pooled))

    def take(self, values: Array, chosen: Array, states: int) -> Array:
        return values if 0 in self.pooled else super().take(values, chosen, states)


class Full(Covariance):
    """A matrix for each state or, if `tied`, for all states or for each of G equal runs of them."""

    correlated = True

    def __init__(self, tied: bool = False) -> None:
        self.tied = tied

    def shape(self, states: int, features: int, given: tuple[int, ...] = ()) -> tuple[int, ...]:
        runs = given[:1] if len(given) == 3 and given[0] and states % given[0] == 0 else ()
        return *(runs if self.tied else (states,)), features, features

    def constraint(self) -> Constraint:
        return PositiveDefinite()

    def _by_state(self, values: Array, states: int) -> Array:
        matrices = values.reshape(-1, *values.shape[-2:])
        return jnp.repeat(matrices, states // len(matrices), 0)

    def gaussians(self, means: Array, values: Array) -> Gaussians:
        return FullGaussians(means, self._by_state(values, len(means)))

    def variances(self, values: Array) -> Array:
        return as_rows(diagonal(values))

    def from_variances(self, variances: np.ndarray, states: int, rank: int) -> np.ndarray:
        return np.broadcast_to(np.diag(variances), self.shape(states, len(variances)))

    def estimate(self, scatter: Array, count: Array, previous: Array, floor: Array) -> Array:
        matrices = previous.reshape(-1, *scatter.shape[1:])
        scatter = scatter.reshape(len(matrices), -1, *scatter.shape[1:]).sum(1)
        count = count.reshape(len(matrices), -1).sum(1)[:, None, None]
        estimate = floor_covariances(safe_divide(scatter, count), matrices, floor)
        return jnp.where(count > NEGLIGIBLE, estimate, matrices).reshape(previous.shape)

    def floored(self, values: Array, floor: Array) -> Array:
        # Nothing is likelier than a matrix itself, so one that is too narrow must not be on offer.
        matrices = values.reshape(-1, *values.shape[-2:])
        return floor_covariances(matrices, 0 * matrices, floor).reshape(values.shape)

    def take(self, values: Array, chosen: Array, states: int) -> Array:
        return values if values.ndim == 2 else self._by_state(values, states)[chosen]


class LowRank(Covariance):
    """`diag(noise) + loadings @ loadings.T`, as in factor analysis.

    `values` are `(K, D, 1 + R)`: each feature's noise variance and then its R loadings.
    """

    correlated = True

    def shape(self, states: int, features: int, given: tuple[int, ...] = ()) -> tuple[int, ...]:
        return states, features, min(max(given[-1] if given else 2, 2), features + 1)

    def constraint(self) -> Constraint:
        return Loadings()

    def gaussians(self, means: Array, values: Array) -> Gaussians:
        shared = einsum("kir,kjr->kij", values[..., 1:], values[..., 1:])
        return FullGaussians(means, as_diagonal(values[..., 0]) + shared)

    def variances(self, values: Array) -> Array:
        return as_rows(Loadings.variances(values))

    def from_variances(self, variances: np.ndarray, states: int, rank: int) -> np.ndarray:
        if not (isinstance(rank, int | np.integer) and 1 <= rank <= len(variances)):
            raise ValueError(
                f"`rank` must be from 1 to the {len(variances)} features, not {rank!r}."
            )
        # EM could not move loadings of zero.
        loadings = np.random.default_rng(0).normal(size=(len(variances), rank)) * 0.3 / rank**0.5
        return np.tile(
            np.column_stack([variances, loadings * variances[:, None] ** 0.5]), (states, 1, 1)
        )

    def estimate(self, scatter: Array, count: Array, previous: Array, floor: Array) -> Array:
        """Some steps of EM for factor analysis (Rubin and Thayer, 1982), which need no data."""
        count = count[..., None]
        sample = jnp.where(
            count > NEGLIGIBLE, safe_divide(scatter, count), as_diagonal(previous[..., 0])
        )
        floor = least_variances(sample, floor)

        def improve(values: Array, _: None) -> tuple[Array, None]:
            scaled, loadings = values[..., 1:] / values[..., :1], values[..., 1:]
            identity = as_diagonal(jnp.ones_like(loadings[:, 0]))
            doubt = inverse(identity + einsum("kdr,kds->krs", scaled, loadings))
            gains = einsum("kdr,krs->kds", scaled, doubt)
            cross = einsum("kde,ker->kdr", sample, gains)
            factors = doubt + einsum("kdr,kds->krs", gains, cross)
            loadings = einsum("kdr,krs->kds", cross, inverse(factors))
            noise = jnp.maximum(diagonal(sample) - (loadings * cross).sum(2), floor)
            return jnp.concatenate([noise[..., None], loadings], 2), None

        return jnp.where(
            count > NEGLIGIBLE, lax.scan(improve, previous, length=_FACTOR_STEPS)[0], previous
        )

    def floored(self, values: Array, floor: Array) -> Array:
        return jnp.asarray(values).at[..., 0].max(floor[None])


_STRUCTURES: frozendict[str, Covariance] = frozendict(
    **{
        "diag": Diagonal(),
        "full": Full(),
        "spherical": Diagonal(kept="states"),
        "tied": Full(tied=True),
        "tied-diag": Diagonal(kept="features"),
        "low-rank": LowRank(),
    }
)


def covariance_structure(covariance_type: str) -> Covariance:
    """The structure with this name."""
    if covariance_type not in _STRUCTURES:
        raise ValueError(
            f"`covariance_type` must be one of {list(_STRUCTURES)}, not {covariance_type!r}."
        )
    return _STRUCTURES[covariance_type]

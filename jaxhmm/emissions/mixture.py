"""Mixtures: several components of any family in each state."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from ..constraints import Constraint, Simplex
from ..core import shell
from ..core.priors import Regulariser
from ..kernels.arithmetic import normalise_counts, safe_divide, safe_log, weighted_log
from ..kernels.arrays import as_float
from ..kernels.expansions import Observations, Table
from ..kernels.sums import exp_shares
from ..kernels.trees import replace
from .base import Emission, Inputs
from .covariances import CovarianceType
from .gaussian import Gaussian, as_gaussian


class _Mixed(Emission):
    """Component c of state k is state `k * C + c` of `components`."""

    weights: eqx.AbstractVar[Float[Array, "states components"]]
    components: eqx.AbstractVar[Emission]

    selectable: ClassVar[bool] = True

    @abc.abstractmethod
    def _rebuild(self, weights: Array, components: Any) -> Self: ...

    @abc.abstractmethod
    def _component_regulariser(self, regulariser: Regulariser) -> Regulariser: ...

    @property
    def num_features(self) -> int:
        return self.components.num_features

    def fault(self, x: np.ndarray, inputs: np.ndarray | None) -> str | None:
        return self.components.fault(x, inputs)

    def variance_floor(self, x: Any, fraction: float | None = None) -> Any:
        return self.components.variance_floor(x, fraction)

    def _shares(self, x: Observations, inputs: Inputs) -> tuple[Array, Array, Array]:
        """Each component's weighted density `(K, C, N)` over a scale; their sum; the log-scale."""
        logs = self.components.log_density(x, inputs).T.reshape(*self.weights.shape, -1)
        return exp_shares(logs + safe_log(self.weights)[..., None])

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        _, total, shift = self._shares(x, inputs)
        return (shift + safe_log(total)).T

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> PyTree:
        shares, total, _ = self._shares(x, inputs)
        split = (shares * safe_divide(weights.T, total)[:, None]).reshape(-1, len(x))
        return self._by_state((split.sum(1), self.components.statistics(x, split.T, inputs)))

    def _by_state(self, flat: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: leaf.reshape(*self.weights.shape, *leaf.shape[1:]), flat)

    def _pseudo_counts(self, regulariser: Regulariser) -> Array:
        return jnp.where(self.weights > 0, regulariser.prior.counts, 0)

    def update(self, statistics: PyTree, regulariser: Regulariser) -> Self:
        counts, inner = statistics[0], _by_component(statistics[1])
        weights = normalise_counts(counts + self._pseudo_counts(regulariser), self.weights)
        return self._rebuild(
            weights, self.components.update(inner, self._component_regulariser(regulariser))
        )

    def floored(self, floor: Any) -> Self:
        return self._rebuild(self.weights, self.components.floored(floor))

    def rebase(self, statistics: PyTree, updated: Self) -> PyTree:
        inner = self.components.rebase(_by_component(statistics[1]), updated.components)
        return statistics[0], self._by_state(inner)

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        own = weighted_log(self._pseudo_counts(regulariser), safe_log(self.weights)).sum()
        return own + self.components.log_prior(self._component_regulariser(regulariser))

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        means = self.components.mean(inputs).reshape(*self.weights.shape, -1)
        return (self.weights[..., None] * means).sum(1)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        choice_key, key = jax.random.split(key)
        chosen = jax.random.categorical(choice_key, safe_log(self.weights)[states])
        return self.components.sample(key, states * self.weights.shape[1] + chosen, inputs)

    def _component_states(self, states: Array) -> Array:
        count = self.weights.shape[1]
        return (jnp.asarray(states)[:, None] * count + jnp.arange(count)).ravel()


def _by_component(statistics: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), statistics)


def _reference_components(regulariser: Regulariser) -> Any:
    reference = regulariser.prior.emission
    return reference.components if isinstance(reference, _Mixed) else reference


class Mixture(_Mixed):
    """A mixture of any family in each state.

    In `from_data`, `num_components` sets C and `component` the family, which gets the other
    options.

    Args:
        weights: `(K, C)`, each row summing to 1.
        components: An emission with K x C states; component c of state k is its state `k * C + c`.
    """

    weights: Float[Array, "states components"] = eqx.field(converter=as_float)
    components: Emission

    def __check_init__(self) -> None:
        if self.weights.ndim != 2 or self.weights.size != self.components.num_states:
            raise ValueError(
                "Mixture: expected `weights` of shape (K, C) and `components` with K x C states, "
                f"but got {self.weights.shape} and {self.components.num_states}."
            )

    def constraints(self) -> dict[str, Constraint | None]:
        return {"weights": Simplex()}

    def _rebuild(self, weights: Array, components: Any) -> Self:
        return replace(self, weights=weights, components=components)

    def _component_regulariser(self, regulariser: Regulariser) -> Regulariser:
        return regulariser.part("components", emission=_reference_components(regulariser))

    def take(self, states: Int[Array, " chosen"]) -> Self:
        components = self.components.take(self._component_states(states))
        return self._rebuild(jnp.asarray(self.weights)[states], components)

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: np.ndarray | None,
        rng: np.random.Generator,
        num_components: int = 2,
        component: type[Emission] = Gaussian,
        **options: Any,
    ) -> Self:
        weights, labels = shell.start_mixture(x, labels, num_states, num_components, rng)
        return cls(weights, component.from_data(x, labels, weights.size, inputs, rng, **options))


class GaussianMixture(_Mixed):
    """A mixture of Gaussians in each state. In `from_data`, `num_components` sets C.

    Args:
        weights: `(K, C)`, each row summing to 1.
        means: `(K, C, D)`.
        covariances: `(K, C, D)` for "diag", `(K, C)` for "spherical", `(K, C, D, D)` for "full",
            and `(K, D, D)` for "tied", where the components of a state share one matrix.
        covariance_type: Which of those is meant; or "low-rank", with `(K, C, D, 1 + R)`.
    """

    weights: Float[Array, "states components"]
    means: Float[Array, "states components features"]
    covariances: Array
    covariance_type: CovarianceType = eqx.field(static=True)

    has_zeros: ClassVar[bool] = False

    def __init__(
        self, weights: Any, means: Any, covariances: Any, covariance_type: CovarianceType = "diag"
    ) -> None:
        self.weights, self.means, self.covariances = map(as_float, (weights, means, covariances))
        self.covariance_type = covariance_type
        leading = self.weights.shape[: 1 if covariance_type == "tied" else 2]
        if (
            self.means.shape[:-1] != self.weights.shape
            or self.covariances.shape[: len(leading)] != leading
            or self.weights.ndim != 2
        ):
            raise ValueError(
                "GaussianMixture: expected `weights` (K, C), `means` (K, C, D) and `covariances` "
                f"for the same states, but got {self.weights.shape}, {self.means.shape} and "
                f"{self.covariances.shape}."
            )
        parts = self.components
        Gaussian(parts.means, parts.covariances, covariance_type)  # Checks the other sizes.

    @property
    def components(self) -> Gaussian:  # pyright: ignore[reportIncompatibleVariableOverride]
        """All the components, as one Gaussian with K x C states."""
        merge = lambda values: values.reshape(-1, *values.shape[2:])  # noqa: E731
        tied = self.covariance_type == "tied"
        covariances = self.covariances if tied else merge(self.covariances)
        return as_gaussian(merge(self.means), covariances, self.covariance_type)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"weights": Simplex(), **self.components.constraints()}

    def _rebuild(self, weights: Array, components: Any) -> Self:
        means = components.means.reshape(self.means.shape)
        covariances = components.covariances.reshape(self.covariances.shape)
        return replace(self, weights=weights, means=means, covariances=covariances)

    def _component_regulariser(self, regulariser: Regulariser) -> Regulariser:
        return replace(
            regulariser,
            prior=replace(regulariser.prior, emission=_reference_components(regulariser)),
        )

    @classmethod
    def from_data(
        cls, *data: Any, covariance_type: CovarianceType = "diag", **options: Any
    ) -> Self:
        tied = covariance_type == "tied"
        mixture = Mixture.from_data(
            *data, covariance_type="full" if tied else covariance_type, **options
        )
        weights, parts = jax.device_get((mixture.weights, mixture.components))
        means, covariances = (
            v.reshape(*weights.shape, *v.shape[1:]) for v in (parts.means, parts.covariances)
        )
        if tied:
            covariances = np.einsum("kc,kcij->kij", weights, covariances)
        return cls(weights, means, covariances, covariance_type)

"""Families whose features are independent given the state."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Real
from ..core import shell
from ..core.parameter_map import ParameterMap
from ..core.parameters import list_parameters
from ..core.priors import Regulariser
from ..kernels.arithmetic import NEGLIGIBLE
from ..kernels.arrays import as_float, diagonal
from ..kernels.expansions import Observations, Table, table_by_product
from ..kernels.features import sum_features, sum_observations
from ..kernels.newton import Derivatives, newton_step
from ..kernels.trees import choose
from .base import Emission, Inputs


def as_columns(values: Any) -> Array:
    """Parameters `(K, D)`, which for one feature may be given as `(K,)`."""
    values = as_float(values)
    return values[:, None] if values.ndim == 1 else values


def column_means(x: np.ndarray, default: float) -> Float[np.ndarray, " features"]:
    """The mean of each feature where it is present, or `default` if it never is."""
    counts = (~np.isnan(x)).sum(0)
    return np.where(counts > 0, np.nansum(x, 0, np.float64) / np.maximum(counts, 1), default)


def for_each_state(values: np.ndarray, num_states: int, x: np.ndarray) -> np.ndarray:
    """A copy of one state's parameters for each state, in the precision of `x`."""
    return np.repeat(np.asarray(values, x.dtype)[None], num_states, 0)


class Independent(Emission):
    """A family with one distribution for each state and feature. All its fields are `(K, D)`.

    Declare `constraints` and write the three abstract methods. Missing values are then handled, and
    EM takes Newton steps. For a closed-form M-step, override both `statistics` and `update`.
    """

    handles_missing: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.selectable = True
        cls.closed_form = cls.update is not Independent.update

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata.get("static"):
                object.__setattr__(self, field.name, as_columns(getattr(self, field.name)))
        shapes = {name: value.shape for name, _, value in list_parameters(self)}
        if len(set(shapes.values())) > 1 or any(len(shape) != 2 for shape in shapes.values()):
            raise ValueError(
                f"{type(self).__name__}: expected parameters of one shape (K, D), or (K,) for one "
                f"feature, but got {shapes}."
            )

    @abc.abstractmethod
    def feature_log_density(self, x: Array) -> Array:
        """The log-density of each value, elementwise: the fields broadcast against `x`."""

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray) -> Array:
        """One value for each entry of the fields."""

    @classmethod
    @abc.abstractmethod
    def from_moments(cls, means: np.ndarray, variances: np.ndarray) -> Self:
        """States with roughly these means and variances, `(K, D)`: where a fit starts."""

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: Any) -> Self:
        moments = shell.state_moments(x, np.zeros(len(x), int), 1, np.random.default_rng(0))
        return cls.from_moments(*(np.repeat(part, num_states, 0) for part in moments))

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: Any,
        rng: np.random.Generator,
    ) -> Self:
        return cls.from_moments(*shell.state_moments(x, labels, num_states, rng))

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        exact = functools.partial(sum_features, lambda x, own: own.feature_log_density(x), x, self)
        return table_by_product(self.expand(x) if self.has_expansion else None, exact)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        return self.take(states).draw(key)

    def _moved(self, steps: Sequence[Array], parameters: ParameterMap) -> Self:
        """The family with each unfrozen parameter's coordinates changed by one of `steps`."""
        pairs = zip(parameters.coordinates(self).items(), steps, strict=True)
        return parameters.bind(self, {name: free + step for (name, free), step in pairs})

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Any:
        """The derivatives of each feature's log-density in the parameters' coordinates."""
        here = jnp.zeros(len(list_parameters(self)), jnp.result_type(x, weights))

        def of_feature(x: Array, own: Self) -> tuple[Array, Array, Array]:
            logs = lambda steps: own._moved(steps, ParameterMap()).feature_log_density(x)  # noqa: E731
            first = jnp.moveaxis(jax.jacfwd(logs)(here), 2, 0)
            second = jnp.moveaxis(jax.jacfwd(jax.jacfwd(logs))(here), (2, 3), (0, 1))
            return first, -second, first[:, None] * first[None]

        return Derivatives(*sum_observations(of_feature, x, weights, self))

    def update(self, statistics: Any, regulariser: Regulariser) -> Self:
        """One Newton step for each state and feature."""
        everything, parameters = ParameterMap(), list_parameters(self)
        movable = everything.movable(self)
        movable = [movable[name] & (not regulariser.is_frozen(name)) for name, _, _ in parameters]
        movable = jnp.stack(movable, -1) & (statistics.count[..., None] > NEGLIGIBLE)
        has_units = np.array([[[isinstance(constraint, Real) for _, constraint, _ in parameters]]])
        scatter = diagonal(statistics.scatter())
        step = newton_step(
            statistics.gradient, statistics.usable_curvature(), scatter, movable, has_units
        )
        moved = self._moved(jnp.unstack(step, axis=-1), everything).floored(regulariser.floor)
        return choose(movable.any(-1), moved, self)

    def rebase(self, statistics: Any, updated: Self) -> Any:
        return statistics if self.closed_form else statistics.after_step()

"""The M-step for parts whose closed form does not apply.

That is so if single entries are frozen, if states share a parameter, or if a prior is given by
name. Such a part takes a Newton step on the expected log-probability, in its free coordinates.
"""

import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Int, PRNGKeyArray, PyTree

from ..constraints import Real
from ..core.model import Model
from ..core.parameters import is_within, list_parameters, map_parameters
from ..core.priors import Regulariser
from ..emissions.base import Emission
from ..kernels.arithmetic import einsum
from ..kernels.arrays import diagonal
from ..kernels.expansions import Observations, Table
from ..kernels.newton import Derivatives, newton_step
from ..kernels.trees import replace
from .objective import log_prior

# The step solves a dense system in all of a part's entries.
_MOST_ENTRIES = 2048


def numerical_parts(model: Model, regulariser: Regulariser) -> list[str]:
    """The parts that need this M-step."""
    parameters = regulariser.parameters
    names = [*parameters.entries, *parameters.shared, *(regulariser.prior.parameters or ())]
    names = [name for name in names if not parameters.is_frozen(name)]
    return [part for part in model.parts if any(is_within(name, [part]) for name in names)]


class Differentiated(Emission):
    """A family whose statistics are the derivatives of its log-density in each state's values."""

    family: Emission

    @property
    def num_states(self) -> int:
        return self.family.num_states

    @property
    def num_features(self) -> int:
        return self.family.num_features

    def take(self, states: Int[Array, " chosen"]) -> Self:
        return replace(self, family=self.family.take(states))

    def log_density(self, x: Observations, inputs: Any = None) -> Table:
        return self.family.log_density(x, inputs)

    def sample(self, key: PRNGKeyArray, states: Array, inputs: Any = None) -> Array:
        return self.family.sample(key, states, inputs)

    def update(self, statistics: PyTree, regulariser: Regulariser) -> Self:
        raise TypeError("These statistics are for `newton_update`.")

    def rebase(self, statistics: Derivatives, updated: Self) -> Derivatives:
        return statistics.after_step()

    def statistics(self, x: Observations, weights: Table, inputs: Any = None) -> Derivatives:
        def of_state(state: Array, weights: Array) -> Derivatives:
            alone = self.family.take(state[None])
            here, unravel = ravel_pytree(_values(alone))

            def logs(values: Array) -> Array:
                moved = unravel(values)
                table = map_parameters(lambda name, *_: moved[name], alone).log_density(x, inputs)
                return jnp.where(weights > 0, table[:, 0], 0)

            each = jax.jacfwd(logs)(here)
            hessian = jax.hessian(lambda values: (weights * logs(values)).sum())(here)
            weighted = weights[:, None] * each
            return Derivatives(
                weights.sum(), weighted.sum(0), -hessian, einsum("np,nq->pq", weighted, each)
            )

        return lax.map(lambda own: of_state(*own), (jnp.arange(self.num_states), weights.T))


def _values(part: eqx.Module) -> dict[str, Array]:
    return {name: value for name, _, value in list_parameters(part)}


def newton_update(model: Model, name: str, statistics: PyTree, regulariser: Regulariser) -> Any:
    """The part in the field `name`, after one step."""
    part, parameters = getattr(model, name), regulariser.parameters.part(name)
    here, unravel = ravel_pytree(parameters.coordinates(part))
    if len(here) > _MOST_ENTRIES:
        raise ValueError(
            f"EM can share, freeze singly or give named priors to a part of up to {_MOST_ENTRIES} "
            f"entries, but `{name}` has {len(here)}. Use fit_gradient."
        )

    def moved(coordinates: Array) -> Any:
        return parameters.bind(part, unravel(coordinates))

    def quadratic(matrices: Array, slopes: Array, coordinates: Array) -> Array:
        """A sum over the states, in the change of each one's own values."""
        change = map_parameters(lambda _, __, new, old: new - old, moved(coordinates), moved(here))
        own = jax.vmap(lambda state: ravel_pytree(_values(change.take(state[None])))[0])(
            jnp.arange(part.num_states)
        )
        return (own * (slopes - einsum("kpq,kq->kp", matrices, own) / 2)).sum()

    def objective(coordinates: Array) -> Array:
        prior = log_prior(replace(model, **{name: moved(coordinates)}), regulariser)
        if name == "emission":
            return prior + quadratic(
                statistics.usable_curvature(), statistics.gradient, coordinates
            )
        expected = type(part).expected_log_probability
        expected = jax.vmap(expected) if part.is_stack() else expected
        return prior + expected(moved(coordinates), statistics).sum()

    scatter = jnp.ones_like(here)
    if name == "emission":
        spread = functools.partial(quadratic, -statistics.scatter(), 0 * statistics.gradient)
        scatter = diagonal(jax.hessian(spread)(here))
    movable = parameters.movable(part)
    has_units = {
        n: np.full(v.shape, isinstance(c, Real))
        for n, c, v in list_parameters(part)
        if n in movable
    }
    derivatives = jax.grad(objective)(here), -jax.hessian(objective)(here), scatter
    step = newton_step(*derivatives, ravel_pytree(movable)[0], ravel_pytree(has_units)[0])
    return (
        moved(here + step).floored(regulariser.floor) if name == "emission" else moved(here + step)
    )

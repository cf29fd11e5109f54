"""Free parameters, and one step of gradient training on them."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from ..core.example import Example
from ..core.model import Model
from ..core.parameter_map import Coordinates, Frozen, Names, ParameterMap
from ..core.priors import Regulariser
from ..kernels.trees import is_concrete, replace
from .objective import log_prior


@dataclasses.dataclass(frozen=True, eq=False)
class Rebuild[M: eqx.Module]:
    """The function from free parameters to a model that `unconstrain` gives."""

    model: M
    parameters: ParameterMap

    def _spread(self, free: Coordinates) -> Coordinates:
        """Each vector of free entries, put in their places in the parameter's shape."""

        def spread(values: Array, movable: Any) -> Array:
            if jnp.shape(values) == movable.shape:
                return values
            return jnp.asarray(values)[movable.cumsum().reshape(movable.shape) - 1]

        whole, masks = self.parameters.coordinates(self.model), self.parameters.movable(self.model)
        return {n: spread(free[n], masks[n]) if jnp.size(free[n]) else whole[n] for n in masks}

    def __call__(self, free: Coordinates) -> M:
        return self.parameters.bind(self.model, self._spread(free))

    def log_jacobian(self, free: Coordinates) -> Array:
        """What turns a log-density over the parameters into one over `free`, as MCMC needs."""
        return self.parameters.log_jacobian(self.model, self._spread(free))


def unconstrain[M: eqx.Module](
    model: M, frozen: Frozen = (), shared: Names = ()
) -> tuple[Coordinates, Rebuild[M]]:
    """Free parameters for your own optimiser, and the function that turns them into a model.

    Any finite values give a valid model, with the same structural zeros. The parameters are a
    dictionary by dotted name, with one number for each free parameter: an array keeps its shape if
    all its entries are free, and is otherwise a vector of those that are. Gaussian means are
    measured from their present values in standard deviations, so one learning rate suits data in
    any units. The function's `log_jacobian(free)` is the log-determinant of the change.

    `frozen` and `shared` are as in `fit`. The zeros of a traced model are not known, so its arrays
    keep their shapes, and the entries that are not free have no effect.
    """
    parameters = ParameterMap.of(model, frozen, shared)
    model = parameters.averaged(model)
    free = parameters.coordinates(model)
    if is_concrete(model):
        masks = parameters.movable(model)
        free = {name: v if masks[name].all() else v[masks[name]] for name, v in free.items()}
    return free, Rebuild(model, parameters)


def _floored(model: Any, regulariser: Regulariser) -> Any:
    """The model with its variances raised to the floor; gradients pass as if they were not."""
    fixed = lax.stop_gradient(model.emission)
    raised = jax.tree.map(
        lambda v, low, high: v + (high - low),
        model.emission,
        fixed,
        fixed.floored(regulariser.floor),
    )
    return regulariser.parameters.restore(replace(model, emission=raised), model)


@jax.jit(static_argnums=0)
def begin_descent(
    optimiser: Any, model: Model, regulariser: Regulariser
) -> tuple[Coordinates, Any]:
    """The model's coordinates, and the optimiser's first state."""
    free = regulariser.parameters.coordinates(model)
    return free, jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), optimiser.init(free)
    )


@jax.jit(static_argnums=0)
def descend(
    optimiser: Any,
    free: Coordinates,
    state: Any,
    start: Model,
    buckets: list[Example],
    regulariser: Regulariser,
    sites: Array,
) -> tuple[Array, Model, Coordinates, Any]:
    """The objective and the model at `free`, and the optimiser's next position and state.

    Each of `buckets` holds chunks of one shape, stacked on a first axis.
    """

    def model_at(free: Coordinates) -> Model:
        return _floored(regulariser.parameters.bind(start, free), regulariser)

    def total(model: Model, chunk: Example) -> Array:
        return jnp.where(
            chunk.weight > 0, chunk.weight * jax.vmap(model.log_likelihood)(chunk), 0
        ).sum()

    def loss(free: Coordinates) -> Array:
        model = model_at(free)
        objective = log_prior(model, regulariser)
        for chunks in buckets:
            # Recomputing a chunk for its gradient keeps memory from growing with their number.
            each = jax.checkpoint(total) if len(chunks.x) > 1 else total
            objective += lax.map(functools.partial(each, model), chunks).sum()
        return -objective / sites

    value, gradient = jax.value_and_grad(loss)(free)
    update = optax.with_extra_args_support(optimiser).update
    change, state = update(gradient, state, free, value=value, grad=gradient, value_fn=loss)
    moved: Any = optax.apply_updates(free, change)
    # A gradient or a line search that is not a number must show in the objective too.
    failed = jnp.isnan(optax.tree.sum(moved))
    return jnp.where(failed, jnp.nan, -value * sites), model_at(free), moved, state

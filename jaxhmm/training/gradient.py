"""Gradient training with optax, for every model."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ..data.batching import pad_chunk, plan_chunks
from ..data.dataset import Annotations, Dataset
from ..example import Example
from ..inference import score
from ..parameters import is_within, list_parameters, map_parameters, replace
from ..progress import progress_bar
from ..protocol import IMPOSSIBLE, Model, read_for, sees_complete_data
from ..rules import Prior, Rules
from ..strategy import Optimist
from .em import FitResult, check_stopping
from .setup import Frozen, frozen_names, make_rules, promote, restore_frozen

type Free = dict[str, Array]

_ADAM = optax.adam(0.05)
# An optimiser with momentum passes through flat moments, so the gain must stay small this long.
_PATIENCE = 10


def unconstrain[M: eqx.Module](model: M, frozen: Frozen = ()) -> tuple[Free, Callable[[Free], M]]:
    """Free parameters for your own optimiser, and the function that turns them into a model.

    Any finite values give a valid model, with the same structural zeros. The parameters are a
    dictionary by dotted name, without the `frozen` ones. Gaussian means are measured from their
    present values in standard deviations, so one learning rate suits data in any units.
    """
    names = frozen_names(model, frozen)
    parameters = [entry for entry in list_parameters(model) if not is_within(entry[0], names)]
    free = {name: constraint.free(value) for name, constraint, value in parameters}

    def rebuild(free: Free) -> M:
        def bind(name: str, constraint: Any, value: Array) -> Array:
            return value if is_within(name, names) else constraint.bind(free[name], value)

        return map_parameters(bind, model)

    return free, rebuild


def fit_gradient(
    model: Any,
    data: Any,
    *,
    optimiser: optax.GradientTransformation = _ADAM,
    max_iter: int = 500,
    tol: float | None = 1e-6,
    prior: Prior | None = None,
    frozen: Frozen = (),
    variance_floor: float | None = None,
    **annotations: Unpack[Annotations],
) -> FitResult:
    """Train a model by following the gradient of its objective on all of the data.

    `optimiser` is any optax optimiser, L-BFGS included; it minimises the negative objective per
    observation. The result holds the best model seen. The other arguments are those of `fit`.
    For minibatches or another loss, write your own loop around `unconstrain`.
    """
    check_stopping(max_iter, tol)
    dataset = read_for(model, data, **annotations)
    model, sites = promote(model, dataset), dataset.total_sites()
    rules = make_rules(model, dataset, prior, frozen, variance_floor)
    problem = model, _buckets(model, dataset), rules, np.asarray(sites, rules.floor.dtype)
    free, state = _begin(optimiser, model, rules)
    best, history, converged = model, [], False
    optimist = Optimist(sees_complete_data(model, dataset))
    with progress_bar(max_iter, "Fitting") as bar:
        while len(history) < max_iter and not converged:
            objective, current, free, state = optimist(_step, optimiser, free, state, *problem)
            history.append(np.asarray(objective))
            if not np.isfinite(history[-1]):
                _explain(model, dataset, len(history))
            best = current if history[-1] >= max(history) else best
            recent = history[-_PATIENCE:]
            rounding = 4 * np.spacing(abs(history[-1]))
            converged = (
                tol is not None
                and len(recent) == _PATIENCE
                and np.ptp(recent) <= tol * sites + rounding
            )
            bar.update(1)
    return FitResult(best, np.array(history), bool(converged))


def _explain(model: Model, dataset: Dataset, iteration: int) -> None:
    for index in np.flatnonzero(score(model, dataset) == -np.inf).tolist():
        raise ValueError(f"{dataset.name(index)} {IMPOSSIBLE}")
    raise ValueError(f"The objective is not finite at iteration {iteration}; take smaller steps.")


def _buckets(model: Model, dataset: Dataset) -> list[Example]:
    """For each padded shape, its chunks stacked on a first axis."""
    chunks = plan_chunks(dataset.shapes(), model.footprint)
    buckets = itertools.groupby(chunks, key=lambda chunk: chunk.sites)
    padded = ([pad_chunk(dataset.examples, chunk) for chunk in own] for _, own in buckets)
    return jax.device_put([jax.tree.map(lambda *leaves: np.stack(leaves), *own) for own in padded])


def _floored(model: Any, rules: Rules) -> Any:
    """The model with its variances raised to the floor; gradients pass as if they were not."""
    fixed = lax.stop_gradient(model.emission)
    raised = jax.tree.map(
        lambda v, low, high: v + (high - low), model.emission, fixed, fixed.floored(rules.floor)
    )
    return restore_frozen(replace(model, emission=raised), model, rules.frozen)


@jax.jit(static_argnums=0)
def _begin(optimiser: Any, model: Model, rules: Rules) -> tuple[Free, Any]:
    free, _ = unconstrain(model, rules.frozen)
    return free, jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), optimiser.init(free)
    )


@jax.jit(static_argnums=0)
def _step(
    optimiser: Any,
    free: Free,
    state: Any,
    start: Model,
    buckets: list[Example],
    rules: Rules,
    sites: Array,
) -> tuple[Array, Model, Free, Any]:
    """The objective and the model at `free`, and the optimiser's next position and state."""
    _, rebuild = unconstrain(start, rules.frozen)

    def total(model: Model, chunk: Example) -> Array:
        return jnp.where(
            chunk.weight > 0, chunk.weight * jax.vmap(model.log_likelihood)(chunk), 0
        ).sum()

    def loss(free: Free) -> Array:
        model = _floored(rebuild(free), rules)
        objective = model.log_prior(rules)
        for chunks in buckets:
            # Recomputing a chunk for its gradient keeps memory from growing with their number.
            each = jax.checkpoint(total) if len(chunks.x) > 1 else total
            objective += lax.map(functools.partial(each, model), chunks).sum()
        return -objective / sites

    value, gradient = jax.value_and_grad(loss)(free)
    update = optax.with_extra_args_support(optimiser).update
    change, state = update(gradient, state, free, value=value, grad=gradient, value_fn=loss)
    moved: Any = optax.apply_updates(free, change)
    # A shortcut that failed only in the gradient or a line search must show in the objective too.
    failed = jnp.isnan(optax.tree.sum(moved))
    return jnp.where(failed, jnp.nan, -value * sites), _floored(rebuild(free), rules), moved, state

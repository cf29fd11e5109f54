"""One iteration of expectation-maximisation, as pure functions of a state and a batch."""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from ..core.example import Example
from ..core.model import Model
from ..core.parameters import map_parameters, modules
from ..core.priors import Regulariser
from ..emissions.base import Emission
from ..kernels.arrays import even_size, split_rows
from ..kernels.budget import examples_per_chunk, map_in_groups
from ..kernels.device import varying_like
from ..kernels.trees import choose, replace
from .numerical import Differentiated, newton_update, numerical_parts
from .objective import log_prior, sum_over


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EMState[M: Model]:
    """All that EM carries from one iteration to the next. It is a pytree.

    Attributes:
        model: The model so far.
        objective: That of the model before it: the weighted sum of the examples' scores, plus the
            log of the prior. It is `-inf` at the start.
        iteration: How many updates there have been.
        regulariser: The prior, the floors and what is frozen or shared.
        warm: For the lattice models, where each example's next E-step starts.
        previous: If steps are numerical, the model before, to which a poor step is drawn back.
        viterbi: Whether each example counts by its best path.
    """

    model: M
    objective: Any
    iteration: Any
    regulariser: Regulariser
    warm: PyTree = None
    previous: M | None = None
    viterbi: bool = dataclasses.field(default=False, metadata={"static": True})


class Totals(NamedTuple):
    """The weighted sums of an E-step over examples. They add across chunks and devices."""

    score: Array
    statistics: PyTree


@jax.jit
def _as_steps_leave_it[M: Model](model: M, regulariser: Regulariser) -> M:
    """On its coordinates and above its floor, or the first step might be a fall however short."""
    parameters = regulariser.parameters
    bound = parameters.bind(model, parameters.coordinates(model))
    return parameters.restore(
        replace(bound, emission=bound.emission.floored(regulariser.floor)), model
    )


def begin[M: Model](model: M, regulariser: Regulariser, viterbi: bool = False) -> EMState[M]:
    """The state before the first iteration, but for the warm starts."""
    model, numerical = regulariser.parameters.averaged(model), numerical_parts(model, regulariser)
    families = (part for part in modules(model.emission) if isinstance(part, Emission))
    if checked := bool(numerical) or not all(family.closed_form for family in families):
        model = _as_steps_leave_it(model, regulariser)
    lowest = np.array(-np.inf, jax.tree.leaves(model)[0].dtype)
    return EMState(
        model, lowest, np.int32(0), regulariser, None, model if checked else None, viterbi
    )


def warm_starts(model: Model, batch: Example) -> PyTree:
    """Where each example's first E-step starts."""
    return jax.vmap(varying_like(model, batch).warm_start)(batch)


def expect(state: EMState, batch: Example, warm: PyTree) -> tuple[Totals, Array, PyTree]:
    """The E-step: its totals, each example's score, and where the next one should start."""
    model = varying_like(state.model, batch)
    if "emission" in numerical_parts(model, state.regulariser):
        model = replace(model, emission=Differentiated(model.emission))
    if state.viterbi:
        best, paths = model.each("best_path", batch)
        scores, statistics, warm = model.e_steps(batch._replace(states=paths), warm)
        scores = jnp.where(jnp.isfinite(best), scores, best)
    else:
        scores, statistics, warm = model.e_steps(batch, warm)
    scores = jnp.where(batch.weight > 0, scores, 0)
    # Statistics that are not numbers must show in the score too.
    failed = functools.reduce(
        operator.or_, (jnp.isnan(v).any() for v in jax.tree.leaves(statistics))
    )
    total = jnp.where(failed & jnp.isfinite(scores).all(), jnp.nan, (batch.weight * scores).sum())
    return Totals(total, statistics), scores, warm


def m_step[M: Model](model: M, statistics: dict[str, PyTree], regulariser: Regulariser) -> M:
    """Update each part from its statistics, in closed form where there is one."""
    numerical = numerical_parts(model, regulariser)
    parts = {
        name: newton_update(model, name, statistics[name], regulariser)
        if name in numerical
        else getattr(model, name).update(statistics[name], regulariser.part(name))
        for name in model.parts
    }
    updated = regulariser.parameters.restore(replace(model, **parts), model)
    return jax.tree.map(lambda new, old: new.astype(old.dtype), updated, model)


def rounding(objective: Array) -> Array:
    """The least change in an objective that means anything."""
    return 2 * jnp.finfo(objective.dtype).eps * jnp.abs(objective)


def maximise[M: Model](state: EMState[M], totals: Totals) -> tuple[EMState[M], Array]:
    """The next state, and whether the last step stands. Data with no finite score changes nothing.

    A numerical step that lowered the objective does not stand, and is halved instead.
    """
    model, previous = state.model, state.previous
    objective = (totals.score + log_prior(model, state.regulariser)).astype(state.objective.dtype)
    updated = choose(
        jnp.isfinite(objective), m_step(model, totals.statistics, state.regulariser), model
    )
    fell = jnp.zeros_like(objective, bool)
    if previous is not None:
        fell = objective < state.objective - 4 * rounding(state.objective)
        halfway = map_parameters(
            lambda _, constraint, *ends: constraint.halfway(*ends), previous, model
        )
        halfway = state.regulariser.parameters.restore(halfway, previous)
        updated, previous = choose(fell, (halfway, previous), (updated, model))
        objective = jnp.where(fell, state.objective, objective)
    changes = {"model": updated, "previous": previous, "objective": objective}
    return dataclasses.replace(state, iteration=state.iteration + 1, **changes), ~fell


def _chunk_size(model: Model, batch: Example) -> int:
    sites = batch.x.shape[1:-1]
    return even_size(len(batch.x), examples_per_chunk(model.footprint(sites), sites, iterated=True))


def warmed[M: Model](state: EMState[M], batch: Example) -> EMState[M]:
    """The state with the warm starts of a batch of any size."""
    starts = functools.partial(warm_starts, state.model)
    return dataclasses.replace(
        state, warm=map_in_groups(starts, batch, _chunk_size(state.model, batch))
    )


def expect_all(state: EMState, batch: Example, axis_name: Any = None) -> tuple[Totals, PyTree]:
    """The E-step on a batch of any size, in chunks of bounded memory, over all devices."""
    count, size = len(batch.x), _chunk_size(state.model, batch)
    if size == count:
        totals, _, warm = expect(state, batch, state.warm)
        return sum_over(axis_name, totals), warm
    chunks, warm = jax.tree.map(lambda rows: split_rows(rows, size, None), (batch, state.warm))
    chunks = chunks._replace(weight=split_rows(batch.weight, size))
    totals, _, warm = lax.map(lambda chunk: expect(state, *chunk), (chunks, warm))
    totals = sum_over(axis_name, jax.tree.map(lambda leaf: leaf.sum(0), totals))
    return totals, jax.tree.map(lambda rows: lax.collapse(rows, 0, 2)[:count], warm)


def stochastic_step[M: Model](
    state: EMState[M], running: PyTree, kept: Array, totals: Totals
) -> tuple[EMState[M], PyTree]:
    """A step of stochastic EM, in which the share `kept` of the `running` statistics stays."""
    running = jax.tree.map(lambda old, new: kept * old + new, running, totals.statistics)
    # Objectives on different batches cannot be compared, so no step is taken back.
    following, _ = maximise(
        dataclasses.replace(state, previous=None), totals._replace(statistics=running)
    )
    if "emission" not in numerical_parts(state.model, state.regulariser):
        return following, state.model.rebase(running, following.model)
    old, new = (
        replace(m, emission=Differentiated(m.emission)) for m in (state.model, following.model)
    )
    return following, old.rebase(running, new)

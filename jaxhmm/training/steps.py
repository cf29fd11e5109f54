"""The pure pieces of EM on a batch, for one model or for several side by side."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from ..example import Example
from ..protocol import Model
from ..rules import Rules
from .setup import restore_frozen


class Scheme(NamedTuple):
    """The fixed choices of a fit.

    Attributes:
        viterbi: Whether to train on each example's best path, not on its posterior.
        stacked: Whether the model is a stack, and everything else has a first axis to match.
        shared: Whether the stacked models see the same batch, which then has no such axis.
    """

    viterbi: bool = False
    stacked: bool = False
    shared: bool = False

    def each(self, function: Callable, *axes: int | str | None) -> Callable:
        """Map `function` over the stack, if there is one; "batch" marks the batch argument."""
        batch = None if self.shared else 0
        axes = tuple(batch if axis == "batch" else axis for axis in axes)
        return jax.vmap(function, axes) if self.stacked else function


class Totals(NamedTuple):
    """The weighted sums of an E-step over examples. They add across chunks."""

    score: Array
    statistics: PyTree


@jax.jit(static_argnums=0)
def warm_starts(scheme: Scheme, model: Model, batch: Example) -> PyTree:
    """Where each example's first E-step starts."""
    of_batch = lambda model, batch: jax.vmap(model.warm_start)(batch)  # noqa: E731
    return scheme.each(of_batch, 0, "batch")(model, batch)


@jax.jit(static_argnums=0)
def expect(
    scheme: Scheme, model: Model, batch: Example, warm: PyTree
) -> tuple[Totals, Array, PyTree]:
    """The E-step: its totals, each example's score, and where the next one should start."""

    def of_example(model: Model, example: Example, warm: PyTree) -> Any:
        if not scheme.viterbi:
            return model.e_step(example, warm)
        best, path = model.best_path(example)
        found = model.e_step(example._replace(states=path), warm)
        return found._replace(score=jnp.where(jnp.isfinite(best), found.score, best))

    def of_batch(model: Model, batch: Example, warm: PyTree) -> tuple[Totals, Array, PyTree]:
        scores, statistics, warm = jax.vmap(of_example, (None, 0, 0))(model, batch, warm)
        scores = jnp.where(batch.weight > 0, scores, 0)
        total = lambda leaf: jnp.tensordot(batch.weight, leaf, 1, precision="highest")  # noqa: E731
        statistics = jax.tree.map(total, statistics)
        # A shortcut that failed only in the statistics must show in the score too.
        every = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(statistics)])
        failed = jnp.isnan(every).any()
        return Totals(jnp.where(failed, jnp.nan, total(scores)), statistics), scores, warm

    return scheme.each(of_batch, 0, "batch", 0)(model, batch, warm)


@jax.jit
def add(a: Totals, b: Totals) -> Totals:
    """The totals of two chunks together."""
    return jax.tree.map(jnp.add, a, b)


@jax.jit(static_argnums=0)
def maximise(scheme: Scheme, model: Model, totals: Totals, rules: Rules) -> tuple[Any, Array]:
    """The M-step, and the objective of the model that it started from."""

    def of_model(model: Model, totals: Totals) -> tuple[Model, Array]:
        updated = restore_frozen(model.m_step(totals.statistics, rules), model, rules.frozen)
        updated = jax.tree.map(lambda new, old: new.astype(old.dtype), updated, model)
        return updated, totals.score + model.log_prior(rules)

    return scheme.each(of_model, 0, 0)(model, totals)


class Watch(NamedTuple):
    """The objective at its last clear gain, the iterations since, and whether it has settled."""

    mark: Any
    since: Any
    settled: Any

    @classmethod
    def begin(cls, threshold: np.ndarray) -> Watch:
        """The watch before the first iteration."""
        shape = threshold.shape
        return cls(
            np.full_like(threshold, np.inf), np.zeros(shape, np.int32), np.zeros(shape, bool)
        )

    def after(self, objective: Any, threshold: Any, xp: Any = jnp) -> Watch:
        """Settled means gaining under `threshold` an iteration; a negative one is never met.

        Where one iteration's worth would be lost in rounding, up to ten are judged together.
        """
        rounding, since = 2 * jnp.finfo(objective.dtype).eps * abs(objective), self.since + 1
        still = (abs(objective - self.mark) <= since * threshold + rounding) & (threshold >= 0)
        settled = self.settled | (still & ((since * threshold >= rounding) | (since >= 10)))
        return Watch(xp.where(still, self.mark, objective), since * still, settled)


class Run(NamedTuple):
    """A fit in progress, with the objectives of its latest few iterations."""

    model: Model
    warm: PyTree
    watch: Watch
    objective: Any
    done: Any
    history: Any


LONGEST_BURST = 64


@jax.jit(static_argnums=0)
def iterate(
    scheme: Scheme, run: Run, batch: Example, rules: Rules, threshold: Array, steps: Array
) -> Run:
    """Up to `steps` iterations on one batch without leaving the device.

    A stacked model that has settled stays as it is, so it ends as it would have alone.
    """

    def step(run: Run) -> Run:
        totals, _, warm = expect(scheme, run.model, batch, run.warm)
        model, objective = maximise(scheme, run.model, totals, rules)
        settled = run.watch.settled
        history = run.history.at[run.done].set(jnp.where(settled, jnp.inf, objective))
        watch = run.watch.after(objective, threshold)
        return Run(hold(settled, run.model, model), warm, watch, objective, run.done + 1, history)

    def unfinished(run: Run) -> Array:
        healthy = (run.done == 0) | jnp.isfinite(run.objective).all()
        return (run.done < steps) & healthy & ~run.watch.settled.all()

    return lax.while_loop(unfinished, step, run)


def hold(settled: Any, old: Model, new: Model) -> Model:
    """In a stack, the old members where `settled` and the new ones elsewhere."""
    if settled.ndim == 0:
        return new
    return jax.tree.map(lambda old, new: jnp.where(settled, old.T, new.T).T, old, new)

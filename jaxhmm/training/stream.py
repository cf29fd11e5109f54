"""Stochastic EM, for data that comes in batches and never fits in memory at once."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import PyTree

from ..data.batching import plan_chunks
from ..data.workers import Workers
from ..progress import progress_bar
from ..protocol import Model, read_for
from ..rules import Prior, Rules
from . import steps
from .driver import Batches
from .em import FitResult
from .setup import Frozen, make_rules, promote


def fit_stream[M: Model](
    model: M,
    batches: Iterable[Any],
    *,
    forgetting: float = 0.6,
    prior: Prior | None = None,
    frozen: Frozen = (),
    variance_floor: float | None = None,
    mesh: Mesh | None = None,
) -> FitResult[M]:
    """Train by stepwise EM: one M-step after each batch, on a running sum of statistics.

    Args:
        model: Any model.
        batches: Read once. Each is a data set as `fit` takes it, or a dictionary of `fit`'s
            arguments, such as `{"data": x, "lengths": lengths}`. Shuffle them if you can, and
            chain the iterable to itself for further passes.
        forgetting: Batch n gets the share `n ** -forgetting` of the running statistics. Between
            0.5, which soon forgets the early batches, and 1, which weighs all alike.
        prior: As in `fit`, weighed against the batches that are still remembered.
        frozen: As in `fit`.
        variance_floor: As in `fit`, set from the first batch.
        mesh: As in `fit`; every host must give the same number of batches.

    Returns:
        `history` holds each batch's objective before the model learned from it, and `converged`
        is False: a stream has no test of convergence.
    """
    if not 0.5 <= forgetting <= 1:
        raise ValueError(f"`forgetting` must be between 0.5 and 1, not {forgetting}.")
    workers, history, rules, running = Workers(mesh), [], None, None
    with progress_bar(None, "Fitting") as bar:
        for index, batch in enumerate(batches):
            try:
                dataset = read_for(
                    model, **(batch if isinstance(batch, Mapping) else {"data": batch})
                )
                model = workers.place(promote(model, dataset))
                rules = rules or make_rules(model, dataset, prior, frozen, variance_floor, workers)
                plan = plan_chunks(dataset.shapes(), model.footprint, workers)
                totals = Batches(steps.Scheme(), model, [dataset], [plan], workers).expect(model)
            except ValueError as error:
                raise ValueError(f"Batch {index}: {error}") from None
            # Old statistics fade rather than new ones shrinking, so that counts stay counts.
            kept = index**-forgetting * ((index + 1) ** forgetting - 1) if index else 0.0
            running = totals.statistics if running is None else running
            model, running, objective = _learn(model, running, np.float32(kept), totals, rules)
            history.append(np.asarray(objective))
            bar.update(1)
    if not history:
        raise ValueError("There are no batches to fit.")
    return FitResult(model, np.array(history), False)


@jax.jit
def _learn[M: Model](
    model: M, running: PyTree, kept: Array, totals: steps.Totals, rules: Rules
) -> tuple[M, PyTree, Array]:
    running = jax.tree.map(lambda old, new: kept * old + new, running, totals.statistics)
    updated, objective = steps.maximise(
        steps.Scheme(), model, totals._replace(statistics=running), rules
    )
    return updated, model.rebase(running, updated), objective

"""Stochastic EM, for data that comes in batches and never fits in memory at once."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import PyTree

from ..core.model import Model
from ..core.parameter_map import Frozen, Names
from ..core.priors import Prior
from ..data.checks import read_for
from ..kernels.trees import add_trees
from ..training.em import EMState, Totals, stochastic_step
from ..training.loop import FitResult
from .batches import Batches
from .progress import progress_bar
from .runner import Runner
from .stepwise import Setup


def fit_stream[M: Model](
    model: M,
    batches: Iterable[Any],
    *,
    forgetting: float = 0.6,
    prior: Prior | None = None,
    frozen: Frozen = (),
    shared: Names = (),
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
        shared: As in `fit`.
        variance_floor: As in `fit`, set from the first batch.
        mesh: As in `fit`; every host must give the same number of batches.

    Returns:
        `history` holds each batch's objective before the model learned from it, and `converged`
        is False: a stream has no test of convergence.
    """
    if not 0.5 <= forgetting <= 1:
        raise ValueError(f"`forgetting` must be between 0.5 and 1, not {forgetting}.")
    setup, history, state, running = Setup(prior, frozen, shared, variance_floor), [], None, None
    with Runner(mesh).active() as runner, progress_bar(None, "Fitting") as bar:
        for index, batch in enumerate(batches):
            try:
                with runner.failing_together():
                    dataset = read_for(
                        model, **(batch if isinstance(batch, Mapping) else {"data": batch})
                    )
                state = state or runner.place(setup.on_host([model], [dataset], runner)[0])
                chunks = Batches.of(model, dataset, runner)
                parts = chunks.expect(state)
                # Old statistics fade rather than new ones shrinking, so that counts stay counts.
                kept = index**-forgetting * ((index + 1) ** forgetting - 1) if index else 0.0
                running = parts[0].statistics if running is None else running
                state, running = _step(state, running, np.float32(kept), parts)
                history.append(np.asarray(state.objective))
                if not np.isfinite(history[-1]):
                    chunks.explain(state)
            except ValueError as error:
                raise ValueError(f"Batch {index}: {error}") from None
            bar.update(1)
    if state is None:
        raise ValueError("There are no batches to fit.")
    return FitResult(state.model, np.array(history), False, len(history))


@jax.jit
def _step(
    state: EMState, running: PyTree, kept: Array, parts: list[Totals]
) -> tuple[EMState, PyTree]:
    return stochastic_step(state, running, kept, add_trees(*parts))

"""Starting EM, and running it one update at a time."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np
from jaxtyping import PyTree

from ..core.example import Example
from ..core.model import Model
from ..core.parameter_map import Frozen, Names
from ..core.priors import Prior
from ..data.checks import read_for, read_traced_for
from ..data.dataset import Annotations, Dataset
from ..emissions.floors import SAMPLE, sample_ranks
from ..kernels.device import partitioned_freely
from ..kernels.trees import add_trees, is_tracing
from ..training.em import EMState, Totals, begin, expect_all, maximise, warmed
from ..training.objective import make_regulariser, promote, sample_rows
from .batches import Batches
from .runner import Runner


class Setup(NamedTuple):
    """The arguments of `fit` that settle its first state."""

    prior: Prior | None = None
    frozen: Frozen = ()
    shared: Names = ()
    variance_floor: float | None = None
    viterbi: bool = False

    def on_host[M: Model](
        self, models: Sequence[M], datasets: Sequence[Dataset], runner: Runner
    ) -> list[EMState[M]]:
        """The first state of each model, with floors from all the data sets."""
        floor = find_floor(models[0], datasets, self.variance_floor, runner)
        regulariser = make_regulariser(models[0], floor, self.prior, self.frozen, self.shared)
        dtype = np.result_type(*{dataset.dtype for dataset in datasets})
        return [begin(promote(model, dtype), regulariser, self.viterbi) for model in models]

    def traced[M: Model](self, model: M, batch: Example, axis_name: Any) -> EMState[M]:
        """The first state for a traced batch."""
        floor = model.emission.variance_floor(sample_rows(batch, axis_name), self.variance_floor)
        regulariser = make_regulariser(model, floor, self.prior, self.frozen, self.shared)
        return warmed(begin(promote(model, batch.x.dtype), regulariser, self.viterbi), batch)


class ByJob(NamedTuple):
    """The warm starts of a list of examples, as the host has cut it into jobs."""

    starts: dict[int, PyTree]


def refuse_axis(axis_name: Any) -> None:
    """On the host there is no axis to sum over."""
    if axis_name is not None:
        raise ValueError(
            "`axis_name` is for calls inside shard_map. On the host, give `fit` a `mesh`."
        )


def _keeps_arrays(model: Model, data: Any) -> bool:
    """Whether warm starts can lie as a trace has them, so that the state can enter one."""
    is_ragged = isinstance(data, list | tuple) and len({np.shape(x) for x in data}) > 1
    return model.is_iterative and not is_ragged


def em_init[M: Model](
    model: M,
    data: Any,
    *,
    prior: Prior | None = None,
    frozen: Frozen = (),
    shared: Names = (),
    variance_floor: float | None = None,
    viterbi: bool = False,
    axis_name: Any = None,
    **annotations: Unpack[Annotations],
) -> EMState[M]:
    """The state from which `em_update` iterates, for a loop of your own.

    It holds the floors, which come from the data, and the lattice models' warm starts. The
    arguments are those of `fit`, and like it this can be traced.
    """
    setup = Setup(prior, frozen, shared, variance_floor, viterbi)

    def traced(model: M, data: Any, annotations: Annotations) -> EMState[M]:
        return setup.traced(model, read_traced_for(model, data, annotations), axis_name)

    if is_tracing():
        return partitioned_freely(traced, model, data, annotations)
    refuse_axis(axis_name)
    (state,) = setup.on_host([model], [read_for(model, data, **annotations)], Runner())
    if not _keeps_arrays(model, data):
        return state
    return _warmed(state, read_traced_for(model, data, annotations))


def em_update[M: Model](
    state: EMState[M], data: Any, *, axis_name: Any = None, **annotations: Unpack[Annotations]
) -> EMState[M]:
    """One iteration of EM, on the data and annotations given to `em_init`. It can be traced."""
    model = state.model

    def traced(state: EMState[M], data: Any, annotations: Annotations) -> EMState[M]:
        return _update(state, read_traced_for(model, data, annotations), axis_name)

    if is_tracing():
        return partitioned_freely(traced, state, data, annotations)
    refuse_axis(axis_name)
    with Runner().active() as runner:
        batches = Batches.of(model, read_for(model, data, **annotations), runner)
        cold = dataclasses.replace(state, warm=None)
        if _keeps_arrays(model, data):
            following = traced(state, data, annotations)
        else:
            batches.warm = dict(state.warm.starts) if isinstance(state.warm, ByJob) else {}
            following = _maximise(cold, batches.expect(cold))
            following = dataclasses.replace(
                following, warm=ByJob(batches.warm) if model.is_iterative else None
            )
        if not np.isfinite(following.objective):
            batches.explain(cold)
    return following


_warmed = jax.jit(warmed)


@jax.jit
def _maximise(state: EMState, parts: list[Totals]) -> EMState:
    return maximise(state, add_trees(*parts))[0]


@jax.jit(static_argnums=2)
def _update(state: EMState, batch: Example, axis_name: Any) -> EMState:
    if state.model.is_iterative and (state.warm is None or isinstance(state.warm, ByJob)):
        raise ValueError("This state was made from examples of several sizes; pass it those.")
    totals, warm = expect_all(state, batch, axis_name)
    return maximise(dataclasses.replace(state, warm=warm), totals)[0]


def find_floor(
    model: Model, datasets: Sequence[Dataset], fraction: float | None, runner: Runner
) -> np.ndarray:
    """The floors for a fit to all these data sets together, the same on every host."""
    ends = np.cumsum([0, *(dataset.counted_sites().sum() for dataset in datasets)])
    by_host = runner.from_all_hosts(ends[-1])
    total, first = (
        int(by_host.sum()),
        by_host[: jax.process_index()].sum() if runner.spans_hosts else 0,
    )
    ranks = sample_ranks(np.int64(total), min(total, SAMPLE)) - first
    cuts = np.searchsorted(ranks, ends)
    pieces = (d.rows_at(ranks[cuts[n] : cuts[n + 1]] - ends[n]) for n, d in enumerate(datasets))
    rows = np.concatenate(list(pieces))
    if runner.spans_hosts:
        rows = np.pad(rows, np.array([(cuts[0], len(ranks) - cuts[-1]), (0, 0)]))
        rows = runner.from_all_hosts(rows).sum(0)
    return model.emission.variance_floor(rows, fraction)

"""Training by expectation-maximisation: one model, restarts, or one model for each data set."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from ..core.model import Model
from ..core.parameter_map import Frozen, Names
from ..core.priors import Prior
from ..core.stacks import member, stack, stack_arrays, unstack
from ..data.checks import read_for, read_traced_for
from ..data.dataset import Annotations, Dataset
from ..kernels.budget import examples_per_chunk
from ..kernels.device import partitioned_freely
from ..kernels.trees import is_tracing
from ..training.em import EMState
from ..training.loop import FitResult, Progress, check_stopping, fit_batch
from .batches import LONGEST_BURST, Batches, train
from .chunks import Chunk, plan_alike, plan_chunks
from .progress import progress_bar
from .runner import Runner
from .stepwise import Setup, refuse_axis


def fit[M: Model](
    model: M | Sequence[M],
    data: Any,
    *,
    max_iter: int = 200,
    tol: float | None = 1e-6,
    prior: Prior | None = None,
    frozen: Frozen = (),
    shared: Names = (),
    variance_floor: float | None = None,
    viterbi: bool = False,
    callback: Callable[[EMState[M]], Any] | None = None,
    axis_name: Any = None,
    mesh: Mesh | None = None,
    **annotations: Unpack[Annotations],
) -> FitResult[M]:
    """Train a model by EM, starting from exactly the parameters it has.

    It can be traced by `jit`, `vmap`, `scan` and `shard_map`, and with `tol=None` by `grad`. The
    data must then be a stacked array, and only its shape is checked.

    Args:
        model: Any model. A list of models of one size are restarts: they run side by side, and
            the one with the highest objective is returned.
        data: A list of examples of any sizes, a stacked array, or one example. Sequences may be
            pandas objects. NaN marks a missing value.
        max_iter: The most iterations to run.
        tol: Stop when the objective gains less than this for each observation. None never stops.
        prior: Pseudo-counts and conjugate priors.
        frozen: Dotted names of parameters to keep, such as "chain" or "emission.means". A
            dictionary from names to arrays of True and False keeps single entries.
        shared: Dotted names of parameters that have one value for all states. They start from
            their mean over the states.
        variance_floor: The least variance, as a fraction of each feature's variance in the data.
            By default it is as small as the data can resolve, and at most 0.001.
        viterbi: Train on each example's best path rather than on its posterior.
        callback: Called with the `EMState` after each iteration, of each restart.
        axis_name: Inside `shard_map`, the axis along which devices hold shares of the examples.
        mesh: Devices to share the examples between. If it spans hosts, each passes its own share.
        **annotations: `lengths` for padded `(N, T, D)` or joined `(sum T, D)` sequences; `mask`,
            False at padding; `inputs`, covariates; `states`, known states or -1; all laid out as
            the data is. `weights` has one number for each example.
    """
    models = list(model) if isinstance(model, Sequence) else [model]
    if not models:
        raise ValueError("There are no models to fit.")
    check_stopping(max_iter, tol)
    setup = Setup(prior, frozen, shared, variance_floor, viterbi)
    if is_tracing():
        return _fit_traced(models, data, annotations, setup, max_iter, tol, axis_name, callback)
    refuse_axis(axis_name)
    with Runner(mesh).active() as runner:
        with runner.failing_together():
            dataset = read_for(models[0], data, **annotations)
        results = _fit_many(models, [dataset], runner, setup, max_iter, tol, callback)
    return max(results, key=lambda result: result.history[-1:].sum())


def fit_each[M: Model](
    models: Sequence[M],
    datasets: Sequence[Any],
    *,
    max_iter: int = 200,
    tol: float | None = 1e-6,
    callback: Callable[[EMState[M]], Any] | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> list[FitResult[M]]:
    """Train each model on its own data set, side by side and with one compile.

    The options are those of `fit`, without annotations. The floors are shared, so that the
    models' scores can be compared.
    """
    if len(models) != len(datasets) or not models:
        raise ValueError(
            f"Expected a data set for each model, but got {len(datasets)} for {len(models)}."
        )
    check_stopping(max_iter, tol)
    with Runner(mesh).active() as runner:
        with runner.failing_together():
            read = [read_for(model, data) for model, data in zip(models, datasets, strict=True)]
        return _fit_many(list(models), read, runner, Setup(**options), max_iter, tol, callback)


def em_step[M: Model](model: M, data: Any, **options: Any) -> tuple[M, Any]:
    """One iteration of `fit`: the updated model, and the objective of the given one."""
    result = fit(model, data, max_iter=1, tol=None, **options)
    return result.model, result.history[0] if is_tracing() else float(result.history[0])


def _fit_traced(
    models: list,
    data: Any,
    annotations: Annotations,
    setup: Setup,
    max_iter: int,
    tol: Any,
    axis_name: Any,
    callback: Callable | None,
) -> FitResult:
    def run(model: Any, data: Any, annotations: Annotations) -> FitResult:
        batch = read_traced_for(model, data, annotations)
        return fit_batch(
            setup.traced(model, batch, axis_name), batch, max_iter, tol, axis_name, callback
        )

    def best_of(models: Any, *given: Any) -> FitResult:
        results = jax.vmap(run, (0, None, None))(models, *given)
        return member(
            results, jnp.where(results.failed, -jnp.inf, results.history[:, -1:].sum(1)).argmax()
        )

    if len(models) == 1:
        return partitioned_freely(run, models[0], data, annotations)
    return partitioned_freely(best_of, stack(models), data, annotations)


def _plan_alike(datasets: list[Dataset], model: Model, runner: Runner | None) -> list[list[Chunk]]:
    """Chunks for each data set that match in number and shape, so that all share one compile."""
    footprint = functools.cache(model.footprint)
    shapes = [dataset.shapes() for dataset in datasets]
    if len(datasets) == 1:
        return [plan_chunks(shapes[0], footprint, runner, iterated=True)]
    return plan_alike(shapes, footprint)


def _group_size(count: int, model: Model, largest: Chunk, hands: int, runner: Runner) -> int:
    """How many of `count` fits run as one stack: what fills a chunk, on every host."""
    if count == 1:
        return 1
    room = examples_per_chunk(model.footprint(largest.sites), largest.sites) // largest.size
    room = max(int(runner.from_all_hosts(room).min()), 1)
    return -(-count // max(-(-count // room), min(count, hands)))


def _fit_many[M: Model](
    models: list[M],
    datasets: list[Dataset],
    runner: Runner,
    setup: Setup,
    max_iter: int,
    tol: float | None,
    callback: Callable | None,
) -> list[FitResult[M]]:
    """Train each model on its data set, or all on the only one, in groups that fill a chunk."""
    count = len(models)
    models = unstack(stack(models)) if count > 1 else models  # So that their static fields agree.
    states = setup.on_host(models, datasets, runner)
    sites = runner.from_all_hosts(np.array([dataset.total_sites() for dataset in datasets])).sum(0)
    thresholds = (sites * (-1 if tol is None else tol)).repeat(count // len(datasets))
    starts = [Progress.begin(*own, LONGEST_BURST) for own in zip(states, thresholds, strict=True)]
    # Either the groups run side by side, or one group's chunks do.
    by_group = count > 1 and not runner.has_mesh and callback is None
    plans = _plan_alike(datasets, models[0], None if by_group else runner)
    size = _group_size(count, models[0], plans[0][0], runner.count if by_group else 1, runner)
    groups = -(-count // size)

    def run(group: int) -> list[FitResult]:
        chosen = range(group * size, min((group + 1) * size, count))
        # The last group is filled up with fits that have stopped, to keep the shapes the same.
        spare = [starts[chosen[0]]._replace(converged=np.True_)] * (size - len(chosen))
        sources = [0] if len(datasets) == 1 else [*chosen, *[chosen[0]] * len(spare)]
        own = Runner() if by_group else runner
        batches = Batches(
            models[0], [datasets[n] for n in sources], [plans[n] for n in sources], own, size > 1
        )
        start = starts[group] if size == 1 else stack_arrays([*(starts[n] for n in chosen), *spare])
        return train(start, batches, max_iter, bar.update, callback)[: len(chosen)]

    with progress_bar(groups * max_iter, "Fitting") as bar:
        results = runner.map(run, groups) if by_group else map(run, range(groups))
        return [result for group in results for result in group]

"""Training by expectation-maximisation: one model, restarts, or one model for each data set."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Unpack

import jax
import numpy as np
from jax.sharding import Mesh

from ..data.batching import Chunk, fitting, plan_alike, plan_chunks
from ..data.dataset import Annotations, Dataset
from ..data.workers import Workers
from ..progress import progress_bar
from ..protocol import Model, read_for
from ..rules import Prior
from ..stacking import member, stack
from .driver import Batches, train
from .setup import Frozen, make_rules, promote
from .steps import Scheme


@dataclasses.dataclass(frozen=True)
class FitResult[M: Model]:
    """The outcome of training.

    Attributes:
        model: The trained model.
        history: The objective at the start of each iteration: the weighted sum of the examples'
            scores, plus the log of the prior if there is one.
        converged: Whether training stopped because the gain fell below `tol`.
    """

    model: M
    history: np.ndarray
    converged: bool


def fit[M: Model](
    model: M | Sequence[M],
    data: Any,
    *,
    max_iter: int = 200,
    tol: float | None = 1e-6,
    prior: Prior | None = None,
    frozen: Frozen = (),
    variance_floor: float | None = None,
    viterbi: bool = False,
    mesh: Mesh | None = None,
    **annotations: Unpack[Annotations],
) -> FitResult[M]:
    """Train a model by EM, starting from exactly the parameters it has.

    Args:
        model: Any model. A list of models of one size are restarts: they run side by side, and
            the one with the highest objective is returned.
        data: A list of examples of any sizes, a stacked array, or one example. Sequences may be
            pandas objects. NaN marks a missing value.
        max_iter: The most iterations to run.
        tol: Stop when the objective gains less than this for each observation. None never stops.
        prior: Pseudo-counts and conjugate priors.
        frozen: Dotted names of parameters to keep, such as "chain" or "emission.means".
        variance_floor: The least variance, as a fraction of each feature's variance in the data.
            By default it is as small as the data can resolve, and at most 0.001.
        viterbi: Train on each example's best path rather than on its posterior.
        mesh: Devices to share the examples between. If it spans hosts, each passes its own share.
        **annotations: `lengths` for padded `(N, T, D)` or joined `(sum T, D)` sequences; `mask`,
            False at padding; `inputs`, covariates; `states`, known states or -1; all laid out as
            the data is. `weights` has one number for each example.
    """
    models = list(model) if isinstance(model, Sequence) else [model]
    if not models:
        raise ValueError("There are no models to fit.")
    dataset = read_for(models[0], data, **annotations)
    settings = _Settings(max_iter, tol, prior, frozen, variance_floor, viterbi, mesh)
    return max(_fit_many(models, [dataset], settings), key=lambda result: result.history[-1:].sum())


def fit_each[M: Model](
    models: Sequence[M], datasets: Sequence[Any], **options: Any
) -> list[FitResult[M]]:
    """Train each model on its own data set, side by side and with one compile.

    The options are those of `fit`, without annotations. The floors are shared, so that the
    models' scores can be compared.
    """
    if len(models) != len(datasets) or not models:
        raise ValueError(
            f"Expected a data set for each model, but got {len(datasets)} for {len(models)}."
        )
    read = [read_for(model, data) for model, data in zip(models, datasets, strict=True)]
    defaults = fit.__kwdefaults__ or {}
    return _fit_many(list(models), read, _Settings(**defaults | options))


def em_step[M: Model](model: M, data: Any, **options: Any) -> tuple[M, float]:
    """One iteration of `fit`: the updated model, and the objective of the given one."""
    result = fit(model, data, max_iter=1, tol=None, **options)
    return result.model, float(result.history[0])


@dataclasses.dataclass(frozen=True)
class _Settings:
    max_iter: int
    tol: float | None
    prior: Prior | None
    frozen: Frozen
    variance_floor: float | None
    viterbi: bool
    mesh: Mesh | None

    def __post_init__(self) -> None:
        check_stopping(self.max_iter, self.tol)


def check_stopping(max_iter: int, tol: float | None) -> None:
    """Refuse a rule for stopping that makes no sense."""
    if max_iter < 0 or not (tol is None or tol >= 0):
        raise ValueError(f"Expected max_iter >= 0 and tol >= 0 or None, not {max_iter} and {tol}.")


def _plan_alike(
    datasets: list[Dataset], model: Model, workers: Workers | None
) -> list[list[Chunk]]:
    """Chunks for each data set that match in number and shape, so that all share one compile."""
    footprint = functools.cache(model.footprint)
    shapes = [dataset.shapes() for dataset in datasets]
    if len(datasets) == 1:
        return [plan_chunks(shapes[0], footprint, workers)]
    return plan_alike(shapes, footprint)


def _fit_many[M: Model](
    models: list[M], datasets: list[Dataset], settings: _Settings
) -> list[FitResult[M]]:
    """Train each model on its data set, or all on the only one, in groups that fill a chunk."""
    workers, first, shared = Workers(settings.mesh), models[0], len(datasets) == 1
    everything = (
        datasets[0] if shared else Dataset([e for d in datasets for e in d.examples], first.ndim)
    )
    rules = make_rules(
        first, everything, settings.prior, settings.frozen, settings.variance_floor, workers
    )
    # Either the groups run side by side, or one group's chunks do.
    by_group = len(models) > 1 and settings.mesh is None
    plans = _plan_alike(datasets, first, None if by_group else workers)
    largest = plans[0][0]
    room = max(fitting(first.footprint(largest.sites), largest.sites) // largest.size, 1)
    groups = max(-(-len(models) // room), min(len(models), workers.count) if by_group else 1)
    size = -(-len(models) // groups)
    groups = -(-len(models) // size)
    scheme = Scheme(settings.viterbi, stacked=size > 1, shared=shared and size > 1)
    stacked = promote(stack(models) if len(models) > 1 else first, everything)
    dtype = jax.tree.leaves(stacked)[0].dtype
    sites = workers.sum_over_hosts(np.array([dataset.total_sites() for dataset in datasets], dtype))
    thresholds = np.broadcast_to(
        np.asarray(sites) * (-1 if settings.tol is None else settings.tol), len(models)
    )

    def run(group: int) -> list[FitResult]:
        # The last group is filled up with copies, to keep the shapes the same.
        chosen = np.minimum(np.arange(group * size, (group + 1) * size), len(models) - 1)
        index, sources = chosen if scheme.stacked else chosen[0], [0] if shared else chosen
        own = Workers(settings.mesh)
        data, chunks = [datasets[n] for n in sources], [plans[n] for n in sources]
        batches = Batches(scheme, first, data, chunks, own)
        start = member(stacked, index) if len(models) > 1 else stacked
        threshold = np.asarray(thresholds[index], dtype)
        trained, history, settled = train(
            start, batches, rules, threshold, settings.max_iter, bar.update
        )
        bar.update(settings.max_iter - len(history))
        if settings.mesh is not None:  # Results are free to be used on any device.
            trained = jax.device_put(jax.device_get(trained))
        if not scheme.stacked:
            return [FitResult(trained, history, bool(settled))]
        return [
            FitResult(member(trained, n), column[column < np.inf], bool(settled[n]))
            for n, column in enumerate(history.T)
        ]

    with progress_bar(groups * settings.max_iter, "Fitting") as bar:
        results = workers.map(run, groups) if by_group else map(run, range(groups))
        return [result for group in results for result in group][: len(models)]

"""Scores, posteriors and paths for whole data sets: checked, padded and chunked."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
lazy import pandas

from ..core.example import Example
from ..core.model import Model
from ..core.stacks import count_members, is_stacked, member
from ..data.checks import check_numbers, read_for, read_traced_for
from ..data.dataset import Annotations, Dataset
from ..kernels.budget import examples_per_chunk, map_in_groups
from ..kernels.device import partitioned_freely, varying_like
from ..kernels.trees import is_tracing
from .chunks import Chunk, pad_chunk, plan_chunks
from .progress import progress_bar
from .runner import Runner


def score(
    model: Model, data: Any, *, mesh: Mesh | None = None, **annotations: Unpack[Annotations]
) -> Any:
    """Each example's log-likelihood, or for the two lattice models its lower bound, `(N,)`.

    Args:
        model: Any model.
        data: A list of examples, a stacked array, or one example; see `fit`. Inside `jit`, `vmap`
            or `grad` it must be a stacked array, and only its shape is checked.
        mesh: Devices to share the examples between. Each host scores the examples it is given.
        **annotations: `lengths`, `mask`, `inputs` and `states`, as in `fit`.
    """
    if is_tracing():
        return _traced(model, model, functools.partial(_each, "log_likelihood"), data, annotations)
    dataset = read_for(model, data, **annotations)
    scores = np.empty(len(dataset), _result_type(model, dataset))
    for chunk, found in _run(
        model, model, dataset, functools.partial(_each, "log_likelihood"), mesh
    ):
        scores[chunk.members] = found[: len(chunk.members)]
    return scores


def posterior(
    model: Model, data: Any, *, mesh: Mesh | None = None, **annotations: Unpack[Annotations]
) -> Any:
    """Each example's smoothed state probabilities. The arguments are those of `score`.

    An array of examples gives one array, with N first; a list, or examples with `lengths` or a
    `mask`, gives a list. pandas objects give DataFrames with the same index.
    """
    return _by_site(model, "marginals", data, mesh, annotations)


def decode(
    model: Model, data: Any, *, mesh: Mesh | None = None, **annotations: Unpack[Annotations]
) -> Any:
    """Each example's best states, laid out as for `posterior`; pandas objects give Series."""
    return _by_site(model, "best_path", data, mesh, annotations)


def score_all(
    models: Model, data: Any, *, mesh: Mesh | None = None, **annotations: Unpack[Annotations]
) -> Any:
    """The score of each of N examples under each of M stacked models, `(N, M)`.

    Memory stays bounded however many there are, inside your own `jit` too. The other arguments
    are those of `score`.
    """
    if not isinstance(models, Model) or is_stacked(models) is False:
        raise TypeError("`score_all` takes stacked models: call jaxhmm.stack(models) first.")
    one = member(models, 0)
    if is_tracing():
        return _traced(models, one, _each_pair, data, annotations)
    dataset = read_for(one, data, **annotations)
    dataset.check_sizes(models.shortest_example())
    scores = np.empty((len(dataset), count_members(models)), _result_type(one, dataset))
    for chunk, found in _run(models, one, dataset, _each_pair, mesh, count_members(models)):
        scores[chunk.members] = found[: len(chunk.members)]
    return scores


def _result_type(model: Model, dataset: Dataset) -> np.dtype:
    return np.result_type(dataset.dtype, jax.tree.leaves(model)[0].dtype)


@jax.jit(static_argnums=0)
def _each(method: str, model: Model, batch: Example) -> Any:
    return model.each(method, batch)


@jax.jit
def _each_pair(models: Model, batch: Example) -> Array:
    """Models run side by side only as far as the examples leave room in a chunk."""
    sites = batch.x.shape[1:-1]
    room = examples_per_chunk(member(models, 0).footprint(sites), sites) // len(batch.x)
    return map_in_groups(
        lambda group: jax.vmap(_each, (None, 0, None))("log_likelihood", group, batch), models, room
    ).T


def _traced(
    models: Model, one: Model, function: Callable, data: Any, annotations: Annotations
) -> Any:
    """`function(models, batch)` on a traced batch, in chunks of bounded memory."""

    def run(models: Model, data: Any, annotations: Annotations) -> Any:
        batch = read_traced_for(one, data, annotations)
        sites, models = batch.x.shape[1:-1], varying_like(models, batch)
        most = examples_per_chunk(one.footprint(sites), sites)
        return map_in_groups(functools.partial(function, models), batch, most)

    return partitioned_freely(run, models, data, annotations)


def _run(
    models: Model,
    one: Model,
    dataset: Dataset,
    function: Callable,
    mesh: Mesh | None,
    repeats: int = 1,
) -> Iterator[tuple[Chunk, Any]]:
    """Each chunk with its results, which start with its scores, as NumPy arrays."""

    def run(job: int) -> Any:
        arguments = runner.place((models, pad_chunk(dataset, chunks[job])), job)
        return jax.tree.map(np.asarray, runner.call(function, *arguments))

    with Runner(mesh).active() as runner, progress_bar(len(dataset), "Scoring") as bar:
        chunks = plan_chunks(dataset.shapes(), functools.cache(one.footprint), runner, repeats)
        for chunk, result in zip(chunks, runner.map(run, len(chunks)), strict=True):
            check_numbers(jax.tree.leaves(result)[0], chunk.members, dataset)
            bar.update(len(chunk.members))
            yield chunk, result


def _by_site(
    model: Model, method: str, data: Any, mesh: Mesh | None, annotations: Annotations
) -> Any:
    if is_tracing():
        return _traced(model, model, functools.partial(_each, method), data, annotations)[1]
    dataset = read_for(model, data, **annotations)
    results: Any = [None] * len(dataset)
    shapes, job = dataset.shapes(), functools.partial(_each, method)
    for chunk, (scores, found) in _run(model, model, dataset, job, mesh):
        check_numbers(scores, chunk.members, dataset, possible=True)
        if not dataset.stacked:
            for index, values in zip(chunk.members, found, strict=False):
                results[index] = values[*map(slice, shapes[index])].copy()
            continue
        found = found[: len(chunk.members), *map(slice, shapes[0])]
        if isinstance(results, list):
            results = np.empty((len(dataset), *found.shape[1:]), found.dtype)
        results[chunk.members[0] : chunk.members[-1] + 1] = found
    if dataset.indexes is not None:
        kind = pandas.Series if method == "best_path" else pandas.DataFrame
        return [kind(v, index[: len(v)]) for v, index in zip(results, dataset.indexes, strict=True)]
    return results

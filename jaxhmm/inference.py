"""Scores, posteriors and paths for whole data sets: checked, padded and chunked."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
lazy import pandas

from .data.batching import Chunk, fitting, pad_chunk, plan_chunks
from .data.dataset import Annotations, Dataset
from .data.traced import read_traced
from .data.workers import Workers
from .example import Example
from .numerics import even_size, split_rows
from .progress import progress_bar
from .protocol import IMPOSSIBLE, Model, count_features, read_for, sees_complete_data
from .stacking import count_members, is_stacked, member
from .strategy import Optimist, is_tracing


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
        return _traced(model, "log_likelihood", data, annotations)
    dataset = read_for(model, data, **annotations)
    scores = np.empty(len(dataset), _result_type(model, dataset))
    job = functools.partial(_each, "log_likelihood")
    for chunk, found in _run(model, model, dataset, job, mesh):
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
        batch = read_traced(data, one.ndim, one.emission.num_features, **annotations)
        return _in_chunks(functools.partial(_each_pair, models), batch, one)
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
    return jax.vmap(getattr(model, method))(batch)


@jax.jit
def _each_pair(models: Model, batch: Example) -> Array:
    """Models run side by side only as far as the examples leave room in a chunk."""
    sites = batch.x.shape[1:-1]
    room = fitting(member(models, 0).footprint(sites), sites) // len(batch.x)
    return _map_evenly(
        lambda group: jax.vmap(_each, (None, 0, None))("log_likelihood", group, batch), models, room
    ).T


def _map_evenly(function: Callable[[Any], Any], items: Any, most: int) -> Any:
    """Apply a batched function to equal groups of at most `most` items, one after another."""
    count = count_members(items)
    size = even_size(count, max(most, 1))
    if size == count:
        return function(items)
    pieces = jax.tree.map(lambda rows: split_rows(rows, size, None), items)
    return jax.tree.map(
        lambda rows: rows.reshape(-1, *rows.shape[2:])[:count], lax.map(function, pieces)
    )


def _in_chunks(function: Callable[[Example], Any], batch: Example, model: Model) -> Any:
    sites = batch.x.shape[1:-1]
    return _map_evenly(function, batch, fitting(model.footprint(sites), sites))


def _traced(model: Model, method: str, data: Any, annotations: Annotations) -> Any:
    batch = read_traced(data, model.ndim, count_features(model), **annotations)
    return _in_chunks(functools.partial(_each, method, model), batch, model)


def _run(
    models: Model,
    one: Model,
    dataset: Dataset,
    function: Callable,
    mesh: Mesh | None,
    repeats: int = 1,
) -> Iterator[tuple[Chunk, Any]]:
    """Each chunk with its results, which start with its scores, as NumPy arrays."""
    workers, optimist = Workers(mesh), Optimist(sees_complete_data(one, dataset))
    chunks = plan_chunks(dataset.shapes(), functools.cache(one.footprint), workers, repeats)

    def run(job: int) -> Any:
        arguments = workers.place((models, pad_chunk(dataset.examples, chunks[job])), job)
        return jax.tree.map(np.asarray, optimist(function, *arguments))

    with progress_bar(len(dataset), "Scoring") as bar:
        for chunk, result in zip(chunks, workers.map(run, len(chunks)), strict=True):
            check_numbers(jax.tree.leaves(result)[0], chunk, dataset)
            bar.update(len(chunk.members))
            yield chunk, result


def check_numbers(
    scores: np.ndarray, chunk: Chunk, dataset: Dataset, possible: bool = False
) -> None:
    """Raise, naming the example, if a score is NaN or, where it must be `possible`, `-inf`."""
    if np.isfinite(scores).all():
        return
    scores = scores.reshape(len(scores), -1)[: len(chunk.members)]
    for row in np.flatnonzero(np.isnan(scores).any(1)).tolist():
        raise ValueError(
            f"{dataset.name(chunk.members[row])} has a score of NaN. Either its values overflow "
            f"{scores.dtype}, or the model was changed without its constructor and is not valid."
        )
    for row in np.flatnonzero((scores == -np.inf).any(1) & possible).tolist():
        raise ValueError(f"{dataset.name(chunk.members[row])} {IMPOSSIBLE}")


def _by_site(
    model: Model, method: str, data: Any, mesh: Mesh | None, annotations: Annotations
) -> Any:
    if is_tracing():
        return _traced(model, method, data, annotations)[1]
    dataset = read_for(model, data, **annotations)
    results: Any = [None] * len(dataset)
    shapes, job = dataset.shapes(), functools.partial(_each, method)
    for chunk, (scores, found) in _run(model, model, dataset, job, mesh):
        check_numbers(scores, chunk, dataset, possible=True)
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

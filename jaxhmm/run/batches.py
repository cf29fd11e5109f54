"""EM on the host: a data set's chunks, and the loop that works through them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from ..core.example import Complete, Packed
from ..core.model import Model
from ..core.stacks import member, unstack
from ..data.checks import check_numbers
from ..data.dataset import Dataset
from ..kernels.budget import device_memory, map_in_turn
from ..kernels.trees import add_trees, choose
from ..training.em import EMState, Totals, expect, warm_starts
from ..training.loop import FitResult, Progress, conclude, iterate
from .chunks import Chunk, pad_chunk, plan_chunks, plan_jobs, stack_aligned
from .runner import Runner

# How many iterations may run without the host hearing of them.
LONGEST_BURST = 64
# Where a CPU has them, they take about a tenth off an E-step. Only an outermost call can ask.
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


class Layout(NamedTuple):
    """Whether the fits are `stacked` side by side, and if so whether they see the `same_data`."""

    stacked: bool = False
    same_data: bool = False

    def each(self, function: Callable) -> Callable:
        """Map a function of a batch and then of one fit's own things over the stack, if any."""
        if not self.stacked:
            return function
        return lambda batch, *own: jax.vmap(
            function, (None if self.same_data else 0, *[0] * len(own))
        )(batch, *own)


def _changed(progress: Progress) -> Progress:
    """Without what the host already has or keeps apart, as each array returned costs time."""
    state = dataclasses.replace(progress.state, regulariser=None, warm=None)
    return progress._replace(state=state, threshold=None)


def _expect_chunks(chunks: Packed, state: EMState, warm: PyTree) -> tuple[Totals, Array, PyTree]:
    totals, scores, warm = map_in_turn(
        lambda own: expect(state, own[0].batch, own[1]), (chunks, warm)
    )
    return jax.tree.map(lambda leaf: leaf.sum(0), totals), scores, warm


@jax.jit(static_argnums=0)
def _warm_starts(layout: Layout, batch: Packed, model: Model) -> tuple[Array, PyTree]:
    def of_fit(chunks: Packed, model: Model) -> PyTree:
        return map_in_turn(lambda chunk: warm_starts(model, chunk.batch), chunks)

    warm = layout.each(of_fit)(batch, model)
    return jnp.asarray(sum(leaf.sum() for leaf in jax.tree.leaves(warm))), warm


@jax.jit(static_argnums=0, compiler_options=_WIDE_VECTORS)
def _expect(layout: Layout, batch: Packed, state: EMState, warm: PyTree) -> tuple:
    return layout.each(_expect_chunks)(batch, state, warm)


@jax.jit(static_argnums=0)
def _conclude(layout: Layout, progress: Progress, parts: list[Totals], limit: Array) -> Progress:
    def of_fit(_: None, progress: Progress, parts: list[Totals]) -> Progress:
        following = conclude(progress, add_trees(*parts), None)
        return _changed(choose(progress.is_running(limit), following, progress))

    return layout.each(of_fit)(None, progress, parts)


@jax.jit(static_argnums=0, compiler_options=_WIDE_VECTORS)
def _iterate(
    layout: Layout, batch: Packed, progress: Progress, warm: PyTree, limit: Array
) -> tuple:
    def of_fit(batch: Packed, progress: Progress, warm: PyTree) -> tuple:
        start = progress._replace(state=dataclasses.replace(progress.state, warm=warm))
        end = iterate(start, lambda state: _expect_chunks(batch, state, state.warm)[::2], limit)
        return end.state.objective, _changed(end), end.state.warm

    return layout.each(of_fit)(batch, progress, warm)


_add = jax.jit(add_trees)


class Batches:
    """The chunks of one data set, or of one for each stacked fit, and their warm starts.

    With several data sets, `plans` holds equally many chunks for each, of matching shapes.
    """

    def __init__(
        self,
        model: Model,
        datasets: Sequence[Dataset],
        plans: Sequence[Sequence[Chunk]],
        runner: Runner,
        stacked: bool = False,
    ) -> None:
        self.layout, self.runner = Layout(stacked, stacked and len(datasets) == 1), runner
        self.warm: dict[int, PyTree] = {}
        self._datasets, jobs = datasets, plan_jobs(plans[0])
        # For each job and data set, a run of chunks.
        self._chunks = [
            [
                [plan[job[0] or 0]._replace(members=()) if n is None else plan[n] for n in job]
                for plan in plans
            ]
            for job in jobs
        ]
        self._model = model
        self._kept: dict[int, Packed] = {}
        # Padded batches beyond this many bytes are made again for each iteration, not kept.
        self._room = 2**26 if runner.is_cpu else device_memory() // 4

    @classmethod
    def of(cls, model: Model, dataset: Dataset, runner: Runner) -> Batches:
        """The chunks of one data set for one model."""
        return cls(
            model,
            [dataset],
            [plan_chunks(dataset.shapes(), model.footprint, runner, iterated=True)],
            runner,
        )

    def __len__(self) -> int:
        return len(self._chunks)

    def _batch(self, job: int) -> Packed:
        """A job's padded chunks, on its device."""
        if job in self._kept:
            return self._kept[job]
        runs, complete = self._chunks[job], all(dataset.is_complete for dataset in self._datasets)
        blocks = self._model.blocks((runs[0][0].size, *runs[0][0].sites))
        packed = [
            Packed.of(
                pad_chunk(dataset, chunk)._replace(complete=Complete() if complete else None),
                blocks,
            )
            for dataset, run in zip(self._datasets, runs, strict=True)
            for chunk in run
        ]
        axes = (len(runs), -1) if len(runs) > 1 else (-1,)
        batch = jax.tree.map(
            lambda *leaves: stack_aligned(leaves).reshape(*axes, *leaves[0].shape), *packed
        )
        self._room -= sum(leaf.nbytes for leaf in jax.tree.leaves(batch))
        # A CPU reads a lone chunk where it lies, so that can travel with each call.
        lone = len(self) == 1
        batch = (self.runner.place if lone and self.runner.is_cpu else self.runner.keep)(batch, job)
        if self._room > 0 or lone:
            self._kept[job] = batch
        return batch

    def _warm(self, model: Model, batch: Packed, job: int) -> PyTree:
        if job not in self.warm and model.is_iterative:
            self.warm[job] = self.runner.call(_warm_starts, self.layout, batch, model)[1]
        return self.warm.get(job)

    def _expect(self, state: EMState, job: int) -> tuple[Totals, Array]:
        state, batch = self.runner.place(state, job), self._batch(job)
        warm = self._warm(state.model, batch, job)
        totals, scores, self.warm[job] = self.runner.call(_expect, self.layout, batch, state, warm)
        return self.runner.place(totals), scores

    def expect(self, state: EMState) -> list[Totals]:
        """The E-step over all chunks and hosts, as one or two parts that are still to be added."""
        with self.runner.failing_together():
            parts = []
            for totals in self.runner.map(lambda job: self._expect(state, job)[0], len(self)):
                parts = [_add(*parts), totals] if len(parts) == 2 else [*parts, totals]
        return [self.runner.sum_over_hosts(_add(*parts))] if self.runner.spans_hosts else parts

    def advance(self, progress: Progress, done: int, most: int) -> tuple[Progress, int]:
        """From `done` iterations on by at least one and at most `most`; and how many that makes."""
        if len(self) > 1 or self.runner.spans_hosts:
            return _conclude(
                self.layout, progress, self.expect(progress.state), np.int32(done + 1)
            ), done + 1
        # With one chunk, a round trip could cost more than an iteration. Large chunks get short
        # bursts, so that progress shows and interrupts are heard.
        batch = self._batch(0)
        limit = done + min(max(2**24 // batch.stored.x.size, 1), most)
        warm = self._warm(progress.state.model, batch, 0)
        _, progress, self.warm[0] = self.runner.call(
            _iterate, self.layout, batch, progress, warm, np.int32(limit)
        )
        return progress, limit

    def explain(self, state: EMState) -> NoReturn:
        """Raise an error that says why the objective of this state's model is not finite."""
        self.warm.clear()
        for job, runs in enumerate(self._chunks):
            totals, scores = jax.device_get(self._expect(state, job))
            # The axes are data set, chunk, fit on that data, and example.
            by_chunk = scores.reshape(len(runs), -1, *scores.shape[-2:]).swapaxes(1, 2)
            for dataset, run, own in zip(self._datasets, runs, by_chunk, strict=True):
                for chunk, found in zip(run, own, strict=True):
                    check_numbers(found.T, chunk.members, dataset, possible=True)
            if not np.isfinite(totals.score).all():
                raise ValueError(
                    f"The data's statistics overflow {scores.dtype}; rescale its features."
                )
        elsewhere = "another host's data has no finite score, or " * self.runner.spans_hosts
        raise ValueError(
            f"The objective is not finite: {elsewhere}the prior rules out the model's values."
        )


def train(
    progress: Progress,
    batches: Batches,
    max_iter: int,
    report: Callable[[int], Any] | None = None,
    callback: Callable[[EMState], Any] | None = None,
) -> list[FitResult]:
    """Run one fit, or a stack of them, to the end. `report` hears how many more iterations ran."""
    stacked, runner = batches.layout.stacked, batches.runner
    first = progress = runner.place(progress) if len(batches) == 1 else runner.keep(progress, 0)
    done, history = 0, [np.asarray(progress.history)[..., :0]]
    counts = converged = np.zeros(np.shape(progress.converged), int)
    while done < max_iter and not converged.all():
        # A burst ends where the history does, so that it can be read before it is written over.
        start, before = done % LONGEST_BURST, done
        most = 1 if callback else min(max_iter - done, LONGEST_BURST - start)
        progress, done = batches.advance(progress, done, most)
        state = dataclasses.replace(progress.state, regulariser=first.state.regulariser)
        progress = progress._replace(state=state, threshold=first.threshold)
        objective, counts, converged = map(
            np.asarray, (state.objective, state.iteration, progress.converged)
        )
        if ((counts > 0) & ~np.isfinite(objective)).any():
            batches.explain(state)
        history.append(np.asarray(progress.history)[..., start : start + done - before])
        if report:
            report(done - before)
        if callback:
            with batches.runner.failing_together():
                for n in np.flatnonzero(counts == done):
                    callback(member(state, n) if stacked else state)
    models = progress.state.model
    if batches.runner.has_mesh:  # Results are free to be used on any device.
        models = jax.device_put(jax.device_get(models))
    each = zip(
        unstack(models) if stacked else [models],
        np.atleast_2d(np.concatenate(history, -1)),
        converged.ravel().tolist(),
        counts.ravel().tolist(),
        strict=True,
    )
    return [
        FitResult(model, own[:count], bool(stopped), count) for model, own, stopped, count in each
    ]

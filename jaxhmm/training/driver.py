"""The EM driver: one loop for every model, alone or stacked, on any number of chunks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from ..data.batching import Chunk, pad_chunk
from ..data.dataset import Dataset
from ..data.workers import Workers
from ..example import Example
from ..inference import check_numbers
from ..protocol import Model, sees_complete_data
from ..rules import Rules
from ..strategy import Optimist, on_cpu
from . import steps
from .steps import Run, Scheme, Totals, Watch


def _sums(tree: PyTree) -> list[np.ndarray]:
    return [np.sum(leaf) for leaf in jax.device_get(jax.tree.leaves(tree))]


class Batches:
    """The chunks of one data set, or of one for each stacked model, and their warm starts.

    With several data sets, `plans` holds equally many chunks for each, of matching shapes.
    """

    def __init__(
        self,
        scheme: Scheme,
        model: Model,
        datasets: Sequence[Dataset],
        plans: Sequence[Sequence[Chunk]],
        workers: Workers,
    ) -> None:
        self.scheme, self.workers = scheme, workers
        self._datasets, self._chunks = datasets, list(zip(*plans, strict=True))
        self._kept: dict[int, Example] = {}
        self._warm: dict[int, PyTree] = {}
        # Padded batches beyond this many bytes are made again for each iteration, not kept.
        self._room = 2**26 if on_cpu() else 2**31
        self.is_complete = sees_complete_data(model, *datasets)
        self._optimist = Optimist(self.is_complete)
        self._starter = Optimist(self.is_complete, _sums)

    def __len__(self) -> int:
        return len(self._chunks)

    def batch(self, job: int) -> Example:
        """One padded chunk, on its device."""
        if job in self._kept:
            return self._kept[job]
        pairs = zip(self._datasets, self._chunks[job], strict=True)
        batch, *others = (pad_chunk(dataset.examples, chunk) for dataset, chunk in pairs)
        if self.scheme.stacked and not self.scheme.shared:
            batch = jax.tree.map(lambda *leaves: np.stack(leaves), batch, *others)
        self._room -= sum(leaf.nbytes for leaf in jax.tree.leaves(batch))
        # A lone chunk is used once for many iterations, so it can travel with the call.
        batch = (self.workers.place if len(self) == 1 else self.workers.keep)(batch, job)
        if self._room > 0:
            self._kept[job] = batch
        return batch

    def warm(self, model: Model, batch: Example, job: int) -> PyTree:
        """Where the E-step on a chunk starts."""
        if job not in self._warm and type(model).warm_start is not Model.warm_start:
            self._warm[job] = self._starter(steps.warm_starts, self.scheme, model, batch)
        return self._warm.get(job)

    def expect(self, model: Model) -> Totals:
        """The E-step over all chunks and hosts. It raises if an example has no finite score."""

        def run(job: int) -> Totals:
            local, batch = self.workers.place(model, job), self.batch(job)
            warm = self.warm(local, batch, job)
            totals, scores, self._warm[job] = self._optimist(
                steps.expect, self.scheme, local, batch, warm
            )
            if not np.isfinite(np.asarray(totals.score)).all():
                self._explain(np.asarray(scores), job)
            return self.workers.place(totals)

        return self.workers.sum_over_hosts(
            functools.reduce(steps.add, self.workers.map(run, len(self)))
        )

    def _explain(self, scores: np.ndarray, job: int) -> None:
        by_dataset = scores.reshape(len(self._datasets), -1, scores.shape[-1])
        for dataset, chunk, found in zip(
            self._datasets, self._chunks[job], by_dataset, strict=True
        ):
            check_numbers(found.T, chunk, dataset, possible=True)
        raise ValueError(f"The data's statistics overflow {scores.dtype}; rescale its features.")


def train(
    model: Model,
    batches: Batches,
    rules: Rules,
    threshold: np.ndarray,
    max_iter: int,
    advance: Callable[[int], Any],
) -> tuple[Model, np.ndarray, np.ndarray]:
    """The trained model, the objective at each iteration, and whether it settled.

    For a stack each has a further last axis, and a settled member's later objectives are `inf`.
    """
    loop = _on_device if len(batches) == 1 and not batches.workers.spans_hosts else _on_host
    return loop(batches.workers.place(model), batches, rules, threshold, max_iter, advance)


def _on_host(
    model: Model,
    batches: Batches,
    rules: Rules,
    threshold: np.ndarray,
    max_iter: int,
    advance: Callable[[int], Any],
) -> tuple[Model, np.ndarray, np.ndarray]:
    history, watch = [], Watch.begin(threshold)
    while len(history) < max_iter and not (settled := watch.settled).all():
        updated, objective = steps.maximise(batches.scheme, model, batches.expect(model), rules)
        model = steps.hold(settled, model, updated) if settled.any() else updated
        history.append(np.where(settled, np.inf, objective))
        watch = watch.after(np.asarray(objective), threshold, np)
        advance(1)
    return model, np.array(history, threshold.dtype).reshape(-1, *threshold.shape), watch.settled


def _on_device(
    model: Model,
    batches: Batches,
    rules: Rules,
    threshold: np.ndarray,
    max_iter: int,
    advance: Callable[[int], Any],
) -> tuple[Model, np.ndarray, np.ndarray]:
    """Small data fits one chunk, and a round trip would cost more than an iteration."""
    batch, optimist = batches.batch(0), Optimist(batches.is_complete, lambda run: run.objective)
    blank = np.zeros((steps.LONGEST_BURST, *threshold.shape), threshold.dtype)
    warm, watch, history = batches.warm(model, batch, 0), Watch.begin(threshold), blank[:0]
    # A burst is cut short for large chunks, so that progress shows and interrupts are heard.
    burst = min(max(2**24 // batch.x.size, 1), steps.LONGEST_BURST)
    while len(history) < max_iter and not watch.settled.all():
        start = Run(model, warm, watch, blank[0], np.int32(0), blank)
        count = np.int32(min(burst, max_iter - len(history)))
        run = optimist(steps.iterate, batches.scheme, start, batch, rules, threshold, count)
        watch, objective, done, latest = jax.tree.map(np.asarray, run[2:])
        if not np.isfinite(objective).all():
            # Go over the same ground one step at a time, to name the cause.
            _on_host(model, batches, rules, threshold, int(count), advance)
            raise ValueError("The objective is not finite: the prior rules out the model's values.")
        model, warm, history = run.model, run.warm, np.concatenate([history, latest[:done]])
        advance(int(done))
    return model, history, watch.settled

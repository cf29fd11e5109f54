"""Choosing where to start: candidates race by EM on a sample, and the laggards drop out."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.model import Model
from ..data.dataset import Dataset
from ..kernels.trees import replace
from ..run.batches import LONGEST_BURST, Batches, train
from ..run.runner import Runner
from ..run.stepwise import Setup
from ..training.em import begin
from ..training.loop import Progress
from ..training.objective import promote

# The iterations that all candidates get; then the share that go on, and their further iterations.
_FIRST_ROUND = 8
_LATER_ROUNDS = (1 / 3, 16), (1 / 6, 32)
# Once this many candidates share the lead, the problem is an easy one, and no more are made.
_AGREEMENT = 4
# Candidates whose scores differ by less, for each observation, are taken to be on the same hill.
_TOLERANCE = 2e-5
# A state that shrinks onto values tied by rounding gains up to about this many nats for each.
# A state that truly is constant, such as an idle sensor's, gains more.
_PENALTY = 2.5


class _Candidate(NamedTuple):
    score: float
    start: Any
    reached: Any


def most_promising[M: Model](candidates: Iterator[M], count: int, sample: Dataset) -> M:
    """The one of `count` candidates that short runs of EM take furthest, as it started.

    The runs are those of `fit`, so where the sample is all the data, they share its compiled code.
    """
    plain = next(candidates)
    runner = Runner()
    (first,) = Setup().on_host([plain], [sample], runner)
    batches, floor = Batches.of(plain, sample, runner), first.regulariser.floor
    threshold = _TOLERANCE * sample.total_sites()

    def run(model: Any, floor: Any, steps: int) -> tuple[float, Any]:
        state = begin(model, replace(first.regulariser, floor=floor))
        (result,) = train(Progress.begin(state, threshold / 4, LONGEST_BURST), batches, steps)
        return float(result.history[-1]), result.model

    def race(start: M, model: M, steps: int) -> _Candidate:
        """Doubling the floor costs about log(2) / 2 for each value that rests on it."""
        score, model = run(model, floor, steps)
        raised = run(model, 2 * floor, 2)[0]
        return _Candidate(
            score - _PENALTY * max(score - raised, 0) / (math.log(2) / 2), start, model
        )

    def distinct(field: list[_Candidate]) -> list[_Candidate]:
        field = sorted(field, key=lambda trial: -trial.score)
        gaps = -np.diff([np.inf, *(trial.score for trial in field)])
        return [trial for trial, gap in zip(field, gaps, strict=True) if gap > threshold]

    field = []
    for start in itertools.islice(itertools.chain([plain], candidates), count):
        field.append(race(start, promote(start, sample.dtype), _FIRST_ROUND))
        scores = np.array([trial.score for trial in field])
        if (scores >= scores.max() - threshold).sum() >= _AGREEMENT:
            break
    for share, steps in _LATER_ROUNDS:
        field = distinct(field)[: math.ceil(share * count)]
        if len(field) > 1:
            field = [race(trial.start, trial.reached, steps) for trial in field]
    return distinct(field)[0].start

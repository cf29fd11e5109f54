"""Choosing where to start: candidates race by EM on a sample, and the laggards drop out."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ..data.batching import plan_chunks
from ..data.dataset import Dataset
from ..data.workers import Workers
from ..parameters import replace
from ..protocol import Model
from ..rules import Rules
from .driver import Batches, train
from .setup import make_rules, promote
from .steps import Scheme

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


class _Runner(NamedTuple):
    score: float
    start: Any
    reached: Any


def most_promising[M: Model](candidates: Iterator[M], count: int, sample: Dataset) -> M:
    """The one of `count` candidates that short runs of EM take furthest, as it started.

    The runs are those of `fit`, so where the sample is all the data, they share its compiled code.
    """
    plain = next(candidates)
    first, workers = promote(plain, sample), Workers()
    rules = make_rules(first, sample, None, (), None)
    plan = plan_chunks(sample.shapes(), first.footprint, workers)
    batches = Batches(Scheme(), first, [sample], [plan], workers)
    threshold = np.asarray(_TOLERANCE * sample.total_sites(), jax.tree.leaves(first)[0].dtype)

    def run(model: Any, rules: Rules, steps: int) -> tuple[float, Any]:
        model, history, _ = train(model, batches, rules, threshold / 4, steps, lambda _: None)
        return float(history[-1]), model

    def race(start: M, model: M, steps: int) -> _Runner:
        """Doubling the floor costs about log(2) / 2 for each value that rests on it."""
        score, model = run(model, rules, steps)
        raised = run(model, replace(rules, floor=2 * rules.floor), 2)[0]
        return _Runner(score - _PENALTY * max(score - raised, 0) / (math.log(2) / 2), start, model)

    def distinct(field: list[_Runner]) -> list[_Runner]:
        field = sorted(field, key=lambda runner: -runner.score)
        gaps = -np.diff([np.inf, *(runner.score for runner in field)])
        return [runner for runner, gap in zip(field, gaps, strict=True) if gap > threshold]

    field = []
    for start in itertools.islice(itertools.chain([plain], candidates), count):
        field.append(race(start, promote(start, sample), _FIRST_ROUND))
        scores = np.array([runner.score for runner in field])
        if (scores >= scores.max() - threshold).sum() >= _AGREEMENT:
            break
    for share, steps in _LATER_ROUNDS:
        field = distinct(field)[: math.ceil(share * count)]
        if len(field) > 1:
            field = [race(runner.start, runner.reached, steps) for runner in field]
    return distinct(field)[0].start

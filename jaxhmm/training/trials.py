"""Choosing where to start: candidates race by EM on a sample, and the laggards drop out."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from ..data.batching import plan_chunks
from ..data.dataset import Dataset
from ..data.workers import Workers
from ..models.base import Model
from ..parameters import replace
from ..rules import Prior, Rules
from .driver import Batches, train
from .setup import make_rules, promote
from .steps import Scheme

M = TypeVar("M", bound=Model)

# In each round: the share of the candidates that take part, and their further iterations.
_ROUNDS = (1, 8), (1 / 3, 16), (1 / 6, 32)
# Candidates whose scores differ by less, for each observation, are taken to be on the same hill.
_TOLERANCE = 2e-5
# A state that shrinks onto values tied by rounding gains up to about this many nats for each.
# A state that truly is constant, such as an idle sensor's, gains more.
_PENALTY = 2.5


def most_promising(candidates: Sequence[M], sample: Dataset) -> M:
    """The candidate that short runs of EM take furthest, as they leave it.

    A faint prior keeps every probability above zero for the data beyond the sample. The runs are
    those of `fit`, so where the sample is all the data, they share its compiled code.
    """
    first, workers = promote(candidates[0], sample), Workers()
    rules = make_rules(first, sample, Prior(1.0, 0.1, counts=1e-3), (), None)
    plan = plan_chunks(sample.shapes(), first.footprint, workers)
    batches = Batches(Scheme(), [sample], [plan], workers)
    threshold = np.asarray(_TOLERANCE * sample.total_sites(), jax.tree.leaves(first)[0].dtype)

    def run(model: Any, rules: Rules, steps: int) -> tuple[float, Any]:
        model, history, _ = train(model, batches, rules, threshold / 4, steps, lambda _: None)
        return float(history[-1]), model

    def judged(model: M, steps: int) -> tuple[float, M]:
        """Doubling the floor costs about log(2) / 2 for each value that rests on it."""
        score, model = run(model, rules, steps)
        raised = run(model, replace(rules, floor=2 * rules.floor), 2)[0]
        return score - _PENALTY * max(score - raised, 0) / (math.log(2) / 2), model

    field = [promote(candidate, sample) for candidate in candidates]
    for share, steps in _ROUNDS:
        entrants = field[: math.ceil(share * len(candidates))]
        results = sorted((judged(model, steps) for model in entrants), key=lambda pair: -pair[0])
        gaps = -np.diff([np.inf, *(score for score, _ in results)])
        field = [model for (_, model), gap in zip(results, gaps, strict=True) if gap > threshold]
        if len(field) == 1:
            break
    return field[0]

"""pomegranate's way to do each job, on a batch of sequences with Gaussian emissions."""

from collections.abc import Callable
from typing import Any

import torch
from pomegranate.distributions import Normal
from pomegranate.hmm import DenseHMM

COMPILES = False


def jobs(family: str, given: dict[str, Any], data: Any) -> dict[str, Callable[[], Any]]:
    """Each job, on data that is already a tensor."""
    x, names = torch.tensor(data), ("initial", "transition", "means", "covariances")
    initial, transition, means, covariances = (torch.tensor(given[name]) for name in names)

    def build() -> DenseHMM:
        states = [
            Normal(mean.clone(), covariance.clone(), given["covariance_type"])
            for mean, covariance in zip(means, covariances, strict=True)
        ]
        return DenseHMM(states, transition, initial, torch.ones_like(initial), check_data=False)

    def em() -> list:
        fresh = build()
        total = fresh.summarize(x).sum()
        fresh.from_summaries()
        return [total.numpy()]

    twin = build()
    return {
        "em": em,
        "score": lambda: twin.log_probability(x).sum().numpy(),
        "decode": lambda: twin.viterbi(x).numpy(),
        "posterior": lambda: twin.predict_proba(x).numpy(),
    }

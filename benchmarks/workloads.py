"""Sequence problems: a starting model and data drawn near it."""

from typing import NamedTuple

import numpy as np

import jaxhmm as jh


class Workload(NamedTuple):
    """`kind` is an emission family, or "left-to-right" or "ragged" with diagonal Gaussians."""

    sequences: int
    length: int
    states: int
    features: int
    kind: str = "diag"

    def __str__(self) -> str:
        sizes = ", ".join(map(str, self[:4]))
        return sizes if self.kind == "diag" else f"{sizes} {self.kind}"

    def build(self) -> tuple[jh.HMM, np.ndarray | list[np.ndarray]]:
        """The model, and float32 data: stacked, or for "ragged" a list of up to `length` steps."""
        rng, (count, length, states, features, kind) = np.random.default_rng(0), self
        transition = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
        chain = jh.MarkovChain(np.full(states, 1 / states), transition)
        jumps = np.where(
            rng.random((count, length)) < 0.2, rng.integers(states, size=(count, length)), 0
        )
        path = jumps.cumsum(1) % states
        if kind == "left-to-right":
            chain = jh.MarkovChain.left_to_right(states, "any", stay=1 - states / length)
            path = np.sort(rng.integers(states, size=(count, length)), 1)
        emission, x = _emission(rng, kind, states, features, path)
        x = x.astype(np.float32)
        if kind == "ragged":
            lengths = np.exp(rng.uniform(np.log(10), np.log(length), count)).astype(int)
            x = [row[:n] for row, n in zip(x, lengths, strict=True)]
        return jh.HMM(chain, emission), x


def _emission(
    rng: np.random.Generator, kind: str, states: int, features: int, path: np.ndarray
) -> tuple[jh.Emission, np.ndarray]:
    if kind == "categorical":
        probs = rng.dirichlet(np.full(features, 0.5), states)
        x = (rng.random(path.shape)[..., None] > probs.cumsum(1)[path]).sum(-1, keepdims=True)
        return jh.Categorical(0.8 * probs + 0.2 / features), np.minimum(x, features - 1)
    if kind == "poisson":
        rates = rng.uniform(1, 20, (states, features))
        return jh.Poisson(1.1 * rates), rng.poisson(rates[path])
    means = 2 * rng.normal(size=(states, features))
    x = means[path] + rng.normal(size=(*path.shape, features))
    if kind == "mixture":
        means = means[:, None] + 0.5 * rng.normal(size=(states, 4, features))
        return jh.GaussianMixture(np.full((states, 4), 0.25), means, np.ones_like(means)), x
    means = means + 0.3 * rng.normal(size=means.shape)
    if kind == "full":
        return jh.Gaussian(means, np.tile(1.5 * np.eye(features), (states, 1, 1)), "full"), x
    return jh.Gaussian(means, np.full_like(means, 1.5)), x


GRID = [
    Workload(1, 1000, 3, 2),
    Workload(1, 200_000, 4, 2),
    Workload(1, 100_000, 16, 8),
    Workload(1000, 200, 8, 8),
    Workload(200, 500, 32, 13),
    Workload(16, 1000, 128, 16),
]

VARIED = [
    Workload(100, 300, 8, 13, "full"),
    Workload(100, 300, 8, 13, "mixture"),
    Workload(300, 100, 10, 13, "left-to-right"),
    Workload(300, 3000, 6, 4, "ragged"),
    Workload(200, 400, 8, 30, "categorical"),
    Workload(200, 400, 5, 3, "poisson"),
]


def at_random(count: int, seed: int) -> list[Workload]:
    """Shapes that nothing was tuned to, with 5,000 to 200,000 steps in all."""
    rng, workloads = np.random.default_rng(seed), []
    for _ in range(count):
        steps, length, states, features = np.exp(
            rng.uniform(np.log([5e3, 30, 2, 1]), np.log([2e5, 5e3, 48, 32]))
        )
        workloads.append(
            Workload(max(int(steps / length), 1), int(length), int(states), int(features))
        )
    return workloads

"""Scoring a large gallery: a quick pass with the separable model, then the best few in full."""

from typing import Any

import numpy as np
from jax.sharding import Mesh

from ...data.dataset import Dataset
from ...data.workers import Workers
from ...inference import score_all
from ...models.extended import ExtendedLatticeHMM
from ...parameters import replace
from ...protocol import Model
from ...stacking import count_members, member
from .labels import select
from .templates import Template


def score_shortlist(models: Model, dataset: Dataset, length: int, mesh: Mesh | None) -> np.ndarray:
    """`score_all`, but `-inf` outside each example's `length` most promising models."""
    if not isinstance(length, int | np.integer) or length < 1:
        raise ValueError(f"`shortlist` is {length!r}; expected a positive number of classes.")
    if not isinstance(models, ExtendedLatticeHMM):
        raise ValueError(
            f"A shortlist needs the extended lattice model, but this is {type(models).__name__}."
        )
    if length >= count_members(models):
        return score_all(models, dataset, mesh=mesh)
    rough = score_all(_separable(models), dataset, mesh=mesh)
    chosen = np.argsort(-rough, axis=1)[:, :length]

    workers = Workers(mesh)

    def rescore(index: int) -> np.ndarray:
        few = workers.place(member(models, chosen[index]), index)
        return score_all(few, select(dataset, [index]))[0]

    scores = np.full_like(rough, -np.inf)
    np.put_along_axis(scores, chosen, np.stack(list(workers.map(rescore, len(dataset)))), 1)
    return scores


def _separable(models: ExtendedLatticeHMM) -> Any:
    """With Gaussians in place of templates, as only they spare it the table of densities."""
    emission = models.emission
    return replace(
        member(models, 0).separable(),
        vertical=models.vertical,
        horizontal=models.horizontal,
        emission=emission.as_gaussian() if isinstance(emission, Template) else emission,
        sweeps=1,
    )

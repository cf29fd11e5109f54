"""Scoring a large gallery: a quick pass with the separable model, then the best few in full."""

from typing import Any

import numpy as np
from jax.sharding import Mesh

from ...core.model import Model
from ...core.stacks import count_members, member
from ...data.dataset import Dataset
from ...emissions.gaussian import as_gaussian
from ...kernels.trees import replace
from ...models.extended import ExtendedLatticeHMM
from ...run.inference import score_all
from ...run.runner import Runner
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

    runner = Runner(mesh)

    def rescore(index: int) -> np.ndarray:
        few = runner.place(member(models, chosen[index]), index)
        return score_all(few, select(dataset, [index]))[0]

    scores = np.full_like(rough, -np.inf)
    np.put_along_axis(scores, chosen, np.stack(list(runner.map(rescore, len(dataset)))), 1)
    return scores


def _separable(models: ExtendedLatticeHMM) -> Any:
    """With Gaussians in place of templates, as only they spare it the table of densities."""
    gaussians = models.emission
    if isinstance(gaussians, Template):
        gaussians = as_gaussian(gaussians.means, gaussians.squared_scales, "tied-diag")
    return replace(
        member(models, 0).separable(),
        vertical=models.vertical,
        horizontal=models.horizontal,
        emission=gaussians,
        sweeps=1,
    )

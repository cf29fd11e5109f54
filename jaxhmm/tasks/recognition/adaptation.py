"""How a class's model is trained from its examples and the background model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jax.sharding import Mesh
from jaxtyping import ArrayLike, Float

from ...core.model import Model
from ...core.priors import Prior
from ...core.stacks import stack
from ...data.dataset import Dataset
from ...kernels.arrays import as_float
from ...kernels.trees import replace
from ...run.fitting import fit_each
from .front_end import FrontEnd


class Adaptation(eqx.Module):
    """MAP estimation of class models; kept so that classes enrolled later are trained alike.

    Attributes:
        prior: What every class is drawn towards.
        max_iter: The most iterations of EM.
        tol: As in `fit`.
        frozen: Likewise.
        mirror: Whether each picture also counts mirrored.
        relevance: For templates, how much of its difference from the background each state keeps.
        typical: The mean picture's lattice, against which a class's pictures are compared.
    """

    prior: Prior
    max_iter: int = eqx.field(static=True)
    tol: float | None = eqx.field(static=True)
    frozen: tuple[str, ...] = eqx.field(static=True, default=())
    mirror: bool = eqx.field(static=True, default=False)
    relevance: Float[ArrayLike, " states"] | None = None
    typical: Float[ArrayLike, "*sites features"] | None = None

    def __call__(
        self, starts: Sequence[Model], datasets: Sequence[Dataset], mesh: Mesh | None = None
    ) -> Model:
        """One model for each data set, as a stack."""
        if self.typical is not None:
            datasets = [self._balanced(dataset) for dataset in datasets]
        results = fit_each(
            starts,
            datasets,
            max_iter=self.max_iter,
            tol=self.tol,
            prior=self.prior,
            frozen=self.frozen,
            mesh=mesh,
        )
        models = stack([result.model for result in results])
        if self.relevance is None:
            return models
        emission: Any = models.emission
        background, means = np.asarray(self.prior.emission.means), np.asarray(emission.means)
        means = background + np.asarray(self.relevance)[:, None] * (means - background)
        return replace(models, emission=replace(emission, means=as_float(means)))

    def _balanced(self, dataset: Dataset) -> Dataset:
        views = np.stack([example.x for example in dataset.examples]) - np.asarray(self.typical)
        views = views.reshape(1 + self.mirror, -1, views[0].size)
        weights = np.tile(balance(views.mean(0)), len(views)).astype(views.dtype)
        pairs = zip(dataset.examples, weights, strict=True)
        return Dataset([example._replace(weight=weight) for example, weight in pairs], dataset.ndim)


def balance(pictures: Float[np.ndarray, "pictures values"]) -> Float[np.ndarray, " pictures"]:
    """Weights, 1 on average, under which the mean is about equally like every picture.

    Near-copies from one sitting then share their weight, and cannot outvote another sitting.
    """
    if len(pictures) > 256:
        return np.concatenate([balance(half) for half in np.array_split(pictures, 2)])
    units = pictures / (np.linalg.norm(pictures, axis=1, keepdims=True) + 1e-12)
    likeness = units @ units.T + 0.01 * len(units) * np.eye(len(units))
    weights = np.maximum(np.linalg.solve(likeness, np.ones(len(units))), 0)
    weights = np.clip(weights / weights.mean(), 0.1, 4)
    return weights / weights.mean()


class Preparation(NamedTuple):
    """What a recipe settles before any class is trained.

    Attributes:
        dataset: The examples, as the models see them.
        mirrored: Their mirror images, if those count.
        start: Gives the model from which EM starts, for a class's data.
    """

    dataset: Dataset
    mirrored: Dataset | None
    front_end: FrontEnd | None
    background: Model
    adaptation: Adaptation
    start: Callable[[Dataset], Model]

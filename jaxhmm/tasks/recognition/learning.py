"""How a class's model is trained from its examples and the background model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Float

from ...data.dataset import Dataset
from ...models.base import Model
from ...numerics import as_float
from ...parameters import replace
from ...rules import Prior
from ...stacking import stack
from ...training.em import fit_each
from .front_end import FrontEnd


class Learning(eqx.Module):
    """MAP estimation of class models; kept so that classes enrolled later are trained alike.

    Attributes:
        prior: What every class is drawn towards.
        max_iter: The most iterations of EM.
        tol: As in `fit`.
        frozen: Likewise.
        mirror: Whether each picture also counts mirrored.
        relevance: For templates, how much of its difference from the background each state keeps.
    """

    prior: Prior
    max_iter: int = eqx.field(static=True)
    tol: float | None = eqx.field(static=True)
    frozen: tuple[str, ...] = eqx.field(static=True, default=())
    mirror: bool = eqx.field(static=True, default=False)
    relevance: Float[ArrayLike, " states"] | None = None

    def __call__(self, starts: Sequence[Model], datasets: Sequence[Any]) -> Model:
        """One model for each data set, as a stack."""
        results = fit_each(
            starts,
            datasets,
            max_iter=self.max_iter,
            tol=self.tol,
            prior=self.prior,
            frozen=self.frozen,
        )
        models = stack([result.model for result in results])
        if self.relevance is None:
            return models
        emission: Any = models.emission
        background, means = np.asarray(self.prior.emission.means), np.asarray(emission.means)
        means = background + np.asarray(self.relevance)[:, None] * (means - background)
        return replace(models, emission=replace(emission, means=as_float(means)))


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
    learning: Learning
    start: Callable[[Dataset], Model]

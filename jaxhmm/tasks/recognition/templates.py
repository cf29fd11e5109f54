"""The default emission for pictures: all that a state learns is its mean."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ...constraints import Constraint, Real
from ...core.priors import Regulariser
from ...emissions.base import Inputs
from ...emissions.floors import variance_floor
from ...emissions.student import StudentT
from ...kernels.arithmetic import NEGLIGIBLE, einsum, safe_divide
from ...kernels.arrays import as_float
from ...kernels.expansions import Observations, Table
from ...kernels.trees import replace


class Template(StudentT):
    """A Student-t whose degrees of freedom, and one scale a feature for all states, stay fixed.

    A few pictures cannot estimate variances. The heavy tail limits what a shadow, a pair of
    glasses or a changed background can cost.
    """

    handles_missing: ClassVar[bool] = False
    has_zeros: ClassVar[bool] = False
    selectable: ClassVar[bool] = True

    def constraints(self) -> dict[str, Constraint | None]:
        return {"means": Real(), "squared_scales": None, "dof": None}

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: np.ndarray | None) -> Self:
        variances = np.maximum(x.var(0, dtype=np.float64), variance_floor(x)).astype(x.dtype)
        # In proportion to the number of features, as a typical squared distance is.
        means, dof = np.tile(x.mean(0), (num_states, 1)), np.full(num_states, 0.4 * x.shape[1])
        return cls(as_float(means), as_float(variances), as_float(dof.astype(x.dtype)), "tied-diag")

    def statistics(
        self, x: Observations, weights: Table, inputs: Inputs = None
    ) -> tuple[Array, Array]:
        weights = weights.T * self.precisions(x)
        return weights.sum(-1), einsum("kn,nd->kd", weights, x)

    def update(self, statistics: tuple[Array, Array], regulariser: Regulariser) -> Self:
        counts, sums = statistics[0][:, None], statistics[1]
        if regulariser.prior.emission is not None:
            counts = counts + regulariser.prior.mean_strength
            sums = sums + regulariser.prior.mean_strength * regulariser.prior.emission.means
        means = jnp.where(counts > NEGLIGIBLE, safe_divide(sums, counts), self.means)
        return replace(self, means=means)

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""] | float:
        if regulariser.prior.emission is None:
            return 0.0
        gaps = self.means - regulariser.prior.emission.means
        return -0.5 * regulariser.prior.mean_strength * (gaps**2 / self.squared_scales[None]).sum()

    def floored(self, floor: Any) -> Self:
        return self

    def rebase(self, statistics: tuple[Array, Array], updated: Self) -> tuple[Array, Array]:
        return statistics

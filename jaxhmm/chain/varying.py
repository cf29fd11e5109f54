"""A chain with a transition matrix of its own for every step."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from ..constraints import Constraint, Simplex
from ..core.priors import Regulariser
from ..kernels.arithmetic import safe_log
from ..kernels.arrays import as_float, pad_axis
from ..kernels.transitions import Dense
from ..kernels.trees import replace
from .base import Chain, Dynamics, Inputs
from .counts import estimate_moves, log_dirichlet


class VaryingChain(Chain):
    """A Markov chain whose transitions change with time. It produces at most T steps.

    Args:
        initial: The probability of each first state, `(K,)`.
        transitions: `(T - 1, K, K)`: matrix t leads from step t to step t + 1.
    """

    initial: Float[Array, " states"] = eqx.field(converter=as_float)
    transitions: Float[Array, "moves states states"] = eqx.field(converter=as_float)

    def __check_init__(self) -> None:
        if self.initial.ndim != 1 or self.transitions.shape[1:] != self.initial.shape * 2:
            raise ValueError(
                "VaryingChain: expected `initial` of shape (K,) and `transitions` (T - 1, K, K), "
                f"but got {self.initial.shape} and {self.transitions.shape}."
            )

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    def constraints(self) -> dict[str, Constraint | None]:
        return {"initial": Simplex(), "transitions": Simplex()}

    @property
    def horizon(self) -> int:
        return self.transitions.shape[-3] + 1

    def dynamics(self, inputs: Inputs = None) -> Dynamics:
        return Dynamics(
            safe_log(self.initial), Dense(safe_log(self.transitions), varying=True), None
        )

    def statistics(self, first: Array, counts: Array, inputs: Inputs) -> tuple[Array, Array]:
        return first, pad_axis(counts[: len(self.transitions)], len(self.transitions))

    def update(self, statistics: tuple[Array, Array], regulariser: Regulariser) -> Self:
        initial, moves = estimate_moves(
            self.initial, self.transitions, statistics, regulariser.prior
        )
        return replace(self, initial=initial, transitions=moves)

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        return log_dirichlet(self.initial, self.transitions, regulariser.prior)

    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        order = jnp.asarray(order)
        transitions = self.transitions[:, order][:, :, order]
        return replace(self, initial=self.initial[order], transitions=transitions)

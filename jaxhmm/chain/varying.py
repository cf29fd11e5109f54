"""A chain with a transition matrix of its own for every step."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from ..constraints import Constraint, Simplex
from ..numerics import as_float, normalise_counts, pad_axis, safe_log, weighted_log
from ..parameters import replace
from ..rules import Rules
from .base import Chain, Dynamics, Inputs, Length
from .transitions import Dense
from .trellis import Trellis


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

    def dynamics(self, inputs: Inputs = None) -> Dynamics:
        """`trellis` passes a matrix for each step as `inputs`; other callers cannot say which."""
        if inputs is None or inputs.ndim != 3:
            raise ValueError("A VaryingChain works on whole sequences only; see InputChain.")
        return Dynamics(safe_log(self.initial), Dense(safe_log(inputs), varying=True), None)

    def trellis(
        self, log_emissions: Any, length: Length, inputs: Inputs, causal: bool = False
    ) -> Trellis:
        steps = len(log_emissions)
        if length is None and steps > len(self.transitions) + 1:
            raise ValueError(
                f"{steps} steps need {steps - 1} transition matrices, but the chain has "
                f"{len(self.transitions)}."
            )
        matrices = pad_axis(self.transitions[:steps], steps)
        return super().trellis(log_emissions, length, matrices, causal)

    def statistics(self, first: Array, counts: Array, inputs: Inputs) -> tuple[Array, Array]:
        return first, pad_axis(counts[: len(self.transitions)], len(self.transitions))

    def _pseudo_counts(self, rules: Rules) -> tuple[Array, Array]:
        prior = rules.prior
        moves = prior.transition + prior.sticky * jnp.eye(self.num_states, dtype=self.initial.dtype)
        return (self.initial > 0) * prior.initial, (self.transitions > 0) * moves

    def update(self, statistics: tuple[Array, Array], rules: Rules) -> Self:
        first, counts = map(jnp.add, statistics, self._pseudo_counts(rules))
        initial = normalise_counts(first, self.initial)
        return replace(
            self, initial=initial, transitions=normalise_counts(counts, self.transitions)
        )

    def log_prior(self, rules: Rules) -> Float[Array, ""]:
        first, counts = self._pseudo_counts(rules)
        moves = weighted_log(counts, safe_log(self.transitions)).sum()
        return weighted_log(first, safe_log(self.initial)).sum() + moves

    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        order = jnp.asarray(order)
        transitions = self.transitions[:, order][:, :, order]
        return replace(self, initial=self.initial[order], transitions=transitions)

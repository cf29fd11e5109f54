"""The explicit-duration (hidden semi-Markov) chain."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from ..constraints import Constraint, Simplex
from ..core.priors import Regulariser
from ..kernels.arithmetic import logaddexp, logsumexp, normalise_counts, safe_log, weighted_log
from ..kernels.arrays import as_float, pad_axis
from ..kernels.transitions import Dense, Message, Transitions
from ..kernels.trees import array_module, replace
from .base import Chain, Dynamics, Inputs
from .markov import MarkovChain


def _split(table: Array, states: int) -> list[Array]:
    """Row k holds staying at each age, then leaving at each age, then jumping to each state."""
    ages = (table.shape[1] - states) // 2
    return jnp.split(table, [ages, 2 * ages], 1)


class Ageing(Transitions):
    """Moves between nodes (state, age): one step older, or out to age 0 of any state.

    All who leave a state are pooled before they jump, so a step costs O(K x ages + K²).
    """

    @property
    def forgets(self) -> bool:
        return False

    def predict(self, log_weights: Message, best: bool = False) -> Message:
        log_probs = self.serving(log_weights.shape[-1]).log_probs
        stay, leave, jump = _split(log_probs, len(log_probs))
        weights = log_weights.reshape(len(log_probs), -1, log_weights.shape[-1])
        older, leaving = weights + stay, weights + leave
        arriving = Dense(jump).predict(leaving.max(1) if best else logsumexp(leaving, 1), best)
        oldest = (jnp.maximum if best else logaddexp)(older[:, -2:-1], older[:, -1:])
        return jnp.concatenate([arriving[:, None], older[:, :-2], oldest], 1).reshape(
            log_weights.shape
        )

    def into(self, states: Int[Array, " lanes"]) -> Message:
        log_probs = self.serving(len(states)).log_probs
        stay, leave, jump = _split(log_probs, len(log_probs))
        ages = stay.shape[1]
        nodes = np.arange(len(stay) * ages).reshape(-1, ages, 1)
        next_nodes = np.minimum(nodes + 1, nodes[:, -1:])
        jumping = leave + Dense(jump).into(states // ages)[:, None]
        staying = jnp.where(next_nodes == states[None, None], stay, -jnp.inf)
        return jnp.where(states % ages == 0, jumping, staying).reshape(-1, len(states))


class DurationChain(Chain):
    """A chain that stays in each state for a time drawn from that state's own distribution.

    The first stay begins at the first step, and the last may be cut short by the end. EM learns
    every entry of the distributions; the prior's `transition` count is added to staying and to
    leaving at each age, and `sticky` to staying.

    Args:
        jumps: The first state, the state after each stay, and where a path may end. Its diagonal
            is usually zero, as a jump to the same state starts another stay.
        durations: `(K, Dmax)`: `durations[k, d - 1]` is the probability of a stay of d steps, and
            the last column that of Dmax or more.
        tail: The probability of each further step from Dmax on: a number or `(K,)`. At 0, no stay
            is longer than Dmax.

    Attributes:
        hazards: The probabilities of staying and of leaving after each number of steps. Unlike
            `durations` they do not underflow, so they are the parameters.
    """

    jumps: MarkovChain
    hazards: Float[Array, "states ages 2"]

    homogeneous: ClassVar[bool] = True

    def __init__(self, jumps: MarkovChain, durations: Any, tail: Any = 0.0) -> None:
        xp = array_module((durations, tail))
        durations, size = xp.asarray(durations), jumps.num_states
        if durations.shape[:-1] != (size,) or durations.shape[1] < 2 or np.ndim(tail) > 1:
            raise ValueError(
                f"DurationChain: expected `durations` of shape ({size}, Dmax) with Dmax >= 2 and "
                f"`tail` a number or ({size},), but got {durations.shape} and {np.shape(tail)}."
            )
        tail = xp.broadcast_to(xp.asarray(tail), (size,))[:, None]
        if xp is np and (fault := Simplex().fault(durations)):
            raise ValueError(f"DurationChain: `durations` {fault}.")
        if xp is np and not ((tail >= 0) & (tail <= 1)).all():
            raise ValueError(f"DurationChain: `tail` must be from 0 to 1, but is {tail.ravel()}.")
        reached = xp.cumsum(durations[:, ::-1], 1)[:, ::-1]
        # An age that is never reached has nothing to learn, so it is left for certain.
        leave = xp.where(reached > 0, durations, 1) / xp.where(reached > 0, reached, 1)
        stay = reached[:, 1:] / xp.where(reached > 0, reached, 1)[:, :-1]
        hazards = xp.stack([xp.hstack([stay, tail]), xp.hstack([leave[:, :-1], 1 - tail])], -1)
        self.jumps, self.hazards = jumps, as_float(hazards.astype(jumps.transition.dtype))

    @classmethod
    def from_markov(cls, chain: MarkovChain, max_duration: int) -> Self:
        """The same distribution over paths as `chain`, from which EM can learn any durations.

        Stays longer than `max_duration` remain possible, with a geometric tail.
        """
        if not isinstance(max_duration, int | np.integer) or max_duration < 2:
            raise ValueError(f"`max_duration` must be an integer from 2 up, not {max_duration!r}.")
        xp = array_module(chain)
        transition = xp.asarray(chain.transition)
        itself = np.eye(chain.num_states, dtype=transition.dtype)
        others = transition * (1 - itself)
        leave = others.sum(1, keepdims=True)
        jumps = xp.where(leave > 0, others / xp.where(leave > 0, leave, 1), itself)
        hazards = xp.hstack([xp.diagonal(transition)[:, None], leave])
        return replace(
            object.__new__(cls),
            jumps=MarkovChain(chain.initial, jumps, chain.final),
            hazards=as_float(xp.repeat(hazards[:, None], max_duration, 1)),
        )

    @property
    def num_states(self) -> int:
        return self.jumps.num_states

    @property
    def nodes_per_state(self) -> int:
        return self.hazards.shape[-2]

    @property
    def durations(self) -> Float[Array, "states ages"]:
        """The probability of a stay of each length; the last column is that of Dmax or more."""
        stay, leave = self.hazards[..., :-1, 0], self.hazards[..., :-1, 1]
        ones = jnp.ones_like(stay[..., :1])
        reached = jnp.concatenate([ones, jnp.cumprod(stay, -1)], -1)
        return reached * jnp.concatenate([leave, ones], -1)

    @property
    def tail(self) -> Float[Array, " states"]:
        """The probability of each further step from Dmax on."""
        return self.hazards[..., -1, 0]

    def constraints(self) -> dict[str, Constraint | None]:
        return {"hazards": Simplex()}

    def dynamics(self, inputs: Inputs = None) -> Dynamics:
        jumps, ages = self.jumps, self.nodes_per_state
        table = jnp.concatenate([self.hazards[..., 0], self.hazards[..., 1], jumps.transition], 1)
        initial = pad_axis(jumps.initial[:, None], ages, 1).ravel()
        log_final = None if jumps.final is None else jnp.repeat(safe_log(jumps.final), ages)
        return Dynamics(safe_log(initial), Ageing(safe_log(table)), log_final)

    def _pseudo_counts(self, regulariser: Regulariser) -> Array:
        """A matrix of counts gives its diagonal for staying, and its mean jump for leaving."""
        counts = jnp.broadcast_to(regulariser.prior.transition, self.jumps.transition.shape)
        leave = jnp.mean(counts, 1, where=self.jumps.transition > 0)
        both = jnp.stack([jnp.diagonal(counts) + regulariser.prior.sticky, leave], -1)[:, None]
        return jnp.where(self.hazards > 0, both, 0).astype(self.hazards.dtype)

    def update(self, statistics: tuple[Array, Array], regulariser: Regulariser) -> Self:
        first, counts = statistics
        *by_age, jumped = _split(counts, self.num_states)
        dense = replace(self.jumps, offsets=None).update(
            (self.by_state(first), jumped), regulariser
        )
        counts = jnp.stack(by_age, -1) + self._pseudo_counts(regulariser)
        return replace(
            self,
            jumps=replace(dense, offsets=self.jumps.offsets),
            hazards=normalise_counts(counts, self.hazards),
        )

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        jumps = self.jumps.log_prior(regulariser)
        return jumps + weighted_log(self._pseudo_counts(regulariser), safe_log(self.hazards)).sum()

    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        hazards = self.hazards[jnp.asarray(order)]
        return replace(self, jumps=self.jumps.reorder(order), hazards=hazards)

    def shortest_path(self) -> int:
        if self.jumps.final is None:
            return 1
        may_leave = np.asarray(self.hazards)[..., 1] > 0
        shortest_stay = np.where(may_leave.any(-1), may_leave.argmax(-1) + 1, np.inf)
        costs = np.where(np.asarray(self.jumps.transition) > 0, shortest_stay[..., None], np.inf)
        arrivals = np.where(np.asarray(self.jumps.initial) > 0, 1, np.inf)
        for _ in range(self.num_states):
            arrivals = np.minimum(arrivals, (arrivals[..., None] + costs).min(-2))
        # In a stack of chains, this is the most that any of them needs.
        steps = np.where(np.asarray(self.jumps.final) > 0, arrivals, np.inf).min(-1).max()
        if steps == np.inf:
            raise ValueError("No path through this chain reaches a state that `final` allows.")
        return int(steps)

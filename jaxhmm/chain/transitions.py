"""One step of a chain in the log domain, for each pattern of allowed moves.

Inside the kernels every array has a last axis of lanes, one for each chain in the batch.
`log_probs` may have fewer lanes than the messages: each then serves a run of adjacent ones.
"""

import abc
import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from ..numerics import finite_shift, logaddexp, logsumexp, safe_log
from ..parameters import replace

Message = Float[Array, "states lanes"]


class Transitions(eqx.Module):
    """The log-probabilities of a chain's moves, in whatever arrangement suits its pattern.

    The backward pass and the expected counts are the derivatives of `predict`, so a new pattern
    needs nothing more than the two methods here. Counts come arranged like `log_probs`.

    Attributes:
        varying: Whether `log_probs` has a first axis of steps; entry t leads from t to t + 1.
    """

    log_probs: Array
    varying: bool = eqx.field(static=True, default=False, kw_only=True)

    @abc.abstractmethod
    def predict(self, log_weights: Message, best: bool = False) -> Message:
        """Carry weights one step on: summed over where they come from, or the `best` of them."""

    @abc.abstractmethod
    def into(self, states: Int[Array, " lanes"]) -> Message:
        """The log-probability of moving from each state into `states`."""

    @property
    def forgets(self) -> bool:
        """Whether messages can be expected to lose track of how they started."""
        return True

    def widen(self, lanes: int) -> Self:
        """The same transitions with a copy for each of `lanes`."""
        copies = lanes // self.log_probs.shape[-1]
        return replace(self, log_probs=jnp.repeat(self.log_probs, copies, -1))

    def serving(self, lanes: int) -> Self:
        """The same transitions in a form that broadcasts against `lanes`."""
        return self if self.log_probs.shape[-1] == 1 else self.widen(lanes)


class Dense(Transitions):
    """Any moves, at O(K²) a step: `log_probs[i, j]` leads from i to j."""

    def predict(self, log_weights: Message, best: bool = False) -> Message:
        log_probs = self.serving(log_weights.shape[-1]).log_probs
        if best and len(log_weights) <= 32:
            # Written out, the terms fuse into one pass; a reduction would store all K² of them.
            return functools.reduce(jnp.maximum, map(jnp.add, log_weights, log_probs))
        terms = log_weights[:, None] + log_probs
        return terms.max(0) if best else logsumexp(terms, 0)

    def into(self, states: Int[Array, " lanes"]) -> Message:
        groups = self.log_probs.shape[-1]
        pick = jax.vmap(lambda matrix, ends: matrix.T[ends].T, (2, 0), 1)
        return pick(self.log_probs, states.reshape(groups, -1)).reshape(-1, len(states))


class Band(Transitions):
    """Moves along a few diagonals, at O(K) a step: `log_probs[n, j]` leads from j - offsets[n]."""

    offsets: tuple[int, ...] = eqx.field(static=True)

    @property
    def forgets(self) -> bool:
        return min(self.offsets) < 0 < max(self.offsets)

    def predict(self, log_weights: Message, best: bool = False) -> Message:
        never = jnp.array(-jnp.inf, log_weights.dtype)
        diagonals = self.serving(log_weights.shape[-1]).log_probs
        terms = [
            lax.pad(log_weights, never, [(offset, -offset, 0), (0, 0, 0)]) + diagonal
            for offset, diagonal in zip(self.offsets, diagonals, strict=True)
        ]
        top = functools.reduce(jnp.maximum, terms)
        if best:
            return top
        if len(terms) == 2:
            return logaddexp(*terms)
        shift = finite_shift(top)
        return shift + safe_log(sum(jnp.exp(term - shift) for term in terms))

    def into(self, states: Int[Array, " lanes"]) -> Message:
        moves = jnp.take_along_axis(self.widen(len(states)).log_probs, states[None, None], 1)
        jumps = states - jnp.arange(self.log_probs.shape[1])[:, None]
        return jnp.select([jumps == offset for offset in self.offsets], list(moves), -jnp.inf)

"""One step of a chain in the log domain, for each pattern of allowed moves.

Inside a scan every array has a last axis of lanes, one for each chain in the batch.
`log_probs` may have fewer lanes than the messages: each then serves a run of adjacent ones.
"""

import abc
import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from .arithmetic import finite_shift, logaddexp, logsumexp, safe_log
from .arrays import split_rows
from .device import stored
from .trees import replace

type Message = Float[Array, "states lanes"]
type Steps = Float[Array, "states steps lanes"]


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

    def prepare(self, log_weights: Array) -> Any:
        """Whatever of `pull_back` can be done for all steps at once, ahead of the scan."""
        return log_weights

    def pull_back(self, prepared: Any, following: Message) -> Message:
        """Share each state's `following` probability among those it came from.

        The shares are the terms of `predict`'s sum over their total, which is its derivative.
        """
        return jax.vjp(self.predict, prepared)[1](following)[0]

    def count(self, log_weights: Steps, following: Steps) -> Array:
        """The same shares by move, summed over the steps unless the transitions vary."""

        def predict_all(moves: Self) -> Array:
            axes = (-2 if self.varying else None, 1)
            return jax.vmap(type(self).predict, axes, 1)(moves, log_weights)

        return jax.vjp(predict_all, self.widen(following.shape[-1]))[1](following)[0].log_probs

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
        if not best:
            return logsumexp(log_weights[:, None] + log_probs, 0)
        # Written out, up to 32 terms fuse into one pass; a reduction would store all K² of them.
        groups = -(-len(log_weights) // 32)
        weights, moves = (
            split_rows(rows, groups, -jnp.inf) for rows in (log_weights[:, None], log_probs)
        )
        return functools.reduce(jnp.maximum, map(jnp.add, weights, moves)).max(0)

    def into(self, states: Int[Array, " lanes"]) -> Message:
        groups = self.log_probs.shape[-1]
        pick = jax.vmap(lambda matrix, ends: matrix.T[ends].T, (2, 0), 1)
        return pick(self.log_probs, states.reshape(groups, -1)).reshape(-1, len(states))


def _rows_before(values: Array, offset: int) -> Array:
    """Row j - offset of messages at each row j, or the nearest there is.

    Padding would put a branch in the loop, and then XLA may not vectorise its `exp` and `log`.
    """
    if offset == 0:
        return values
    rows = np.clip(np.arange(len(values)) - offset, 0, len(values) - 1)
    return values.at[rows].get(mode="promise_in_bounds")


def goes_both_ways(offsets: tuple[int, ...]) -> bool:
    """Whether a band of these diagonals can return to a state that it has left."""
    return min(offsets) < 0 < max(offsets)


class Band(Transitions):
    """Moves along a few diagonals, at O(K) a step.

    `log_probs[n, j]` leads into j from j - offsets[n], and is `-inf` if there is no such state.
    They do not vary with time.
    """

    offsets: tuple[int, ...] = eqx.field(static=True)

    @property
    def forgets(self) -> bool:
        return goes_both_ways(self.offsets)

    def _terms(self, log_weights: Array) -> list[Array]:
        diagonals = self.serving(log_weights.shape[-1]).log_probs
        diagonals = diagonals[:, :, None] if log_weights.ndim == 3 else diagonals
        pairs = zip(self.offsets, diagonals, strict=True)
        return [_rows_before(log_weights, offset) + diagonal for offset, diagonal in pairs]

    def prepare(self, log_weights: Array) -> list[Array]:
        """Each diagonal's share of the way into each state, which leaves the scan only products."""
        least = jnp.finfo(log_weights.dtype).min / 2
        terms = [jnp.maximum(term, least) for term in self._terms(log_weights)]
        if len(terms) == 2:
            odds = jnp.exp(jnp.minimum(terms[1] - terms[0], 60))
            first = 1 / (1 + odds)
            # At the cap a move is as good as impossible, and must come out as exactly zero.
            return [jnp.maximum(first - 1e-26, 0), odds * first]
        top = lax.stop_gradient(functools.reduce(jnp.maximum, terms))
        shares = [jnp.exp(stored(term - top)) for term in terms]
        return [share * (1 / sum(shares)) for share in shares]

    def pull_back(self, prepared: list[Array], following: Message) -> Message:
        def sent(offset: int, share: Array) -> Array:
            targets = np.arange(len(share))[:, None] + offset
            exists = ((targets >= 0) & (targets < len(share))).astype(share.dtype)
            return _rows_before(share * following, -offset) * exists

        return functools.reduce(jnp.add, map(sent, self.offsets, prepared))

    def count(self, log_weights: Steps, following: Steps) -> Array:
        return jnp.stack([(share * following).sum(1) for share in self.prepare(log_weights)])

    def predict(self, log_weights: Message, best: bool = False) -> Message:
        terms = self._terms(log_weights)
        top = functools.reduce(jnp.maximum, terms)
        if best:
            return top
        if len(terms) == 2:
            return logaddexp(*terms)
        shift = finite_shift(top)
        return shift + safe_log(sum(jnp.exp(term - shift) for term in terms))

    def into(self, states: Int[Array, " lanes"]) -> Message:
        moves = jnp.take_along_axis(self.widen(len(states)).log_probs, states[None, None], 1)
        jumps = states[None] - jnp.arange(self.log_probs.shape[1])[:, None]
        return jnp.select([jumps == offset for offset in self.offsets], list(moves), -jnp.inf)

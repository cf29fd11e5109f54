"""The recursions in the log domain: exact for every chain, and the fast way for banded ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from ..numerics import finite_shift, logsumexp, safe_divide, softmax, sum_over_pieces
from ..parameters import replace
from .blocks import same_logs, scan_blocks
from .transitions import Message, Transitions
from .trellis import Trellis

Messages = Float[Array, "steps states lanes"]


class Smoothed(NamedTuple):
    """What forward-backward finds. Impossible evidence gives `-inf` and all zeros.

    Attributes:
        marginals: The probability of each state at each step, zero past the chain's length.
        counts: The expected number of each move, arranged like the transitions' `log_probs`.
    """

    log_likelihood: Array
    marginals: Array
    counts: Array


class Filtered(NamedTuple):
    """What the forward pass finds.

    Attributes:
        probs: The probability of each state given the evidence up to its step.
        increments: The log-likelihood of each step's evidence given what came before.
    """

    probs: Array
    increments: Array


def _per_step(trellis: Trellis) -> Array | None:
    """The transitions as an input of the scan, if they vary."""
    moves = trellis.transitions
    return moves.widen(len(trellis.length)).log_probs if moves.varying else None


def _at_step(trellis: Trellis, log_probs: Array | None) -> Transitions:
    moves = trellis.transitions
    return moves if log_probs is None else replace(moves, log_probs=log_probs)


def forward(trellis: Trellis, blocks: int, best: bool = False) -> tuple[Messages, Array]:
    """Each step's log-weights, scaled so that the largest is one, and the logs of the scales."""

    def step(predicted: Message, row: tuple) -> tuple[Message, tuple[Message, Array]]:
        evidence, linked, log_probs = row
        joint = predicted + evidence
        scale = finite_shift(joint.max(0))
        weights = joint - scale
        predicted = _at_step(trellis, log_probs).predict(weights, best)
        return jnp.where(linked, predicted, 0), (weights, scale)

    rows = trellis.evidence, trellis.linked, _per_step(trellis)
    return scan_blocks(step, jnp.zeros_like(trellis.evidence[0]), rows, same_logs, blocks)


def _last(trellis: Trellis, weights: Messages) -> Message:
    return jnp.take_along_axis(weights, jnp.maximum(trellis.length - 1, 0)[None, None], 0)[0]


def log_likelihood(trellis: Trellis) -> Float[Array, " lanes"]:
    """The forward pass alone."""
    weights, scales = forward(trellis, trellis.blocks)
    return trellis.total(scales) + logsumexp(_last(trellis, weights), 0)


def causal(trellis: Trellis, blocks: int) -> Filtered:
    """The forward pass, normalised."""
    weights, scales = forward(trellis, blocks)
    totals = logsumexp(weights, 1)
    before = jnp.pad(jnp.where(totals == -jnp.inf, 0, totals)[:-1], [(1, 0), (0, 0)])
    return Filtered(softmax(weights, 1), scales + totals - before)


def _count_moves(trellis: Trellis, weights: Messages, following: Messages) -> Array:
    """Expected moves: the derivative of each step's prediction, weighted by what followed."""
    moves = trellis.transitions.widen(len(trellis.length))

    def count(weights: Messages, following: Messages) -> Array:
        def predict_all(moves: Transitions) -> Messages:
            axes = (0 if moves.varying else None, 0)
            return jax.vmap(type(moves).predict, axes)(moves, weights)

        return jax.vjp(predict_all, moves)[1](following)[0].log_probs

    if moves.varying:
        return count(weights, following)
    return sum_over_pieces(count, max(2**18 // moves.log_probs.size, 64), weights, following)


def smooth(trellis: Trellis, blocks: int) -> Smoothed:
    """Forward in logs, then backward in probabilities.

    Going back, each state's probability is shared among its predecessors in proportion to their
    terms in the forward sum, which is that sum's derivative. Whatever underflows here is a
    negligible posterior probability, so nothing that matters is lost.
    """
    weights, scales = forward(trellis, blocks)
    last = _last(trellis, weights)
    steps = jnp.arange(1, len(weights) + 1)[:, None]
    ending = softmax(last, 0)

    def step(following: Message, row: tuple) -> tuple[Message, Message]:
        weights, linked, is_last, log_probs = row
        (shares,) = jax.vjp(_at_step(trellis, log_probs).predict, weights)[1](following)
        own = jnp.repeat(ending, following.shape[-1] // ending.shape[-1], -1)
        marginals = jnp.where(linked, shares, jnp.where(is_last, own, 0))
        return marginals, marginals

    def same(a: Message, b: Message) -> Array:
        return same_logs(safe_divide(a, a.sum(0)), safe_divide(b, b.sum(0)))

    rows = weights, trellis.linked, steps == trellis.length, _per_step(trellis)
    marginals = scan_blocks(step, jnp.ones_like(last) / len(last), rows, same, blocks, True)
    if len(weights) > 64:  # Rounding has had room to drift.
        marginals = safe_divide(marginals, marginals.sum(1, keepdims=True))
    total = trellis.total(scales) + logsumexp(last, 0)
    marginals = jnp.where(total == -jnp.inf, 0, marginals)
    following = jnp.concatenate([marginals[1:], jnp.zeros_like(marginals[:1])])
    return Smoothed(total, marginals, _count_moves(trellis, weights, following))


def _argmax(values: Message) -> Int[Array, " lanes"]:
    """The first largest row, by two plain reductions, which XLA vectorises unlike its own."""
    rows = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    return jnp.where(values == values.max(0), rows, len(values) - 1).min(0)


def backtrack(trellis: Trellis, weights: Messages, blocks: int) -> Int[Array, "steps lanes"]:
    """From the end, pick the state with the most weight given the one after it."""

    def step(following: Array, row: tuple) -> tuple[Array, Array]:
        weights, linked, log_probs = row
        onward = _at_step(trellis, log_probs).into(following)
        states = _argmax(weights + jnp.where(linked, onward, 0))
        return states, states

    rows = weights, trellis.linked, _per_step(trellis)
    start = jnp.zeros_like(trellis.length, jnp.int32)
    path = scan_blocks(step, start, rows, jnp.equal, blocks, reverse=True)
    possible = _last(trellis, weights).max(0) > -jnp.inf
    return jnp.where(trellis.inside & possible, path, -1)


def viterbi(trellis: Trellis) -> tuple[Float[Array, " lanes"], Int[Array, "steps lanes"]]:
    """The best path's log-probability and its states; -1 in padding or if there is no path."""
    weights, scales = forward(trellis, trellis.blocks, best=True)
    total = trellis.total(scales) + _last(trellis, weights).max(0)
    return total, backtrack(trellis, weights, trellis.blocks)

"""The recursions in the log domain: exact for every chain, and the fast way for banded ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from .arithmetic import finite_shift, logsumexp, safe_divide, softmax
from .arrays import pad_axis
from .blocks import same_logs, scan_steps
from .sums import sum_over_pieces
from .transitions import Message, Transitions
from .trees import replace
from .trellis import Messages, Trellis

# Over so few steps, the rounding of a running total does not show, so a score needs no rescaling.
_SHORT = 128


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
    return jnp.moveaxis(trellis.own_log_probs, 1, -1) if trellis.transitions.varying else None


def _moves_in(trellis: Trellis, blocks: int) -> Transitions:
    """Widened here, once, and not at every step."""
    return trellis.moves.serving(len(trellis.length) * blocks)


def _at_step(moves: Transitions, log_probs: Array | None) -> Transitions:
    return moves if log_probs is None else replace(moves, log_probs=log_probs)


def forward(trellis: Trellis, blocks: int, best: bool = False) -> tuple[Messages, Array, Array]:
    """Each step's log-weights less their largest, those largest, and the last step's weights."""
    moves = _moves_in(trellis, blocks)

    def step(predicted: Message, row: tuple) -> tuple[Message, tuple[Message, Array]]:
        evidence, linked, log_probs = row
        joint = predicted + evidence
        scale = finite_shift(joint.max(0))
        weights = joint - scale
        predicted = _at_step(moves, log_probs).predict(weights, best)
        # Past its end a chain stands still; blocks there start afresh, and so agree at once.
        return jnp.where(linked, predicted, weights if blocks == 1 else 0), (weights, scale)

    rows = trellis.evidence, trellis.linked, _per_step(trellis)
    end, (weights, scales) = scan_steps(step, trellis.filled(0), rows, same_logs, blocks)
    if blocks == 1:
        return weights, scales, end.T
    last = jnp.maximum(trellis.length - 1, 0)[:, None, None]
    return weights, scales, jnp.take_along_axis(weights, last, 2, mode="clip")[..., 0]


def _total(trellis: Trellis, scales: Array, last: Array) -> Float[Array, " lanes"]:
    return trellis.total(scales) + jnp.where(trellis.length > 0, logsumexp(last, 1), 0)


def log_likelihood(trellis: Trellis) -> Float[Array, " lanes"]:
    """The forward pass alone."""
    if trellis.transitions.varying or not 1 < trellis.evidence.shape[-1] <= _SHORT:
        _, scales, last = forward(trellis, trellis.blocks)
        return _total(trellis, scales, last)
    moves = _moves_in(trellis, 1)

    def step(weights: Message, row: tuple[Message, Array]) -> tuple[Message, None]:
        evidence, inside = row
        return jnp.where(inside, moves.predict(weights) + evidence, weights), None

    rows = trellis.evidence[..., 1:], trellis.inside[:, 1:]
    last, _ = scan_steps(step, trellis.evidence[..., 0].T, rows, same_logs, 1)
    return jnp.where(trellis.length > 0, logsumexp(last, 0), 0)


def causal(trellis: Trellis, blocks: int) -> Filtered:
    """The forward pass, normalised."""
    weights, scales, _ = forward(trellis, blocks)
    totals = logsumexp(weights, 1)
    before = jnp.pad(jnp.where(totals == -jnp.inf, 0, totals)[:, :-1], [(0, 0), (1, 0)])
    return Filtered(softmax(weights, 1), scales + totals - before)


def _count_moves(trellis: Trellis, weights: Messages, marginals: Messages) -> Array:
    moves = _moves_in(trellis, 1)
    weights, following = weights.T, pad_axis(marginals.T[1:], weights.shape[-1])
    size = len(weights) if moves.varying else max(2**18 // trellis.own_log_probs.size, 64)
    return jnp.moveaxis(sum_over_pieces(moves.count, size, weights, following), -1, 0)


def smooth(trellis: Trellis, blocks: int) -> Smoothed:
    """Forward in logs, then backward in probabilities.

    Whatever underflows going back is a negligible posterior probability, so nothing is lost.
    """
    weights, scales, last = forward(trellis, blocks)
    moves, ending = _moves_in(trellis, blocks), jnp.repeat(softmax(last, 1).T, blocks, -1)

    def step(following: Message, row: tuple) -> tuple[Message, Message]:
        prepared, linked, is_last, log_probs = row
        shares = _at_step(moves, log_probs).pull_back(prepared, following)
        marginals = shares * linked + ending * is_last
        return marginals, marginals

    def prepare(rows: tuple) -> tuple:
        return moves.prepare(rows[0]), *rows[1:]

    def same(a: Message, b: Message) -> Array:
        return same_logs(safe_divide(a, a.sum(0)), safe_divide(b, b.sum(0)))

    steps = weights.shape[-1]
    # Flags as factors: with several selections in it, XLA does not vectorise the step.
    flags = (f.astype(weights.dtype) for f in (trellis.linked, trellis.inside & ~trellis.linked))
    rows = weights, *flags, _per_step(trellis)
    _, marginals = scan_steps(
        step, trellis.filled(1 / len(ending)), rows, same, blocks, True, prepare
    )
    if steps > 64:  # Rounding has had room to drift.
        marginals = safe_divide(marginals, marginals.sum(1, keepdims=True))
    total = _total(trellis, scales, last)
    return Smoothed(total, marginals, _count_moves(trellis, weights, marginals))


def _argmax(values: Message) -> Int[Array, " lanes"]:
    """The first largest row, by two plain reductions, which XLA vectorises unlike its own."""
    rows = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    return jnp.where(values == values.max(0), rows, len(values) - 1).min(0)


def best_path(trellis: Trellis, noise: Messages | None = None) -> tuple[Array, Array]:
    """Viterbi's score and path; with Gumbel `noise`, a path drawn in proportion to its weight.

    From the end, each state is the one with the most weight given the one after it. It is -1 in
    padding, and throughout if there is no path.
    """
    weights, scales, last = forward(trellis, trellis.blocks, best=noise is None)
    moves = trellis.moves

    def step(following: Array, row: tuple) -> tuple[Array, Array]:
        weights, linked, log_probs = row
        onward = _at_step(moves, log_probs).into(following)
        states = _argmax(weights + jnp.where(linked, onward, 0))
        return states, states

    rows = weights if noise is None else weights + noise, trellis.linked, _per_step(trellis)
    start = jnp.zeros_like(trellis.length, jnp.int32)
    _, path = scan_steps(step, start, rows, jnp.equal, trellis.blocks, reverse=True)
    total = trellis.total(scales) + last.max(1)
    return total, jnp.where(trellis.inside & (total > -jnp.inf)[:, None], path, -1)

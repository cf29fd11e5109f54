"""The recursions in the log domain: exact for every chain, and the fast way for banded ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from .arithmetic import finite_shift, logsumexp, safe_divide, softmax
from .arrays import even_size, split_rows
from .blocks import same_logs
from .device import stored
from .sums import fold_terms
from .transitions import Band, Message, Transitions
from .trees import replace
from .trellis import Folded, Lanes

# Over so few steps, the rounding of a running total does not show, so a score needs no rescaling.
_SHORT = 128


class Smoothed(NamedTuple):
    """What forward-backward finds. Impossible evidence gives `-inf` and all zeros.

    Attributes:
        marginals: The probability of each state at each step, zero past the chain's length, and
            times the lane's weight if there is one.
        counts: The expected number of each move, arranged like the transitions' `log_probs`: for
            each lane, or added up if the lanes have weights.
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


def _per_step(lanes: Lanes) -> Array | None:
    """The transitions as an input of the scan, if they vary."""
    return lanes.moves.log_probs if lanes.moves.varying else None


def _at_step(moves: Transitions, log_probs: Array | None) -> Transitions:
    return moves if log_probs is None else replace(moves, log_probs=log_probs)


def forward(lanes: Lanes, best: bool = False) -> tuple[Folded, Array, Message]:
    """Each step's log-weights less their largest, those largest, and the last step's weights."""
    blocks = lanes.blocks
    moves = lanes.moves.serving(blocks.width)

    def step(predicted: Message, row: tuple) -> tuple[Message, tuple[Message, Array]]:
        evidence, left, log_probs = row
        joint, linked = predicted + jnp.where(left[None] > 0, evidence, 0), left > 1
        scale = finite_shift(joint.max(0))
        weights = joint - scale[None]
        predicted = _at_step(moves, log_probs).predict(weights, best)
        # Past its end a chain stands still; blocks there start afresh, and so agree at once.
        return jnp.where(linked[None], predicted, weights if blocks.count == 1 else 0), (
            weights,
            scale,
        )

    rows = lanes.evidence, blocks.left(lanes.length), _per_step(lanes)
    end, (weights, scales) = blocks.scan(step, lanes.filled(0), rows, same_logs)
    last = end if blocks.count == 1 else blocks.at(weights, jnp.maximum(lanes.length - 1, 0))
    return weights, scales, last


def _total(lanes: Lanes, scales: Array, last: Message) -> Float[Array, " lanes"]:
    return lanes.total(scales) + jnp.where(lanes.length > 0, logsumexp(last, 0), 0)


def log_likelihood(lanes: Lanes) -> Float[Array, " lanes"]:
    """The forward pass alone."""
    if lanes.moves.varying or not 1 < lanes.blocks.steps <= _SHORT:
        return _total(lanes, *forward(lanes)[1:])
    moves = lanes.moves.serving(lanes.blocks.width)

    def step(predicted: Message, row: tuple[Message, Array]) -> tuple[Message, None]:
        joint = predicted + jnp.where(row[1][None] > 0, row[0], 0)
        return jnp.where(row[1][None] > 1, moves.predict(joint), joint), None

    last, _ = lanes.blocks.scan(
        step, lanes.filled(0), (lanes.evidence, lanes.blocks.left(lanes.length)), same_logs
    )
    return jnp.where(lanes.length > 0, logsumexp(last, 0), 0)


def causal(lanes: Lanes) -> Filtered:
    """The forward pass, normalised and unfolded."""
    weights, scales, _ = forward(lanes)
    totals, scales = map(lanes.blocks.unfold, (logsumexp(weights, 0), scales))
    before = jnp.pad(jnp.where(totals == -jnp.inf, 0, totals)[:, :-1], [(0, 0), (1, 0)])
    return Filtered(lanes.blocks.unfold(softmax(weights, 0)), scales + totals - before)


def _count_moves(lanes: Lanes, weights: Folded, marginals: Folded) -> Array:
    """Each lane's expected moves, `(lanes, ...)`."""
    blocks, following = lanes.blocks, lanes.blocks.following(marginals)
    moves = lanes.moves.serving(blocks.width)
    if moves.varying:
        return blocks.unfold(moves.count(weights, following))
    # The derivative of a step has a working array as large as the transitions, for each lane.
    most = max(2**18 // (moves.log_probs[..., 0].size * blocks.width), 64)
    if isinstance(moves, Band) or blocks.size <= most:
        return blocks.per_lane(moves.count(weights, following))
    size = even_size(blocks.size, most)
    pieces = [
        split_rows(values.swapaxes(0, 1), size).swapaxes(1, 2) for values in (weights, following)
    ]
    return blocks.per_lane(lax.map(lambda piece: moves.count(*piece), pieces).sum(0))


def smooth(lanes: Lanes, weights: Array | None = None) -> Smoothed:
    """Forward in logs, then backward in probabilities.

    Whatever underflows going back is a negligible posterior probability, so nothing is lost.
    """
    blocks, (logs, scales, last) = lanes.blocks, forward(lanes)
    moves, ending = lanes.moves.serving(blocks.width), blocks.spread(softmax(last, 0))

    def step(following: Message, row: tuple) -> tuple[Message, Message]:
        prepared, linked, is_last, log_probs = row
        shares = _at_step(moves, log_probs).pull_back(prepared, following)
        marginals = shares * linked[None] + ending * is_last[None]
        return marginals, marginals

    def same(a: Message, b: Message) -> Array:
        return same_logs(safe_divide(a, a.sum(0)[None]), safe_divide(b, b.sum(0)[None]))

    # Flags as factors: with several selections in it, XLA does not vectorise the step.
    flags = (f.astype(logs.dtype) for f in (lanes.linked, lanes.inside & ~lanes.linked))
    rows = moves.prepare(logs), *flags, _per_step(lanes)
    _, marginals = blocks.scan(step, lanes.filled(1 / len(ending)), rows, same, reverse=True)
    share = 1 if weights is None else blocks.spread(weights)[None]
    if blocks.steps > 64 or weights is not None:  # Rounding has had room to drift.
        marginals *= stored(safe_divide(share, fold_terms(jnp.add, marginals)))[None]
    counts = _count_moves(lanes, logs, marginals)
    counts = counts if weights is None else counts.sum(0)
    return Smoothed(_total(lanes, scales, last), marginals, counts)


def _argmax(values: Message) -> Int[Array, " lanes"]:
    """The first largest row, by two plain reductions, which XLA vectorises unlike its own."""
    rows = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    return jnp.where(values == values.max(0)[None], rows, len(values) - 1).min(0)


def best_path(lanes: Lanes, noise: Folded | None = None) -> tuple[Array, Array]:
    """Viterbi's score and unfolded path; with Gumbel `noise`, a path drawn by its weight.

    From the end, each state is the one with the most weight given the one after it. It is -1 in
    padding, and throughout if there is no path.
    """
    blocks, (weights, scales, last) = lanes.blocks, forward(lanes, best=noise is None)

    def step(following: Array, row: tuple) -> tuple[Array, Array]:
        weights, linked, log_probs = row
        onward = _at_step(lanes.moves, log_probs).into(following)
        states = _argmax(weights + jnp.where(linked[None], onward, 0))
        return states, states

    rows = weights if noise is None else weights + noise, lanes.linked, _per_step(lanes)
    _, path = blocks.scan(step, jnp.zeros(blocks.width, jnp.int32), rows, jnp.equal, reverse=True)
    total = lanes.total(scales) + last.max(0)
    exists = lanes.inside & blocks.spread(total > -jnp.inf)[None]
    return total, blocks.unfold(jnp.where(exists, path, -1))

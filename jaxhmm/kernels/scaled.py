"""The recursions on scaled probabilities, where a dense step is one matrix product.

Plain scaling silently loses a state that falls 87 nats behind, though it may win later. Here no
weight falls below a floor, so the forward pass can only overestimate, and each function also
returns a proof of whether the floor made any difference.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from .arithmetic import einsum, finite_shift
from .arrays import even_size, split_rows
from .blocks import Blocks, same_ratios
from .device import on_cpu, stored
from .logspace import Filtered, Smoothed
from .sums import all_of, fold_terms, sum_terms
from .transitions import Message, Transitions
from .trellis import Folded, Lanes

_FEW_STATES = 16


def _floor(like: Array) -> float:
    """Far enough above the smallest float that whatever underflows is lost in its rounding."""
    info = jnp.finfo(like.dtype)
    return float(info.tiny) / float(info.eps)


def _tolerance(like: Array) -> float:
    """The probability that may pass through one floored weight; millions add up to nothing."""
    return float(jnp.finfo(like.dtype).eps) ** 2


def _multiplier(matrices: Array, width: int) -> Callable[[Message], Message]:
    """The function that multiplies each lane's message by its matrix."""
    states, groups = len(matrices), matrices.shape[-1]
    if states <= _FEW_STATES and on_cpu():
        # With no call to a product routine in it, XLA compiles the whole scan to one native loop.
        columns = stored(matrices.swapaxes(0, 1))
        columns = columns if groups == 1 else jnp.repeat(columns, width // groups, -1)
        return lambda message: sum_terms(jnp.multiply, 0, columns, message[:, None])
    if groups == 1:
        matrix = stored(matrices[..., 0])
        return lambda message: einsum("ij,jb->ib", matrix, message)
    return lambda message: einsum(
        "ijg,jgb->igb", matrices, message.reshape(states, groups, -1)
    ).reshape(states, -1)


class Forward(NamedTuple):
    """The forward pass over some steps. `gains` are the inverses of each step's total weight."""

    likelihoods: Folded
    probs: Folded
    gains: Array


def forward(
    blocks: Blocks,
    moves: Transitions,
    start: Message,
    evidence: Folded,
    left: Array,
    prove: bool = False,
) -> tuple[Message, Forward, Array, Any]:
    """The next prediction, the pass, its log-likelihood at each step, and whether that is exact.

    `left` counts the steps to each chain's end. If asked to `prove` it, the pass is exact if the
    floor is lost in every prediction that follows it.
    """
    inside, shifts = left > 0, stored(finite_shift(fold_terms(jnp.maximum, evidence)))
    # Padding holds nothing but the floor, so blocks there agree at once.
    likelihoods = jnp.exp(evidence - stored(jnp.where(inside, shifts, jnp.inf))[None])
    floor = _floor(likelihoods)
    advance = _multiplier(jnp.exp(moves.log_probs).swapaxes(0, 1), blocks.width)

    def step(predicted: Message, likelihood: Message) -> tuple[Message, tuple]:
        joint = jnp.maximum(predicted * likelihood, floor)
        gain = 1 / fold_terms(jnp.add, joint)
        predicted = advance(probs := joint * gain[None])
        return predicted, (probs, gain, predicted.min(0) if prove else None)

    end, (probs, gains, least) = blocks.scan(step, start, likelihoods, same_ratios)
    is_exact = prove and all_of((least > gains * (floor / _tolerance(probs))) | ~inside)
    increments = jnp.where(inside, shifts - jnp.log(gains), 0)
    return end, Forward(likelihoods, probs, gains), increments, is_exact


def backward(
    blocks: Blocks,
    moves: Transitions,
    start: Message,
    found: Forward,
    left: Array,
    weights: Array | None = None,
) -> tuple[Message, Folded, Folded, Bool[Array, ""]]:
    """The next message, the marginals, each step's factor `after` a move, and whether all is exact.

    The expected moves are `probs[i] * transition[i, j] * after[j]`. They and the marginals are
    multiplied by any `weights`, one for each block.

    It is exact if no posterior probability passes through a floored weight. Every path that gained
    from the floor has a last floored weight, and the paths with that one last hold at most
    `floor * gain * backward` of the posterior.
    """
    retreat = _multiplier(jnp.exp(moves.log_probs), blocks.width)
    (likelihoods, probs, gains), tolerance = found, _tolerance(start)

    def step(onward: Message, row: tuple) -> tuple[Message, tuple[Message, Message]]:
        likelihood, gain, left = row
        backward = jnp.where(left[None] > 1, retreat(onward), 1)
        return backward * likelihood * gain[None], (backward, onward)

    end, (backward, onward) = blocks.scan(
        step, start, (likelihoods, gains, left), same_ratios, reverse=True
    )
    # Each step's probabilities would sum to one but for the drift of rounding.
    correction = stored(jnp.where(left > 0, 1 / sum_terms(jnp.multiply, 0, probs, backward), 0))
    exposure = sum_terms(jnp.positive, 0, backward) * correction * (_floor(start) * gains)
    share = 1 if weights is None else weights[None, None]
    marginals = probs * backward * correction[None]
    # What the floor alone put there is no probability at all: impossible states stay at zero.
    marginals = jnp.where(marginals < tolerance, 0, marginals * share)
    after = onward * (jnp.where(left > 1, correction, 0)[None] * share)
    return end, marginals, after, all_of((exposure < tolerance) | (left <= 0))


def _from_start(lanes: Lanes, prove: bool) -> tuple[Forward, Array, Any]:
    left = lanes.blocks.left(lanes.length)
    return forward(lanes.blocks, lanes.moves, lanes.filled(1), lanes.evidence, left, prove)[1:]


def log_likelihood(lanes: Lanes) -> tuple[Float[Array, " lanes"], Bool[Array, ""]]:
    """The forward pass's total, and whether it is exact."""
    _, increments, is_exact = _from_start(lanes, prove=True)
    return lanes.total(increments), is_exact


def causal(lanes: Lanes) -> tuple[Filtered, Bool[Array, ""]]:
    """The forward pass, unfolded, and whether it is exact."""
    found, increments, is_exact = _from_start(lanes, prove=True)
    return Filtered(*map(lanes.blocks.unfold, (found.probs, increments))), is_exact


def smooth(lanes: Lanes) -> tuple[Smoothed, Bool[Array, ""]]:
    """Forward-backward, and whether it is exact."""
    (blocks, _, moves, length), (found, increments, _) = lanes, _from_start(lanes, prove=False)
    _, marginals, after, is_exact = backward(
        blocks, moves, lanes.filled(1), found, blocks.left(length)
    )
    # In pieces, so that no running sum's rounding shows.
    size = even_size(blocks.size, 2**12)
    pieces = (split_rows(values.swapaxes(0, 1), size) for values in (found.probs, after))
    pairs = blocks.per_lane(einsum("psib,psjb->pijb", *pieces).sum(0))
    matrices = jnp.moveaxis(jnp.exp(moves.widen(blocks.lanes).log_probs), -1, 0)
    return Smoothed(lanes.total(increments), marginals, pairs * matrices), is_exact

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
from .blocks import same_ratios
from .device import on_cpu, stored
from .logspace import Filtered, Smoothed
from .sums import fold_terms, row_products, sum_over_pieces, sum_terms
from .transitions import Message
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


class _Forward(NamedTuple):
    """The forward pass. `gains` are the inverses of each step's total weight."""

    likelihoods: Folded
    probs: Folded
    gains: Array
    increments: Array
    is_exact: Any


def _forward(lanes: Lanes, prove: bool) -> _Forward:
    """If asked to `prove` it, it is exact if the floor is lost in every prediction that follows."""
    inside, shifts = lanes.inside, stored(finite_shift(fold_terms(jnp.maximum, lanes.evidence)))
    # Padding holds nothing but the floor, so blocks there agree at once.
    likelihoods = jnp.exp(lanes.evidence - stored(jnp.where(inside, shifts, jnp.inf))[None])
    floor = _floor(likelihoods)
    advance = _multiplier(jnp.exp(lanes.moves.log_probs).swapaxes(0, 1), lanes.blocks.width)

    def step(predicted: Message, likelihood: Message) -> tuple[Message, tuple]:
        joint = jnp.maximum(predicted * likelihood, floor)
        gain = 1 / fold_terms(jnp.add, joint)
        predicted = advance(probs := joint * gain[None])
        return predicted, (probs, gain, predicted.min(0) if prove else None)

    _, (probs, gains, least) = lanes.blocks.scan(step, lanes.filled(1), likelihoods, same_ratios)
    is_exact = prove and ((least > gains * (floor / _tolerance(probs))) | ~inside).all()
    return _Forward(likelihoods, probs, gains, shifts - jnp.log(gains), is_exact)


def log_likelihood(lanes: Lanes) -> tuple[Float[Array, " lanes"], Bool[Array, ""]]:
    """The forward pass's total, and whether it is exact."""
    found = _forward(lanes, prove=True)
    return lanes.total(found.increments), found.is_exact


def causal(lanes: Lanes) -> tuple[Filtered, Bool[Array, ""]]:
    """The forward pass, unfolded, and whether it is exact."""
    found = _forward(lanes, prove=True)
    return Filtered(*map(lanes.blocks.unfold, (found.probs, found.increments))), found.is_exact


def _count_moves(lanes: Lanes, before: Folded, after: Folded, pooled: bool) -> Array:
    """The sum of the outer products over the steps, times the transitions."""
    blocks, matrices = lanes.blocks, jnp.exp(lanes.moves.log_probs)
    if not pooled:
        pieces = (
            split_rows(v.swapaxes(0, 1), even_size(blocks.size, 2**12)) for v in (before, after)
        )
        pairs = blocks.per_lane(einsum("psib,psjb->pijb", *pieces).sum(0))
        return pairs * jnp.moveaxis(
            jnp.repeat(matrices, blocks.lanes // matrices.shape[-1], -1), -1, 0
        )
    rows = (v.reshape(len(v), -1).T for v in (before, after))
    return sum_over_pieces(lambda a, b: row_products(a.T, b.T), *rows) * matrices[..., 0]


def smooth(lanes: Lanes, weights: Array | None = None) -> tuple[Smoothed, Bool[Array, ""]]:
    """Forward-backward. It is exact if no posterior probability passes through a floored weight.

    Every path that gained from the floor has a last floored weight, and the paths with that one
    last hold at most `floor * gain * backward` of the posterior.
    """
    likelihoods, probs, gains, increments, _ = _forward(lanes, prove=False)
    retreat = _multiplier(jnp.exp(lanes.moves.log_probs), lanes.blocks.width)
    floor, tolerance = _floor(probs), _tolerance(probs)
    share = 1 if weights is None else stored(lanes.blocks.spread(weights))[None]

    def step(onward: Message, row: tuple) -> tuple[Message, tuple]:
        likelihood, probs, gain, left = row
        backward = jnp.where(left[None] > 1, retreat(onward), 1)
        # Each step's probabilities would sum to one but for the drift of rounding.
        correction = jnp.where(left > 0, 1 / fold_terms(jnp.add, probs * backward), 0)
        marginals = probs * backward * correction[None]
        exposure = fold_terms(jnp.maximum, backward) * correction * (floor * gain)
        # What the floor alone put there is no probability at all: impossible states stay at zero.
        marginals = jnp.where(marginals < tolerance, 0, marginals * share)
        after = onward * (jnp.where(left > 1, correction, 0)[None] * share)
        return backward * likelihood * gain[None], (marginals, after, exposure)

    rows = likelihoods, probs, gains, lanes.blocks.left(lanes.length)
    _, (marginals, after, exposure) = lanes.blocks.scan(
        step, lanes.filled(1), rows, same_ratios, reverse=True
    )
    result = Smoothed(
        lanes.total(increments), marginals, _count_moves(lanes, probs, after, weights is not None)
    )
    return result, ((exposure < tolerance) | ~lanes.inside).all()

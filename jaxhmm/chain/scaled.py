"""The recursions on scaled probabilities, where a dense step is one matrix product.

Plain scaling silently loses a state that falls 87 nats behind, though it may win later. Here no
weight falls below a floor, so the forward pass can only overestimate, and each function also
returns a proof of whether the floor made any difference.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from ..numerics import einsum, finite_shift, pad_axis
from .blocks import same_ratios, scan_steps
from .logspace import Filtered, Smoothed
from .transitions import Message
from .trellis import Messages, Trellis


def _floor(like: Array) -> float:
    """Far enough above the smallest float that whatever underflows is lost in its rounding."""
    info = jnp.finfo(like.dtype)
    return float(info.tiny) / float(info.eps)


def _tolerance(like: Array) -> float:
    """The probability that may pass through one floored weight; millions add up to nothing."""
    return float(jnp.finfo(like.dtype).eps) ** 2


def over_states(combine: Callable[[Array, Array], Array], values: Messages) -> Array:
    """Reduce the states' axis. Written out, a few terms fuse with the work that makes them."""
    if values.shape[1] <= 16:
        return functools.reduce(combine, values.swapaxes(0, 1))
    return values.sum(1) if combine is jnp.add else values.max(1)


def _multiply(matrices: Array, message: Message) -> Message:
    """Each lane's matrix times its message."""
    states, lanes = message.shape
    if matrices.shape[-1] in (1, lanes) and lanes > 1 and states**2 * lanes < 4096:
        return (matrices * message).sum(1)  # Calling a product routine would cost more than this.
    if matrices.shape[-1] == 1:
        return einsum("ij,jb->ib", matrices[..., 0], message)
    grouped = message.reshape(len(message), matrices.shape[-1], -1)
    return einsum("ijg,jgb->igb", matrices, grouped).reshape(len(matrices), -1)


class _Forward(NamedTuple):
    likelihoods: Messages
    probs: Messages
    scales: Array
    increments: Array
    least_predicted: Array


def _forward(trellis: Trellis) -> _Forward:
    shifts = finite_shift(over_states(jnp.maximum, trellis.evidence))
    # Padding holds nothing but the floor, so blocks there agree at once.
    likelihoods = jnp.exp(trellis.evidence - jnp.where(trellis.inside, shifts, jnp.inf)[:, None])
    floor = _floor(likelihoods)
    arrivals = jnp.exp(trellis.moves.log_probs).swapaxes(0, 1)

    def step(predicted: Message, likelihood: Message) -> tuple[Message, tuple]:
        joint = jnp.maximum(predicted * likelihood, floor)
        scale = joint.sum(0)
        probs = joint / scale
        predicted = _multiply(arrivals, probs)
        return predicted, (probs, scale, predicted.min(0))

    _, (probs, scales, least) = scan_steps(
        step, trellis.filled(1), likelihoods, same_ratios, trellis.blocks
    )
    return _Forward(likelihoods, probs, scales, jnp.log(scales) + shifts, least)


def causal(trellis: Trellis) -> tuple[Filtered, Bool[Array, ""]]:
    """The forward pass. It is exact if the floor is lost in every prediction that follows it."""
    _, probs, scales, increments, least = _forward(trellis)
    valid = (least * scales > _floor(probs) / _tolerance(probs)) | ~trellis.inside
    return Filtered(probs, increments), valid.all()


def _sum_pairs(before: Messages, after: Messages) -> Array:
    """Sum outer products over the steps, in pieces if a running sum's rounding would show."""
    lanes, states, steps = before.shape
    if steps <= 2**18:
        return einsum("bit,bjt->bij", before, after)
    pieces = -(-steps // 2**14)
    before, after = (
        pad_axis(v, pieces * 2**14, -1).reshape(lanes, states, pieces, -1) for v in (before, after)
    )
    return einsum("bipt,bjpt->pbij", before, after).sum(0)


def smooth(trellis: Trellis) -> tuple[Smoothed, Bool[Array, ""]]:
    """Forward-backward. It is exact if no posterior probability passes through a floored weight.

    Every path that gained from the floor has a last floored weight, and the paths with that one
    last hold at most `floor / scale * backward` of the posterior.
    """
    likelihoods, probs, scales, increments, _ = _forward(trellis)
    matrices = jnp.exp(trellis.moves.log_probs)

    def step(onward: Message, row: tuple) -> tuple[Message, Message]:
        likelihood, gain, linked = row
        backward = jnp.where(linked, _multiply(matrices, onward), 1)
        return backward * likelihood * gain, backward

    rows = likelihoods, 1 / scales, trellis.linked
    _, backward = scan_steps(
        step, trellis.filled(1), rows, same_ratios, trellis.blocks, reverse=True
    )
    # Each step's probabilities would sum to one but for the drift of rounding.
    correction = jnp.where(trellis.inside, 1 / over_states(jnp.add, probs * backward), 0)
    exposure = over_states(jnp.maximum, backward) * correction
    valid = exposure * _floor(probs) < _tolerance(probs) * scales
    marginals = probs * backward * correction[:, None]
    # What the floor alone put there is no probability at all: impossible states stay at zero.
    marginals = jnp.where(marginals < _tolerance(probs), 0, marginals)
    onward = likelihoods * backward * (correction / scales)[:, None]
    pairs = _sum_pairs(probs[..., :-1], onward[..., 1:])
    counts = pairs * jnp.exp(trellis.own_log_probs)
    return Smoothed(trellis.total(increments), marginals, counts), (valid | ~trellis.inside).all()

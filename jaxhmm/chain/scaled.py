"""The recursions on scaled probabilities, where a dense step is one matrix product.

Plain scaling silently loses a state that falls 87 nats behind, though it may win later. Here no
weight falls below a floor, so the forward pass can only overestimate, and each function also
returns a proof of whether the floor made any difference.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from ..numerics import einsum, finite_shift
from .blocks import same_ratios, scan_blocks
from .logspace import Filtered, Messages, Smoothed
from .transitions import Message
from .trellis import Trellis


def _floor(like: Array) -> float:
    """Far enough above the smallest float that whatever underflows is lost in its rounding."""
    info = jnp.finfo(like.dtype)
    return float(info.tiny) / float(info.eps)


def _tolerance(like: Array) -> float:
    """The share of probability that may pass through one floored weight: millions add to nothing."""
    return float(jnp.finfo(like.dtype).eps) ** 2


def _multiply(matrices: Array, message: Message) -> Message:
    """Each lane's matrix times its message."""
    if matrices.shape[-1] == 1:
        return einsum("ij,jb->ib", matrices[..., 0], message)
    grouped = message.reshape(len(message), matrices.shape[-1], -1)
    return einsum("ijg,jgb->igb", matrices, grouped).reshape(message.shape)


def _forward(trellis: Trellis) -> tuple[Messages, Messages, Array, Array, Array]:
    """Likelihoods, filtered probabilities, their scales, increments and the least predictions."""
    shifts = finite_shift(trellis.evidence.max(1))
    likelihoods = jnp.exp(trellis.evidence - shifts[:, None])
    arrivals = jnp.exp(trellis.transitions.log_probs).swapaxes(0, 1)

    def step(predicted: Message, row: tuple) -> tuple[Message, tuple]:
        likelihood, linked = row
        joint = jnp.maximum(predicted * likelihood, _floor(predicted))
        scale = joint.sum(0)
        probs = joint / scale
        predicted = jnp.where(linked, _multiply(arrivals, probs), 1)
        return predicted, (probs, scale, predicted.min(0))

    start, rows = jnp.ones_like(likelihoods[0]), (likelihoods, trellis.linked)
    probs, scales, least = scan_blocks(step, start, rows, same_ratios, trellis.blocks)
    return likelihoods, probs, scales, jnp.log(scales) + shifts, least


def causal(trellis: Trellis) -> tuple[Filtered, Bool[Array, ""]]:
    """The forward pass. It is exact if the floor is lost in every prediction that follows it."""
    _, probs, scales, increments, least = _forward(trellis)
    valid = least * scales > _floor(probs) / _tolerance(probs)
    return Filtered(probs, increments), valid.all()


def smooth(trellis: Trellis) -> tuple[Smoothed, Bool[Array, ""]]:
    """Forward-backward. It is exact if no posterior probability passes through a floored weight.

    Every path that gained from the floor has a last floored weight, and the paths with that one
    last hold at most `floor / scale * backward` of the posterior.
    """
    likelihoods, probs, scales, increments, _ = _forward(trellis)
    matrices = jnp.exp(trellis.transitions.log_probs)
    surprises = likelihoods / scales[:, None]

    def step(onward: Message, row: tuple) -> tuple[Message, Message]:
        surprise, linked = row
        backward = jnp.where(linked, _multiply(matrices, onward), 1)
        return backward * surprise, backward

    start, rows = jnp.ones_like(probs[0]), (surprises, trellis.linked)
    backward = scan_blocks(step, start, rows, same_ratios, trellis.blocks, reverse=True)
    drift = (probs * backward).sum(1)
    backward *= jnp.where(trellis.inside, 1 / drift, 0)[:, None]
    valid = backward.max(1) * _floor(probs) < _tolerance(probs) * scales
    marginals = probs * backward
    # What the floor alone put there is no probability at all: impossible states stay at zero.
    marginals = jnp.where(marginals < _tolerance(probs), 0, marginals)
    pairs = einsum("tib,tjb->ijb", probs[:-1], (surprises * backward)[1:])
    counts = pairs * jnp.exp(trellis.transitions.serving(len(trellis.length)).log_probs)
    return Smoothed(trellis.total(increments), marginals, counts), valid.all()

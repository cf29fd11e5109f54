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
from jaxtyping import Bool, Float

from .arithmetic import einsum, finite_shift
from .arrays import even_size, split_rows
from .blocks import Blocks, same_ratios
from .device import stored
from .logspace import Filtered, Smoothed
from .transitions import Message, Steps
from .trellis import Trellis


def _floor(like: Array) -> float:
    """Far enough above the smallest float that whatever underflows is lost in its rounding."""
    info = jnp.finfo(like.dtype)
    return float(info.tiny) / float(info.eps)


def _tolerance(like: Array) -> float:
    """The probability that may pass through one floored weight; millions add up to nothing."""
    return float(jnp.finfo(like.dtype).eps) ** 2


def over_states(combine: Callable[[Array, Array], Array], values: Steps) -> Array:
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
    """The forward pass. Its arrays stay folded, as transposing costs as much as a step does."""

    blocks: Blocks
    inside: Array
    likelihoods: Steps
    probs: Steps
    scales: Array
    increments: Array
    least_predicted: Array

    def is_exact(self) -> Bool[Array, ""]:
        """Whether the floor is lost in every prediction that follows it."""
        least = _floor(self.probs) / _tolerance(self.probs)
        return ((self.least_predicted * self.scales > least) | ~self.inside).all()


def _forward(trellis: Trellis) -> _Forward:
    lanes, _, steps = trellis.evidence.shape
    blocks = Blocks(lanes, steps, trellis.blocks)
    evidence, inside = trellis.evidence, blocks.before(trellis.length)
    evidence = stored(blocks.fold(stored(evidence))) if lanes * blocks.count > 1 else evidence.T
    shifts = stored(finite_shift(over_states(jnp.maximum, evidence)))
    # Padding holds nothing but the floor, so blocks there agree at once.
    likelihoods = jnp.exp(evidence - jnp.where(inside, shifts, jnp.inf)[:, None])
    floor = _floor(likelihoods)
    arrivals = jnp.exp(trellis.moves.log_probs).swapaxes(0, 1)

    def step(predicted: Message, likelihood: Message) -> tuple[Message, tuple]:
        joint = jnp.maximum(predicted * likelihood, floor)
        scale = joint.sum(0)
        probs = joint / scale
        predicted = _multiply(arrivals, probs)
        return predicted, (probs, scale, predicted.min(0))

    _, (probs, scales, least) = blocks.scan(step, trellis.filled(1), likelihoods, same_ratios)
    increments = jnp.log(scales) * inside + shifts
    return _Forward(blocks, inside, likelihoods, probs, scales, increments, least)


def log_likelihood(trellis: Trellis) -> tuple[Float[Array, " lanes"], Bool[Array, ""]]:
    """The forward pass's total, and whether it is exact."""
    found = _forward(trellis)
    return found.blocks.total(found.increments), found.is_exact()


def causal(trellis: Trellis) -> tuple[Filtered, Bool[Array, ""]]:
    """The forward pass, and whether it is exact."""
    found = _forward(trellis)
    return Filtered(*map(found.blocks.unfold, (found.probs, found.increments))), found.is_exact()


def _sum_pairs(blocks: Blocks, before: Steps, after: Steps) -> Float[Array, "lanes states states"]:
    """Sum outer products over the steps, in pieces, so that no running sum's rounding shows."""
    steps = len(before)
    size = even_size(steps, 2**14)
    if size == steps:
        return blocks.per_lane(einsum("bit,bjt->ijb", before.T, after.T))
    pieces = (split_rows(values, size) for values in (before, after))
    return blocks.per_lane(einsum("ptib,ptjb->pijb", *pieces).sum(0))


def smooth(trellis: Trellis) -> tuple[Smoothed, Bool[Array, ""]]:
    """Forward-backward. It is exact if no posterior probability passes through a floored weight.

    Every path that gained from the floor has a last floored weight, and the paths with that one
    last hold at most `floor / scale * backward` of the posterior.
    """
    blocks, inside, likelihoods, probs, scales, increments, _ = _forward(trellis)
    matrices, linked = jnp.exp(trellis.moves.log_probs), blocks.before(trellis.length - 1)

    def step(onward: Message, row: tuple) -> tuple[Message, tuple[Message, Message]]:
        likelihood, gain, linked = row
        backward = jnp.where(linked, _multiply(matrices, onward), 1)
        return backward * likelihood * gain, (backward, onward)

    rows = likelihoods, 1 / scales, linked
    _, (backward, onward) = blocks.scan(step, trellis.filled(1), rows, same_ratios, reverse=True)
    # Each step's probabilities would sum to one but for the drift of rounding.
    correction = jnp.where(inside, 1 / over_states(jnp.add, probs * backward), 0)
    exposure = over_states(jnp.maximum, backward) * correction
    valid = exposure * _floor(probs) < _tolerance(probs) * scales
    marginals = probs * backward * correction[:, None]
    # What the floor alone put there is no probability at all: impossible states stay at zero.
    marginals = blocks.unfold(jnp.where(marginals < _tolerance(probs), 0, marginals))
    pairs = _sum_pairs(blocks, probs, onward * jnp.where(linked, correction, 0)[:, None])
    counts = pairs * jnp.exp(trellis.own_log_probs)
    return Smoothed(blocks.total(increments), marginals, counts), (valid | ~inside).all()

"""Estimating first states and moves from their expected counts, with a Dirichlet prior."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..core.priors import Prior
from ..kernels.arithmetic import normalise_counts, safe_log, weighted_log


class Moves(NamedTuple):
    """A number for each first state, and for each move in one matrix or several."""

    initial: Float[Array, " states"]
    moves: Float[Array, "*steps states states"]


def prior_counts(initial: Array, transition: Array, prior: Prior) -> Moves:
    """The prior's counts, but none for what the probabilities rule out."""
    size, shapes = initial.shape[-1], (jnp.shape(prior.initial), jnp.shape(prior.transition))
    if shapes[0] not in ((), (size,)) or shapes[1] not in ((), (size, size), transition.shape):
        raise ValueError(
            f"For a chain of {size} states the prior's `initial` must be a number or ({size},) "
            f"and its `transition` a number or ({size}, {size}), but they have shapes {shapes}."
        )
    moves = prior.transition + prior.sticky * jnp.eye(size, dtype=transition.dtype)
    first = jnp.where(initial > 0, prior.initial, 0).astype(initial.dtype)
    return Moves(first, jnp.where(transition > 0, moves, 0).astype(transition.dtype))


def estimate_moves(
    initial: Array, transition: Array, counts: Sequence[Array], prior: Prior
) -> Moves:
    """The most probable `initial` and `transition`, given their expected counts."""
    first, moves = map(jnp.add, counts, prior_counts(initial, transition, prior))
    return Moves(normalise_counts(first, initial), normalise_counts(moves, transition))


def log_dirichlet(initial: Array, transition: Array, prior: Prior) -> Float[Array, ""]:
    """The log-probability of the prior's counts."""
    first, moves = prior_counts(initial, transition, prior)
    return (
        weighted_log(first, safe_log(initial)).sum()
        + weighted_log(moves, safe_log(transition)).sum()
    )

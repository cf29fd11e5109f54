"""The recursions on one trellis: each picks its kernel, batches under `vmap` and differentiates."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from . import logspace, scaled
from .arithmetic import softmax
from .device import stored
from .logspace import Filtered, Smoothed
from .shortcuts import shortcut
from .transitions import Dense
from .trees import replace
from .trellis import Lanes, Trellis, lanewise, single_lane


def _can_scale(lanes: Lanes) -> bool:
    return isinstance(lanes.moves, Dense) and not lanes.moves.varying


def smooth_lanes(lanes: Lanes) -> Smoothed:
    """Forward-backward on a batch."""
    if lanes.blocks.differentiable or not _can_scale(lanes):
        found = logspace.smooth(lanes)
    else:
        quick, valid = scaled.smooth(lanes)
        found = shortcut(valid, lambda: quick, lambda: logspace.smooth(lanes))
    return found._replace(marginals=lanes.blocks.unfold(stored(found.marginals)))


def _smooth(trellis: Trellis, differentiable: bool = False) -> Smoothed:
    return smooth_lanes(Lanes.of(trellis, differentiable))


def _causal(trellis: Trellis, differentiable: bool = False) -> Filtered:
    lanes = Lanes.of(trellis, differentiable)
    if differentiable or not _can_scale(lanes):
        return logspace.causal(lanes)
    result, valid = scaled.causal(lanes)
    return shortcut(valid, lambda: result, lambda: logspace.causal(lanes))


def _score(trellis: Trellis) -> Array:
    return score_lanes(Lanes.of(trellis))


def score_lanes(lanes: Lanes) -> Float[Array, " lanes"]:
    """The log-likelihoods of a batch."""
    if not _can_scale(lanes):
        return logspace.log_likelihood(lanes)

    def looking_back() -> Array:
        # The forward proof fails if a state is all but ruled out; this one only if that mattered.
        result, valid = scaled.smooth(lanes)
        return shortcut(
            valid, lambda: result.log_likelihood, lambda: logspace.log_likelihood(lanes)
        )

    total, valid = scaled.log_likelihood(lanes)
    return shortcut(valid, lambda: total, looking_back)


def _best_path(trellis: Trellis, noise: Array | None = None) -> tuple[Array, Array]:
    lanes = Lanes.of(trellis)
    return logspace.best_path(lanes, None if noise is None else lanes.blocks.fold(noise))


def _change_in_log_likelihood(smoothed: Smoothed, change: Trellis) -> Array:
    """The log-likelihood's derivatives are the posterior expectations."""
    moves = smoothed.counts * change.transitions.log_probs
    return (smoothed.marginals * change.evidence).sum() + moves.sum()


@jax.custom_jvp
def smooth(trellis: Trellis) -> Smoothed:
    """The log-likelihood, the smoothed marginals and the expected moves."""
    return lanewise(_smooth)(trellis)


@smooth.defjvp
def _smooth_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Smoothed, Smoothed]:
    plain = single_lane(functools.partial(_smooth, differentiable=True))
    return smooth(*primals), jax.jvp(plain, primals, tangents)[1]


@jax.custom_jvp
def log_likelihood(trellis: Trellis) -> Float[Array, ""]:
    """The log of the total weight of all paths. Its gradient is one forward-backward pass."""
    return lanewise(_score)(trellis)


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    smoothed = smooth(*primals)
    return smoothed.log_likelihood, _change_in_log_likelihood(smoothed, *tangents)


@jax.custom_jvp
def causal(trellis: Trellis) -> Filtered:
    """The filtered probabilities and the predictive log-likelihood of each step."""
    return lanewise(_causal)(trellis)


@causal.defjvp
def _causal_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Filtered, Filtered]:
    plain = single_lane(functools.partial(_causal, differentiable=True))
    return causal(*primals), jax.jvp(plain, primals, tangents)[1]


def pairwise(trellis: Trellis) -> Float[Array, "moves states states"]:
    """Each step's smoothed probabilities, shared among the states of the step before."""
    alone = Lanes.of(jax.tree.map(lambda leaf: leaf[None], trellis), differentiable=True)
    weights = logspace.forward(alone)[0][..., 0]
    moves, states = trellis.transitions, jnp.arange(len(weights))

    def matrix(log_probs: Array) -> Array:
        return replace(moves, log_probs=log_probs[..., None]).into(states)

    matrices = (
        jax.vmap(matrix)(moves.log_probs[:-1]) if moves.varying else matrix(moves.log_probs)[None]
    )
    shares = softmax(weights.T[:-1, :, None] + matrices, 1)
    return shares * smooth(trellis).marginals[1:, None]


def viterbi(trellis: Trellis) -> tuple[Float[Array, ""], Int[Array, " steps"]]:
    """The best path's log-probability and its states."""
    return lanewise(_best_path)(lax.stop_gradient(trellis))


def sample(key: PRNGKeyArray, trellis: Trellis) -> Int[Array, " steps"]:
    """A path drawn in proportion to its weight."""
    noise = jax.random.gumbel(key, trellis.evidence.shape, jnp.result_type(trellis.evidence))
    return lanewise(_best_path)(lax.stop_gradient(trellis), noise)[1]

"""The recursions on one trellis: each picks its kernel, batches under `vmap` and differentiates."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from . import logspace, scaled
from .arithmetic import softmax
from .logspace import Filtered, Smoothed
from .shortcuts import shortcut
from .transitions import Dense
from .trees import replace
from .trellis import Trellis, lanewise, single_lane


def _can_scale(trellis: Trellis) -> bool:
    return isinstance(trellis.transitions, Dense) and not trellis.transitions.varying


def _smooth_lanes(trellis: Trellis) -> Smoothed:
    if not _can_scale(trellis):
        return logspace.smooth(trellis, trellis.blocks)
    result, valid = scaled.smooth(trellis)
    return shortcut(valid, lambda: result, lambda: logspace.smooth(trellis, trellis.blocks))


def _causal_lanes(trellis: Trellis) -> Filtered:
    if not _can_scale(trellis):
        return logspace.causal(trellis, trellis.blocks)
    result, valid = scaled.causal(trellis)
    return shortcut(valid, lambda: result, lambda: logspace.causal(trellis, trellis.blocks))


def _log_likelihood_lanes(trellis: Trellis) -> Array:
    if not _can_scale(trellis):
        return logspace.log_likelihood(trellis)

    def looking_back() -> Array:
        # The forward proof fails if a state is all but ruled out; this one only if that mattered.
        result, valid = scaled.smooth(trellis)
        exact = lambda: logspace.log_likelihood(trellis)  # noqa: E731
        return shortcut(valid, lambda: result.log_likelihood, exact)

    total, valid = scaled.log_likelihood(trellis)
    return shortcut(valid, lambda: total, looking_back)


def _change_in_log_likelihood(smoothed: Smoothed, change: Trellis) -> Array:
    """The log-likelihood's derivatives are the posterior expectations."""
    moves = smoothed.counts * change.transitions.log_probs
    return (smoothed.marginals * change.evidence).sum() + moves.sum()


@jax.custom_jvp
def smooth(trellis: Trellis) -> Smoothed:
    """The log-likelihood, the smoothed marginals and the expected moves."""
    return lanewise(_smooth_lanes)(trellis)


@smooth.defjvp
def _smooth_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Smoothed, Smoothed]:
    plain = single_lane(lambda trellis: logspace.smooth(trellis, blocks=1))
    return smooth(*primals), jax.jvp(plain, primals, tangents)[1]


@jax.custom_jvp
def log_likelihood(trellis: Trellis) -> Float[Array, ""]:
    """The log of the total weight of all paths. Its gradient is one forward-backward pass."""
    return lanewise(_log_likelihood_lanes)(trellis)


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    smoothed = smooth(*primals)
    return smoothed.log_likelihood, _change_in_log_likelihood(smoothed, *tangents)


@jax.custom_jvp
def causal(trellis: Trellis) -> Filtered:
    """The filtered probabilities and the predictive log-likelihood of each step."""
    return lanewise(_causal_lanes)(trellis)


@causal.defjvp
def _causal_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Filtered, Filtered]:
    plain = single_lane(lambda trellis: logspace.causal(trellis, blocks=1))
    return causal(*primals), jax.jvp(plain, primals, tangents)[1]


def pairwise(trellis: Trellis) -> Float[Array, "steps-1 states states"]:
    """Each step's smoothed probabilities, shared among the states of the step before."""
    weights = single_lane(lambda trellis: logspace.forward(trellis, blocks=1)[0])(trellis)
    moves, states = trellis.transitions, jnp.arange(len(weights))

    def matrix(log_probs: Array) -> Array:
        return replace(moves, log_probs=log_probs[..., None]).into(states)

    matrices = jax.vmap(matrix)(moves.log_probs[:-1]) if moves.varying else matrix(moves.log_probs)
    shares = softmax(weights.T[:-1, :, None] + matrices, 1)
    return shares * smooth(trellis).marginals.T[1:, None]


def viterbi(trellis: Trellis) -> tuple[Float[Array, ""], Int[Array, " steps"]]:
    """The best path's log-probability and its states."""
    return lanewise(logspace.best_path)(lax.stop_gradient(trellis))


def sample(key: PRNGKeyArray, trellis: Trellis) -> Int[Array, " steps"]:
    """A path drawn in proportion to its weight."""
    noise = jax.random.gumbel(key, trellis.evidence.shape, jnp.result_type(trellis.evidence))
    return lanewise(logspace.best_path)(lax.stop_gradient(trellis), noise)[1]

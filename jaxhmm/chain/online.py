"""Filtering and fixed-lag smoothing one step at a time, in the log domain."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ..kernels.arithmetic import finite_shift, logsumexp
from ..kernels.arrays import pad_axis
from ..kernels.transitions import Transitions
from ..kernels.trees import replace
from .base import Chain, Inputs


class Window(NamedTuple):
    """What a chain must remember of its latest steps, oldest first, and how many it has seen."""

    log_filtered: Float[Array, "window nodes"]
    inputs: Float[Array, "window inputs"] | None
    steps: Array


def open_window(chain: Chain, lag: int, dtype: Any, num_inputs: int | None) -> Window:
    """The window before the first step."""
    if lag < 0:
        raise ValueError(f"`lag` must be zero or more, not {lag}.")
    if chain.horizon:
        raise ValueError(f"A {type(chain).__name__} works on whole sequences only; see InputChain.")
    nodes = chain.num_states * chain.nodes_per_state
    inputs = None if num_inputs is None else jnp.zeros((lag + 1, num_inputs), dtype)
    return Window(jnp.zeros((lag + 1, nodes), dtype), inputs, jnp.zeros((), jnp.int32))


def _move(moves: Transitions, index: Any) -> Transitions:
    """The transitions out of one step, with the single lane that their methods take."""
    log_probs = moves.log_probs[index] if moves.varying else moves.log_probs
    return replace(moves, log_probs=log_probs[..., None])


def advance(
    chain: Chain, window: Window, log_emissions: Array, inputs: Array | None
) -> tuple[Window, Array]:
    """Take in one step: the new window, and the step's predictive log-likelihood."""
    recent = (
        None
        if window.inputs is None
        else jnp.concatenate([window.inputs, jnp.asarray(inputs)[None]])
    )
    log_initial, moves, _ = chain.dynamics(recent)
    predicted = _move(moves, -2).predict(window.log_filtered[-1][:, None])[:, 0]
    joint = jnp.where(window.steps == 0, log_initial, predicted)
    joint += jnp.repeat(log_emissions, chain.nodes_per_state)
    shift = finite_shift(joint.max())
    total = logsumexp(joint - shift, 0)
    latest = joint - shift - jnp.where(total == -jnp.inf, 0, total)
    log_filtered = jnp.concatenate([window.log_filtered[1:], latest[None]])
    return Window(
        log_filtered, None if recent is None else recent[1:], window.steps + 1
    ), total + shift


def look_back(chain: Chain, window: Window) -> Float[Array, "window states"]:
    """The state probabilities at each step of the window given all so far; zero before step 0."""
    moves, earlier = chain.dynamics(window.inputs).transitions, window.log_filtered[:-1]

    def step(following: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        move = _move(moves, row[0])
        probs = move.pull_back(move.prepare(row[1][:, None]), following[:, None])[:, 0]
        return probs, probs

    latest = jnp.exp(window.log_filtered[-1])
    probs = lax.scan(step, latest, (jnp.arange(len(earlier)), earlier), reverse=True)[1]
    probs = chain.by_state(jnp.concatenate([probs, latest[None]]))
    return jnp.where(jnp.arange(len(probs))[::-1, None] < window.steps, probs, 0)


def fixed_lag(
    chain: Chain, lag: int, log_emissions: Array, length: Any, inputs: Inputs
) -> Float[Array, "steps states"]:
    """Each step's state probabilities given `lag` further steps. Those past the end say nothing."""
    steps = len(log_emissions)
    lag = min(lag, steps - 1)

    def step(window: Window, row: tuple[Array, Any]) -> tuple[Window, Array]:
        window, _ = advance(chain, window, *row)
        return window, look_back(chain, window)[0]

    rows = jax.tree.map(lambda values: pad_axis(values, steps + lag), (log_emissions, inputs))
    dtype = jnp.result_type(log_emissions, *jax.tree.leaves(chain))
    start = open_window(chain, lag, dtype, None if inputs is None else inputs.shape[1])
    probs = lax.scan(step, start, rows)[1][lag:]
    return probs if length is None else jnp.where(jnp.arange(steps)[:, None] < length, probs, 0)

"""The forward algorithm on every window of a scene."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from .arithmetic import logaddexp, logsumexp, safe_log
from .transitions import Transitions
from .trees import replace


def short_runs(
    dynamics: tuple[Array, Transitions, Array | None], table: Float[Array, "states length *lanes"]
) -> Float[Array, "runs ..."]:
    """The forward algorithm on every run of as many steps as states, by shifted slices.

    `dynamics` are the log-weights of starting, moving and ending. Runs are short and their
    evidence small, so nothing needs rescaling.
    """
    log_initial, transitions, log_final = dynamics
    assert log_final is not None
    transitions = replace(transitions, log_probs=transitions.log_probs[..., None])
    steps, length = table.shape[:2]

    def evidence(step: Array | int) -> Array:
        return lax.dynamic_slice_in_dim(table, step, length - steps + 1, 1).reshape(steps, -1)

    def advance(step: Array, weights: Array) -> Array:
        return transitions.predict(weights) + evidence(step)

    weights = lax.fori_loop(1, steps, advance, log_initial[:, None] + evidence(0))
    return logsumexp(weights + log_final[:, None], 0).reshape(-1, *table.shape[2:])


def sum_logs(terms: Sequence[Array]) -> Array:
    """The log of the sum of a few arrays of weights, given their logs."""
    return functools.reduce(logaddexp, terms)


def long_runs(
    transition: Float[Array, "states states"],
    table: Float[Array, "states rows columns"],
    steps: int,
) -> Float[Array, "windows columns"]:
    """The forward score of every run of `steps` rows, under a chain that stays or moves on by one.

    With the rows cut into blocks of `steps`, a run is the tail of one block and the head of the
    next. The weights between each pair of states are built up once along every tail and head, so
    the cost of a run does not grow with its length. The last block only lends its heads.
    """
    states = len(transition)
    moves = safe_log(transition)
    blocks = table.reshape(states, -1, steps, table.shape[-1]).transpose(2, 0, 1, 3)
    pairs = [(i, j) for i in range(states) for j in range(i, states)]
    # Entry (i, j) is the weight of entering a stretch in state i and leaving it for state j.
    empty = {(i, j): jnp.full_like(blocks[0, 0, 1:], 0 if i == j else -jnp.inf) for i, j in pairs}

    def extend_tail(tail: dict, row: Array) -> tuple[dict, list[Array]]:
        tail = {
            (i, j): row[i] + sum_logs([moves[i, k] + tail[k, j] for k in (i, i + 1) if k <= j])
            for i, j in pairs
        }
        return tail, [tail[0, j] for j in range(states)]

    def extend_head(head: dict, row: Array) -> tuple[dict, list[Array]]:
        totals = [sum_logs([head[i, j] for j in range(i, states)]) for i in range(states)]
        head = {
            (i, j): sum_logs([head[i, k] + row[k] + moves[k, j] for k in (j - 1, j) if k >= i])
            for i, j in pairs
        }
        return head, totals

    _, tails = lax.scan(extend_tail, empty, blocks[:, :, :-1], reverse=True)
    _, heads = lax.scan(extend_head, empty, blocks[:, :, 1:])
    scores = sum_logs([tail + head for tail, head in zip(tails, heads, strict=True)])
    return scores.swapaxes(0, 1).reshape(-1, table.shape[-1])

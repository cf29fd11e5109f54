"""A scan that is parallel in time: long chains are cut into blocks that run side by side.

A chain soon forgets how it started. So each block starts from a guess, and then from where its
neighbour ended, until every block starts where the one before it ends. That is the sequential
answer, to rounding, and usually takes one pass after a short run-up. A chain that never forgets
gets there too, one block a pass.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from ..numerics import split_rows
from ..strategy import on_cpu

Step = Callable[[Array, PyTree], tuple[Array, PyTree]]

_SHORTEST_BLOCK = 256
_RUN_UP = 128


def count_blocks(steps: int, lanes: int) -> int:
    """Enough blocks to fill the machine's width, if there are enough steps to be worth cutting."""
    width = 128 if on_cpu() else 8192
    blocks = min(width // lanes, steps // _SHORTEST_BLOCK)
    return blocks if blocks >= 8 else 1


def same_logs(a: Array, b: Array) -> Array:
    """Whether two messages in the log domain differ by no more than rounding."""
    limit = 32 * jnp.finfo(a.dtype).eps * (1 + jnp.minimum(jnp.abs(a), jnp.abs(b)))
    return ~(jnp.abs(a - b) > limit)


def same_ratios(a: Array, b: Array) -> Array:
    """Whether two messages are proportional, in even their smallest entries."""
    a, b = a / a.max(0), b / b.max(0)
    return ~(jnp.abs(a - b) > 32 * jnp.finfo(a.dtype).eps * a)


def scan_blocks(
    step: Step,
    start: Array,
    inputs: PyTree,
    same: Callable[[Array, Array], Array],
    blocks: int,
    reverse: bool = False,
) -> PyTree:
    """The outputs of `lax.scan`, for arrays whose last axis is lanes.

    The end is padded with inputs of zeros, which `step` must take for steps outside the chain.
    """
    if blocks == 1:
        return lax.scan(step, start, inputs, reverse=reverse)[1]
    steps, lanes = len(jax.tree.leaves(inputs)[0]), start.shape[-1]
    size = -(-steps // blocks)
    blocks = -(-steps // size)

    def fold(values: Array) -> Array:
        return jnp.moveaxis(split_rows(values, size), 0, -1).reshape(size, *values.shape[1:-1], -1)

    def unfold(values: Array) -> Array:
        values = jnp.moveaxis(values.reshape(*values.shape[:-1], lanes, blocks), -1, 0)
        return values.reshape(-1, *values.shape[2:])[:steps]

    inputs, guess = jax.tree.map(fold, inputs), jnp.repeat(start, blocks, -1)
    leads = jnp.arange(lanes * blocks) % blocks == (blocks - 1 if reverse else 0)

    def advance(count: Array, state: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        index = size - 1 - count if reverse else count
        row = jax.tree.map(lambda rows: lax.dynamic_index_in_dim(rows, index, 0, False), inputs)
        carry, output = step(state[0], row)
        store = lambda rows, new: lax.dynamic_update_index_in_dim(rows, new, index, 0)  # noqa: E731
        return carry, jax.tree.map(store, state[1], output)

    def run_pass(state: tuple[Any, ...]) -> tuple[Any, ...]:
        passes, _, starts, outputs = state
        skipped = jnp.where(passes == 0, size - _RUN_UP, 0)
        ends, outputs = lax.fori_loop(skipped, size, advance, (starts, outputs))
        wanted = jnp.where(leads, guess, jnp.roll(ends, -1 if reverse else 1, -1))
        settled = (passes > 0) & (same(starts, wanted).all() | (passes == blocks))
        return passes + 1, settled, wanted, outputs

    shapes = jax.eval_shape(step, guess, jax.tree.map(lambda rows: rows[0], inputs))[1]
    outputs = jax.tree.map(lambda like: jnp.zeros((size, *like.shape), like.dtype), shapes)
    outputs = lax.while_loop(lambda state: ~state[1], run_pass, (0, False, guess, outputs))[3]
    return jax.tree.map(unfold, outputs)

"""The E-step of a batch of sequences that share their moves, with the emission inside the scans.

The steps are taken a tile at a time: forward from the observations to the filtered probabilities,
and backward from those to the statistics. Only two arrays of all steps and states are ever stored,
and all else stays in the cache.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from . import logspace, scaled
from .blocks import Blocks, same_ratios
from .device import stored, varying_like
from .shortcuts import shortcut
from .sums import row_products
from .transitions import Dense, Message, Transitions
from .trellis import Folded, Lanes


class OnRows(NamedTuple):
    """What the emission does with a pytree of rows, each array `(N, ...)`.

    Attributes:
        evidence: Gives each node's log-likelihood, `(N, nodes)`.
        statistics: Given also those nodes' weights, gives sums that are linear in them.
    """

    evidence: Callable[[PyTree], Array]
    statistics: Callable[[PyTree, Array], PyTree]


class Sums(NamedTuple):
    """Each sequence's score, and weighted sums over them all."""

    scores: Float[Array, " lanes"]
    first: Float[Array, " nodes"]
    moves: Array
    emitted: PyTree


def _as_rows(folded: PyTree) -> PyTree:
    return jax.tree.map(lambda v: v.reshape(*v.shape[:-2], -1).T, folded)


class Sequences(NamedTuple):
    """A batch with its chain. `sites` are folded, and the `moves` have one lane."""

    blocks: Blocks
    sites: PyTree
    lengths: Int[Array, " lanes"]
    log_initial: Float[Array, " nodes"]
    moves: Transitions
    log_final: Float[Array, " nodes"] | None

    def expect(self, emission: OnRows, weights: Float[Array, " lanes"]) -> Sums:
        """The E-step. It has no derivative."""
        exact = functools.partial(self._in_logs, emission, weights)
        if not isinstance(self.moves, Dense):
            return exact()
        valid, found = self._scaled(emission, weights)
        return shortcut(valid, lambda: found, exact)

    def _evidence(self, table: Callable, sites: PyTree, left: Array, is_first: Any) -> Folded:
        """For a run of steps, with the weights of starting if it `is_first`, and of ending."""
        evidence = table(_as_rows(sites)).T.reshape(-1, *left.shape)
        leads = is_first & (np.arange(self.blocks.width)[None, None] % self.blocks.count == 0)
        start = evidence[:, :1] + jnp.where(leads, self.log_initial[:, None, None], 0)
        evidence = lax.dynamic_update_slice_in_dim(evidence, start.astype(evidence.dtype), 0, 1)
        if self.log_final is None:
            return evidence
        return evidence + jnp.where(left[None] == 1, self.log_final[:, None, None], 0)

    def lanes(self, table: Callable[[PyTree], Array]) -> Lanes:
        """The batch for any recursion, with the evidence that `table` gives for all its rows."""
        evidence = self._evidence(
            table, jax.tree.map(stored, self.sites), self.blocks.left(self.lengths), True
        )
        return Lanes(self.blocks, evidence, self.moves, self.lengths)

    def _in_logs(self, emission: OnRows, weights: Array) -> Sums:
        blocks = self.blocks
        scores, marginals, moves = logspace.smooth(self.lanes(emission.evidence), weights)
        first = marginals[:, 0, :: blocks.count].sum(1)
        return Sums(scores, first, moves, emission.statistics(*_as_rows((self.sites, marginals))))

    def _scaled(self, emission: OnRows, weights: Array) -> tuple[Array, Sums]:
        blocks, weights = self.blocks, stored(self.blocks.spread(weights))
        within, tiles = blocks.one_tile(), jnp.arange(blocks.tiles, dtype=jnp.int32)
        to_go = blocks.left(self.lengths)[:1]

        def tile(index: Array) -> tuple[PyTree, Array]:
            start = index * within.size
            cut = lambda v: lax.dynamic_slice_in_dim(v, start, within.size, v.ndim - 2)  # noqa: E731
            left = to_go - start - jnp.arange(within.size, dtype=jnp.int32)[:, None]
            return jax.tree.map(cut, self.sites), left

        def forward(predicted: Message, index: Array) -> tuple[Message, tuple]:
            sites, left = tile(index)
            evidence = self._evidence(emission.evidence, sites, left, index == 0)
            predicted, found, increments, _ = scaled.forward(
                within, self.moves, predicted, evidence, left
            )
            return predicted, (found, increments.sum(0))

        def backward(onward: Message, row: tuple) -> tuple[Message, tuple]:
            (sites, left), found = tile(row[0]), row[1]
            onward, marginals, after, valid = scaled.backward(
                within, self.moves, onward, found, left, weights
            )
            pairs = row_products(*(v.reshape(len(v), -1) for v in (found.probs, after)))
            sums = pairs, emission.statistics(*_as_rows((sites, marginals)))
            return onward, (valid, marginals[:, 0, :: blocks.count].sum(1), sums)

        ones = jnp.ones((len(self.log_initial), blocks.width), self.moves.log_probs.dtype)
        ones = varying_like(ones, (self.sites, self.moves))
        found, totals = blocks.scan_tiles(forward, ones, tiles, same_ratios)
        valid, firsts, sums = blocks.scan_tiles(
            backward, ones, (tiles, found), same_ratios, reverse=True
        )
        pairs, emitted = jax.tree.map(lambda leaf: leaf.sum(0), sums)
        moves = pairs * jnp.exp(self.moves.log_probs[..., 0])
        return valid.all(), Sums(blocks.per_lane(totals.sum(0)), firsts[0], moves, emitted)

"""An HMM's methods on a whole batch, for a chain that is the same for all its sequences.

The emission then takes the steps of all sequences as the rows of one example. Each function gives
what `vmap` of the method of its name does, only quicker, and has no derivative.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from ..core.example import Example
from ..core.model import Expectation
from ..kernels import logspace
from ..kernels.arithmetic import safe_divide
from ..kernels.fused import OnRows, Sequences
from ..kernels.recursions import score_lanes, smooth_lanes
from ..kernels.trees import replace
from ..kernels.trellis import Lanes
lazy from .hmm import HMM


def _sequences(model: HMM, batch: Example, tiled: bool = False) -> Sequences:
    blocks, dtype = (
        model.blocks(batch.x.shape[:2]),
        jnp.result_type(batch.x, *jax.tree.leaves(model)),
    )
    assert blocks is not None
    blocks = blocks if tiled else dataclasses.replace(blocks, tiles=1)
    log_initial, moves, log_final = model.chain.dynamics()
    moves = replace(moves, log_probs=moves.log_probs[..., None].astype(dtype))
    return Sequences(blocks, batch.folded(blocks), batch.lengths(), log_initial, moves, log_final)


def _evidence(model: HMM, rows: Example) -> Array:
    return model.chain.by_node(model.log_emissions(rows))


def _lanes(model: HMM, batch: Example) -> Lanes:
    return _sequences(model, batch).lanes(functools.partial(_evidence, model))


def log_likelihood(model: HMM, batch: Example) -> Array:
    """Each sequence's score."""
    return score_lanes(_lanes(model, batch))


def marginals(model: HMM, batch: Example) -> tuple[Array, Array]:
    """Each sequence's score and state probabilities."""
    scores, probs, _ = smooth_lanes(_lanes(model, batch))
    return scores, model.chain.by_state(probs)


def best_path(model: HMM, batch: Example) -> tuple[Array, Array]:
    """Each sequence's best path, after its log-probability."""
    scores, nodes = logspace.best_path(_lanes(model, batch))
    return scores, nodes // model.chain.nodes_per_state


def e_steps(model: HMM, batch: Example, warm: None) -> Expectation:
    """Each sequence's score, and the statistics added up by the sequences' weights."""
    sequences = _sequences(model, batch, tiled=True)
    emission = OnRows(
        functools.partial(_evidence, model),
        lambda rows, probs: model.emission_statistics(rows, model.chain.by_state(probs)),
    )
    # In units of the largest weight, as the emission judges a state by how much it has seen.
    weights = batch.weight.astype(sequences.moves.log_probs.dtype)
    found = sequences.expect(emission, safe_divide(weights, weights.max()))
    statistics = {
        "chain": model.chain.statistics(found.first, found.moves, None),
        "emission": found.emitted,
    }
    return Expectation(found.scores, jax.tree.map(lambda leaf: weights.max() * leaf, statistics))

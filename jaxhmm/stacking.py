"""Many models of one kind as a single pytree, with a first axis on every array."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .chain.markov import MarkovChain
from .numerics import is_concrete
from .parameters import replace


def _is_chain(node: Any) -> bool:
    return isinstance(node, MarkovChain)


def _share_pattern(*nodes: Any) -> list[Any]:
    """Give counterpart chains one pattern of moves that covers them all."""
    if not all(map(_is_chain, nodes)):
        return list(nodes)
    bands, ends = [chain.offsets for chain in nodes], {chain.ends for chain in nodes}
    offsets = None if None in bands else tuple(sorted(set().union(*bands)))
    shared = ends.pop() if len(ends) == 1 else None
    return [replace(chain, offsets=offsets, ends=shared) for chain in nodes]


def stack[M](models: Sequence[M]) -> M:
    """Stack models of one kind and size, for `score_all` or for your own `vmap`."""
    if len(models) == 0:
        raise ValueError("There are no models to stack.")
    flat = [jax.tree.flatten(model, _is_chain) for model in models]
    if all(structure == flat[0][1] for _, structure in flat):
        columns = map(_share_pattern, *(nodes for nodes, _ in flat))
        models = [flat[0][1].unflatten(nodes) for nodes in zip(*columns, strict=True)]
    layouts = [(jax.tree.structure(m), [np.shape(v) for v in jax.tree.leaves(m)]) for m in models]
    for index, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise ValueError(
                f"Only models of one kind and size can be stacked, but model 0 is {models[0]} and "
                f"model {index} is {models[index]}."
            )
    if not is_concrete(models):
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *models))


def is_stacked(model: Any) -> bool | None:
    """Whether this is a stack, as its first Markov chain shows; None if it has none."""
    chains = filter(_is_chain, jax.tree.leaves(getattr(model, model.parts[0]), _is_chain))
    return next((chain.initial.ndim > 1 for chain in chains), None)


def count_members(models: Any) -> int:
    """How many models a stack holds."""
    return len(jax.tree.leaves(models)[0])


def member[M](models: M, index: Any) -> M:
    """One model of a stack, or for a slice or a list of positions, a smaller stack."""
    if not is_concrete((models, index)):
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], models)
    return jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf)[index], models))


def unstack[M](models: M) -> list[M]:
    """The models of a stack."""
    return [member(models, index) for index in range(count_members(models))]

"""Many models of one kind as a single pytree, with a first axis on every array."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..kernels.trees import array_module, is_concrete
from .parameters import Parametrised, modules


def _alike(*given: Any) -> Sequence[Any]:
    """Counterparts from several models, with static fields that agree wherever they can."""
    nodes: Sequence[Any] = given
    if len(set(map(type, nodes))) > 1 or jax.tree_util.all_leaves(nodes[:1]):
        return nodes
    nodes = type(nodes[0]).alike(nodes) if isinstance(nodes[0], Parametrised) else nodes
    children, structures = zip(*map(eqx.tree_flatten_one_level, nodes), strict=True)
    if len(set(structures)) > 1 or not children[0]:
        return nodes
    return [structures[0].unflatten(own) for own in zip(*map(_alike, *children), strict=True)]


def stack[M](models: Sequence[M]) -> M:
    """Stack models of one kind and size, for `score_all` or for your own `vmap`."""
    if len(models) == 0:
        raise ValueError("There are no models to stack.")
    models = _alike(*models)
    layouts = [(jax.tree.structure(m), [np.shape(v) for v in jax.tree.leaves(m)]) for m in models]
    for index, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise ValueError(
                f"Only models of one kind and size can be stacked, but model 0 is {models[0]} and "
                f"model {index} is {models[index]}."
            )
    return stack_arrays(models)


def stack_arrays[T](trees: Sequence[T]) -> T:
    """Stack the leaves of pytrees that have one structure."""
    xp = array_module(trees)
    stacked = jax.tree.map(lambda *leaves: xp.stack(leaves), *trees)
    return jax.device_put(stacked) if xp is np else stacked


def is_stacked(model: Any) -> bool | None:
    """Whether this is a stack, as its first chain shows; None if that cannot tell."""
    answers = (
        m.is_stack() for m in modules(getattr(model, model.parts[0])) if isinstance(m, Parametrised)
    )
    return next((answer for answer in answers if answer is not None), None)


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

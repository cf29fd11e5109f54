"""Small tools for pytrees, and for telling traced values from concrete ones."""

import functools
import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_context
from jax.extend.core import find_top_trace
from jaxtyping import PyTree

with eval_context():
    _NO_TRACE = find_top_trace(())


def is_tracing() -> bool:
    """Whether this runs inside `jit`, `vmap` or `grad`, where even constants may give tracers."""
    return find_top_trace(()) is not _NO_TRACE


def is_concrete(tree: PyTree) -> bool:
    """Whether every value is known now, rather than being traced by `jit`, `vmap` or `grad`."""
    return not any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def array_module(tree: PyTree) -> Any:
    """NumPy for concrete values, as it compiles nothing, and otherwise `jax.numpy`."""
    return np if is_concrete(tree) else jnp


def replace[M: eqx.Module](module: M, **fields: Any) -> M:
    """A copy of `module` with other values in some fields, skipping its constructor."""
    changed = object.__new__(type(module))
    object.__getattribute__(changed, "__dict__").update(vars(module), **fields)
    return changed


def choose[T](first: Any, a: T, b: T) -> T:
    """`jnp.where` on every leaf of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(first, a, b), a, b)


def add_trees[T](*trees: T) -> T:
    """The sum of pytrees, leaf by leaf."""
    return jax.tree.map(lambda *leaves: functools.reduce(operator.add, leaves), *trees)

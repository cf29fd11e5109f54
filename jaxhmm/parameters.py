"""Modules that declare their parameters, and the dotted names by which users refer to them."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from .constraints import Constraint, Real
from .numerics import is_concrete

# The methods that users hand to `eqx.filter_jit` and its kin, which should see their arrays.
_TRANSFORMED = frozenset({"decode", "filter", "posterior", "sample", "score"})


class Parametrised(eqx.Module):
    """A module whose parameters are declared once, for checks, counts and gradient training."""

    def constraints(self) -> dict[str, Constraint | None]:
        """The constraint on each field that is a parameter; None for a fixed array.

        Every other floating-point array in the module is taken as a real parameter.
        """
        return {}

    def __hash__(self) -> int:
        """By identity, as arrays have no hash and `jax.jit(model.score)` needs one."""
        return id(self)

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            """Equinox makes each bound method a pytree, which takes as long as a small job does."""
            owner = eqx.Module if name in _TRANSFORMED else object
            return owner.__getattribute__(self, name)

    def __check_init__(self) -> None:
        for name, constraint in self.constraints().items():
            value = getattr(self, name)
            if constraint is None or not is_concrete(value):
                continue
            value = np.asarray(value)
            if value.size == 0:
                fault = f"is empty (shape {value.shape})"
            else:
                fault = constraint.fault(value) if np.isfinite(value).all() else "must be finite"
            if fault:
                raise ValueError(f"{type(self).__name__}: `{name}` {fault}.")


def replace[M: eqx.Module](module: M, **fields: Any) -> M:
    """A copy of `module` with other values in some fields, skipping its constructor."""
    changed = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed


def is_built_in(module: eqx.Module) -> bool:
    """Whether all its parts are jaxhmm's own. A user's class promises only the protocol."""
    kinds: set[type] = set()
    jax.tree.leaves(module, lambda node: kinds.add(type(node)) or False)
    return all(k.__module__.startswith("jaxhmm.") for k in kinds if issubclass(k, eqx.Module))


def _declared(tree: Any, name: str) -> Iterator[tuple[str, Constraint | None]]:
    """The dotted name and the constraint of each leaf, in the order of `jax.tree.leaves`."""
    if isinstance(tree, eqx.Module):
        own = tree.constraints() if isinstance(tree, Parametrised) else {}
        for field in dataclasses.fields(tree):
            value, path = getattr(tree, field.name), f"{name}.{field.name}".lstrip(".")
            if field.name in own:
                yield from [(path, own[field.name])] * len(jax.tree.leaves(value))
            elif not field.metadata.get("static"):
                yield from _declared(value, path)
    elif isinstance(tree, tuple | list):
        for index, item in enumerate(tree):
            yield from _declared(item, f"{name}.{index}")
    else:
        for leaf in jax.tree.leaves(tree):
            yield name, Real() if eqx.is_inexact_array(leaf) else None


def map_parameters[M: eqx.Module](function: Callable[..., Array], module: M, *others: M) -> M:
    """Replace each parameter by `function(name, constraint, value, *its values in others)`."""
    leaves, structure = jax.tree.flatten(module)
    columns = zip(_declared(module, ""), leaves, *map(jax.tree.leaves, others), strict=True)
    return structure.unflatten(
        values[0] if constraint is None else function(name, constraint, *values)
        for (name, constraint), *values in columns
    )


def list_parameters(module: eqx.Module) -> list[tuple[str, Constraint, Array]]:
    """Each parameter's dotted name, such as "emission.means", its constraint and its value."""
    found = []
    map_parameters(lambda *parameter: found.append(parameter) or parameter[2], module)
    return found


def is_within(name: str, prefixes: Iterable[str]) -> bool:
    """Whether the dotted `name` is one of `prefixes`, or lies inside one."""
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)

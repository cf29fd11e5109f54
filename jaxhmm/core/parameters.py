"""Modules that declare their parameters, and the dotted names by which users refer to them."""

import dataclasses
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array

from ..constraints import Constraint, Real
from ..kernels.trees import is_concrete


@jax.tree_util.register_pytree_node_class
class _Method:
    """A bound method that is a pytree, so that `eqx.filter_jit` sees its module's arrays.

    Equinox has its own, but making a few of those takes as long as a small job does.
    """

    def __init__(self, function: Any, module: Any) -> None:
        self.__func__, self.__self__, self.__doc__ = function, module, function.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        bound = types.MethodType(self.__func__, self.__self__)
        return bound if name == "__wrapped__" else getattr(bound, name)

    def __eq__(self, other: Any) -> bool:
        same = isinstance(other, _Method) and self.__func__ is other.__func__
        return same and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> tuple:
        return getattr, (self.__self__, self.__func__.__name__)

    def tree_flatten(self) -> tuple:
        return (self.__self__,), self.__func__

    @classmethod
    def tree_unflatten(cls, function: Any, children: Any) -> Self:
        return cls(function, *children)


class Parametrised(eqx.Module):
    """A module whose parameters are declared once, for checks, counts and gradient training."""

    def constraints(self) -> dict[str, Constraint | None]:
        """The constraint on each field that is a parameter; None for a fixed array.

        Every other floating-point array in the module is taken as a real parameter.
        """
        return {}

    @classmethod
    def alike(cls, modules: Sequence[Self]) -> Sequence[Self]:
        """The same modules with static fields that suit them all, so that they can be stacked."""
        return modules

    def is_stack(self) -> bool | None:
        """Whether the arrays have a first axis of stacked modules; None if that does not show."""
        return None

    def __hash__(self) -> int:
        """By identity, as arrays have no hash and `jax.jit(model.score)` needs one."""
        return id(self)

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            found = object.__getattribute__(self, name)
            is_own = type(found) is types.MethodType and found.__self__ is self
            return _Method(found.__func__, self) if is_own and name[:2] != "__" else found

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


def modules(tree: Any) -> Iterator[eqx.Module]:
    """Every module in a pytree, each before those that it holds."""
    if isinstance(tree, eqx.Module):
        yield tree
        tree = [getattr(tree, field.name) for field in dataclasses.fields(tree)]
    if isinstance(tree, tuple | list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from modules(item)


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
    elif type(tree) is dict:
        for key in sorted(tree):
            yield from _declared(tree[key], f"{name}.{key}")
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

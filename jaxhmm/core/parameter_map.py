"""Which entries of a model are free: one map between its parameters and their coordinates."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..constraints import Constraint, Positive, Probability
from ..kernels.trees import array_module, is_concrete
from .parameters import is_within, list_parameters, map_parameters

type Names = str | Iterable[str]
type Frozen = Names | Mapping[str, Any]
type Coordinates = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class ParameterMap:
    """What is frozen and shared. With the model's zeros and constraints, that settles what is free.

    Coordinates are shaped like their parameters, so they can be traced, and `movable` says which
    of them count. Names are dotted and relative to the model or part at hand, itself being "".

    Attributes:
        frozen: What keeps all its values.
        entries: For parameters that keep only some, the flat positions of those.
        shared: The parameters that have one value for all states.
    """

    frozen: frozenset[str] = frozenset()
    entries: frozendict[str, tuple[int, ...]] = frozendict()
    shared: frozenset[str] = frozenset()

    @classmethod
    def of(cls, model: eqx.Module, frozen: Frozen = (), shared: Names = ()) -> Self:
        """The map that a trainer's arguments describe."""
        masks = frozen if isinstance(frozen, Mapping) else dict.fromkeys(_listed(frozen), True)
        whole, entries = set(), {}
        for given, mask in masks.items():
            named = find_parameters(model, given, "freeze")
            if np.all(_booleans(given, mask)) and not np.ndim(mask):
                whole.add(given)
                continue
            for name, _, value in named:
                held = _broadcast(name, mask, value.shape)
                if held.all():
                    whole.add(name)
                elif held.any():
                    entries[name] = tuple(np.flatnonzero(held).tolist())
        tied = [p for given in _listed(shared) for p in find_parameters(model, given, "share")]
        found = cls(frozenset(whole), frozendict(**entries), frozenset(name for name, _, _ in tied))
        for parameter in tied:
            found._check_sharing(*parameter)
        return found

    def _check_sharing(self, name: str, constraint: Constraint, value: Array) -> None:
        if value.ndim <= constraint.axes:
            raise ValueError(f"Cannot share {name!r}: it does not have a value for each state.")
        held = self._held(name, value)
        if (held != held[0]).any():
            raise ValueError(f"Cannot share {name!r}: its states have different frozen entries.")
        if not is_concrete(value):
            return
        values = np.asarray(value)
        fixed = held | ((values == 0) & isinstance(constraint, Positive | Probability))
        if (fixed.any(0) & (values != values[0])).any():
            raise ValueError(f"Cannot share {name!r}: its states differ in zeros or frozen values.")

    def part(self, name: str) -> ParameterMap:
        """The map of the part in the field `name`."""

        def inside(paths: Iterable[str]) -> dict[str, str]:
            return {p[len(name) + 1 :]: p for p in paths if p.startswith(f"{name}.")}

        return ParameterMap(
            frozenset([""] if self.is_frozen(name) else inside(self.frozen)),
            frozendict(**{new: self.entries[old] for new, old in inside(self.entries).items()}),
            frozenset(inside(self.shared)),
        )

    def is_frozen(self, name: str) -> bool:
        """Whether all of the parameter or part `name` keeps its value."""
        return "" in self.frozen or is_within(name, self.frozen)

    def _held(self, name: str, value: Any) -> np.ndarray:
        held = np.full(value.shape, self.is_frozen(name))
        held.flat[list(self.entries.get(name, ()))] = True
        return held

    def _dependent(self, name: str, value: Any) -> np.ndarray:
        """The held entries, and those that follow the first state's."""
        held = self._held(name, value)
        if name in self.shared:
            held[1:] = True
        return held

    def _unfrozen(self, model: eqx.Module) -> list[tuple[str, Constraint, Array]]:
        return [entry for entry in list_parameters(model) if not self.is_frozen(entry[0])]

    def movable(self, model: eqx.Module) -> dict[str, Any]:
        """Which coordinates are free parameters; in NumPy if the model is concrete."""
        return {
            name: constraint.movable(
                array_module(value).asarray(value), self._dependent(name, value)
            )
            for name, constraint, value in self._unfrozen(model)
        }

    def coordinates(self, model: eqx.Module) -> Coordinates:
        """Where the model lies."""
        return {name: constraint.free(value) for name, constraint, value in self._unfrozen(model)}

    def bind[M: eqx.Module](self, model: M, coordinates: Coordinates) -> M:
        """The model with its movable coordinates changed to these."""
        movable = self.movable(model)

        def bind(name: str, constraint: Constraint, original: Array) -> Array:
            if name not in movable:
                return original
            free = jnp.where(movable[name], coordinates[name], constraint.free(original))
            value = constraint.bind(free, original)
            if name in self.entries:
                value = constraint.hold(value, original, self._held(name, value))
            return jnp.broadcast_to(value[:1], value.shape) if name in self.shared else value

        return map_parameters(bind, model)

    def log_jacobian(self, model: eqx.Module, coordinates: Coordinates) -> Any:
        """The log-determinant of the derivative of `bind`, over the free parameters."""
        pairs = zip(
            self._unfrozen(model), self._unfrozen(self.bind(model, coordinates)), strict=True
        )
        return sum(
            c.log_jacobian(new, old, self._dependent(name, old))
            for (name, c, old), (*_, new) in pairs
        )

    def averaged[M: eqx.Module](self, model: M) -> M:
        """The model with each shared parameter at its mean over the states."""

        def average(name: str, _: Constraint, value: Array) -> Array:
            if name not in self.shared:
                return value
            return jnp.broadcast_to(value[0] + (value - value[:1]).mean(0), value.shape)

        return map_parameters(average, model) if self.shared else model

    def restore[M: eqx.Module](self, updated: M, original: M) -> M:
        """`updated`, but with the frozen values of `original`."""

        def restore(name: str, constraint: Constraint, new: Array, old: Array) -> Array:
            if self.is_frozen(name):
                return old
            return constraint.hold(new, old, self._held(name, old)) if name in self.entries else new

        return (
            map_parameters(restore, updated, original) if self.frozen or self.entries else updated
        )


def find_parameters(model: eqx.Module, name: str, verb: str) -> list[tuple[str, Constraint, Array]]:
    """The parameters that a user's dotted name stands for, of which there must be some."""
    parameters = list_parameters(model)
    if found := [entry for entry in parameters if is_within(entry[0], [name])]:
        return found
    known = [entry[0] for entry in parameters]
    raise ValueError(f"Cannot {verb} {name!r}: the model's parameters are {known}.")


def _listed(names: Names) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def _booleans(name: str, mask: Any) -> np.ndarray:
    if not is_concrete(mask) or np.asarray(mask).dtype != bool:
        raise ValueError(f"To freeze entries of {name!r}, give True or False for each, not {mask}.")
    return np.asarray(mask)


def _broadcast(name: str, mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Fewer axes are not broadcast, as a value for each state would pass for one a feature."""
    mask = np.asarray(mask)
    if mask.ndim in (0, len(shape)) and all(
        n in (1, m) for n, m in zip(mask.shape, shape, strict=False)
    ):
        return np.broadcast_to(mask, shape)
    raise ValueError(
        f"The mask for {name!r} has shape {mask.shape}, but the parameter has {shape}."
    )

"""Between a module and its description: JSON for the structure, with the arrays beside it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..core.parameters import Parametrised
from ..kernels.arrays import float_type
from .registry import KINDS, name_of

_ARRAY_TYPES = {"jax": jax.Array, "numpy": np.ndarray, "scalar": np.generic}


class Unsupported(Exception):
    """Something in a sound file that this program cannot rebuild, as a phrase."""


def describe(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its arrays are put in `arrays`, under their dotted paths."""
    if isinstance(value, eqx.Module):
        return _describe_module(value, path, arrays)
    if type(value) is tuple:  # A named tuple would come back without its names.
        return [describe(item, f"{path}.{n}", arrays) for n, item in enumerate(value)]
    for form, array_type in _ARRAY_TYPES.items():
        if isinstance(value, array_type) and (array := np.asarray(value)).dtype.kind in "biufcU":
            arrays[path] = array
            return {"array": path, "form": form, **_layout(array)}
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(
        f"{path} is of type {getattr(value, 'dtype', type(value).__name__)}, which cannot be "
        "saved. Fields must be arrays, registered modules, tuples, strings, numbers or None."
    )


def rebuild(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The value that `describe` gave `node` for."""
    if isinstance(node, list):
        return tuple(rebuild(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "kind" in node:
        return _rebuild_module(node["kind"], node["fields"], arrays)
    array = arrays[node["array"]]
    if _layout(array) != {"dtype": node["dtype"], "shape": node["shape"]}:
        raise ValueError(
            f"{node['array']} should be {node['dtype']} of shape {tuple(node['shape'])}, but is "
            f"{array.dtype} of shape {array.shape}"
        )
    if node["form"] == "jax":
        return _to_device(array)
    return array[()] if node["form"] == "scalar" else array


def _to_device(array: np.ndarray) -> jax.Array:
    if array.dtype == np.float64 and float_type(array.dtype) != np.float64:
        raise Unsupported(
            "float64 parameters, whose scores float32 would change. Load and use it inside "
            "`with jax.enable_x64():`"
        )
    return jax.device_put(array)


def _layout(array: np.ndarray) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": list(array.shape)}


def _describe_module(module: eqx.Module, path: str, arrays: dict[str, np.ndarray]) -> Any:
    name, own = name_of(type(module)), type(module).__name__
    if name is None:
        raise TypeError(f"{own} is not registered for saving. Call jaxhmm.register({own}) first.")
    fields = {
        field.name: describe(getattr(module, field.name), f"{path}.{field.name}", arrays)
        for field in dataclasses.fields(module)
    }
    _check_values(module)
    return {"kind": name, "fields": fields}


def _rebuild_module(name: str, fields: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    """Constructors are passed by: they take other arguments than the fields, and no stacks."""
    if name not in KINDS:
        raise Unsupported(
            f"a {name!r}, which is not registered. If it is your own class, pass it to "
            "jaxhmm.register before loading; otherwise upgrade jaxhmm"
        )
    declared = {field.name: field for field in dataclasses.fields(KINDS[name])}
    if unknown := sorted(fields.keys() - declared.keys()):
        raise Unsupported(
            f"a {name} with the unknown fields {unknown}. Use the version that wrote it"
        )
    module = object.__new__(KINDS[name])
    for key, field in declared.items():
        value = rebuild(fields[key], arrays) if key in fields else _default(field, name)
        object.__setattr__(module, key, value)
    _check_values(module)
    return module


def _default(field: dataclasses.Field, name: str) -> Any:
    """A field added since a file was written takes its default."""
    if field.default is dataclasses.MISSING:
        raise ValueError(f"its {name} has no `{field.name}`")
    return field.default


def _check_values(module: eqx.Module) -> None:
    """The constraints on parameters, which unlike the checks of shapes also hold for a stack."""
    if isinstance(module, Parametrised):
        Parametrised.__check_init__(module)
    for field in dataclasses.fields(module):
        value = getattr(module, field.name)
        if (eqx.is_inexact_array(value) or isinstance(value, float)) and np.isnan(value).any():
            raise ValueError(f"{type(module).__name__}: `{field.name}` holds NaN.")

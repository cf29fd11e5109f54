"""Enforcing the shapes and kinds of number in jaxtyping annotations, as the slow suite does.

pyright checks the other annotations. An array may be NumPy's or JAX's, as the host passes either.
"""

import annotationlib
import functools
import inspect
import pkgutil
import typing
from importlib import import_module

import jax
import jaxtyping
import numpy as np


def _arrays(annotation):
    """The array types that an annotation allows, each for any kind of array."""
    if isinstance(annotation, typing.TypeAliasType):
        return _arrays(annotation.__value__)
    if isinstance(annotation, typing.Union):
        return [kind for member in typing.get_args(annotation) for kind in _arrays(member)]
    if isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray):
        return [annotation.dtype[typing.Any, annotation.dim_str]]
    return []


def checked(function):
    signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    wanted = {name: _arrays(p.annotation) for name, p in signature.parameters.items()}
    wanted["return"] = _arrays(signature.return_annotation)
    if not any(wanted.values()):
        return function

    def check(name, value):
        kinds = wanted[name] if isinstance(value, np.ndarray | jax.Array) else []
        if kinds and not any(isinstance(value, kind) for kind in kinds):
            raise TypeError(
                f"{function.__qualname__}: `{name}` is {value.dtype}{value.shape}, not {kinds}."
            )

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        with jaxtyping.jaxtyped("context"):
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                check(name, value)
            check("return", result := function(*args, **kwargs))
        return result

    return wrapper


def enforce(package):
    """Check the functions and methods of every module of the package.

    Constructors take their fields in looser forms than they keep them, and check those themselves.
    """
    modules = [
        import_module(found.name)
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    replacements = {}
    for module in modules:
        classes = [
            v
            for v in vars(module).values()
            if isinstance(v, type) and v.__module__ == module.__name__
        ]
        for owner in (module, *classes):
            for name, value in list(vars(owner).items()):
                if (
                    inspect.isfunction(value)
                    and value.__module__.startswith(package.__name__)
                    and "__" not in name
                ):
                    if value not in replacements:
                        replacements[value] = checked(value)
                    type(owner).__setattr__(owner, name, replacements[value])

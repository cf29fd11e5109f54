"""The `.npz` file: a versioned manifest and the arrays that it names."""

import json
from typing import Any, BinaryIO

import equinox as eqx
import numpy as np
from numpy.lib.npyio import NpzFile

from ..images.reading import PathLike
from .atomic import atomic_file
from .manifest import Unsupported, describe, rebuild
from .migrations import FORMAT_VERSION, migrate


def save(path: PathLike, thing: eqx.Module) -> None:
    """Write a model, a stack of models, a classifier or a detector to exactly `path`.

    The file is an `.npz`, whatever its name. It appears whole or not at all, so a failure leaves
    any earlier file as it was.
    """
    if not isinstance(thing, eqx.Module):
        hint = " Save its `.model`." if hasattr(thing, "model") else ""
        raise TypeError(
            "Expected save(path, thing) with a model, a classifier or a detector, but the thing is "
            f"a {type(thing).__name__}.{hint}"
        )
    arrays: dict[str, Any] = {}
    content = describe(thing, type(thing).__name__, arrays)
    manifest = json.dumps({"format": "jaxhmm", "version": FORMAT_VERSION, "content": content})
    with atomic_file(path) as file:
        np.savez(file, manifest=manifest, **arrays)


def load(path: PathLike) -> Any:
    """Read what `save` wrote. It gives the same scores, bit for bit.

    No code in the file is run and nothing is imported. A file that is damaged, foreign or from a
    newer format raises a ValueError that names it.
    """
    with open(path, "rb") as file:
        arrays, manifest = _read(file, path)
    if manifest["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {manifest['version']}, but this jaxhmm reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxhmm."
        )
    try:
        thing = rebuild(migrate(manifest["content"], manifest["version"], arrays), arrays)
        if not isinstance(thing, eqx.Module):
            raise ValueError("it holds no model")
    except Unsupported as error:
        raise ValueError(f"{path} holds {error}.") from None
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}.") from error
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {str(error).rstrip('.')}.") from error
    return thing


def _read(file: BinaryIO, path: PathLike) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the manifest. Reading each array checks it against the archive's CRC."""
    try:
        with NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive) if "manifest" in archive else {"manifest": np.array("{}")}
        manifest = json.loads(arrays.pop("manifest").item())
    except Exception as error:  # Broken archives raise errors of a dozen unrelated types.
        raise ValueError(
            f"{path} is damaged or cut short, or was not written by jaxhmm.save ({error})."
        ) from error
    match manifest:
        case {"format": "jaxhmm", "version": int()}:
            return arrays, manifest
    raise ValueError(f"{path} was not written by jaxhmm.save: it has no jaxhmm manifest.")

"""Bringing the description of an older file up to the current format."""

from typing import Any

import jax
import numpy as np

from .manifest import describe, rebuild

type Node = dict[str, Any]
type Arrays = dict[str, np.ndarray]


def _from_version_1(node: Node, arrays: Arrays) -> Node:
    """`Template` became a Student-t with its fields, and `Learning` got its present name."""
    if node["kind"] == "Learning":
        return node | {"kind": "jaxhmm.Adaptation"}
    if node["kind"] != "Template":
        return node
    described, path = node["fields"]["means"], node["fields"]["scales"]["array"]
    means, scales = rebuild(described, arrays), rebuild(node["fields"]["scales"], arrays)
    dof = np.full(means.shape[:-1], 0.4 * means.shape[-1], means.dtype)
    added = {"squared_scales": np.asarray(scales) ** 2, "dof": dof}
    fields = {
        name: describe(jax.device_put(v), f"{path}.{name}", arrays) for name, v in added.items()
    }
    return node | {"fields": {"means": described, **fields, "covariance_type": "tied-diag"}}


# Entry n turns each module of format n + 1 into one of the next.
_STEPS = (_from_version_1,)
FORMAT_VERSION = len(_STEPS) + 1


def migrate(node: Any, version: int, arrays: Arrays) -> Any:
    """The current description of what `node` describes. New arrays are put in `arrays`."""
    if isinstance(node, list):
        return [migrate(item, version, arrays) for item in node]
    if not (isinstance(node, dict) and "kind" in node):
        return node
    node = node | {"fields": {k: migrate(v, version, arrays) for k, v in node["fields"].items()}}
    for step in _STEPS[version - 1 :]:
        node = step(node, arrays)
    return node

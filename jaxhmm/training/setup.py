"""What every trainer does first: settle the precision, the floors, the prior and what is frozen."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..data.dataset import Dataset
from ..data.workers import Workers
from ..parameters import is_within, list_parameters, map_parameters, replace
from ..protocol import Model
from ..rules import Prior, Rules

# Copying a module is many times quicker than constructing one.
_NO_RULES = Rules(None, Prior())

Frozen = str | Iterable[str]


def frozen_names(model: Any, frozen: Frozen) -> frozenset[str]:
    """The dotted names of what is frozen, each of which must name something."""
    names = frozenset([frozen] if isinstance(frozen, str) else frozen)
    known = [name for name, _, _ in list_parameters(model)] if names else []
    for name in names:
        if not any(is_within(parameter, [name]) for parameter in known):
            raise ValueError(f"Cannot freeze {name!r}: the model's parameters are {known}.")
    return names


def restore_frozen[M: Model](updated: M, original: M, frozen: frozenset[str]) -> M:
    """`updated`, but with the frozen parameters of `original`."""
    if not frozen:
        return updated
    return map_parameters(
        lambda name, _, new, old: old if is_within(name, frozen) else new, updated, original
    )


def make_rules(
    model: Model,
    dataset: Dataset,
    prior: Prior | None,
    frozen: Frozen,
    floor_fraction: float | None,
    workers: Workers | None = None,
) -> Rules:
    """The rules of one fit. Floors come from the data, once, and are the same on every host."""
    prior = _NO_RULES.prior if prior is None else prior
    unset = [name for name in ("initial", "transition") if getattr(prior, name) is None]
    prior = replace(prior, **dict.fromkeys(unset, model.pseudo_count))
    sample = dataset.sample_rows(2**12)
    if workers is not None and workers.spans_hosts:
        shared = np.full((2048, sample.shape[1]), np.nan, sample.dtype)
        sample = sample[:: -(-len(sample) // len(shared))]
        shared[: len(sample)] = sample
        sample = np.concatenate(workers.from_all_hosts(shared))
        sample = sample[~np.isnan(sample).all(1)]
    floor = model.emission.variance_floor(sample, floor_fraction)
    return replace(_NO_RULES, floor=floor, prior=prior, frozen=frozen_names(model, frozen))


def promote(model: Any, dataset: Dataset) -> Any:
    """The model in the precision that it and the data have between them, which training keeps."""
    kinds = {leaf.dtype for leaf in jax.tree.leaves(model)} | {dataset.dtype}
    if len(kinds) == 1:
        return model
    dtype = jnp.result_type(*(kind for kind in kinds if jnp.issubdtype(kind, jnp.floating)))
    return jax.tree.map(
        lambda v: v.astype(dtype) if jnp.issubdtype(v.dtype, jnp.floating) else v, model
    )

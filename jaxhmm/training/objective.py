"""What every trainer maximises, and under which restraints."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PyTree

from ..core.example import Example
from ..core.model import Model
from ..core.parameter_map import Frozen, Names, ParameterMap, find_parameters
from ..core.priors import Prior, Regulariser
from ..emissions.floors import SAMPLE, sample_ranks
from ..kernels.arrays import as_rows
from ..kernels.trees import replace

# Copying a module is many times quicker than constructing one.
_NONE = Regulariser(None, Prior())


def make_regulariser(
    model: Model, floor: Any, prior: Prior | None, frozen: Frozen, shared: Names
) -> Regulariser:
    """The restraints that a trainer's arguments describe."""
    prior = _NONE.prior if prior is None else prior
    unset = [name for name in ("initial", "transition") if getattr(prior, name) is None]
    prior = replace(prior, **dict.fromkeys(unset, model.pseudo_count))
    for name in prior.parameters or ():
        find_parameters(model, name, "give a prior to")
    return replace(
        _NONE, floor=floor, prior=prior, parameters=ParameterMap.of(model, frozen, shared)
    )


def log_prior(model: Model, regulariser: Regulariser) -> Any:
    """The log-density of the parameters: the conjugate priors', and those given by name."""
    total = model.log_prior(regulariser)
    for given, log_density in (regulariser.prior.parameters or {}).items():
        for name, _, value in find_parameters(model, given, "give a prior to"):
            once = value[:1] if name in regulariser.parameters.shared else value
            total += jnp.sum(log_density(once))
    return total


def promote[M](model: M, dtype: Any) -> M:
    """The model in the precision that it and data of `dtype` have between them."""
    kinds = {leaf.dtype for leaf in jax.tree.leaves(model)} | {dtype}
    if len(kinds) == 1:
        return model
    dtype = jnp.result_type(*(kind for kind in kinds if jnp.issubdtype(kind, jnp.floating)))
    return jax.tree.map(
        lambda v: v.astype(dtype) if jnp.issubdtype(v.dtype, jnp.floating) else v, model
    )


def sum_over(axis_name: Any, tree: PyTree) -> PyTree:
    """The sum over the devices, or the `vmap`, of that name; with None, the tree as it is."""
    return tree if axis_name is None else lax.psum(tree, axis_name)


def count_sites(batch: Example) -> Float[Array, ""]:
    """The number of observations, each counted by its example's weight."""
    sites = jnp.ones(batch.x.shape[:-1], bool) if batch.mask is None else batch.mask
    return (batch.weight * sites.reshape(len(sites), -1).sum(1, dtype=batch.weight.dtype)).sum()


def sample_rows(batch: Example, axis_name: Any = None) -> Float[Array, "sample features"]:
    """The observations that floors come from: those that the host would pick, then rows of NaN."""
    counted = jnp.expand_dims(batch.weight > 0, range(1, batch.x.ndim - 1))
    counted = jnp.broadcast_to(counted, batch.x.shape[:-1]) & (
        True if batch.mask is None else batch.mask
    )
    seen = jnp.cumsum(counted.ravel(), dtype=jnp.int32)
    before, devices = 0, 1 if axis_name is None else lax.axis_size(axis_name)
    if axis_name is not None:
        earlier = jnp.arange(devices) < lax.axis_index(axis_name)
        before = jnp.where(earlier, lax.all_gather(seen[-1], axis_name), 0).sum()
    total = sum_over(axis_name, seen[-1])
    ranks = sample_ranks(total, min(SAMPLE, devices * len(seen)))
    own = (ranks >= before) & (ranks < before + seen[-1])
    rows = as_rows(batch.x).at[jnp.searchsorted(seen, ranks - before + 1)].get(mode="clip")
    rows = sum_over(axis_name, jnp.where(own[:, None], lax.stop_gradient(rows), 0))
    return jnp.where((ranks < total)[:, None], rows, jnp.nan)

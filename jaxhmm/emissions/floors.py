"""The smallest variance that a fit may give each feature, from a sample of the data."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float

from ..kernels.arithmetic import einsum
from ..kernels.arrays import diagonal, outer
from ..kernels.linalg import eigh, whiten
from ..kernels.trees import array_module

SAMPLE = 4096
_FEW = 8


def sample_ranks(count: Any, most: int = SAMPLE) -> Any:
    """Which of `count` observations are in the sample; any from `count` up stand for none.

    It depends on nothing but their order, so chunks, devices and hosts can each pick their own.
    One comes from each equal stretch, at a changing place so as not to follow a period in the data.
    """
    index, parts = np.arange(most, dtype=np.int32), 8 * SAMPLE
    if most < SAMPLE:
        return index
    places = 8 * index + (8 * (index * 0.618034 % 1)).astype(np.int32)
    spread = count // parts * places + count % parts * places // parts
    return array_module(count).where(count > SAMPLE, spread, index)


def variance_floor(
    x: Float[ArrayLike, "observations features"], fraction: float | None = None
) -> Any:
    """A floor that follows each feature's units: `fraction` of its variance, or found from `x`.

    A fixed fraction would blur narrow states that lie far apart. So by default the floor is the
    square of the narrowest span of a few neighbouring values, ties aside, and at most a
    thousandth of the variance: no state may be narrower than the data can resolve.
    """
    if fraction is not None and not 0 < fraction < np.inf:
        raise ValueError(f"`variance_floor` must be a positive fraction, not {fraction}.")
    xp = array_module(x)
    rows = xp.asarray(x)
    rows, precision = (
        rows[sample_ranks(len(rows))] if len(rows) > SAMPLE else rows,
        np.finfo(rows.dtype),
    )
    # Missing values are sorted to the end. The host can spare the squares from overflowing.
    ordered = xp.sort(rows.T.copy(), axis=1).astype(float if xp is np else rows.dtype)
    count = (ordered == ordered).sum(1, keepdims=True, dtype=np.int32)
    median = xp.take_along_axis(ordered, count // 2, 1)
    gaps, size = (
        xp.where(ordered == ordered, ordered - median, 0),
        xp.maximum(count, 1).astype(ordered.dtype),
    )
    variance = (gaps**2).sum(1, keepdims=True) / size - (gaps.sum(1, keepdims=True) / size) ** 2
    floor = (fraction or 1e-3) * variance
    if fraction is None:
        floor = xp.minimum(floor, _narrowest_span(ordered, count) ** 2)
    floor = xp.maximum(floor, (2 * float(precision.eps) * median) ** 2)
    # With no spread to go by, the value is the scale, and zero has none at all.
    constant = xp.where(median == 0, fraction or 1e-6, (fraction or 1e-10) * median**2)
    floor = xp.where(count == 0, 1, xp.where(variance > 0, floor, constant))[:, 0]
    return floor.clip(float(precision.tiny) * 1e4, float(precision.max)).astype(rows.dtype)


def _narrowest_span(ordered: Any, count: Any) -> Any:
    xp = array_module(ordered)
    # In little data, eight neighbours may be most of a state.
    few = xp.minimum(xp.maximum(count // 16, 2), _FEW)
    places = few * np.arange(max(ordered.shape[1] // _FEW, 32) + 1, dtype=np.int32)[None]
    marks = xp.take_along_axis(ordered, xp.minimum(places, ordered.shape[1] - 1), 1)
    spans = (marks[:, 1:] - marks[:, :-1]) * few.astype(ordered.dtype) / _FEW
    return xp.where((spans > 0) & (places[:, 1:] < count), spans, np.inf).min(1, keepdims=True)


def least_variances(covariances: Array, floor: Array) -> Array:
    """The floor, raised where a matrix `(K, D, D)` would otherwise round to a singular one."""
    rounding = 32 * covariances.shape[1] * jnp.finfo(covariances.dtype).eps
    return jnp.maximum(floor[None], rounding * diagonal(covariances))


def misfit(covariances: Array, scatter: Array, count: Any) -> Array:
    """Twice the negative log-likelihood of `count` observations with this scatter."""
    whiteners, log_determinants = whiten(covariances)
    return count * log_determinants + einsum("kij,kjl,kil->k", whiteners, scatter, whiteners)


def floor_covariances(estimate: Array, previous: Array, floor: Any) -> Array:
    """The likeliest matrices `(K, D, D)` that are nowhere narrower than the floor.

    Clipping eigenvalues, in units of the floor, solves that exactly, so EM stays monotone. The
    part of the floor that is due to rounding moves between iterations, so the previous matrix stays
    if it is the likelier.
    """
    estimate = (estimate + estimate.swapaxes(1, 2)) / 2
    scales = jnp.sqrt(least_variances(estimate, floor))
    values, vectors = eigh(estimate / outer(scales, scales))
    # Adding only what is missing leaves a matrix that needs no clipping exactly as it was.
    missing = einsum("kij,kj,klj->kil", vectors, jnp.maximum(1 - values, 0), vectors)
    clipped = estimate + (missing + missing.swapaxes(1, 2)) / 2 * outer(scales, scales)
    misfits = misfit(jnp.concatenate([previous, clipped]), jnp.tile(estimate, (2, 1, 1)), 1)
    stays = (
        (values[:, 0] < 1)
        & (misfits[: len(previous)] < misfits[len(previous) :])
        & (diagonal(previous) >= floor[None]).all(1)
    )
    return jnp.where(stays[:, None, None], previous, clipped)

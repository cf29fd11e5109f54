"""The smallest variance that a fit may give each feature."""

import numpy as np
from jaxtyping import Float

_SAMPLE = 4096
_FEW = 8


def variance_floor(
    x: Float[np.ndarray, "observations features"], fraction: float | None = None
) -> Float[np.ndarray, " features"]:
    """A floor that follows each feature's units: `fraction` of its variance, or found from `x`.

    A fixed fraction would blur narrow states that lie far apart. So by default the floor is the
    square of the narrowest span of a few neighbouring values, ties aside, and at most a
    thousandth of the variance: no state may be narrower than the data can resolve.
    """
    if fraction is not None and not 0 < fraction < np.inf:
        raise ValueError(f"`variance_floor` must be a positive fraction, not {fraction}.")
    precision = np.finfo(x.dtype)
    stride = max(len(x) // _SAMPLE, 1)
    columns = np.sort(np.ascontiguousarray(x[:: stride | 1].T), axis=1)
    floors = (_floor_of(column, fraction, float(precision.eps)) for column in columns)
    least, most = float(precision.tiny) * 1e4, float(precision.max)
    return np.array([min(max(floor, least), most) for floor in floors], x.dtype)


def _floor_of(ordered: np.ndarray, fraction: float | None, eps: float) -> float:
    if np.isnan(ordered[-1]):
        ordered = ordered[~np.isnan(ordered)]
    if len(ordered) == 0:
        return 1.0
    if ordered[0] == ordered[-1]:
        # With no spread to go by, the value is the scale, and zero has none at all.
        value = float(ordered[0])
        return (fraction or 1e-10) * value**2 if value else fraction or 1e-6
    gaps = ordered.astype(np.float64)
    gaps -= gaps.sum() / len(gaps)
    floor = (fraction or 1e-3) * float(gaps @ gaps) / len(gaps)
    if fraction is None:
        # In little data, eight neighbours may be most of a state.
        few = min(max(len(ordered) // 16, 2), _FEW)
        spans = (ordered[few::few] - ordered[:-few:few]) * (few / _FEW)
        floor = min(floor, float(spans[spans > 0].min(initial=np.inf)) ** 2)
    return max(floor, (2 * eps * float(ordered[len(ordered) // 2])) ** 2)

"""What the plots share: their axes, the states' colours, and checks of shape."""

from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import MaxNLocator

from ..data.layouts import to_array


def axes_or_new(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure. Only this needs matplotlib to be installed."""
    if ax is not None:
        return ax
    try:
        return plt.subplots(layout="constrained")[1]
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("Plots need matplotlib: pip install 'jaxhmm[plot]'.") from error


def state_colour(state: int) -> Any:
    """State k has one colour in every plot: the ten usual ones, then their paler partners."""
    return colormaps["tab20"](2 * (state % 10) + state // 10 % 2)


def whole_ticks(*axes: Any) -> None:
    """Put ticks only on whole numbers."""
    for axis in axes:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def checked(values: Any, ranks: tuple[int, ...], name: str, expected: str) -> np.ndarray:
    """`values` as an array that is not empty and has one of the given numbers of axes."""
    array = to_array(values, f"`{name}`")
    if array.ndim not in ranks or array.size == 0:
        raise ValueError(f"Expected `{name}` of shape {expected}, but got {array.shape}.")
    return array

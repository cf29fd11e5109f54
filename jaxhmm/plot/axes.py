"""What the plots share: their axes, the states' colours, and checks of shape."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.layouts import to_array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_or_new(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure. Only this needs matplotlib to be installed."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("Plots need matplotlib: pip install 'jaxhmm[plot]'.") from error
    return plt.subplots(layout="constrained")[1]


def state_colour(state: int) -> Any:
    """State k has one colour in every plot: the ten usual ones, then their paler partners."""
    from matplotlib import colormaps

    return colormaps["tab20"](2 * (state % 10) + state // 10 % 2)


def whole_ticks(*axes: Any) -> None:
    """Put ticks only on whole numbers."""
    from matplotlib.ticker import MaxNLocator

    for axis in axes:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def checked(values: Any, ranks: tuple[int, ...], name: str, expected: str) -> np.ndarray:
    """`values` as an array that is not empty and has one of the given numbers of axes."""
    array = to_array(values, f"`{name}`")
    if array.ndim not in ranks or array.size == 0:
        raise ValueError(f"Expected `{name}` of shape {expected}, but got {array.shape}.")
    return array

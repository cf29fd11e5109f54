"""Plots of sequences, chains and training."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..data.layouts import is_table
from .axes import axes_or_new, checked, state_colour, whole_ticks

_MOST_LABELLED = 12


def states(x: Any, path: Any, *, ax: Axes | None = None) -> Axes:
    """A series `(T,)` or `(T, D)` over bands coloured by its states `(T,)`; -1 is left blank.

    A pandas index becomes the horizontal axis.
    """
    values = checked(x, (1, 2), "x", "(T,) or (T, D), for one sequence")
    path = checked(path, (1,), "path", f"({len(values)},), as from model.decode(x)").astype(int)
    if len(path) != len(values):
        raise ValueError(f"The series has {len(values)} steps, but the path has {len(path)}.")
    ax, times = axes_or_new(ax), _times(x)
    lines = ax.plot(times, values, color="0.15", linewidth=1)
    for index, line in enumerate(lines):
        line.set_color(str(0.1 + 0.5 * index / len(lines)))
    edges = _edges(np.asarray(lines[0].get_xdata(orig=False), float))
    starts = np.flatnonzero(np.r_[True, np.diff(path) != 0])
    spans = np.c_[edges[starts], np.diff(edges[np.r_[starts, len(path)]])]
    used = np.unique(path[path >= 0])
    for state in used:
        ax.broken_barh(
            spans[path[starts] == state].tolist(),
            (0, 1),
            transform=ax.get_xaxis_transform(),
            facecolor=state_colour(state),
            alpha=0.3,
            label=f"state {state}",
        )
    ax.set_xlim(edges[0], edges[-1])
    _legend(ax, len(used))
    return ax


def posterior(probabilities: Any, *, ax: Axes | None = None) -> Axes:
    """State probabilities `(T, K)`, from `posterior` or `filter`, as stacked areas."""
    values = checked(probabilities, (2,), "probabilities", "(T, K), for one sequence")
    ax, numbers = axes_or_new(ax), range(values.shape[1])
    ax.stackplot(
        _times(probabilities),
        values.T,
        labels=[f"state {state}" for state in numbers],
        colors=[state_colour(state) for state in numbers],
        alpha=0.7,
        step="mid",
    )
    ax.margins(x=0)
    ax.set(ylim=(0, 1), ylabel="probability")
    _legend(ax, len(numbers))
    return ax


def transitions(chain: Any, *, ax: Axes | None = None) -> Axes:
    """The transition matrix of an HMM or a `MarkovChain`, or a `(K, K)` array. Zeros are grey."""
    chain = getattr(chain, "chain", chain)
    matrix = getattr(chain, "transition", chain)
    if not np.iterable(matrix):
        raise TypeError(
            f"A {type(chain).__name__} has no single transition matrix. Pass a MarkovChain within "
            "it, such as `model.vertical` or `chain.jumps`, or a (K, K) array."
        )
    matrix, ax = checked(matrix, (2,), "chain", "(K, K)"), axes_or_new(ax)
    ax.set(facecolor="0.85", xlabel="to state", ylabel="from state")
    image = ax.imshow(np.ma.masked_equal(matrix, 0), cmap="Blues", vmin=0, vmax=1)
    whole_ticks(ax.xaxis, ax.yaxis)
    if len(matrix) > _MOST_LABELLED:
        ax.figure.colorbar(image, ax=ax)
        return ax
    for row, column in np.argwhere(matrix > 0).tolist():
        value = matrix[row, column]
        text, colour = f"{value:.2f}" if value >= 0.005 else "<0.01", "w" if value > 0.6 else "k"
        ax.text(column, row, text, color=colour, ha="center", va="center", fontsize="small")
    return ax


def history(result: Any, *, ax: Axes | None = None, label: str | None = None) -> Axes:
    """The objective at each iteration, from a `FitResult` or its `history`."""
    values = checked(getattr(result, "history", result), (1,), "history", "(iterations,)")
    ax = axes_or_new(ax)
    ax.plot(values, marker="." if len(values) <= 50 else "", label=label)
    ax.set(xlabel="iteration", ylabel="objective")
    whole_ticks(ax.xaxis)
    if label is not None:
        ax.legend(loc="lower right")
    return ax


def _times(values: Any) -> np.ndarray:
    """A pandas index of numbers or dates; else the steps' numbers."""
    if is_table(values):
        index = values.index
        index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
        if index.dtype.kind in "iufM":
            return np.asarray(index)
    return np.arange(len(values))


def _edges(times: np.ndarray) -> np.ndarray:
    """Each step reaches halfway to its neighbours."""
    if len(times) == 1:
        return times + np.array([-0.5, 0.5])
    padded = np.pad(times, 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2


def _legend(ax: Axes, count: int) -> None:
    if 0 < count <= _MOST_LABELLED:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")

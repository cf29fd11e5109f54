"""Plots of image models and of searches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from ..core.model import Model
from ..images.reading import as_pixels
from ..tasks.search import Detection, roc_curve
from .axes import axes_or_new, checked, whole_ticks


def lattice_means(model: Model, feature: int = 0, *, ax: Axes | None = None) -> Axes:
    """One feature's mean in each state of an image model, laid out as the states are."""
    if getattr(model, "ndim", None) != 2:
        raise TypeError(
            "Expected an image model, such as `classifier.model_of(label)`, but got a "
            f"{type(model).__name__}."
        )
    means = np.asarray(model.emission.mean())
    if not 0 <= feature < means.shape[1]:
        raise ValueError(f"`feature` is {feature}, but the model has {means.shape[1]} features.")
    pairs: Any = np.moveaxis(np.indices(model.state_shape), 0, -1)
    numbers, ax = np.asarray(model.emission_states(pairs)), axes_or_new(ax)
    ax.imshow(np.ma.masked_where(numbers < 0, means[numbers, feature]), cmap="gray")
    ax.set(facecolor="lightblue", xlabel="horizontal state", ylabel="vertical state")
    whole_ticks(ax.xaxis, ax.yaxis)
    return ax


def alignment(picture: Any, states: Any, *, margin: float = 0, ax: Axes | None = None) -> Axes:
    """The borders between decoded states, drawn over the picture that they were found in.

    Args:
        picture: An array, a Pillow image or a path.
        states: `(H, W, 2)` from an image model's `decode`, or `(H,)` from an HMM over rows. They
            are spread evenly over the picture.
        margin: Pixels to leave out at each edge: `(window - stride) / 2` for `DCT` features.
    """
    states = checked(states, (1, 3), "states", "(H, W, 2) or (H,), as from model.decode(x)")
    states = states[:, None, None] if states.ndim == 1 else states
    pixels, ax = as_pixels(picture), axes_or_new(ax)
    _show(ax, pixels)
    y, x = (
        np.linspace(margin, size - margin, sites + 1)
        for size, sites in zip(pixels.shape[:2], states.shape[:2], strict=True)
    )
    rows, columns = np.nonzero(np.diff(states[..., 0], axis=0))
    ax.hlines(y[rows + 1], x[columns], x[columns + 1], color="gold", linewidth=1)
    rows, columns = np.nonzero(np.diff(states[..., -1], axis=1))
    ax.vlines(x[columns + 1], y[rows], y[rows + 1], color="cyan", linewidth=1)
    return ax


def detections(scene: Any, found: Sequence[Detection], *, ax: Axes | None = None) -> Axes:
    """A scene with a box, a rank and a score for each result of `detector.find`."""
    pixels, ax = as_pixels(scene, "The scene"), axes_or_new(ax)
    _show(ax, pixels)
    for rank, detection in reversed([*enumerate(found, 1)]):
        colour = "lime" if rank == 1 else "yellow"
        left, top, right, bottom = detection.box
        outline = [left, right, right, left], [top, top, bottom, bottom]
        ax.fill(*outline, fill=False, edgecolor="black", linewidth=3)
        ax.fill(*outline, fill=False, edgecolor=colour, linewidth=1.5)
        ax.annotate(
            f"{rank}: {detection.score:.2f}",
            (left, top),
            xytext=(0, 4),
            textcoords="offset points",
            color=colour,
            fontsize="small",
            bbox={"facecolor": "black", "pad": 1, "linewidth": 0},
        )
    return ax


def roc(
    true_scores: Any, false_scores: Any, *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """The ROC curve of the scores of trials that should pass, against those that should not."""
    curve, ax = roc_curve(true_scores, false_scores), axes_or_new(ax)
    ax.plot(curve.false_rates, curve.hit_rates, label=label)
    ax.set(xlabel="false alarm rate", ylabel="hit rate")
    if label is not None:
        ax.legend(loc="lower right")
    return ax


def _show(ax: Axes, pixels: np.ndarray) -> None:
    """Pixel (y, x) covers x to x + 1 and y to y + 1, as in a detection's box."""
    height, width = pixels.shape[:2]
    ax.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=(0, width, height, 0))
    ax.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])

"""Plots on matplotlib. Each draws on `ax`, or on a new figure, and returns the axes."""

from .images import alignment, detections, lattice_means, roc
from .sequences import history, posterior, states, transitions

__all__ = [
    "alignment",
    "detections",
    "history",
    "lattice_means",
    "posterior",
    "roc",
    "states",
    "transitions",
]

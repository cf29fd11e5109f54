"""The lines of a lattice that each state of the chain across them can explain.

A no-skip chain held to both ends is in state k only from line k to line H - K + k. Leaving out
the other lines is no approximation, and at 40 states and 53 lines saves two thirds of the work.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# What a group's own copy of a line costs, in the work of one state on that line.
_COPY = 1
# Below this saving, one group that sees every line is quicker, as nothing has to be moved.
_WORTHWHILE = 0.8


class Reach(NamedTuple):
    """Equal groups of adjacent states, each with a window of `width` lines from its `starts`.

    A window may run past the last of the `lines`; it then repeats that one.
    """

    starts: np.ndarray
    width: int
    states: int
    lines: int

    @classmethod
    def of(cls, first: np.ndarray, last: np.ndarray, lines: int, multiple: int = 1) -> Reach:
        """The cheapest grouping of states with these `first` and `last` lines.

        Its width is a multiple of `multiple`.
        """
        states = len(first)

        def grouped(groups: int) -> Reach:
            starts, stops = first.reshape(groups, -1).min(1), last.reshape(groups, -1).max(1) + 1
            width = -(-int(max((stops - starts).max(), 1)) // multiple) * multiple
            return cls(np.clip(starts, 0, max(lines - width, 0)), width, states, lines)

        def cost(reach: Reach) -> float:
            groups = len(reach.starts)
            return reach.width * (states + _COPY * groups) * (_WORTHWHILE if groups == 1 else 1)

        return min((grouped(n) for n in range(1, states + 1) if states % n == 0), key=cost)

    @classmethod
    def whole(cls, states: int, lines: int) -> Reach:
        """One group, which sees every line."""
        return cls(np.zeros(1, int), lines, states, lines)

    @property
    def _windows(self) -> np.ndarray:
        return self.starts[:, None] + np.arange(self.width)

    def by_group(self, values: Array) -> Array:
        """From `(line, ...)` to `(group, line in the window, ...)`."""
        if (len(self.starts), self.width) == (1, self.lines):
            return values[None]
        return values[np.minimum(self._windows, self.lines - 1)]

    def by_state(self, values: Array) -> Array:
        """From `(state, line, ...)` to `(state, line in the window, ...)`, zero past the end."""
        windows = self._windows.repeat(self.states // len(self.starts), 0)
        return _pick(values, windows, 0)

    def on_all_lines(self, values: Array, fill: Any) -> Array:
        """The reverse of `by_state`, with `fill` outside the windows."""
        starts = self.starts.repeat(self.states // len(self.starts))
        return _pick(values, np.arange(self.lines) - starts[:, None], fill)

    def add_groups(self, values: Array) -> Array:
        """From `(group, n, line in the window, m)` to their sum, `(n, line, m)`."""
        total = jnp.zeros((values.shape[1], self.lines, values.shape[3]), values.dtype)
        for part, start in zip(values[:, :, : self.lines], self.starts.tolist(), strict=True):
            window = total[:, start : start + self.width] + part
            total = lax.dynamic_update_slice_in_dim(total, window, start, 1)
        return total


def _pick(values: Array, columns: np.ndarray, fill: Any) -> Array:
    """`values[k, columns[k]]` for each k, with `fill` where there is no such column."""
    size, count = values.shape[1], columns.shape[1]
    if (columns == np.arange(count)).all() and count <= size:
        return values[:, :count]
    exists = ((columns >= 0) & (columns < size)).reshape(*columns.shape, *[1] * (values.ndim - 2))
    rows = np.arange(len(columns))[:, None] * size + columns.clip(0, size - 1)
    return jnp.where(exists, values.reshape(-1, *values.shape[2:])[rows], fill)

"""Gaussians' statistics: sums about each state's mean, and whether they have cancelled."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PyTree

from .arrays import outer
from .device import on_cpu
from .shortcuts import pooled


class Moments(NamedTuple):
    """Weighted sums of 1, of x - mean and of its square, about each state's current mean."""

    count: Array
    first: Array
    second: Array

    def about(self, shift: Float[Array, "states features"]) -> Moments:
        """The same sums about `mean + shift`."""
        first = self.first - self.count * shift
        if self.second.ndim == self.first.ndim:
            return Moments(self.count, first, self.second - shift * (self.first + first))
        cross = outer(shift, self.first) + outer(first, shift)
        return Moments(self.count, first, self.second - cross)


# Which states' moments are already accurate, and those moments.
type Known = tuple[Array, Moments] | None


def map_states(of_state: Callable[..., PyTree], *parts: Array) -> PyTree:
    """Apply a function that works on all the observations to each state's entry of `parts`.

    The first is `(K, D)`. A CPU takes the states in turn, to stay in its cache. An accelerator
    takes as many together as make their working arrays about the size of the table.
    """
    together = None if on_cpu() else min(max(len(parts[0]) // parts[0].shape[1], 4), len(parts[0]))
    return lax.map(lambda own: of_state(*own), parts, batch_size=together)


def moments_by_state(of_state: Callable[..., Moments], known: Known, *parts: Array) -> Moments:
    """The moments of one state after another. Narrow states are usually few, so skip the rest."""
    if known is None or not on_cpu():
        return map_states(of_state, *parts)

    def unless_known(row: tuple) -> Moments:
        return lax.cond(row[0], lambda: row[1], lambda: of_state(*row[2]))

    return lax.map(unless_known, (*known, parts))


def checked_moments(from_sums: Callable[[Array], Moments], sums: Array) -> tuple[Moments, Array]:
    """The moments, and for each state whether its squares stand clear of what was subtracted.

    A state may prove far narrower than it was, and then the sums have cancelled after all. What was
    subtracted is about the squares that the same weights would have had, all at the centre. The
    batch is judged as a whole, and less strictly each example, as a stack's models may share it.
    """
    found = from_sums(sums)
    at_centre = from_sums(sums.at[:, :-1].set(0))

    def clear(parts: Array, margin: float) -> Array:
        count, squares, subtracted = parts
        return ((count < 4) | (squares >= margin * subtracted)).all(1)

    parts = jnp.broadcast_arrays(found.count, *(_squares(m) for m in (found, at_centre)))
    own = lax.stop_gradient(jnp.stack(parts))
    return found, clear(pooled(own), 1e-4) & clear(own, 1e-6)


def _squares(moments: Moments) -> Array:
    second = moments.second
    return second if second.ndim == moments.first.ndim else jnp.diagonal(second, axis1=1, axis2=2)

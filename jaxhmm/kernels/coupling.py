"""How a lattice's observations tie its vertical chains to its horizontal ones.

Marginals and evidence have the states first: `(K, H, W)` with a chain for every line, and
`(K1, H)` or `(K2, W)` with one for each axis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from .arrays import by_feature
from .device import stored
from .reach import Reach
from .sums import sum_terms

# Stands in for a density of zero while sweeping, so that a first guess can move off it.
_RULED_OUT = -1e5


class Coupling(NamedTuple):
    """What mean-field inference needs of the observations.

    Attributes:
        vertical: The expected log-emissions of the vertical states, given horizontal marginals.
        horizontal: The reverse.
        statistics: The emission's statistics, given both.
        impossible: Whether both together put weight on a density of zero.
    """

    vertical: Callable[[Array], Array]
    horizontal: Callable[[Array], Array]
    statistics: Callable[[Array, Array], PyTree]
    impossible: Callable[[Array, Array], Any] = lambda vertical, horizontal: False


def table_coupling(emission: Any, sites: tuple, observed: Array, reach: Reach) -> Coupling:
    """For a chain on every line: through each site's log-density in every state that reaches it.

    `sites` are the observations and any inputs, in the form that the `emission` takes by rows.
    """
    (_, width), groups = observed.shape, len(reach.starts)
    numbers = np.arange(emission.num_states).reshape(groups, -1)
    rows = jax.tree.map(
        lambda values: reach.by_group(values).reshape(groups, -1, values.shape[-1]),
        sites,
    )

    def take(states: Array) -> Any:
        return emission.take(states) if groups > 1 else emission

    table = jax.vmap(lambda states, rows: take(states).log_density(by_feature(rows[0]), rows[1]).T)(
        numbers, rows
    )
    # Its axes are group, vertical state in the group, horizontal state, and site in the window.
    table = table.reshape(groups, reach.states // groups, -1, reach.width * width)
    has_zeros = emission.has_zeros
    finite = jnp.where(table == -jnp.inf, _RULED_OUT, table) if has_zeros else table

    # Each stage is stored, or XLA would fuse it with its neighbours' transposes.
    def of_vertical(down: Array) -> Array:
        windows = reach.by_state(stored(jnp.where(observed, down, 0)))
        return stored(windows).reshape(*table.shape[:2], 1, -1)

    def of_horizontal(across: Array) -> Array:
        windows = jax.vmap(reach.by_group)(stored(jnp.where(observed, across, 0)))
        return stored(windows).reshape(-1, groups, 1, table.shape[3]).transpose(1, 2, 0, 3)

    def vertical(across: Array) -> Array:
        evidence = stored(sum_terms(jnp.multiply, 2, finite, of_horizontal(across)))
        return stored(reach.on_all_lines(evidence.reshape(reach.states, -1, width), -jnp.inf))

    def horizontal(down: Array) -> Array:
        evidence = stored(sum_terms(jnp.multiply, 1, finite, of_vertical(down)))
        return stored(reach.add_groups(evidence.reshape(groups, -1, reach.width, width)))

    def statistics(down: Array, across: Array) -> PyTree:
        def of_group(states: Array, rows: tuple, weights: Array) -> PyTree:
            return take(states).statistics(by_feature(rows[0]), weights.T, rows[1])

        weights = (of_vertical(down) * of_horizontal(across)).reshape(*numbers.shape, -1)
        # In turn, since under `vmap` the groups would be judged as one batch of the same states.
        found = lax.map(lambda group: of_group(*group), (numbers, rows, weights))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), found)

    def impossible(down: Array, across: Array) -> Array:
        return ((table == -jnp.inf) & (of_vertical(down) * of_horizontal(across) > 1e-7)).any()

    coupling = Coupling(vertical, horizontal, statistics)
    return coupling._replace(impossible=impossible) if has_zeros else coupling


def shared_by_lines(coupling: Coupling, sites: tuple[int, ...]) -> Coupling:
    """From a chain on every line to one for each axis, which all its lines then follow."""

    def rows(down: Array) -> Array:
        return jnp.broadcast_to(down[:, :, None], (len(down), *sites))

    def columns(across: Array) -> Array:
        return jnp.broadcast_to(across[:, None], (len(across), *sites))

    return Coupling(
        lambda across: coupling.vertical(columns(across)).sum(-1),
        lambda down: coupling.horizontal(rows(down)).swapaxes(1, 2).sum(-1),
        lambda down, across: coupling.statistics(rows(down), columns(across)),
        lambda down, across: coupling.impossible(rows(down), columns(across)),
    )

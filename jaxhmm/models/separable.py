"""The separable lattice HMM: one chain for each axis."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from ..emissions.base import Emission, Expansion
from ..example import Example, as_rows, restrict
from ..numerics import einsum
from ..strategy import shortcut
from .lattice import Coupling, Lattice


class SeparableLatticeHMM(Lattice):
    """All sites in a row share their vertical state, and all in a column their horizontal one.

    The lattice stretches along each axis, so it follows shifts and changes of size, but its cells
    stay rectangles. `x` is `(H, W, D)`.

    Args:
        vertical: The chain along axis 0, with K1 states.
        horizontal: The chain along axis 1, with K2 states.
        emission: K1 x K2 states; lattice state (i, j) is its state `i * K2 + j`.
        sweeps: How many times mean-field inference updates each chain.
        annealing: How many sweeps on softened evidence come before those.
    """

    subscripts: ClassVar[tuple[str, str]] = ("hi", "wj")

    def footprint(self, sites: tuple[int, ...]) -> int:
        if type(self.emission).expand is Emission.expand:
            return super().footprint(sites)
        return math.prod(sites) * self._state_size() // 2

    def coupled(self, example: Example, use: Callable[[Coupling], Any]) -> Any:
        clean, observed = example.cleaned()
        expansion = self.emission.expand(as_rows(clean.x))
        if expansion is None:
            return use(self.table_coupling(example))
        terms = jnp.where(observed[..., None], expansion.terms.reshape(*observed.shape, -1), 0)
        return shortcut(
            expansion.accurate,
            lambda: use(self._factored_coupling(terms, expansion)),
            lambda: use(self.table_coupling(example)),
        )

    def _factored_coupling(self, terms: Array, expansion: Expansion) -> Coupling:
        """No table is needed: the terms are summed against one axis's marginals first."""
        height, width, size = terms.shape
        coefficients = expansion.coefficients.reshape(*self.state_shape, size)
        # Each product has its operands in the order in which they lie, so none is transposed.
        by_row, by_column = (
            as_rows(c.transpose(1, 2, 0)) for c in (coefficients, coefficients.swapaxes(0, 1))
        )

        def row_sums(across: Array) -> Array:
            weights = jnp.broadcast_to(across.T, (height, *across.T.shape))
            return einsum("hjw,hwf->hjf", weights, terms).reshape(height, -1)

        def vertical(across: Array) -> Array:
            return einsum("hm,mi->hi", row_sums(across), by_row)

        def horizontal(down: Array) -> Array:
            sums = einsum("ih,hm->im", down.T, terms.reshape(height, -1)).reshape(-1, width, size)
            return einsum("wm,mj->wj", sums.swapaxes(0, 1).reshape(width, -1), by_column)

        def statistics(down: Array, across: Array) -> Any:
            sums = einsum("ih,hm->im", down.T, row_sums(across))
            return expansion.statistics(sums.reshape(-1, size))

        return Coupling(vertical, horizontal, statistics)

    def along(self, axis: int, method: str, evidence: Array, example: Example) -> Any:
        if example.states is not None:
            # Every site on a line has its say, so sites that disagree rule out all states.
            known = jnp.moveaxis(example.states[..., axis], axis, 0)
            evidence = restrict(evidence[:, None], known).min(1)
        chain = (self.vertical, self.horizontal)[axis]
        return getattr(chain, method)(evidence, example.extent(axis))

    def pair_states(self, vertical: Array, horizontal: Array) -> Array:
        return jnp.stack(jnp.meshgrid(vertical, horizontal, indexing="ij"), -1)

    def sample_states(self, key: PRNGKeyArray, shape: tuple[int, ...], inputs: Any) -> Array:
        down, across = jax.random.split(key)
        return self.pair_states(
            self.vertical.sample(down, shape[0]), self.horizontal.sample(across, shape[1])
        )

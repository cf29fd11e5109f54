"""The extended separable lattice HMM: a chain for every row and every column."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from ..core.example import Example
from ..kernels.arrays import restrict
from ..kernels.coupling import Coupling
from .lattice import Lattice
from .separable import SeparableLatticeHMM


class ExtendedLatticeHMM(Lattice):
    """Each column has its own vertical path and each row its own horizontal one.

    It has the separable model's parameters, but can also follow rotation and local warps.
    `x` is `(H, W, D)`.

    Args:
        vertical: The chain along axis 0, with K1 states.
        horizontal: The chain along axis 1, with K2 states.
        emission: K1 x K2 states; lattice state (i, j) is its state `i * K2 + j`.
        sweeps: How many times mean-field inference updates each set of chains.
        annealing: How many sweeps on softened evidence come before those.
        separable_start: Whether to start from the separable model's alignment, not a uniform one.
    """

    separable_start: bool = eqx.field(static=True, default=False, kw_only=True)

    subscripts: ClassVar[tuple[str, str]] = ("ihw", "jhw")

    def separable(self) -> SeparableLatticeHMM:
        """The separable model with the same parameters."""
        return SeparableLatticeHMM(self.vertical, self.horizontal, self.emission)

    def coupled(self, example: Example, use: Callable[[Coupling], Any]) -> Any:
        return use(self.table_coupling(example))

    def first_guess(self, example: Example) -> Array:
        if self.separable_start:
            shared = self.separable().mean_field(example._replace(states=None)).horizontal.marginals
        else:
            shared = super().first_guess(example)
        return jnp.broadcast_to(shared[:, None], (len(shared), *example.x.shape[:2]))

    def along(self, axis: int, method: str, evidence: Array, example: Example) -> Any:
        chain, length = (self.vertical, self.horizontal)[axis], example.extent(axis)
        evidence = jnp.moveaxis(evidence, 0, -1)
        if example.states is not None:
            evidence = restrict(evidence, example.states[..., axis])
        run = jax.vmap(lambda line: getattr(chain, method)(line, length), 1 - axis)
        result = run(evidence)
        scores, by_site, *statistics = result
        if (lines := example.extent(1 - axis)) is not None:
            # Lines of padding have no chain.
            real = jnp.arange(len(scores)) < lines

            def drop(values: Array, fill: int = 0) -> Array:
                return jnp.where(real, values.T, fill).T

            scores, statistics = jax.tree.map(drop, (scores, statistics))
            by_site = drop(by_site, -1 if method == "viterbi" else 0)
        by_site = by_site.swapaxes(0, 1 - axis)
        if method == "viterbi":
            return scores.sum(), by_site
        statistics = jax.tree.map(lambda leaf: leaf.sum(0), statistics[0])
        return type(result)(scores.sum(), jnp.moveaxis(by_site, -1, 0), statistics)

    def pair_states(self, vertical: Array, horizontal: Array) -> Array:
        return jnp.stack([vertical, horizontal], -1)

    def sample_states(self, key: PRNGKeyArray, shape: tuple[int, ...], inputs: Any) -> Array:
        (height, width), (down, across) = shape, jax.random.split(key)
        columns = jax.vmap(lambda k: self.vertical.sample(k, height))(jax.random.split(down, width))
        rows = jax.vmap(lambda k: self.horizontal.sample(k, width))(
            jax.random.split(across, height)
        )
        return self.pair_states(columns.T, rows)

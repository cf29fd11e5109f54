"""The separable lattice HMM: one chain for each axis."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from ..core.example import Example
from ..kernels.arrays import as_rows, by_feature, restrict
from ..kernels.coupling import Coupling, shared_by_lines
from ..kernels.pooling import centred_coupling, use_factored
from .lattice import Lattice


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

    subscripts: ClassVar[tuple[str, str]] = ("ih", "jw")

    def footprint(self, sites: tuple[int, ...]) -> int:
        if not self.emission.has_expansion:
            return super().footprint(sites)
        return math.prod(sites) * self._state_size() // 2

    def coupled(self, example: Example, use: Callable[[Coupling], Any]) -> Any:
        clean, observed = example.cleaned()
        expansion = (
            self.emission.expand(by_feature(as_rows(clean.x)))
            if self.emission.has_expansion
            else None
        )

        def exact() -> Coupling:
            if expansion is not None and expansion.diagonal is not None:
                return centred_coupling(
                    expansion.diagonal,
                    example.x,
                    example.mask,
                    self.state_shape,
                    bool(example.complete),
                )
            return shared_by_lines(self.table_coupling(example), observed.shape)

        if expansion is None:
            return use(exact())
        return use_factored(expansion, observed, self.state_shape, exact, use)

    def along(self, axis: int, method: str, evidence: Array, example: Example) -> Any:
        evidence = evidence.T
        if example.states is not None:
            # Every site on a line has its say, so sites that disagree rule out all states.
            known = jnp.moveaxis(example.states[..., axis], axis, 0)
            evidence = restrict(evidence[:, None], known).min(1)
        chain = (self.vertical, self.horizontal)[axis]
        result = getattr(chain, method)(evidence, example.extent(axis))
        return result if method == "viterbi" else result._replace(marginals=result.marginals.T)

    def pair_states(self, vertical: Array, horizontal: Array) -> Array:
        return jnp.stack(jnp.meshgrid(vertical, horizontal, indexing="ij"), -1)

    def sample_states(self, key: PRNGKeyArray, shape: tuple[int, ...], inputs: Any) -> Array:
        down, across = jax.random.split(key)
        return self.pair_states(
            self.vertical.sample(down, shape[0]), self.horizontal.sample(across, shape[1])
        )

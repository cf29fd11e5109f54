"""The ordinary Markov chain, dense or banded."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int

from ..constraints import Constraint, Simplex
from ..core.priors import Regulariser
from ..kernels.arithmetic import safe_log
from ..kernels.arrays import as_float
from ..kernels.transitions import Band, Dense, goes_both_ways
from ..kernels.trees import is_concrete, replace
from .base import Chain, Dynamics, Inputs
from .counts import estimate_moves, log_dirichlet


def find_offsets(transition: Array | np.ndarray) -> tuple[int, ...] | None:
    """The diagonals that hold every allowed move, if they are few enough to beat a product."""
    if not is_concrete(transition):
        return None
    *_, sources, targets = np.nonzero(np.asarray(transition))
    offsets, size = np.unique(targets - sources), transition.shape[-1]
    is_sparse = len(offsets) < 2 * size - 1 or size == 1
    return tuple(offsets.tolist()) if is_sparse and 0 < len(offsets) <= 4 else None


class MarkovChain(Chain):
    """A Markov chain over K states.

    Zeros are structural: training keeps them. If the moves lie on at most four diagonals, as in
    a left-to-right chain, a step costs O(K). That pattern is read at construction, so make a new
    chain, rather than using `eqx.tree_at`, to allow further moves.

    Args:
        initial: The probability of each first state, `(K,)`.
        transition: `transition[i, j]` is the probability of moving from i to j, `(K, K)`.
        final: The weight of ending in each state, `(K,)`; by default any end is allowed. Scores
            are then log p(x, an allowed end) and samples are conditioned on that end. Training
            leaves it fixed and causal operations ignore it.
    """

    initial: Float[Array, " states"]
    transition: Float[Array, "states states"]
    final: Float[Array, " states"] | None
    offsets: tuple[int, ...] | None = eqx.field(static=True)
    # The only state in which a path may start and the only one in which it may end, if so held.
    ends: tuple[int, int] | None = eqx.field(static=True)

    homogeneous: ClassVar[bool] = True

    def __init__(self, initial: Any, transition: Any, final: Any = None) -> None:
        self.initial, self.transition = as_float(initial), as_float(transition)
        self.final = None if final is None else as_float(final)
        shapes = [
            part.shape for part in (self.initial, self.transition, self.final) if part is not None
        ]
        size = self.initial.size
        if shapes != [(size,), (size, size), (size,)][: len(shapes)]:
            raise ValueError(
                "MarkovChain: expected `initial` of shape (K,), `transition` (K, K) and any "
                f"`final` (K,), but got {', '.join(map(str, shapes))}."
            )
        self.offsets, self.ends = find_offsets(self.transition), None
        if self.final is not None and is_concrete((self.initial, self.final)):
            weights = np.asarray(self.final)
            if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
                raise ValueError(
                    f"MarkovChain: `final` must be zero or more and not all zero, but is {weights}."
                )
            starts, stops = np.flatnonzero(np.asarray(self.initial)), np.flatnonzero(weights)
            if len(starts) == len(stops) == 1:
                self.ends = int(starts[0]), int(stops[0])

    @classmethod
    def left_to_right(
        cls,
        num_states: int,
        end: Literal["last", "any"] = "last",
        *,
        skips: int = 0,
        stay: float = 0.5,
    ) -> Self:
        """A chain that starts in state 0 and never goes back.

        Args:
            num_states: The number of states.
            end: Whether a path must end in the "last" state or may end in "any".
            skips: How many states a move may jump over.
            stay: The probability of staying; the allowed moves share the rest equally.
        """
        if end not in ("last", "any"):
            raise ValueError(f'`end` must be "last" or "any", not {end!r}.')
        if num_states < 1 or skips < 0 or not 0 <= stay < 1:
            raise ValueError(
                "A left-to-right chain needs num_states >= 1, skips >= 0 and 0 <= stay < 1, but "
                f"got {num_states}, {skips} and {stay}."
            )
        states = np.eye(num_states)
        moves = sum(np.eye(num_states, k=jump + 1) for jump in range(skips + 1))
        transition = stay * states + (1 - stay) * moves / np.maximum(np.sum(moves, 1)[:, None], 1)
        transition[-1, -1] = 1
        return cls(states[0], transition, states[-1] if end == "last" else None)

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    @property
    def forgets(self) -> bool:
        return self.offsets is None or goes_both_ways(self.offsets)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"initial": Simplex(), "transition": Simplex(), "final": None}

    @classmethod
    def alike(cls, modules: Sequence[Self]) -> Sequence[Self]:
        bands, ends = [chain.offsets for chain in modules], {chain.ends for chain in modules}
        offsets = (
            None if None in bands else tuple(sorted({n for band in bands for n in band or ()}))
        )
        shared = ends.pop() if len(ends) == 1 else None
        return [replace(chain, offsets=offsets, ends=shared) for chain in modules]

    def is_stack(self) -> bool:
        return self.initial.ndim > 1

    def _band(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each entry of the band: its row and column in the matrix, and whether it exists."""
        targets = np.arange(self.num_states)
        sources = targets - np.array(self.offsets)[:, None]
        exists = (sources >= 0) & (sources < self.num_states)
        return np.where(exists, sources, 0), targets, exists

    def dynamics(self, inputs: Inputs = None) -> Dynamics:
        log_initial = safe_log(self.initial)
        log_final = None if self.final is None else safe_log(self.final)
        if self.offsets is None:
            return Dynamics(log_initial, Dense(safe_log(self.transition)), log_final)
        sources, targets, exists = self._band()
        band = jnp.where(exists, self.transition[sources, targets], 0)
        # Values swapped in behind the constructor's back must not be ignored silently.
        intact = jnp.count_nonzero(band) == jnp.count_nonzero(self.transition)
        if self.ends is not None and self.final is not None:
            intact &= jnp.count_nonzero(self.initial.at[self.ends[0]].set(0)) == 0
            intact &= jnp.count_nonzero(self.final.at[self.ends[1]].set(0)) == 0
        log_initial = jnp.where(intact, log_initial, jnp.nan)
        return Dynamics(log_initial, Band(safe_log(band), self.offsets), log_final)

    def update(self, statistics: tuple[Array, Array], regulariser: Regulariser) -> Self:
        first, counts = statistics
        if self.offsets is not None:
            sources, targets, exists = self._band()
            empty = jnp.zeros_like(self.transition, counts.dtype)
            counts = empty.at[..., sources, targets].add(jnp.where(exists, counts, 0))
        found = estimate_moves(self.initial, self.transition, (first, counts), regulariser.prior)
        return replace(self, initial=found.initial, transition=found.moves)

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        return log_dirichlet(self.initial, self.transition, regulariser.prior)

    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        order = jnp.asarray(order)
        final = None if self.final is None else self.final[order]
        return type(self)(self.initial[order], self.transition[order][:, order], final)

    def shortest_path(self) -> int:
        if self.final is None:
            return 1
        # In a stack of chains, this is the most that any of them needs.
        reached, allowed = np.asarray(self.initial) > 0, np.asarray(self.transition) > 0
        goals = np.asarray(self.final) > 0
        for steps in range(1, self.num_states + 1):
            if (reached & goals).any(-1).all():
                return steps
            reached = reached | (reached[..., None] & allowed).any(-2)
        raise ValueError("No path through this chain reaches a state that `final` allows.")

    def reach(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        if self.final is None or not (self.ends and self.offsets and max(self.offsets) > 0):
            return super().reach(steps)
        gaps = np.arange(self.num_states) - np.array(self.ends)[:, None]
        before, after = -(-np.maximum([gaps[0], -gaps[1]], 0) // max(self.offsets))
        return before, steps - 1 - after

    def stationary(self) -> Float[Array, " states"]:
        """The long-run share of time in each state, starting from `initial`.

        The lazy chain (A + I) / 2 has the same limit and no period. Squaring it involves no
        subtraction, so the rarest states come out as accurately as the commonest.
        """

        def square(matrix: Array, _: None) -> tuple[Array, None]:
            matrix = jnp.matmul(matrix, matrix, precision="highest")
            return matrix / matrix.sum(1, keepdims=True), None

        lazy = (self.transition + jnp.eye(self.num_states, dtype=self.transition.dtype)) / 2
        return jnp.matmul(self.initial, lax.scan(square, lazy, length=64)[0], precision="highest")

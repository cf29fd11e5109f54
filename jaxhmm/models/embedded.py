"""The embedded (pseudo 2-D) HMM: a chain of super-states, each an HMM of one line."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PRNGKeyArray

from ..chain.base import Chain
from ..chain.markov import MarkovChain
from ..core import shell
from ..core.example import Example
from ..core.model import Expectation, Model
from ..core.stacks import stack
from ..emissions.base import Emission
from ..emissions.gaussian import Gaussian
from ..kernels.arithmetic import einsum
from ..kernels.arrays import as_rows, by_feature, restrict
from ..kernels.reach import Reach
from ..kernels.trees import array_module


class EmbeddedHMM(Model):
    """Each line of the lattice has one super-state, whose own chain runs along that line.

    Inference is exact. `x` is `(H, W, D)`, and states are always (vertical, horizontal). The
    emission's states are the lattice's cells in row-major order: with equal counts, state (i, j)
    is `i * K2 + j`.

    Args:
        outer: The chain of super-states.
        inner: One chain for each super-state; they may differ in size. They are kept as one
            stack, with unreachable states added to the smaller ones.
        emission: As many states as all inner chains together.
        super_axis: 0 if super-states run down and each explains whole rows; 1 if they run across.
    """

    outer: Chain
    inner: MarkovChain
    emission: Emission
    super_axis: int = eqx.field(static=True)
    counts: tuple[int, ...] = eqx.field(static=True)

    ndim: ClassVar[int] = 2
    parts: ClassVar[tuple[str, ...]] = ("outer", "inner", "emission")
    pseudo_count: ClassVar[float] = 1.0

    def __init__(
        self, outer: Chain, inner: Sequence[MarkovChain], emission: Emission, super_axis: int = 0
    ) -> None:
        self.counts = tuple(chain.num_states for chain in inner)
        if super_axis not in (0, 1):
            raise ValueError(f"`super_axis` must be 0 or 1, not {super_axis!r}.")
        if len(inner) != outer.num_states or sum(self.counts) != emission.num_states:
            raise ValueError(
                f"EmbeddedHMM: expected an inner chain for each of {outer.num_states} "
                f"super-states, with the emission's {emission.num_states} states between them, but "
                f"got chains of {self.counts} states."
            )
        ends = any(chain.final is not None for chain in inner)
        self.inner = stack([_enlarge(chain, max(self.counts), ends) for chain in inner])
        self.outer, self.emission, self.super_axis = outer, emission, super_axis

    @classmethod
    def from_data(
        cls,
        data: Any,
        num_states: Any,
        *,
        super_axis: int | None = None,
        emission: type[Emission] = Gaussian,
        end: Literal["last", "any"] = "last",
        skips: int = 0,
        key: PRNGKeyArray | int | None = None,
        **options: Any,
    ) -> Self:
        """A starting point for `fit`: left-to-right chains and uniform segmentation.

        `num_states` is (vertical, horizontal). The inner entry may list a count for each
        super-state, as in `(5, (3, 6, 6, 6, 3))`, which also settles `super_axis`; otherwise that
        defaults to 0. The other arguments are as in `HMM.from_data`.
        """
        return shell.start_embedded(
            cls, data, num_states, super_axis, emission, end, skips, key, options
        )

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (len(self.counts), max(self.counts))[:: 1 - 2 * self.super_axis]

    def shortest_example(self) -> tuple[int, ...]:
        inner = self.inner.shortest_path()
        return (self.outer.shortest_path(), inner)[:: 1 - 2 * self.super_axis]

    def emission_states(self, states: Array) -> Array:
        numbers = jnp.asarray(cell_numbers(self.counts, self.super_axis))
        return numbers[states[..., self.super_axis], states[..., 1 - self.super_axis]]

    def _by_lines(self, example: Example) -> Example:
        """The example with its lines along axis 0, and states as (super, inner)."""
        if self.super_axis == 0:
            return example
        x, mask, inputs = jax.tree.map(lambda values: values.swapaxes(0, 1), example[:3])
        states = None if example.states is None else orient_states(example.states, 1)
        return example._replace(x=x, mask=mask, inputs=inputs, states=states)

    def _reach(self, example: Example) -> Reach:
        """Lines come in whole vectors, as the inner chains read them."""
        return Reach.of(*self.outer.reach(len(example.x)), len(example.x), multiple=8)

    def _grouped(self, example: Example) -> tuple[np.ndarray, Example, Array]:
        """The emission's states in groups, and each group's lines `(groups, steps, lines, ...)`."""
        reach, (clean, observed) = self._reach(example), example.cleaned()
        parts = Example(clean.x, inputs=clean.inputs, states=clean.states), observed
        clean, observed = jax.tree.map(lambda part: reach.by_group(part).swapaxes(1, 2), parts)
        numbers = np.maximum(cell_numbers(self.counts, self.super_axis), 0)
        return numbers.reshape(len(observed), -1), clean, observed

    def _inner_pass(self, method: str, example: Example) -> Any:
        """A chain method's result for each super-state on each line within its reach."""
        numbers, lines, observed = self._grouped(example)

        def tabulate(states: Any, lines: Example, observed: Array) -> Array:
            table = self.emission.take(states).table(
                by_feature(as_rows(lines.x)), as_rows(lines.inputs)
            )
            table = jnp.where(observed, table.T.reshape(-1, max(self.counts), *observed.shape), 0)
            known = None if lines.states is None else lines.states[..., 1]
            return restrict(jnp.moveaxis(table, 1, -1), known)

        def run(chain: MarkovChain, table: Array) -> Any:
            return jax.vmap(lambda line: getattr(chain, method)(line, example.extent(1)), 1)(table)

        tables = jax.vmap(tabulate)(numbers, lines, observed)
        return jax.vmap(run)(self.inner, tables.reshape(-1, *tables.shape[2:]))

    def _on_all_lines(self, values: Array, example: Example, fill: float) -> Array:
        """From `(super-state, line within reach, ...)` to `(line, super-state, ...)`."""
        return self._reach(example).on_all_lines(values, fill).swapaxes(0, 1)

    def _outer_evidence(self, line_scores: Array, example: Example) -> tuple[Array, Any]:
        evidence = self._on_all_lines(line_scores, example, -np.inf)
        if example.states is not None:
            evidence = restrict(evidence[:, None], example.states[..., 0]).min(1)
        return evidence, example.extent(0)

    def log_likelihood(self, example: Example) -> Float[Array, ""]:
        example = self._by_lines(example)
        line_scores = self._inner_pass("log_likelihood", example)
        return self.outer.log_likelihood(*self._outer_evidence(line_scores, example))

    def marginals(self, example: Example) -> tuple[Float[Array, ""], Array]:
        example = self._by_lines(example)
        inner = self._inner_pass("smooth", example)
        outer = self.outer.smooth(*self._outer_evidence(inner.log_likelihood, example))
        joint = self._on_all_lines(inner.marginals, example, 0) * outer.marginals[..., None, None]
        return outer.log_likelihood, joint.transpose(
            (2, 0, 3, 1) if self.super_axis else (0, 2, 1, 3)
        )

    def e_step(self, example: Example, warm: None = None) -> Expectation:
        example = self._by_lines(example)
        inner = self._inner_pass("smooth", example)
        outer = self.outer.smooth(*self._outer_evidence(inner.log_likelihood, example))
        shares = self._reach(example).by_state(outer.marginals.T)
        moves = jax.tree.map(lambda leaf: einsum("sl,sl...->s...", shares, leaf), inner.statistics)
        weights = (inner.marginals * shares[..., None, None]).transpose(0, 3, 2, 1)

        def count(states: Any, lines: Example, observed: Array, weights: Array) -> Any:
            weights = jnp.where(observed, weights, 0).reshape(len(states), -1).T
            return self.emission.take(states).statistics(
                by_feature(as_rows(lines.x)), weights, as_rows(lines.inputs)
            )

        numbers, lines, observed = self._grouped(example)
        weights = weights.reshape(*numbers.shape, *observed.shape[1:])
        emitted = lax.map(lambda group: count(*group), (numbers, lines, observed, weights))
        cells = np.argsort(cell_numbers(self.counts, self.super_axis), None)[-sum(self.counts) :]
        emitted = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[cells], emitted)
        statistics = {"outer": outer.statistics, "inner": moves, "emission": emitted}
        return Expectation(outer.log_likelihood, statistics)

    def best_path(self, example: Example) -> tuple[Float[Array, ""], Array]:
        example = self._by_lines(example)
        line_scores, paths = self._inner_pass("viterbi", example)
        score, supers = self.outer.viterbi(*self._outer_evidence(line_scores, example))
        inners = self._on_all_lines(paths, example, -1)[jnp.arange(len(supers)), supers]
        states = jnp.stack(jnp.broadcast_arrays(supers[:, None], inners), -1)
        return score, orient_states(
            jnp.where((states < 0).any(-1, keepdims=True), -1, states), self.super_axis
        )

    def sample_states(self, key: PRNGKeyArray, shape: tuple[int, ...], inputs: Any) -> Array:
        lines, length = shape[:: 1 - 2 * self.super_axis]
        keys = jax.random.split(key, lines + 1)
        # A super-state is as likely as its inner chain is to end where it may.
        nothing = jnp.zeros((length, max(self.counts)), self.inner.initial.dtype)
        endings = jax.vmap(lambda chain: chain.log_likelihood(nothing))(self.inner)
        supers = self.outer.sample_posterior(keys[0], jnp.tile(endings, (lines, 1)))
        chains = jax.tree.map(lambda leaf: leaf[supers], self.inner)
        inners = jax.vmap(lambda chain, key: chain.sample(key, length))(chains, keys[1:])
        return orient_states(
            jnp.stack(jnp.broadcast_arrays(supers[:, None], inners), -1), self.super_axis
        )


def orient_states(states: Any, super_axis: int) -> Any:
    """Between (super, inner) pairs by line, and (vertical, horizontal) pairs by row."""
    return states.swapaxes(0, 1)[..., ::-1] if super_axis else states


def cell_numbers(counts: tuple[int, ...], super_axis: int) -> np.ndarray:
    """The emission state of each (super, inner) pair, or -1 where there is none."""
    exists = np.arange(max(counts)) < np.array(counts)[:, None]
    order = "F" if super_axis else "C"
    return np.where(
        exists, np.cumsum(exists.ravel(order)).reshape(exists.shape, order=order) - 1, -1
    )


def _enlarge(chain: MarkovChain, size: int, with_final: bool) -> MarkovChain:
    """The same chain with unreachable states added."""
    extra = size - chain.num_states
    if extra == 0 and with_final == (chain.final is not None):
        return chain
    xp = array_module(chain)
    unreachable = np.diag(np.arange(size) >= chain.num_states)
    final = xp.ones_like(chain.initial) if chain.final is None else chain.final
    return MarkovChain(
        xp.pad(chain.initial, (0, extra)),
        xp.pad(chain.transition, (0, extra)) + unreachable,
        xp.pad(final, (0, extra)) if with_final else None,
    )

"""Mean-field inference on a lattice of states, written once for both lattice models.

The posterior over the vertical and the horizontal chains is approximated by a product. Given
the one set, each chain of the other has an ordinary HMM's posterior, so updating all vertical
chains and then all horizontal ones is exact coordinate ascent on the lower bound (Kumaki,
Nankaku and Tokuda, eq. 14-17).
"""

import abc
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PRNGKeyArray

from ..chain.base import Chain, Posterior
from ..core import shell
from ..core.example import Example
from ..core.model import Expectation, Model
from ..core.parameters import modules
from ..emissions.base import Emission
from ..emissions.gaussian import Gaussian
from ..kernels.arithmetic import einsum, finite_shift, weighted_log
from ..kernels.coupling import Coupling, table_coupling
from ..kernels.derivatives import own_copy
from ..kernels.reach import Reach


class MeanField(NamedTuple):
    """The bound, and the posteriors of the two sets of chains that reach it, states first."""

    bound: Float[Array, ""]
    vertical: Posterior
    horizontal: Posterior


class Lattice(Model):
    """What the separable and the extended lattice models share: their parameters and sweeps.

    The gradient of `score` is that of the bound at the posterior which the sweeps reached; it is
    the gradient of the optimised bound as far as they have converged.

    Args:
        vertical: The chain along axis 0, with K1 states.
        horizontal: The chain along axis 1, with K2 states.
        emission: K1 x K2 states; lattice state (i, j) is its state `i * K2 + j`.
        sweeps: How many times each set of chains is updated.
        annealing: How many sweeps on softened evidence come before those, from a cold start.
    """

    vertical: Chain
    horizontal: Chain
    emission: Emission
    sweeps: int = eqx.field(static=True, default=3, kw_only=True)
    annealing: int = eqx.field(static=True, default=0, kw_only=True)

    ndim: ClassVar[int] = 2
    parts: ClassVar[tuple[str, ...]] = ("vertical", "horizontal", "emission")
    pseudo_count: ClassVar[float] = 1.0
    # The subscripts of the two sets' marginals: states i and j, sites h and w.
    subscripts: ClassVar[tuple[str, str]]

    def __check_init__(self) -> None:
        rows, columns = self.state_shape
        if rows * columns != self.emission.num_states:
            raise ValueError(
                f"{type(self).__name__}: chains of {rows} and {columns} states need an emission "
                f"with {rows * columns}, but it has {self.emission.num_states}."
            )
        if self.sweeps < 1 or self.annealing < 0:
            raise ValueError(
                f"Expected sweeps >= 1 and annealing >= 0, not {self.sweeps} and {self.annealing}."
            )

    @classmethod
    def from_data(
        cls,
        data: Any,
        num_states: int | tuple[int, int],
        *,
        emission: type[Emission] = Gaussian,
        end: Literal["last", "any"] = "last",
        skips: int = 0,
        key: PRNGKeyArray | int | None = None,
        **options: Any,
    ) -> Self:
        """A starting point for `fit`: left-to-right chains and uniform segmentation.

        `num_states` is (vertical, horizontal). The other arguments are as in `HMM.from_data`;
        `options` may also hold the model's own settings, such as `sweeps`.
        """
        return shell.start_lattice(cls, data, num_states, emission, end, skips, key, options)

    @property
    def state_shape(self) -> tuple[int, int]:
        return self.vertical.num_states, self.horizontal.num_states

    def shortest_example(self) -> tuple[int, ...]:
        return self.vertical.shortest_path(), self.horizontal.shortest_path()

    def emission_states(self, states: Array) -> Array:
        return states[..., 0] * self.horizontal.num_states + states[..., 1]

    @abc.abstractmethod
    def coupled(self, example: Example, use: Callable[[Coupling], Any]) -> Any:
        """`use` applied to the example's coupling, in the quickest form that is accurate."""

    @abc.abstractmethod
    def along(self, axis: int, method: str, evidence: Array, example: Example) -> Any:
        """Call `smooth` or `viterbi` on each chain of one axis, adding up scores and statistics."""

    def table_coupling(self, example: Example) -> Coupling:
        """The coupling of a chain on every line, through the table of log-densities."""
        (clean, observed), lines = example.cleaned(), len(example.x)
        reach = Reach.whole(self.vertical.num_states, lines)
        if all(part.selectable for part in modules(self.emission) if isinstance(part, Emission)):
            reach = Reach.of(*self.vertical.reach(lines), lines)
        return table_coupling(self.emission, (clean.x, clean.inputs), observed, reach)

    def first_guess(self, example: Example) -> Array:
        """Horizontal marginals before any evidence: a soft uniform segmentation."""
        nothing = jnp.zeros((example.x.shape[1], self.state_shape[1]), self._dtype(example))
        return self.horizontal.smooth(nothing, example.extent(1)).marginals.T

    def _dtype(self, example: Example) -> Any:
        return jnp.result_type(example.x, *jax.tree.leaves(self))

    def _sweep(self, example: Example, coupling: Coupling, across: Array, heat: Any) -> MeanField:
        """Eq. 16 and then eq. 17, with the evidence divided by `heat`."""
        evidence = coupling.vertical(across) / heat
        # The entropy below is a difference, so first take out what all states have in common.
        evidence -= finite_shift(evidence.max(0, keepdims=True))
        vertical = self.along(0, "smooth", evidence, example)
        horizontal = self.along(
            1, "smooth", coupling.horizontal(vertical.marginals) / heat, example
        )
        # E[log p(vertical) - log q(vertical)]; the horizontal normaliser is the rest of eq. 14.
        expected = weighted_log(vertical.marginals, evidence).reshape(len(evidence), -1)
        divergence = vertical.log_likelihood - expected.sum(-1).sum()
        return MeanField(horizontal.log_likelihood + divergence, vertical, horizontal)

    def _run(
        self, example: Example, coupling: Coupling, across: Array, heats: list[float]
    ) -> MeanField:
        sweep = partial(self._sweep, example, coupling)
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(sweep, across, 1.0))
        start = blank._replace(horizontal=blank.horizontal._replace(marginals=across))
        step = lambda field, heat: (sweep(field.horizontal.marginals, heat), None)  # noqa: E731
        field = lax.scan(step, start, jnp.asarray(heats, across.dtype))[0]
        impossible = coupling.impossible(field.vertical.marginals, field.horizontal.marginals)
        return field._replace(bound=jnp.where(impossible, -jnp.inf, field.bound))

    def _cooling(self, example: Example) -> list[float]:
        """Temperatures that fall geometrically, from where the chains outweigh the evidence."""
        sites_a_step = 1 if len(self.subscripts[0]) == 3 else max(example.x.shape[:2])
        hottest = 2.0 * example.x.shape[2] * sites_a_step
        return np.geomspace(hottest, 1, self.annealing + 1)[:-1].tolist()

    def _from_cold(self, example: Example, coupling: Coupling) -> MeanField:
        heats = self._cooling(example) + [1.0] * self.sweeps
        return self._run(example, coupling, self.first_guess(example), heats)

    def warm_start(self, example: Example) -> Array:
        guess, heats = self.first_guess(example), self._cooling(example)
        if not heats:
            return guess
        return self.coupled(
            example, lambda c: self._run(example, c, guess, heats).horizontal.marginals
        )

    def e_step(self, example: Example, warm: Array) -> Expectation:
        def expect(coupling: Coupling) -> Expectation:
            bound, vertical, horizontal = self._run(example, coupling, warm, [1.0] * self.sweeps)
            statistics = {
                "vertical": vertical.statistics,
                "horizontal": horizontal.statistics,
                "emission": coupling.statistics(vertical.marginals, horizontal.marginals),
            }
            return Expectation(bound, statistics, horizontal.marginals)

        return self.coupled(example, expect)

    def mean_field(self, example: Example) -> MeanField:
        """The approximate posterior, from a cold start."""
        return self.coupled(example, partial(self._from_cold, example))

    def log_likelihood(self, example: Example) -> Float[Array, ""]:
        return _bound(self, example)

    def expected_log_joint(self, example: Example, field: MeanField) -> Float[Array, ""]:
        """The part of the bound that depends on the parameters and the data."""
        _, vertical, horizontal = field
        emitted = self.coupled(
            example, lambda c: (c.horizontal(vertical.marginals) * horizontal.marginals).sum()
        )
        moves = self.vertical.expected_log_probability(vertical.statistics)
        return emitted + moves + self.horizontal.expected_log_probability(horizontal.statistics)

    def marginals(self, example: Example) -> tuple[Float[Array, ""], Array]:
        bound, vertical, horizontal = self.mean_field(example)
        return bound, einsum(
            "{},{}->hwij".format(*self.subscripts), vertical.marginals, horizontal.marginals
        )

    def best_path(self, example: Example) -> tuple[Float[Array, ""], Array]:
        """The best vertical paths given the horizontal posterior, then the best across them."""

        def decode(coupling: Coupling) -> tuple[Array, Array]:
            across = self._from_cold(example, coupling).horizontal.marginals
            first, rows = self.along(0, "viterbi", coupling.vertical(across), example)
            down = jax.nn.one_hot(rows, self.state_shape[0], dtype=across.dtype, axis=0)
            second, columns = self.along(1, "viterbi", coupling.horizontal(down), example)
            impossible = coupling.impossible(
                down, jax.nn.one_hot(columns, self.state_shape[1], dtype=across.dtype, axis=0)
            )
            score = jnp.where(impossible | (first == -jnp.inf), -jnp.inf, second)
            states = self.pair_states(rows, columns)
            return score, jnp.where(
                (states < 0).any(-1, keepdims=True) | (score == -jnp.inf), -1, states
            )

        return self.coupled(example, decode)

    @abc.abstractmethod
    def pair_states(self, vertical: Array, horizontal: Array) -> Array:
        """The lattice state `(H, W, 2)` at each site, from the paths of the two sets of chains."""


@jax.custom_jvp
def _bound(model: Lattice, example: Example) -> Float[Array, ""]:
    return model.mean_field(example).bound


@_bound.defjvp
def _bound_jvp(primals: tuple[Lattice, Example], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    field = lax.stop_gradient(Lattice.mean_field(*primals))
    at_this_posterior = lambda model, example: model.expected_log_joint(example, field)  # noqa: E731
    tangents = own_copy(tangents[0], primals[1].x), tangents[1]
    return field.bound, jax.jvp(at_this_posterior, primals, tangents)[1]

"""What every kind of chain offers: log-likelihoods in; scores, marginals and statistics out."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray, PyTree

from ..core.parameters import Parametrised
from ..core.priors import Regulariser
from ..kernels import recursions
from ..kernels.arithmetic import weighted_log
from ..kernels.arrays import as_float, pad_axis
from ..kernels.logspace import Filtered
from ..kernels.transitions import Transitions
from ..kernels.trees import replace
from ..kernels.trellis import Trellis

type LogEmissions = Float[ArrayLike, "steps states"]
type Length = Int[ArrayLike, ""] | None
type Inputs = Float[Array, "steps inputs"] | None


class Dynamics(NamedTuple):
    """A chain's log-weights over its nodes. Nodes are states, unless a state needs several."""

    log_initial: Float[Array, " nodes"]
    transitions: Transitions
    log_final: Float[Array, " nodes"] | None


class Posterior(NamedTuple):
    """The result of `Chain.smooth`. Impossible evidence gives `-inf` and all zeros.

    Attributes:
        marginals: The probability of each state at each step, zero past `length`.
        statistics: What the chain's `update` needs; they add across sequences.
    """

    log_likelihood: Float[Array, ""]
    marginals: Float[Array, "steps states"]
    statistics: PyTree


class Chain(Parametrised):
    """A distribution over paths of states, and exact inference given per-step log-likelihoods.

    Every method is pure, takes one sequence, and batches well under `vmap`. `length` marks where
    a padded sequence ends, and `inputs` are for chains whose transitions depend on them.
    """

    # Whether all examples have the same moves at every step, so their statistics can be pooled.
    homogeneous: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        """What a parent promised of its moves does not hold for a subclass with others."""
        super().__init_subclass__(**options)
        if vars(cls).keys() & {
            "dynamics",
            "statistics",
            "trellis",
            "log_likelihood",
            "smooth",
            "viterbi",
        }:
            cls.homogeneous = vars(cls).get("homogeneous", False)

    @property
    @abc.abstractmethod
    def num_states(self) -> int:
        """The number of states, K."""

    @abc.abstractmethod
    def dynamics(self, inputs: Inputs = None) -> Dynamics:
        """The log-weights of starting, moving and ending."""

    @abc.abstractmethod
    def update(self, statistics: PyTree, regulariser: Regulariser) -> Self:
        """The M-step."""

    @abc.abstractmethod
    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        """The log-density of the parameters under the prior, up to a constant."""

    @abc.abstractmethod
    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        """The same chain with new state k being old state `order[k]`."""

    @property
    def nodes_per_state(self) -> int:
        """How many adjacent nodes stand for each state."""
        return 1

    @property
    def horizon(self) -> int | None:
        """The most steps that the chain has moves for, if its moves are tied to steps."""
        return None

    @property
    def forgets(self) -> bool:
        """Whether a `homogeneous` chain soon loses track of how it started."""
        return False

    def statistics(self, first: Array, counts: Array, inputs: Inputs) -> PyTree:
        """What `update` needs, from the first step's marginals and the expected moves."""
        return first, counts

    def rebase(self, statistics: PyTree, updated: Self) -> PyTree:
        """The statistics as `updated` would have expressed them, if they depend on parameters."""
        return statistics

    def shortest_path(self) -> int:
        """The fewest steps in which an allowed end can be reached. Needs concrete values."""
        return 1

    def reach(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """For each state, a first and a last step outside which no path of up to `steps` has it."""
        return np.zeros(self.num_states, int), np.full(self.num_states, steps - 1)

    def expected_log_probability(self, statistics: PyTree) -> Float[Array, ""]:
        """The expected log-probability of a path, but for the final weights, which are fixed."""
        (first, counts), dynamics = statistics, self.dynamics()
        moves = weighted_log(counts, dynamics.transitions.log_probs)
        return weighted_log(first, dynamics.log_initial).sum() + moves.sum()

    def log_likelihood(
        self, log_emissions: LogEmissions, length: Length = None, inputs: Inputs = None
    ) -> Float[Array, ""]:
        """log p(x, an allowed end), by the forward algorithm."""
        return recursions.log_likelihood(self.trellis(log_emissions, length, inputs))

    def smooth(
        self, log_emissions: LogEmissions, length: Length = None, inputs: Inputs = None
    ) -> Posterior:
        """The log-likelihood, the state probabilities given all steps, and EM's statistics."""
        total, marginals, counts = recursions.smooth(self.trellis(log_emissions, length, inputs))
        statistics = self.statistics(marginals[0], counts, inputs)
        return Posterior(total, self.by_state(marginals), statistics)

    def filter(
        self, log_emissions: LogEmissions, length: Length = None, inputs: Inputs = None
    ) -> Filtered:
        """The state probabilities given steps so far, and log p(x[t] | x[:t]); zero in padding."""
        trellis = self.trellis(log_emissions, length, inputs, causal=True)
        probs, increments = recursions.causal(trellis)
        inside = jnp.arange(len(increments)) < trellis.length
        probs = jnp.where(inside[:, None], self.by_state(probs), 0)
        return Filtered(probs, jnp.where(inside, increments, 0))

    def viterbi(
        self, log_emissions: LogEmissions, length: Length = None, inputs: Inputs = None
    ) -> tuple[Float[Array, ""], Int[Array, " steps"]]:
        """The best path's joint log-probability and states: -1 in padding, or if there is none."""
        total, nodes = recursions.viterbi(self.trellis(log_emissions, length, inputs))
        return total, nodes // self.nodes_per_state

    def sample_posterior(
        self,
        key: PRNGKeyArray,
        log_emissions: LogEmissions,
        length: Length = None,
        inputs: Inputs = None,
    ) -> Int[Array, " steps"]:
        """A path drawn from the posterior."""
        nodes = recursions.sample(key, self.trellis(log_emissions, length, inputs))
        return nodes // self.nodes_per_state

    def pairwise(
        self, log_emissions: LogEmissions, length: Length = None, inputs: Inputs = None
    ) -> Float[Array, "moves states states"]:
        """The probability of state i at step t and j at t + 1, given all steps; zero in padding."""
        trellis = self.trellis(log_emissions, length, inputs)
        pairs = recursions.pairwise(trellis)
        return self.by_state(self.by_state(pairs).swapaxes(1, 2)).swapaxes(1, 2)

    def sample(self, key: PRNGKeyArray, steps: int, inputs: Inputs = None) -> Int[Array, " steps"]:
        """A path drawn from the chain, given that it ends where it may."""
        no_evidence = jnp.zeros((steps, self.num_states), jnp.float32)
        return self.sample_posterior(key, no_evidence, None, inputs)

    def by_node(self, log_emissions: Array) -> Array:
        """Each state's column of `(steps, K)`, repeated for each of its nodes."""
        return jnp.repeat(log_emissions.T, self.nodes_per_state, 0).T

    def by_state(self, probs: Float[Array, "*steps nodes"]) -> Float[Array, "*steps states"]:
        """Add up the probabilities of each state's nodes."""
        if self.nodes_per_state == 1:
            return probs
        return probs.reshape(*probs.shape[:-1], self.num_states, -1).sum(-1)

    def trellis(
        self, log_emissions: Any, length: Length, inputs: Inputs, causal: bool = False
    ) -> Trellis:
        """Put the chain and the evidence in the form that the recursions take."""
        evidence = as_float(log_emissions)
        if evidence.ndim != 2 or evidence.shape[1] != self.num_states or len(evidence) == 0:
            raise ValueError(
                f"Expected log-likelihoods of shape (steps, {self.num_states}) with at least one "
                f"step, but got {evidence.shape}."
            )
        if length is None and len(evidence) > (self.horizon or np.inf):
            raise ValueError(
                f"{len(evidence)} steps need {len(evidence) - 1} transition matrices, but the "
                f"chain has moves for only {self.horizon} steps."
            )
        log_initial, transitions, log_final = self.dynamics(inputs)
        steps = jnp.arange(len(evidence))
        end = len(steps) if length is None else jnp.minimum(length, len(steps))
        evidence = self.by_node(evidence).T
        evidence += jnp.where(steps[None] == 0, log_initial[:, None], 0)
        if log_final is not None and not causal:
            evidence += jnp.where(steps[None] == end - 1, log_final[:, None], 0)
        if length is not None:  # Padding may hold anything, even NaN.
            evidence = jnp.where(steps[None] < end, evidence, 0)
        log_probs = transitions.log_probs.astype(evidence.dtype)
        if self.horizon:
            log_probs = pad_axis(log_probs[: len(steps)], len(steps), fill=-jnp.inf)
        transitions = replace(transitions, log_probs=log_probs)
        return Trellis(evidence.T, transitions, jax.lax.convert_element_type(end, jnp.int32))

"""The hidden Markov model of a sequence."""

from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray, PyTree

from ..chain import online
from ..chain.base import Chain
from ..core import shell
from ..core.example import Example
from ..core.model import Expectation, Model
from ..emissions.base import Emission
from ..emissions.gaussian import Gaussian
from ..kernels.arithmetic import einsum
from ..kernels.arrays import by_feature, pad_axis, restrict
from ..kernels.blocks import Blocks
from ..kernels.derivatives import differentiated_as
from ..kernels.sums import sum_over_pieces, table_in_pieces
from ..kernels.trees import is_concrete, replace
from . import together


class Forecast(NamedTuple):
    """For each step ahead, the probability of each state and the expected observation."""

    states: Float[Array, "steps states"]
    mean: Float[Array, "steps features"]


class HMM(Model):
    """A chain of hidden states with an observation at each step. `x` is `(T, D)` or `(T,)`."""

    chain: Chain
    emission: Emission

    ndim: ClassVar[int] = 1
    parts: ClassVar[tuple[str, ...]] = ("chain", "emission")

    def __check_init__(self) -> None:
        if not (isinstance(self.chain, Chain) and isinstance(self.emission, Emission)):
            given = type(self.chain).__name__, type(self.emission).__name__
            raise TypeError(f"HMM takes a chain and then an emission, but got {given}.")
        if self.chain.num_states != self.emission.num_states:
            raise ValueError(
                f"HMM: the chain has {self.chain.num_states} states, but the emission has "
                f"{self.emission.num_states}."
            )

    @classmethod
    def from_data(
        cls,
        data: Any,
        num_states: int,
        *,
        emission: type[Emission] = Gaussian,
        topology: Literal["dense", "left-to-right"] = "dense",
        end: Literal["last", "any"] = "last",
        skips: int = 0,
        candidates: int | None = None,
        key: PRNGKeyArray | int | None = None,
        **options: Any,
    ) -> Self:
        """A starting point for `fit`: the best of several if dense, else by uniform segmentation.

        Args:
            data: Sequences, in any layout that `fit` takes.
            num_states: K.
            emission: The family.
            topology: Whether any state may follow any other, or the chain only moves on.
            end: Where a left-to-right chain may end.
            skips: How many states it may jump over.
            candidates: How many dense models to compare by short runs of EM on a sample: by default
                up to 12, fewer for large models. With 1 the start is plain k-means.
            key: For the random choices; the same start every time if left out.
            **options: `lengths`, `mask`, `inputs`, `states` and `weights` as in `fit`, and the
                family's own, such as `covariance_type` or `num_components`.
        """
        return shell.start_hmm(
            cls, data, num_states, emission, topology, end, skips, candidates, key, options
        )

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (self.chain.num_states,)

    def shortest_example(self) -> tuple[int, ...]:
        return (self.chain.shortest_path(),)

    def log_emissions(self, example: Example) -> Float[Array, "steps states"]:
        """Each step's log-density in each state: zero if missing, `-inf` if another is known."""
        clean, observed = example.cleaned()
        table = table_in_pieces(
            lambda rows: self.emission.table(*rows), (clean.x, clean.inputs), self._working_size()
        )
        return restrict(jnp.where(observed[None], table.T, 0).T, example.states)

    def emission_statistics(
        self, example: Example, marginals: Float[Array, "steps states"]
    ) -> PyTree:
        """The emission's statistics, with each observed step weighted by its marginals."""
        clean, observed = example.cleaned()
        return sum_over_pieces(
            lambda rows, weights: self.emission.statistics(rows[0], weights, rows[1]),
            (clean.x, clean.inputs),
            jnp.where(observed[None], marginals.T, 0).T,
            self._working_size(),
        )

    def chain_arguments(self, example: Example) -> tuple[Float[Array, "steps states"], Any, Any]:
        """What the chain's methods take: the log-emissions, the length and the inputs."""
        example = example._replace(x=by_feature(example.x))
        return self.log_emissions(example), example.extent(0), example.cleaned()[0].inputs

    def log_likelihood(self, example: Example) -> Float[Array, ""]:
        return self.chain.log_likelihood(*self.chain_arguments(example))

    def marginals(self, example: Example) -> tuple[Float[Array, ""], Array]:
        return self.chain.smooth(*self.chain_arguments(example))[:2]

    def best_path(self, example: Example) -> tuple[Float[Array, ""], Array]:
        return self.chain.viterbi(*self.chain_arguments(example))

    def e_step(self, example: Example, warm: None = None) -> Expectation:
        score, marginals, moves = self.chain.smooth(*self.chain_arguments(example))
        emitted = self.emission_statistics(example._replace(x=by_feature(example.x)), marginals)
        return Expectation(score, {"chain": moves, "emission": emitted})

    def blocks(self, shape: tuple[int, ...]) -> Blocks | None:
        blocks = Blocks.of(*shape, forgets=self.chain.forgets)
        if not self.chain.homogeneous or blocks.width < 8:
            return None
        return blocks.tiled(self.chain.num_states, self._working_size())

    def e_steps(self, batch: Example, warm: None = None) -> Expectation:
        if self.blocks(batch.x.shape[:2]) is None:
            return super().e_steps(batch, warm)
        return differentiated_as(Model.e_steps, together.e_steps)(self, batch, warm)

    def each(self, method: str, batch: Example) -> Any:
        if self.blocks(batch.x.shape[:2]) is None:
            return super().each(method, batch)
        plain = lambda model, batch: Model.each(model, method, batch)  # noqa: E731
        return differentiated_as(plain, getattr(together, method))(self, batch)

    def sample_states(self, key: PRNGKeyArray, shape: tuple[int, ...], inputs: Any) -> Array:
        return self.chain.sample(key, shape[0], inputs)

    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        """The same model with new state k being old state `order[k]`."""
        states = list(range(self.chain.num_states))
        if is_concrete(order) and sorted(np.asarray(order).tolist()) != states:
            raise ValueError(
                f"`order` must list each of the {self.chain.num_states} states once, not {order}."
            )
        return replace(
            self, chain=self.chain.reorder(order), emission=self.emission.take(jnp.asarray(order))
        )

    def filter(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Float[Array, "steps states"]:
        """The state probabilities given only the observations so far."""
        return shell.call_method(
            self, "_causal", Example(x, mask, inputs, states), causal=True
        ).probs

    def predictive_scores(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Float[Array, " steps"]:
        """log p(x[t] | x[:t]) at each step. With a free end they add up to the score."""
        return shell.call_method(
            self, "_causal", Example(x, mask, inputs, states), causal=True
        ).increments

    def fixed_lag(
        self, x: ArrayLike, lag: int, mask: Any = None, *, inputs: Any = None
    ) -> Float[Array, "steps states"]:
        """The state probabilities at each step t given the observations up to t + `lag`."""
        return shell.call_method(self, "_fixed_lag", Example(x, mask, inputs), causal=True, lag=lag)

    def pairwise(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Float[Array, "moves states states"]:
        """The probability of state i at step t and j at t + 1, given all the observations."""
        return shell.call_method(self, "_pairwise", Example(x, mask, inputs, states))

    def sample_posterior(
        self,
        key: PRNGKeyArray,
        x: ArrayLike,
        mask: Any = None,
        *,
        inputs: Any = None,
        states: Any = None,
    ) -> Int[Array, " steps"]:
        """A path drawn from the posterior; `vmap` over keys gives many."""
        return shell.call_method(self, "_sample_posterior", Example(x, mask, inputs, states), key)[
            1
        ]

    def forecast(
        self, x: ArrayLike, steps: int, mask: Any = None, *, inputs: Any = None
    ) -> Forecast:
        """The states and observations expected at each of the `steps` after `x`.

        Any `inputs` cover both: `(T + steps, U)`, with the future's in the last rows.
        """
        if steps < 1:
            raise ValueError(f"`steps` must be at least 1, not {steps}.")
        past = future = None
        if inputs is not None:
            inputs = shell.with_columns("inputs", inputs, 1, (np.shape(x)[0] + steps,))
            past, future = inputs[:-steps], inputs[-steps:]
        return shell.call_method(
            self, "_forecast", Example(x, mask, past), future, causal=True, steps=steps
        )

    def _causal(self, example: Example) -> Any:
        return self.chain.filter(*self.chain_arguments(example))

    def _pairwise(self, example: Example) -> Array:
        return self.chain.pairwise(*self.chain_arguments(example))

    def _sample_posterior(self, example: Example, key: PRNGKeyArray) -> tuple[Array, Array]:
        """The path comes second, as the host checks a first result for NaN, which no path holds."""
        table, *others = self.chain_arguments(example)
        return jnp.minimum(table, 0).sum(), self.chain.sample_posterior(key, table, *others)

    def _fixed_lag(self, example: Example, lag: int) -> Array:
        return online.fixed_lag(self.chain, lag, *self.chain_arguments(example))

    def _forecast(self, example: Example, future: Any, steps: int) -> Forecast:
        """A forecast is the filter, run on over steps at which nothing is observed."""
        table, length, inputs = self.chain_arguments(example)
        end = len(table) if length is None else length
        table = pad_axis(table, len(table) + steps)
        if future is not None:
            inputs = lax.dynamic_update_slice_in_dim(pad_axis(inputs, len(table)), future, end, 0)
        probs = lax.dynamic_slice_in_dim(self.chain.filter(table, None, inputs).probs, end, steps)
        means = jax.vmap(self.emission.mean, axis_size=steps)(future)
        return Forecast(probs, einsum("tk,tkd->td", probs, means))

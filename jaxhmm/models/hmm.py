"""The hidden Markov model of a sequence."""

from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from ..chain.base import Chain
from ..emissions.base import Emission
from ..emissions.gaussian import Gaussian
from ..example import Example, restrict
from ..numerics import split_rows, sum_over_pieces
from ..parameters import replace
from ..strategy import on_cpu
from .base import Expectation, Model
from .starts import Start, check_count, segment


def _piece() -> int:
    """Steps of a long sequence that the emission sees at once, to bound its working arrays."""
    return 2**13 + 8 if on_cpu() else 2**18


class HMM(Model):
    """A chain of hidden states with an observation at each step. `x` is `(T, D)` or `(T,)`."""

    chain: Chain
    emission: Emission

    ndim: ClassVar[int] = 1
    parts: ClassVar[tuple[str, ...]] = ("chain", "emission")

    def __check_init__(self) -> None:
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
        key: PRNGKeyArray | int | None = None,
        **options: Any,
    ) -> Self:
        """A starting point for `fit`: by k-means if dense, else by uniform segmentation.

        Args:
            data: Sequences, in any layout that `fit` takes.
            num_states: K.
            emission: The family.
            topology: Whether any state may follow any other, or the chain only moves on.
            end: Where a left-to-right chain may end.
            skips: How many states it may jump over.
            key: For the random choices; the same start every time if left out.
            **options: `lengths`, `mask`, `inputs`, `states` and `weights` as in `fit`, and the
                family's own, such as `covariance_type` or `num_components`.
        """
        count, start = check_count(num_states, "a positive integer"), Start(data, 1, key, options)
        if topology == "dense":
            labels = start.cluster(count)
            chain = start.dense_chain(labels % count, count)
        elif topology == "left-to-right":
            labels = start.label(lambda sites: segment(sites[0], count))
            chain = start.left_to_right(count, 0, end, skips)
        else:
            raise ValueError(f'`topology` must be "dense" or "left-to-right", not {topology!r}.')
        start.dataset.check_sizes((chain.shortest_path(),))
        return start.checked(cls(chain, start.emission(emission, labels, count)))

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (self.chain.num_states,)

    def shortest_example(self) -> tuple[int, ...]:
        return (self.chain.shortest_path(),)

    def evidence(self, example: Example) -> tuple[Float[Array, "steps states"], Any, Any]:
        """What the chain's methods take: the log-emissions, the length and the inputs."""
        clean, observed = example.cleaned()
        if len(clean.x) <= _piece():
            table = self.emission.log_density(clean.x, clean.inputs)
        else:
            pieces = jax.tree.map(
                lambda rows: split_rows(rows, _piece(), None), (clean.x, clean.inputs)
            )
            table = lax.map(lambda piece: self.emission.log_density(*piece).T, pieces).swapaxes(
                0, 1
            )
            table = table.reshape(len(table), -1)[:, : len(clean.x)].T
        table = restrict(jnp.where(observed[:, None], table, 0), example.states)
        return table, example.extent(0), clean.inputs

    def log_likelihood(self, example: Example) -> Float[Array, ""]:
        return self.chain.log_likelihood(*self.evidence(example))

    def marginals(self, example: Example) -> tuple[Float[Array, ""], Array]:
        return self.chain.smooth(*self.evidence(example))[:2]

    def best_path(self, example: Example) -> tuple[Float[Array, ""], Array]:
        return self.chain.viterbi(*self.evidence(example))

    def e_step(self, example: Example, warm: None = None) -> Expectation:
        score, marginals, moves = self.chain.smooth(*self.evidence(example))
        clean, observed = example.cleaned()

        emitted = sum_over_pieces(
            lambda rows, weights: self.emission.statistics(rows[0], weights, rows[1]),
            _piece(),
            (clean.x, clean.inputs),
            jnp.where(observed[:, None], marginals, 0),
        )
        return Expectation(score, {"chain": moves, "emission": emitted})

    def sample_states(self, key: PRNGKeyArray, shape: tuple[int, ...], inputs: Any) -> Array:
        return self.chain.sample(key, shape[0], inputs)

    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        """The same model with new state k being old state `order[k]`."""
        if sorted(np.asarray(order).tolist()) != list(range(self.chain.num_states)):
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
        return self._call("_causal", self._example(x, mask, inputs, states, causal=True)).probs

    def predictive_scores(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Float[Array, " steps"]:
        """log p(x[t] | x[:t]) at each step. With a free end they add up to the score."""
        return self._call("_causal", self._example(x, mask, inputs, states, causal=True)).increments

    def _causal(self, example: Example) -> Any:
        return self.chain.filter(*self.evidence(example))

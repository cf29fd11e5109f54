"""The model protocol, and the methods that every model gets from it."""

import abc
import functools
import math
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
from jax import Array
from jaxtyping import ArrayLike, Float, PRNGKeyArray, PyTree

from ..kernels.arithmetic import einsum
from ..kernels.arrays import as_rows
from ..kernels.blocks import Blocks
from . import shell
from .example import Example
from .parameters import Parametrised
from .priors import Regulariser

if TYPE_CHECKING:
    from ..emissions.base import Emission


class Expectation(NamedTuple):
    """The result of an E-step on one example.

    Attributes:
        statistics: For each of the model's parts, by field name, what its `update` needs.
        warm: Where this example's next E-step should start; None for an exact model.
    """

    score: Float[Array, ""]
    statistics: dict[str, PyTree]
    warm: PyTree = None


class Model(Parametrised):
    """A hidden Markov model of one example: a sequence `(T, D)` or a lattice `(H, W, D)`.

    `score`, `posterior`, `decode` and `sample` are pure, so `jit`, `vmap` and `grad` apply to
    them. They take, besides `x`, in which NaN marks a missing value:

    - `mask`: False at padding and at sites to ignore;
    - `inputs`: covariates at each site;
    - `states`: the known state at each site, or -1.

    A new model implements the abstract methods, and then works with every trainer and task.
    """

    if TYPE_CHECKING:  # As a field, a type checker would make it every constructor's first.

        @property
        def emission(self) -> Emission: ...

    else:
        emission: eqx.AbstractVar[Any]

    # The number of axes of sites, the fields that EM updates, and the default prior on chains.
    ndim: ClassVar[int]
    parts: ClassVar[tuple[str, ...]]
    pseudo_count: ClassVar[float] = 0.0
    # Whether an E-step starts from where the last one ended.
    is_iterative: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = vars(cls).keys()
        if own & {"log_likelihood", "marginals", "best_path", "e_step", "chain_arguments"}:
            # A parent's quicker ways with a batch would pass these by.
            for name in {"each", "e_steps", "blocks"} - own:
                setattr(cls, name, getattr(Model, name))
        cls.is_iterative = cls.warm_start is not Model.warm_start

    @property
    @abc.abstractmethod
    def state_shape(self) -> tuple[int, ...]:
        """The number of states on each axis."""

    @abc.abstractmethod
    def shortest_example(self) -> tuple[int, ...]:
        """The fewest sites on each axis that the chains can pass through."""

    @abc.abstractmethod
    def log_likelihood(self, example: Example) -> Float[Array, ""]:
        """The score."""

    @abc.abstractmethod
    def marginals(self, example: Example) -> tuple[Float[Array, ""], Array]:
        """The score, and the state probabilities at each site."""

    @abc.abstractmethod
    def best_path(self, example: Example) -> tuple[Float[Array, ""], Array]:
        """A score that is `-inf` if there is no path, and the best states."""

    @abc.abstractmethod
    def e_step(self, example: Example, warm: PyTree) -> Expectation:
        """The score and the statistics, starting from `warm` if inference is iterative."""

    @abc.abstractmethod
    def sample_states(self, key: PRNGKeyArray, shape: tuple[int, ...], inputs: Any) -> Array:
        """Hidden states for an example of the given shape."""

    def emission_states(self, states: Array) -> Array:
        """The emission's number for the state at each site."""
        return states

    def each(self, method: str, batch: Example) -> Any:
        """`log_likelihood`, `marginals` or `best_path` for each example of a batch."""
        return jax.vmap(getattr(self, method))(batch)

    def e_steps(self, batch: Example, warm: PyTree) -> Expectation:
        """`e_step` on a batch: each score, and the statistics added up by the examples' weights."""
        found = jax.vmap(self.e_step)(batch, warm)
        total = functools.partial(einsum, "n,n...->...", batch.weight)
        return found._replace(statistics=jax.tree.map(total, found.statistics))

    def blocks(self, shape: tuple[int, ...]) -> Blocks | None:
        """How `e_steps` folds a batch with sites of this shape, if it does."""
        return None

    def warm_start(self, example: Example) -> PyTree:
        """Where an example's first E-step starts."""
        return None

    def footprint(self, sites: tuple[int, ...]) -> int:
        """About how many elements the largest array for one example has, to size batches by."""
        return math.prod(sites) * max(self.emission.num_states, self._working_size())

    def _working_size(self) -> int:
        """The emission's working space for each site; seldom all of a large state's parameters."""
        size = self._state_size()
        return max(min(size // 2, max(2 * self.emission.num_features, size // 8)), 1)

    def _state_size(self) -> int:
        """The parameters of one state, a guide to the emission's working space for each site."""
        size = sum(leaf.size for leaf in jax.tree.leaves(self.emission))
        return min(max(size // self.emission.num_states, 1), 1024)

    def rebase(self, statistics: dict[str, PyTree], updated: Self) -> dict[str, PyTree]:
        """Statistics gathered under this model, as `updated` would have expressed them."""
        return {n: getattr(self, n).rebase(statistics[n], getattr(updated, n)) for n in self.parts}

    def log_prior(self, regulariser: Regulariser) -> Any:
        """The log-density of the parameters under the prior, up to a constant."""
        return sum(getattr(self, name).log_prior(regulariser.part(name)) for name in self.parts)

    def score(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Float[Array, ""]:
        """The log-likelihood; for the two lattice models, its variational lower bound."""
        return shell.call_method(self, "log_likelihood", Example(x, mask, inputs, states))

    def posterior(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Array:
        """The smoothed state probabilities, `(T, K)` or `(H, W, K1, K2)`; zero in padding."""
        example = Example(x, mask, inputs, states)
        return shell.call_method(self, "marginals", example, possible=True)[1]

    def decode(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Array:
        """The best states, `(T,)` or `(H, W, 2)`; -1 in padding.

        Data that the model cannot produce raises an error, or under `jit` gives -1 throughout.
        """
        example = Example(x, mask, inputs, states)
        return shell.call_method(self, "best_path", example, possible=True)[1]

    def sample(
        self, key: PRNGKeyArray, shape: int | tuple[int, ...], *, inputs: Any = None
    ) -> tuple[Array, Array]:
        """Draw states and observations for `T` steps or an `(H, W)` lattice."""
        return shell.sample_model(self, key, shape, inputs)

    def draw(self, key: PRNGKeyArray, states: Array, inputs: Any) -> Array:
        """Observations for given states."""
        numbers = self.emission_states(states)
        return self.emission.sample(key, numbers.ravel(), as_rows(inputs)).reshape(
            *numbers.shape, -1
        )

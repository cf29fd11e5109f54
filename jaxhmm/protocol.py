"""The model protocol, and the methods that every model gets from it."""

import abc
import math
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, PRNGKeyArray, PyTree

from .data.dataset import Dataset, size_fault
from .data.reading import read_dataset
from .data.single import check_values, read_example, run_padded, with_columns
from .emissions.base import Emission
from .example import Example, as_rows
from .numerics import is_concrete
from .parameters import Parametrised, is_built_in, replace
from .rules import Rules
from .stacking import is_stacked
from .strategy import Optimist, is_tracing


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
        emission: eqx.AbstractVar[Emission]

    # The number of axes of sites, the fields that EM updates, and the default prior on chains.
    ndim: ClassVar[int]
    parts: ClassVar[tuple[str, ...]]
    pseudo_count: ClassVar[float] = 0.0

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

    def warm_start(self, example: Example) -> PyTree:
        """Where an example's first E-step starts."""
        return None

    def footprint(self, sites: tuple[int, ...]) -> int:
        """About how many elements the largest array for one example has, to size batches by."""
        # Working arrays seldom hold all of a large state's parameters for each site.
        size = self._state_size()
        working = min(size // 2, max(2 * self.emission.num_features, size // 8))
        return math.prod(sites) * max(self.emission.num_states, working)

    def _state_size(self) -> int:
        """The parameters of one state, a guide to the emission's working space for each site."""
        size = sum(leaf.size for leaf in jax.tree.leaves(self.emission))
        return min(max(size // self.emission.num_states, 1), 1024)

    def m_step(self, statistics: dict[str, PyTree], rules: Rules) -> Self:
        """Update each part from its statistics."""
        parts = {name: getattr(self, name) for name in self.parts}
        return replace(
            self, **{n: part.update(statistics[n], rules.part(n)) for n, part in parts.items()}
        )

    def rebase(self, statistics: dict[str, PyTree], updated: Self) -> dict[str, PyTree]:
        """Statistics gathered under this model, as `updated` would have expressed them."""
        return {n: getattr(self, n).rebase(statistics[n], getattr(updated, n)) for n in self.parts}

    def log_prior(self, rules: Rules) -> Any:
        """The log-density of the parameters under the prior, up to a constant."""
        return sum(getattr(self, name).log_prior(rules.part(name)) for name in self.parts)

    def score(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Float[Array, ""]:
        """The log-likelihood; for the two lattice models, its variational lower bound."""
        return self._call("log_likelihood", self._example(x, mask, inputs, states))

    def posterior(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Array:
        """The smoothed state probabilities, `(T, K)` or `(H, W, K1, K2)`; zero in padding."""
        return self._unless_impossible(
            *self._call("marginals", self._example(x, mask, inputs, states))
        )

    def decode(
        self, x: ArrayLike, mask: Any = None, *, inputs: Any = None, states: Any = None
    ) -> Array:
        """The best states, `(T,)` or `(H, W, 2)`; -1 in padding.

        Data that the model cannot produce raises an error, or under `jit` gives -1 throughout.
        """
        return self._unless_impossible(
            *self._call("best_path", self._example(x, mask, inputs, states))
        )

    def sample(
        self, key: PRNGKeyArray, shape: int | tuple[int, ...], *, inputs: Any = None
    ) -> tuple[Array, Array]:
        """Draw states and observations for `T` steps or an `(H, W)` lattice."""
        sites = tuple(np.atleast_1d(shape).tolist())
        if len(sites) != self.ndim or min(sites) < 1:
            raise ValueError(f"Expected a shape of {self.ndim} positive size(s), but got {shape}.")
        if is_concrete(self) and (fault := size_fault(sites, self.shortest_example())):
            raise ValueError(f"The shape to sample has {fault}.")
        return _sample(self, key, sites, with_columns("inputs", inputs, self.ndim, sites))

    def draw(self, key: PRNGKeyArray, states: Array, inputs: Any) -> Array:
        """Observations for given states."""
        numbers = self.emission_states(states)
        return self.emission.sample(key, numbers.ravel(), as_rows(inputs)).reshape(
            *numbers.shape, -1
        )

    def fault(self, rows: Example) -> str | None:
        """What is wrong with these sites' values, given one row a site, as a phrase; or None."""
        if (
            rows.states is not None
            and ((rows.states < -1) | (rows.states >= self.state_shape)).any()
        ):
            return f"a known state that is neither -1 nor one of the model's {self.state_shape}"
        if np.isnan(rows.x).any():
            kept = ~np.isnan(rows.x).all(1)
            rows = jax.tree.map(lambda values: values[kept], rows)
        return self.emission.fault(rows.x, rows.inputs) if len(rows.x) else None

    def _example(
        self, x: Any, mask: Any, inputs: Any, states: Any, causal: bool = False
    ) -> Example:
        """Check shapes, and values too unless they are being traced."""
        example = read_example(Example(x, mask, inputs, states), self.ndim, count_features(self))
        sites = example.x.shape[:-1]
        least = self.shortest_example() if is_concrete(self) and not causal else sites
        if fault := size_fault(sites, least):
            raise ValueError(f"The example has {fault}.")
        if is_concrete((self, example)):
            check_values(example, self.fault)
        return example

    def _call(self, method: str, example: Example, *args: Any) -> Any:
        """Run a method jitted. Called directly, sequences of similar length share one compile."""
        if is_tracing():
            return _call(self, method, example, *args)

        def run(example: Example) -> Any:
            return Optimist(is_complete=False)(_call, self, method, example, *args)

        return run_padded(run, example) if self.ndim == 1 else run(example)

    def _unless_impossible(self, score: Array, result: Array) -> Array:
        if is_concrete(score) and np.asarray(score) == -np.inf:
            raise ValueError(f"The example {IMPOSSIBLE}")
        return result


IMPOSSIBLE = (
    "has a score of -inf: no path was found by which the model could produce it. Look for zeros "
    "in the model that rule out its values, their order or its known states."
)


def count_features(model: Model) -> int:
    """D, once it is clear that this is one model: the first thing that reading data needs."""
    if not isinstance(model, Model):
        raise TypeError(
            f"Expected a model, such as a jaxhmm.HMM, but got a {type(model).__name__}."
        )
    if is_stacked(model):
        raise TypeError(
            "Expected one model, but got a stack of them. Use jaxhmm.score_all, "
            "`vmap` over it, or jaxhmm.unstack."
        )
    return model.emission.num_features


def read_for(model: Model, data: Any, **annotations: Any) -> Dataset:
    """Read a data set, and check its sizes and values against a model, before any compiling."""
    if not is_concrete(model):
        raise TypeError("Training checks its data on the host, so it cannot run inside `jit`.")
    features = count_features(model)
    dataset = read_dataset(data, model.ndim, features, **annotations)
    dataset.check_sizes(model.shortest_example())
    dataset.check(model.fault)
    return dataset


def sees_complete_data(model: Model, *datasets: Dataset) -> bool:
    """Whether emissions will be shown only values that are present and have passed `read_for`.

    A user's own class may make up others for a family that it holds, so it is not trusted to.
    """
    return is_built_in(model) and all(dataset.is_complete for dataset in datasets)


@jax.jit(static_argnums=1)
def _call(model: Model, method: str, *args: Any) -> Any:
    return getattr(model, method)(*args)


@jax.jit(static_argnums=2)
def _sample(
    model: Model, key: PRNGKeyArray, sites: tuple[int, ...], inputs: Any
) -> tuple[Array, Array]:
    state_key, key = jax.random.split(key)
    states = model.sample_states(state_key, sites, inputs)
    return states, model.draw(key, states, inputs)

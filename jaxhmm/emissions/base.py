"""The emission protocol."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PRNGKeyArray, PyTree

from ..numerics import tabulate
from ..parameters import Parametrised, replace
from ..rules import Rules
from ..strategy import stored
from .clusters import gather
from .floors import variance_floor

type Observations = Float[Array, "observations features"]
type Inputs = Float[Array, "observations inputs"] | None
type Table = Float[Array, "observations states"]


def as_features(x: Observations) -> Float[Array, "features observations"]:
    """Transposed once and for all, so that work on a feature runs along the observations."""
    return stored(x.T) if x.shape[1] > 4 else x.T


class Expansion(NamedTuple):
    """An exponential family's log-densities as the product `coefficients @ terms`.

    Attributes:
        cancellation: For each state, the size of the terms that must cancel, over what is
            harmless; infinite if a value is missing.
        statistics: Turns `(terms @ weights).T` into what `Emission.statistics` would give, and says
            for each state whether that too has escaped cancellation.
        diagonal: The same states as Gaussians with independent features, if that is what they are.
    """

    terms: Float[Array, "terms observations"]
    coefficients: Float[Array, "states terms"]
    cancellation: Float[Array, " states"]
    statistics: Callable[[Float[Array, "states terms"]], tuple[PyTree, Bool[Array, " states"]]]
    diagonal: Any = None

    @property
    def sound(self) -> Bool[Array, " states"]:
        """The states whose terms keep about four digits, enough for one state among many."""
        return self.cancellation < 8

    @property
    def accurate(self) -> Bool[Array, ""]:
        """Whether the product leaves errors near 1e-5 of a log-density."""
        return self.sound.all() & (self.cancellation.mean() < 1)


class Emission(Parametrised):
    """The distribution of an observation in each of K states.

    A family implements the four abstract methods, and then works in every model and trainer.
    Its fields are arrays whose first axis is the state, apart from any named in `shared`. It is
    never shown padding or a wholly missing frame, only frames in which some features are NaN,
    and those only if it sets `handles_missing`.
    """

    shared: ClassVar[tuple[str, ...]] = ()
    handles_missing: ClassVar[bool] = False
    # False promises that no density is zero, which spares the lattice models from looking.
    has_zeros: ClassVar[bool] = True

    @abc.abstractmethod
    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        """The log-density of each observation in each state."""

    @abc.abstractmethod
    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> PyTree:
        """What `update` needs: arrays that add across examples, with the state as first axis."""

    @abc.abstractmethod
    def update(self, statistics: PyTree, rules: Rules) -> Self:
        """The M-step. A state with no weight keeps its parameters."""

    @abc.abstractmethod
    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        """One observation from each of `states`, `(N, D)`."""

    @classmethod
    def broad(
        cls, x: np.ndarray, num_states: int, inputs: np.ndarray | None, **options: Any
    ) -> Self:
        """Identical states that each roughly cover all of `x`: where `from_data` starts."""
        raise NotImplementedError(f"{cls.__name__} needs a `broad` method to start from data.")

    @property
    def num_states(self) -> int:
        """K; by default the first size of the first array."""
        return jax.tree.leaves(self)[0].shape[0]

    @property
    def num_features(self) -> int:
        """D; by default the second size of the first array."""
        return jax.tree.leaves(self)[0].shape[1]

    def table(self, x: Observations, inputs: Inputs = None) -> Table:
        """`log_density` as models call it: its gradient is right over any number of rows."""
        return tabulate(lambda family, rows: family.log_density(*rows), self, (x, inputs))

    def fault(self, x: np.ndarray, inputs: np.ndarray | None) -> str | None:
        """Why `x`, which is finite or NaN, is no data for this family, as a phrase; or None."""
        if not self.handles_missing and np.isnan(x).any():
            return f"a frame with only some features missing, which {type(self).__name__} needs"
        return None

    def variance_floor(self, x: np.ndarray, fraction: float | None = None) -> np.ndarray:
        """What `update` gets as `rules.floor` in a fit to data like `x`, one number a feature."""
        return variance_floor(x, fraction)

    def floored(self, floor: Any) -> Self:
        """The same family with any variances raised to `floor`, for gradient training."""
        return self

    def rebase(self, statistics: PyTree, updated: Self) -> PyTree:
        """The statistics as `updated` would have expressed them, if they depend on parameters."""
        return statistics

    def log_prior(self, rules: Rules) -> Float[Array, ""] | float:
        """The log-density of the parameters under the prior that `update` applies."""
        if rules.prior.emission is not None:
            raise ValueError(f"{type(self).__name__} has no prior to shrink towards `emission`.")
        return 0.0

    def mean(
        self, inputs: Float[Array, " inputs"] | None = None
    ) -> Float[Array, "states features"]:
        """The expected observation in each state."""
        raise NotImplementedError(f"{type(self).__name__} needs a `mean` method for forecasts.")

    def expand(self, x: Observations) -> Expansion | None:
        """The log-densities as one product, if they are one; the separable lattice is then fast."""
        return None

    def take(self, states: Int[Array, " chosen"]) -> Self:
        """The same family with only the given states, in that order."""
        names = {
            field.name for field in dataclasses.fields(self) if not field.metadata.get("static")
        }
        own = {name: getattr(self, name) for name in names - set(self.shared)}
        return replace(self, **jax.tree.map(lambda leaf: jnp.asarray(leaf)[states], own))

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: np.ndarray | None,
        rng: np.random.Generator,
        **options: Any,
    ) -> Self:
        """Fit each state to the rows of `x` that `labels` gives it."""
        start = cls.broad(x, num_states, inputs, **options)
        rows, used = gather(labels, num_states, max(2**16 // num_states, 512))
        picked = None if inputs is None else inputs[rows]
        return _fit_states(
            start, x[rows], used.astype(x.dtype), picked, Rules(start.variance_floor(x))
        )


@jax.jit
def _fit_states(start: Any, x: Array, weights: Array, inputs: Array | None, rules: Rules) -> Any:
    """Three M-steps with each state given its own rows; some families only approach the optimum."""

    def improve(emission: Emission, _: None) -> tuple[Emission, None]:
        def of_state(state: Array, x: Array, weights: Array, inputs: Array | None) -> PyTree:
            alone = emission.take(state[None]).statistics(x, weights[:, None], inputs)
            return jax.tree.map(lambda leaf: leaf[0], alone)

        return emission.update(
            jax.vmap(of_state)(jnp.arange(len(x)), x, weights, inputs), rules
        ), None

    return lax.scan(improve, start, length=3)[0]

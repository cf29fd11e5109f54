"""The emission protocol."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from ..core import shell
from ..core.parameters import Parametrised
from ..core.priors import Regulariser
from ..kernels.derivatives import tabulate
from ..kernels.expansions import Expansion, Observations, Table
from ..kernels.trees import replace
from .floors import variance_floor

type Inputs = Float[Array, "observations inputs"] | None


class Emission(Parametrised):
    """The distribution of an observation in each of K states.

    A family implements the four abstract methods, and then works in every model and trainer.
    If its features are independent, `Independent` needs less.
    Its fields are arrays whose first axis is the state, apart from any named in `shared`. It is
    never shown padding or a wholly missing frame, only frames in which some features are NaN,
    and those only if it sets `handles_missing`.
    """

    shared: ClassVar[tuple[str, ...]] = ()
    handles_missing: ClassVar[bool] = False
    # False promises that no density is zero, which spares the lattice models from looking.
    has_zeros: ClassVar[bool] = True
    # Whether `take` is known to work, which lets the lattice models skip states out of reach.
    selectable: ClassVar[bool] = False
    # Whether `update` is sure to raise the objective. If not, EM checks each step.
    closed_form: ClassVar[bool] = True
    has_expansion: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        """What a parent promised of its density does not hold for a subclass with another."""
        super().__init_subclass__(**options)
        own = vars(cls).keys()
        if own & {"log_density", "feature_log_density", "statistics", "expand"}:
            cls.has_expansion = "expand" in own
            cls.has_zeros = vars(cls).get("has_zeros", True)
            cls.selectable = vars(cls).get("selectable", False)

    @abc.abstractmethod
    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        """The log-density of each observation in each state."""

    @abc.abstractmethod
    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> PyTree:
        """What `update` needs: arrays that add across examples, with the state as first axis."""

    @abc.abstractmethod
    def update(self, statistics: PyTree, regulariser: Regulariser) -> Self:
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

    def variance_floor(self, x: Any, fraction: float | None = None) -> Any:
        """The `regulariser.floor` of a fit to data like `x`: one number a feature.

        `x` is a NumPy array on the host. In a traced fit it is traced, and may have rows of NaN.
        """
        return variance_floor(x, fraction)

    def floored(self, floor: Any) -> Self:
        """The same family with any variances raised to `floor`, for gradient training."""
        return self

    def rebase(self, statistics: PyTree, updated: Self) -> PyTree:
        """The statistics as `updated` would have expressed them, if they depend on parameters."""
        return statistics

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""] | float:
        """The log-density of the parameters under the prior that `update` applies."""
        if regulariser.prior.emission is not None:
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
        return shell.fit_to_labels(cls.broad(x, num_states, inputs, **options), x, labels, inputs)

"""Products: different families over different columns."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..core.example import Example
from ..core.priors import Regulariser
from ..kernels.expansions import Observations, Table
from ..kernels.trees import array_module, replace
from .base import Emission, Inputs
from .gaussian import Gaussian
from .mixture import GaussianMixture


class Product(Emission):
    """Families that are independent given the state, each over the next few columns.

    In `from_data`, `parts` lists each family with its number of columns and any options of its own,
    as in `parts=[(Gaussian, 2, {"covariance_type": "full"}), (Poisson, 1)]`.

    Args:
        parts: Emissions with equally many states.
    """

    parts: tuple[Emission, ...] = eqx.field(converter=tuple)

    selectable: ClassVar[bool] = True

    def __check_init__(self) -> None:
        sizes = [part.num_states if isinstance(part, Emission) else part for part in self.parts]
        if not all(isinstance(part, Emission) for part in self.parts) or len(set(sizes)) != 1:
            raise ValueError(f"Product: expected emissions with equally many states, not {sizes}.")

    @classmethod
    def broad(cls, x: np.ndarray, num_states: int, inputs: Any, parts: Sequence = ()) -> Self:
        each = read_parts(parts, x.shape[1])
        return cls([f.broad(x[:, own], num_states, inputs, **options) for f, own, options in each])

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: Any,
        rng: np.random.Generator,
        parts: Sequence = (),
    ) -> Self:
        fitted = []
        for family, columns, options in read_parts(parts, x.shape[1]):
            own, known, picked = _present(x[:, columns], labels, inputs)
            if len(own) == 0:
                raise ValueError(f"The columns for {family.__name__} hold only missing values.")
            fitted.append(family.from_data(own, known, num_states, picked, rng, **options))
        return cls(fitted)

    @property
    def num_states(self) -> int:
        return self.parts[0].num_states

    @property
    def num_features(self) -> int:
        return sum(part.num_features for part in self.parts)

    def _columns(self) -> Iterator[tuple[Emission, slice]]:
        return zip(self.parts, _spans([part.num_features for part in self.parts]), strict=True)

    def _views(self, x: Observations) -> Iterator[tuple[Emission, Observations, Array]]:
        """Each part, its columns with any wholly missing frame replaced, and which were not."""
        for part, columns in self._columns():
            clean, observed = Example(x[:, columns]).cleaned()
            yield part, clean.x, observed[:, None]

    def _regulariser(self, regulariser: Regulariser) -> Iterator[Regulariser]:
        reference = regulariser.prior.emission
        if reference is not None and not (
            isinstance(reference, Product) and len(reference.parts) == len(self.parts)
        ):
            raise ValueError(
                f"The prior's `emission` must be a Product of {len(self.parts)} parts."
            )
        for index, (_, columns) in enumerate(self._columns()):
            own = None if reference is None else _if_gaussian(reference.parts[index])
            inside = regulariser.part("parts").part(str(index), emission=own)
            yield replace(inside, floor=jnp.asarray(regulariser.floor)[columns])

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        for part, columns in self._columns():
            own, picked = _present(x[:, columns], inputs)
            if len(own) and (fault := part.fault(own, picked)):
                return fault
        return None

    def variance_floor(self, x: Any, fraction: float | None = None) -> Any:
        floors = [part.variance_floor(x[:, own], fraction) for part, own in self._columns()]
        return array_module(floors).concatenate(floors)

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        first, *others = (
            jnp.where(observed, part.log_density(own, inputs), 0)
            for part, own, observed in self._views(x)
        )
        return sum(others, first)

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> tuple:
        return tuple(
            part.statistics(own, jnp.where(observed, weights, 0), inputs)
            for part, own, observed in self._views(x)
        )

    def update(self, statistics: tuple, regulariser: Regulariser) -> Self:
        each = zip(self.parts, statistics, self._regulariser(regulariser), strict=True)
        return replace(self, parts=tuple(part.update(*own) for part, *own in each))

    def floored(self, floor: Any) -> Self:
        return replace(self, parts=tuple(part.floored(floor[own]) for part, own in self._columns()))

    def rebase(self, statistics: tuple, updated: Self) -> tuple:
        each = zip(self.parts, statistics, updated.parts, strict=True)
        return tuple(part.rebase(*own) for part, *own in each)

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""] | float:
        return sum(
            p.log_prior(own)
            for p, own in zip(self.parts, self._regulariser(regulariser), strict=True)
        )

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        return jnp.concatenate([part.mean(inputs) for part in self.parts], 1)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        each = zip(self.parts, jax.random.split(key, len(self.parts)), strict=True)
        return jnp.concatenate([part.sample(key, states, inputs) for part, key in each], 1)

    def take(self, states: Int[Array, " chosen"]) -> Self:
        return replace(self, parts=tuple(part.take(states) for part in self.parts))


def read_parts(parts: Sequence, features: int) -> list[tuple[type[Emission], slice, dict]]:
    """The family, the columns and the options of each entry of `from_data`'s `parts`."""

    def is_entry(entry: Any) -> bool:
        match entry:
            case (type() as family, int(count)) | (type() as family, int(count), dict()):
                return issubclass(family, Emission) and count > 0
        return False

    if not all(map(is_entry, parts)) or sum(entry[1] for entry in parts) != features:
        raise ValueError(
            f"Product needs `parts` that cover the data's {features} columns in order, such as "
            f'[(Gaussian, 2, {{"covariance_type": "full"}}), (Poisson, 1)], not {parts}.'
        )
    spans = zip(parts, _spans([entry[1] for entry in parts]), strict=True)
    return [(family, span, dict(*options)) for (family, _, *options), span in spans]


def _spans(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _present(x: np.ndarray, *others: Any) -> tuple:
    """The rows at which some of `x` is present."""
    kept = ~np.isnan(x).all(1)
    return tuple(None if values is None else values[kept] for values in (x, *others))


def _if_gaussian(reference: Emission) -> Emission | None:
    """A part of a prior, if it holds Gaussians; the other parts only keep their places."""
    is_gaussian = lambda node: isinstance(node, Gaussian | GaussianMixture)  # noqa: E731
    return reference if any(map(is_gaussian, jax.tree.leaves(reference, is_gaussian))) else None

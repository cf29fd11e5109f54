"""Log-densities and statistics as one matrix product, wherever that does not cancel.

An exponential family's log-density is `coefficients @ terms`, and its statistics are weighted sums
of the same terms. The product cancels for states that are narrow for their distance from the
origin of the terms, so each function here also takes the exact way, and chooses.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PyTree

from .arithmetic import einsum
from .shortcuts import in_every_lane, shortcut
from .sums import row_products

type Observations = Float[Array, "observations features"]

type Table = Float[Array, "observations states"]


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


def table_by_product(expansion: Expansion | None, exact: Callable[[], Table]) -> Table:
    """The log-densities, by the product if there is one and it is accurate."""
    if expansion is None:
        return exact()
    product = lambda coefficients: einsum("kf,fn->kn", coefficients, expansion.terms)  # noqa: E731
    return shortcut(expansion.accurate, product, lambda: exact().T, expansion.coefficients).T


def statistics_by_product(
    expansion: Expansion, weights: Table, exact: Callable[[tuple], PyTree]
) -> PyTree:
    """The statistics, by the product unless any state's have cancelled.

    `exact` is told which states' have not, and what they are.
    """
    fast, survived = expansion.statistics(row_products(weights.T, expansion.terms))
    sound = in_every_lane(expansion.sound & survived)
    return shortcut(sound, lambda: fast, lambda: exact((sound, fast)))


def cancels_unless(harmless: Bool[Array, "states features"]) -> Float[Array, " states"]:
    """An `Expansion.cancellation` for a family that can only tell whether it is harmless."""
    return jnp.where(harmless.all(1), 0.0, jnp.inf)


def from_pieces(convert: Callable[..., PyTree], pieces: int) -> Callable[[Array], tuple]:
    """An `Expansion.statistics` that cuts the sums into equal `pieces` for `convert`."""
    return lambda sums: (convert(*jnp.hsplit(sums, pieces)), jnp.ones(len(sums), bool))

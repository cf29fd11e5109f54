"""What an M-step needs besides statistics: the prior, the floors and what is frozen."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..kernels.trees import is_concrete, replace
from .parameter_map import ParameterMap


def _as_counts(value: Any) -> Any:
    return np.asarray(value, np.float32) if isinstance(value, list | tuple | int) else value


def _as_densities(given: Any) -> frozendict | None:
    if given and not (isinstance(given, Mapping) and all(map(callable, given.values()))):
        raise TypeError(f"Prior: `parameters` must map dotted names to functions, not {given!r}.")
    return frozendict(**given) if given else None


class Prior(eqx.Module):
    """Pseudo-observations that turn maximum likelihood into MAP estimation.

    Zeros in the model stay zero whatever the prior.

    Attributes:
        initial: Pseudo-count for each allowed first state: a number or `(K,)`. None is the
            model's default: 0 for sequences and 1 for images.
        transition: Pseudo-count for each allowed transition: a number or `(K, K)`, with the same
            default.
        sticky: Extra pseudo-count for staying in a state.
        counts: Pseudo-count for each outcome of a discrete emission and each mixture component.
        emission: Gaussians (or a mixture or product with them) to shrink towards, of the same
            kind as the model's, with as many states or with one.
        mean_strength: How many observations the means of `emission` are worth.
        covariance_strength: How many observations its covariances are worth.
        parameters: Any other prior, for any family or chain: a dictionary from dotted names to
            functions that give the log-density of that parameter's array, or of each entry.
    """

    initial: Any = eqx.field(default=None, converter=_as_counts)
    transition: Any = eqx.field(default=None, converter=_as_counts)
    sticky: Any = eqx.field(default=0.0, converter=_as_counts)
    counts: Any = eqx.field(default=0.0, converter=_as_counts)
    emission: Any = None
    mean_strength: Any = eqx.field(default=0.0, converter=_as_counts)
    covariance_strength: Any = eqx.field(default=0.0, converter=_as_counts)
    parameters: Any = eqx.field(default=None, converter=_as_densities, static=True)

    def __check_init__(self) -> None:
        counts = jax.tree.leaves(replace(self, emission=None))
        if not is_concrete(counts):
            return
        if not all(np.all((np.asarray(count) >= 0) & np.isfinite(count)) for count in counts):
            raise ValueError("Prior: counts and strengths must be finite and zero or more.")
        if (self.emission is None) == bool(self.mean_strength or self.covariance_strength):
            raise ValueError(
                "Prior: give `emission`, the Gaussians to shrink towards, together with a "
                "positive `mean_strength` or `covariance_strength`."
            )


class Regulariser(eqx.Module):
    """All that restrains one fit, as seen by one part of the model.

    Attributes:
        floor: The smallest variance allowed for each feature.
        prior: Its `emission` is the counterpart of the part being updated.
        parameters: The trainer restores what is frozen, so an update need only consult this where
            one estimate depends on another.
    """

    floor: Any
    prior: Prior = eqx.field(default_factory=lambda: Prior(0.0, 0.0))
    parameters: ParameterMap = eqx.field(static=True, default=ParameterMap())

    def is_frozen(self, name: str) -> bool:
        """Whether the field `name` of this part will keep its value."""
        return self.parameters.is_frozen(name)

    def part(self, name: str, **prior: Any) -> Regulariser:
        """The same for the part in the field `name`, with any changes to its prior."""
        return replace(
            self, parameters=self.parameters.part(name), prior=replace(self.prior, **prior)
        )

"""Categorical emissions: symbols from an alphabet."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Simplex
from ..core.priors import Regulariser
from ..kernels.arithmetic import normalise_counts, safe_log
from ..kernels.arrays import as_float
from ..kernels.counts import count_symbols, is_count, symbol_table
from ..kernels.expansions import Observations, Table
from ..kernels.trees import replace
from .base import Emission, Inputs
from .discrete import first_invalid, log_pseudo_likelihood, open_probabilities, pseudo_counts

_MOST_INFERRED = 2**20


class Categorical(Emission):
    """Symbols 0 to M - 1. In `from_data`, `num_symbols` sets M; by default the data does.

    Args:
        probs: `(K, M)`, or `(K, D, M)` for D independent symbols at each step.
    """

    probs: Float[Array, "states *features symbols"] = eqx.field(converter=as_float)

    handles_missing: ClassVar[bool] = True
    selectable: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.probs.ndim not in (2, 3):
            raise ValueError(
                f"Categorical: expected `probs` (K, M) or (K, D, M), not {self.probs.shape}."
            )

    @classmethod
    def broad(
        cls, x: np.ndarray, num_states: int, inputs: Any, num_symbols: int | None = None
    ) -> Self:
        labels, rng = np.zeros(len(x), int), np.random.default_rng(0)
        probs = cls.from_data(x, labels, 1, inputs, rng, num_symbols).probs
        return cls(np.repeat(np.asarray(probs), num_states, 0))

    @classmethod
    def from_data(
        cls,
        x: np.ndarray,
        labels: np.ndarray,
        num_states: int,
        inputs: Any,
        rng: np.random.Generator,
        num_symbols: int | None = None,
    ) -> Self:
        size = int(np.nanmax(x, initial=0)) + 1 if num_symbols is None else num_symbols
        if size < 1 or (num_symbols is None and size > _MOST_INFERRED):
            raise ValueError(
                f"Categorical: the alphabet would have {size} symbols. Number them from 0 without "
                "gaps, or give a positive `num_symbols`."
            )
        rows, columns = np.nonzero(is_count(x, size - 1))
        cells = (labels[rows] * x.shape[1] + columns) * size + x[rows, columns].astype(int)
        counts = np.bincount(cells, minlength=num_states * x.shape[1] * size)
        probs = open_probabilities(counts.reshape(num_states, -1, size), rng).astype(x.dtype)
        return cls(probs[:, 0] if x.shape[1] == 1 else probs)

    @property
    def num_features(self) -> int:
        return self.probs.shape[1] if self.probs.ndim == 3 else 1

    @property
    def num_symbols(self) -> int:
        """M."""
        return self.probs.shape[-1]

    @property
    def _by_feature(self) -> Float[Array, "states features symbols"]:
        return self.probs.reshape(len(self.probs), -1, self.num_symbols)

    def constraints(self) -> dict[str, Constraint | None]:
        return {"probs": Simplex()}

    def fault(self, x: np.ndarray, inputs: Any) -> str | None:
        if (symbol := first_invalid(x, self.num_symbols - 1)) is None:
            return None
        return (
            f"the symbol {symbol:g}, but the alphabet is 0 to {self.num_symbols - 1} "
            "(`num_symbols` in `from_data` sets its size, and NaN marks a missing value)"
        )

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        return symbol_table(self._by_feature, x)

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Array:
        return count_symbols(x, weights, self.num_symbols).reshape(self.probs.shape)

    def update(self, statistics: Array, regulariser: Regulariser) -> Self:
        counts = jnp.where(self.probs > 0, statistics, 0) + pseudo_counts(self.probs, regulariser)
        return replace(self, probs=normalise_counts(counts, self.probs))

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        return super().log_prior(regulariser) + log_pseudo_likelihood(self.probs, regulariser)

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        """The expected number of the symbol, which suits ordered symbols."""
        return (self._by_feature * np.arange(self.num_symbols, dtype=self.probs.dtype)).sum(-1)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        return jax.random.categorical(key, safe_log(self._by_feature)[states])

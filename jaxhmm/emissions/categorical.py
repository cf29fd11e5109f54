"""Categorical emissions: symbols from an alphabet."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from ..constraints import Constraint, Simplex
from ..numerics import as_float, einsum, normalise_counts, pad_axis, safe_log
from ..parameters import replace
from ..rules import Rules
from ..strategy import complete
from .base import Emission, Inputs, Observations, Table
from .discrete import (
    first_invalid,
    is_count,
    log_pseudo_likelihood,
    open_probabilities,
    pseudo_counts,
)
from .independent import weighted_sums

_MOST_INFERRED = 2**20
# Up to this many symbols, a product with indicators is quicker than indexing.
_FEW = 32


class Categorical(Emission):
    """Symbols 0 to M - 1. In `from_data`, `num_symbols` sets M; by default the data does.

    Args:
        probs: `(K, M)`, or `(K, D, M)` for D independent symbols at each step.
    """

    probs: Float[Array, "states *features symbols"] = eqx.field(converter=as_float)

    handles_missing: ClassVar[bool] = True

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

    def _symbols(self, x: Observations) -> Int[Array, "features observations"]:
        """The symbols, with M for a missing one and M + 1 for one outside the alphabet."""
        if complete.value:
            return x.T.astype(jnp.int32)
        size = self.num_symbols
        others = jnp.where(jnp.isnan(x.T), size, size + 1)
        return jnp.where(is_count(x.T, size - 1), x.T.astype(jnp.int32), others)

    def log_density(self, x: Observations, inputs: Inputs = None) -> Table:
        def look_up(logs: Array, symbols: Array) -> Array:
            if self.num_symbols <= _FEW:
                # Half the cost of indexing. The least float stands in, as zero times -inf is NaN.
                least = jnp.finfo(logs.dtype).min
                seen = jax.nn.one_hot(symbols, logs.shape[1], dtype=logs.dtype, axis=0)
                found = einsum("km,mn->kn", jnp.maximum(logs, least / 2), seen).T
                return jnp.where(found < least / 4, -jnp.inf, found)
            return logs.T.at[symbols].get(mode="promise_in_bounds", wrap_negative_indices=False)

        logs = safe_log(self._by_feature).swapaxes(0, 1).astype(jnp.result_type(x, self.probs))
        logs = pad_axis(pad_axis(logs, self.num_symbols + 1, 2), self.num_symbols + 2, 2, -jnp.inf)
        symbols = self._symbols(x)
        add = lambda total, column: (total + look_up(*column), None)  # noqa: E731
        return jax.lax.scan(add, look_up(logs[0], symbols[0]), (logs[1:], symbols[1:]))[0]

    def statistics(self, x: Observations, weights: Table, inputs: Inputs = None) -> Array:
        def count(symbols: Array) -> Array:
            if self.num_symbols > _FEW:
                return jax.ops.segment_sum(weights, symbols, self.num_symbols).T
            seen = jax.nn.one_hot(symbols, self.num_symbols, dtype=weights.dtype, axis=0)
            return weighted_sums(weights, seen)[0]

        return jax.lax.map(count, self._symbols(x)).swapaxes(0, 1).reshape(self.probs.shape)

    def update(self, statistics: Array, rules: Rules) -> Self:
        counts = jnp.where(self.probs > 0, statistics, 0) + pseudo_counts(self.probs, rules)
        return replace(self, probs=normalise_counts(counts, self.probs))

    def log_prior(self, rules: Rules) -> Float[Array, ""]:
        return super().log_prior(rules) + log_pseudo_likelihood(self.probs, rules)

    def mean(self, inputs: Array | None = None) -> Float[Array, "states features"]:
        """The expected number of the symbol, which suits ordered symbols."""
        return (self._by_feature * np.arange(self.num_symbols, dtype=self.probs.dtype)).sum(-1)

    def sample(
        self, key: PRNGKeyArray, states: Int[Array, " observations"], inputs: Inputs = None
    ) -> Array:
        return jax.random.categorical(key, safe_log(self._by_feature)[states])

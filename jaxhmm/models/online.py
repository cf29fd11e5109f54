"""A filter for observations that arrive one at a time."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ..chain import online
from ..core import shell
from ..core.example import Example
from ..core.parameters import Parametrised
from ..kernels.trees import array_module, replace
from .hmm import HMM


class OnlineFilter(Parametrised):
    """The state of a causal filter, in constant memory. It can be the carry of a `lax.scan`.

    Args:
        model: Any `final` weights of its chain are ignored.
        lag: How many earlier steps to keep smoothing.
        num_inputs: The size of each step's `inputs`, if the model takes any.
    """

    model: HMM
    window: online.Window
    # The score as a sum and its rounding error, so that it stays right over millions of steps.
    total: Float[Array, " 2"]

    def __init__(self, model: HMM, lag: int = 0, num_inputs: int | None = None) -> None:
        dtype = jax.tree.leaves(model)[0].dtype
        self.model, self.total = model, jnp.zeros(2, dtype)
        self.window = online.open_window(model.chain, lag, dtype, num_inputs)

    def update(self, x: Any, inputs: Any = None) -> Self:
        """The filter after one more observation `(D,)`; NaN marks missing values."""
        expected = None if self.window.inputs is None else self.window.inputs.shape[1]
        if (None if inputs is None else np.size(inputs)) != expected:
            raise ValueError(
                f"The filter was made with num_inputs={expected}, but got `inputs` {inputs}."
            )
        xp = array_module((x, inputs))
        x, inputs = (None if v is None else xp.asarray(v).reshape(1, -1) for v in (x, inputs))
        return _update(
            self, shell.checked_example(self.model, Example(x, None, inputs), causal=True)
        )

    @property
    def probs(self) -> Float[Array, " states"]:
        """The probability of each state at the latest step."""
        return self.smoothed[-1]

    @property
    def smoothed(self) -> Float[Array, "window states"]:
        """The same for each of the latest `lag + 1` steps, oldest first; zero before the first."""
        return _look_back(self.model.chain, self.window)

    @property
    def score(self) -> Float[Array, ""]:
        """The log-likelihood of all observations so far."""
        return self.total[0]


_look_back = jax.jit(online.look_back)


@jax.jit
def _update(state: Any, example: Example) -> Any:
    example = jax.tree.map(lambda values: values.astype(state.total.dtype), example)
    table, _, inputs = state.model.chain_arguments(example)
    row = None if inputs is None else inputs[0]
    window, increment = online.advance(state.model.chain, state.window, table[0], row)
    previous, lost = state.total
    total = previous + (increment + lost)
    lost = jnp.where(jnp.isfinite(total), (increment + lost) - (total - previous), 0)
    return replace(state, window=window, total=jnp.stack([total, lost]))

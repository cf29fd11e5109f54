"""A chain whose transitions depend on the inputs."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import ArrayLike, Float, Int

from ..constraints import Constraint, Real, but_largest
from ..core.priors import Regulariser
from ..kernels.arithmetic import NEGLIGIBLE, einsum, normalise_counts, safe_divide, safe_log
from ..kernels.arrays import as_float, outer
from ..kernels.linalg import solve_normal
from ..kernels.transitions import Dense
from ..kernels.trees import array_module, replace
from .base import Chain, Dynamics, Inputs
from .counts import prior_counts
from .markov import MarkovChain

# While no logit moves by more than this, the curvature grows too little to spoil a Newton step.
_LONGEST_STEP = 0.75
# No allowed move gets a log-probability at the origin below this, lest it round to zero.
_LEAST_LOG = -70.0
# Larger standardised inputs could overflow in their eighth power.
_LARGE_INPUT = 1e3


class _Sums(NamedTuple):
    """The derivatives of the expected log-probability, and sums that bound the inputs' size."""

    first: Float[Array, " states"]
    gradient: Float[Array, "states states terms"]
    curvature: Float[Array, "states states terms terms"]
    powers: Float[Array, "3 inputs"]


class _Relative(Real):
    """Weights of which only the differences between a row's allowed moves matter."""

    def __init__(self, transition: Array) -> None:
        super().__init__()
        self.transition = transition

    def movable(self, value: Any, held: np.ndarray) -> Any:
        transition = array_module(self.transition).asarray(self.transition)
        # A held move can serve as the one that the others are measured from.
        anchored = (held & (transition > 0)[..., None]).any(-2, keepdims=True)
        others = but_largest(transition > 0, transition)[..., None]
        return (others | (anchored & (transition > 0)[..., None])) & ~held


class InputChain(Chain):
    """A chain whose next state is a multinomial logistic regression on that step's inputs.

    With `z = (inputs[t] - origin) / scale`, the move from i into j at step t has a probability
    proportional to `base.transition[i, j] * exp(weights[i, j] @ z)`.

    Args:
        base: The first state, the transitions when the inputs are at `origin`, and where a path
            may end. Its zeros hold at any inputs, and the prior applies to it.
        weights: `(K, K, U)`.
        origin: A number or `(U,)`, which training leaves fixed.
        scale: Likewise.
    """

    base: MarkovChain
    weights: Float[Array, "states states inputs"]
    origin: Float[Array, " #inputs"]
    scale: Float[Array, " #inputs"]

    def __init__(self, base: MarkovChain, weights: Any, origin: Any = 0, scale: Any = 1) -> None:
        self.base, self.weights, size = base, as_float(weights), base.num_states
        self.origin, self.scale = (as_float(v).astype(self.weights.dtype) for v in (origin, scale))
        shapes = self.weights.shape, self.origin.shape, self.scale.shape
        if shapes[0][:-1] != (size, size) or not set(shapes[1:]) <= {(), shapes[0][2:]}:
            raise ValueError(
                f"InputChain: expected `weights` of shape ({size}, {size}, U), and `origin` and "
                f"`scale` numbers or (U,), but got {shapes}."
            )

    @classmethod
    def from_markov(cls, chain: MarkovChain, inputs: Any) -> Self:
        """`chain`, ready to learn the effect of inputs like these: an array or a list of them."""
        parts = inputs if isinstance(inputs, list | tuple) and np.ndim(inputs[0]) else [inputs]
        arrays = [np.asarray(part, np.float64) for part in parts]
        rows = np.concatenate([v.reshape(-1, v.shape[-1] if v.ndim > 1 else 1) for v in arrays])
        rows = rows[np.isfinite(rows).all(1)]
        if rows.size == 0:
            raise ValueError("InputChain: `inputs` hold no finite rows.")
        weights = np.zeros((*chain.transition.shape, rows.shape[1]), chain.transition.dtype)
        return cls(chain, weights, rows.mean(0), np.where(np.ptp(rows, 0) > 0, rows.std(0), 1))

    @property
    def num_states(self) -> int:
        return self.base.num_states

    def constraints(self) -> dict[str, Constraint | None]:
        return {"weights": _Relative(self.base.transition), "origin": None, "scale": None}

    def _standardised(self, inputs: Any) -> Float[Array, "steps inputs"]:
        expected = self.weights.shape[-1]
        if inputs is None or np.shape(inputs)[1:] != (expected,):
            given = "none" if inputs is None else np.shape(inputs)
            raise ValueError(
                f"InputChain needs `inputs` of shape (T, {expected}), but got {given}."
            )
        return (as_float(inputs) - self.origin.reshape(1, -1)) / self.scale.reshape(1, -1)

    def _log_transitions(self, z: Array) -> Float[Array, "steps states states"]:
        logits = safe_log(self.base.transition)[None] + einsum("iju,tu->tij", self.weights, z)
        return jax.nn.log_softmax(logits, -1)

    def transitions(self, inputs: Inputs) -> Float[Array, "steps states states"]:
        """The matrix that leads into a step with each row of `inputs`."""
        return jnp.exp(self._log_transitions(self._standardised(inputs)))

    def dynamics(self, inputs: Inputs = None) -> Dynamics:
        log_probs = self._log_transitions(jnp.roll(self._standardised(inputs), -1, 0))
        log_final = None if self.base.final is None else safe_log(self.base.final)
        return Dynamics(safe_log(self.base.initial), Dense(log_probs, varying=True), log_final)

    def statistics(self, first: Array, counts: Array, inputs: Inputs) -> _Sums:
        used = counts.sum((1, 2))[:, None] > 0
        z = jnp.where(used, jnp.roll(self._standardised(inputs), -1, 0), 0)
        powers = (
            z**2,
            jnp.clip(jnp.abs(z), 1 / _LARGE_INPUT, _LARGE_INPUT) ** 8,
            (z**2 > _LARGE_INPUT**2).astype(z.dtype),
        )
        return _Sums(first, *self._derivatives(counts, z), jnp.stack(powers).sum(1))

    def _derivatives(self, counts: Array, z: Array) -> tuple[Array, Array]:
        """The gradient, and the bound 2 p (1 - p) on the curvature, which uncouples the moves."""
        probs, totals = jnp.exp(self._log_transitions(z)), counts.sum(-1, keepdims=True)
        terms = jnp.concatenate([z, jnp.ones_like(z[:, :1])], 1)
        others = jnp.maximum(1 - probs, 8 * jnp.finfo(probs.dtype).eps)
        squares = terms[:, :, None] * terms[:, None]
        return (
            einsum("tij,tu->iju", counts - totals * probs, terms),
            einsum("tij,tuv->ijuv", 2 * totals * probs * others, squares),
        )

    def update(self, statistics: _Sums, regulariser: Regulariser) -> Self:
        """A Newton step for each move, cut short so that the objective cannot fall."""
        first, gradient, curvature, (squares, eighths, large) = statistics
        extra_first, extra = prior_counts(
            self.base.initial, self.base.transition, regulariser.prior
        )
        pseudo = self._derivatives(extra[None], jnp.zeros_like(squares)[None])
        frozen = [regulariser.is_frozen("weights")] * len(squares) + [
            regulariser.is_frozen("base.transition")
        ]
        free = 1 - jnp.array([[frozen]], gradient.dtype)
        gradient, curvature = (gradient + pseudo[0]) * free, curvature + pseudo[1]
        curvature *= outer(free, free)
        sizes = jnp.diagonal(curvature, axis1=-2, axis2=-1)
        step = solve_normal(curvature, gradient[..., None, :], sizes)[..., 0, :]

        # A maximum does not add across sequences, but these norms do, and none is below it.
        largest = jnp.minimum(squares**0.5, jnp.where(large > 0, jnp.inf, eighths**0.125))
        reach = (jnp.abs(step[..., :-1]) * largest[None, None]).sum(-1) + jnp.abs(step[..., -1])
        step *= jnp.minimum(safe_divide(_LONGEST_STEP, reach), 1)[..., None]
        old = self.base.transition
        moves = (safe_log(old) + step[..., -1] > _LEAST_LOG) & (sizes.max(-1) > NEGLIGIBLE**2)
        step = jnp.where(moves[..., None] & ((old > 0).sum(-1) > 1)[:, None, None], step, 0)
        base = replace(
            self.base,
            initial=normalise_counts(first + extra_first, self.base.initial),
            transition=normalise_counts(old * jnp.exp(step[..., -1]), old),
        )
        return replace(self, base=base, weights=self.weights + step[..., :-1])

    def expected_log_probability(self, statistics: _Sums) -> Float[Array, ""]:
        raise ValueError(
            "EM cannot share an InputChain's parameters, freeze single entries of them or give "
            "them a prior by name. Use fit_gradient."
        )

    def rebase(self, statistics: _Sums, updated: Self) -> _Sums:
        """The step has used up the gradient. The curvature stays, and shortens later steps."""
        return statistics._replace(gradient=jnp.zeros_like(statistics.gradient))

    def log_prior(self, regulariser: Regulariser) -> Float[Array, ""]:
        return self.base.log_prior(regulariser)

    def reorder(self, order: Int[ArrayLike, " states"]) -> Self:
        order = jnp.asarray(order)
        return replace(self, base=self.base.reorder(order), weights=self.weights[order][:, order])

    def shortest_path(self) -> int:
        return self.base.shortest_path()

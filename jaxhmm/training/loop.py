"""The stopping rule, and the loop that iterates until it holds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from ..core.example import Example
from ..core.model import Model
from ..kernels.device import varying_like
from ..kernels.trees import array_module, choose, is_concrete
from .em import EMState, Totals, expect_all, maximise, rounding
from .objective import count_sites, sum_over

# The most iterations that are judged together.
_PATIENCE = 10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FitResult[M: Model]:
    """The outcome of training. It is a pytree, so a traced fit can return it.

    Attributes:
        model: The trained model.
        history: The objective at the start of each iteration: the weighted sum of the examples'
            scores, plus the log of the prior if there is one. From a traced fit it has `max_iter`
            entries, and repeats the last objective after the end.
        converged: Whether training stopped because the gain fell below `tol`.
        iterations: How many iterations ran.
        failed: Whether a traced fit stopped at an objective that was not finite, as for data that
            the model cannot produce. On the host that is an error instead.
    """

    model: M
    history: Any
    converged: Any
    iterations: Any = None
    failed: Any = False


def check_stopping(max_iter: int, tol: float | None) -> None:
    """Refuse a rule for stopping that makes no sense."""
    if max_iter < 0 or not (tol is None or not is_concrete(tol) or tol >= 0):
        raise ValueError(f"Expected max_iter >= 0 and tol >= 0 or None, not {max_iter} and {tol}.")


class Progress(NamedTuple):
    """A fit under way.

    Attributes:
        threshold: The gain in an iteration under which it stops; never, if negative.
        mark: The objective at its last clear gain, which was `since` iterations ago.
        history: The objectives, written round and round if there are more than fit.
    """

    state: EMState
    threshold: Any
    mark: Any
    since: Any
    converged: Any
    history: Any

    @classmethod
    def begin(cls, state: EMState, threshold: Any, room: int) -> Progress:
        """Before the first iteration, with `room` in the history."""
        dtype = state.objective.dtype
        threshold = array_module(threshold).asarray(threshold, dtype)
        highest = np.array(np.inf, dtype)
        return cls(state, threshold, highest, np.int32(0), np.False_, np.zeros(room, dtype))

    @property
    def failed(self) -> Any:
        """Whether the objective is not finite."""
        objective = self.state.objective
        return (self.state.iteration > 0) & ~array_module(objective).isfinite(objective)

    def is_running(self, limit: Any) -> Any:
        """Whether to go on, if there may be `limit` iterations in all."""
        return (self.state.iteration < limit) & ~self.converged & ~self.failed


def conclude(progress: Progress, totals: Totals, warm: PyTree) -> Progress:
    """Finish an iteration from its E-step, and apply the stopping rule.

    Where one iteration's threshold would be lost in rounding, several are judged together.
    """
    state, stands = maximise(dataclasses.replace(progress.state, warm=warm), totals)
    objective, since = lax.stop_gradient(state.objective), progress.since + 1
    allowed = since.astype(objective.dtype) * progress.threshold
    still = jnp.abs(objective - progress.mark) <= allowed + rounding(objective)
    still &= (progress.threshold >= 0) & jnp.isfinite(objective)
    converged = still & ((stands & (allowed >= rounding(objective))) | (since >= _PATIENCE))
    history = progress.history.at[progress.state.iteration % len(progress.history)].set(
        state.objective
    )
    mark = jnp.where(still, progress.mark, objective)
    return Progress(state, progress.threshold, mark, jnp.where(still, since, 0), converged, history)


def iterate(
    progress: Progress,
    e_step: Callable[[EMState], tuple],
    limit: Any,
    fixed: bool = False,
    callback: Callable[[EMState], Any] | None = None,
) -> Progress:
    """Run until the fit stops, or has had `limit` iterations.

    A `fixed` loop takes that many turns whatever happens, and can then be differentiated.
    """

    def step(progress: Progress) -> Progress:
        following = conclude(progress, *e_step(progress.state))
        if callback is not None:
            # Under `vmap` this also runs for fits that have stopped.
            jax.debug.callback(
                functools.partial(_report, callback), progress.is_running(limit), following.state
            )
        return following

    if not fixed:
        return lax.while_loop(lambda progress: progress.is_running(limit), step, progress)
    turn = jax.checkpoint(lambda now, _: (choose(now.is_running(limit), step(now), now), None))
    return lax.scan(turn, progress, length=limit)[0]


def _report(callback: Callable[[EMState], Any], running: Any, state: EMState) -> None:
    if running:
        callback(state)


def fit_batch[M: Model](
    state: EMState[M],
    batch: Example,
    max_iter: int,
    tol: Any,
    axis_name: Any,
    callback: Callable | None,
) -> FitResult[M]:
    """A whole fit on one batch."""
    threshold = -1 if tol is None else tol * sum_over(axis_name, count_sites(batch))
    progress = Progress.begin(state, threshold, max(max_iter, 1))
    if axis_name is None:  # Inside `shard_map`, each device then has a fit of its own.
        progress = varying_like(progress, (progress, batch))
    e_step = functools.partial(expect_all, batch=batch, axis_name=axis_name)
    end = iterate(progress, e_step, max_iter, tol is None, callback)
    count = end.state.iteration
    history = jnp.where(jnp.arange(max_iter) < count, end.history[:max_iter], end.state.objective)
    return FitResult(end.state.model, history, end.converged, count, end.failed)

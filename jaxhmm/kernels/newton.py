"""A safeguarded Newton step, for maximising where there is no closed form."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .arithmetic import safe_divide
from .arrays import as_diagonal, diagonal, outer
from .linalg import solve_normal

# A step changes a logarithm, or the score of a typical observation, by this at most.
_REACH = 1.0


class Derivatives(NamedTuple):
    """Weighted sums over observations, of 1 and of the log-density's derivatives in P parameters.

    Attributes:
        curvature: Minus the second derivatives.
        squares: The outer product of each observation's gradient with itself.
    """

    count: Float[Array, "*batch"]
    gradient: Float[Array, "*batch size"]
    curvature: Float[Array, "*batch size size"]
    squares: Float[Array, "*batch size size"]

    def usable_curvature(self) -> Array:
        """Where there is none, as for a Laplace location, the squares estimate its expectation."""
        own, squares = diagonal(self.curvature), diagonal(self.squares)
        return self.curvature + as_diagonal(jnp.where(jnp.abs(own) <= 1e-6 * squares, squares, 0))

    def after_step(self) -> Derivatives:
        """A Newton step uses up the gradient. The curvature stays, and shortens later steps."""
        return self._replace(gradient=jnp.zeros_like(self.gradient))

    def scatter(self) -> Array:
        """The covariance of one observation's gradient."""
        mean = safe_divide(self.gradient, self.count[..., None])
        return safe_divide(self.squares, self.count[..., None, None]) - outer(mean, mean)


def newton_step(
    gradient: Array, curvature: Array, scatter: Array, movable: Any, has_units: Any
) -> Array:
    """A step uphill in the `movable` coordinates, on the last axis.

    Far from the maximum each coordinate's curvature is raised, to keep its step within reach. For
    one that `has_units`, reach is measured by its `scatter`, the variance of its gradient.
    """
    spread = jnp.sqrt(jnp.maximum(scatter, jnp.finfo(scatter.dtype).tiny))
    scale, gradient = jnp.where(has_units, spread, 1) / _REACH, jnp.where(movable, gradient, 0)
    curvature = jnp.where(movable[..., :, None] & movable[..., None, :], curvature, 0)
    curvature += as_diagonal(
        jnp.where(diagonal(curvature) < 0, -1, 1).astype(scale.dtype) * jnp.abs(gradient) * scale
    )
    step = solve_normal(curvature, gradient[..., None, :], jnp.abs(diagonal(curvature)))[..., 0, :]
    step = jnp.where(movable, step, 0)
    return step / jnp.maximum((jnp.abs(step) * scale).max(-1, keepdims=True), 1)

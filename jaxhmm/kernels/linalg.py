"""Linear algebra on batches of small matrices.

On a CPU none of it hands LAPACK a batch. That is split over XLA's own threads, and when every one
of them is waiting for such a split, as two at once can on two cores, the process hangs.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from .arithmetic import einsum, safe_divide
from .arrays import as_diagonal, diagonal, outer
from .device import on_cpu

type Matrices = Float[Array, "*batch size size"]


def _eliminate(matrices: Matrices) -> tuple[Array, Matrices, Array]:
    """Gaussian elimination on symmetric matrices: L, its inverse, and the D of L D Lᵀ."""
    index = jnp.arange(matrices.shape[-1])

    def step(state: tuple[Array, Array], column: Array) -> tuple[tuple[Array, Array], tuple]:
        row, inverse_row = (lax.dynamic_index_in_dim(part, column, -2) for part in state)
        pivot = lax.dynamic_index_in_dim(row, column, -1)
        multiples = jnp.where(index > column, row / pivot, 0).swapaxes(-1, -2)
        state = state[0] - multiples * row, state[1] - multiples * inverse_row
        return state, (jnp.where(index == column, 1, multiples[..., 0]), pivot[..., 0, 0])

    identity = as_diagonal(jnp.ones_like(diagonal(matrices)))
    symmetric = (matrices + matrices.swapaxes(-1, -2)) / 2
    (_, inverse), (columns, pivots) = lax.scan(step, (symmetric, identity), index)
    return jnp.moveaxis(columns, 0, -1), inverse, jnp.moveaxis(pivots, 0, -1)


def cholesky(covariances: Matrices) -> Matrices:
    """The lower Cholesky factors."""
    if not on_cpu():
        return jnp.linalg.cholesky(covariances)
    lower, _, pivots = _eliminate(covariances)
    return lower * jnp.sqrt(pivots)[..., None, :]


def whiten(covariances: Matrices) -> tuple[Matrices, Float[Array, "*batch"]]:
    """The inverse Cholesky factors and the log-determinants."""
    if not on_cpu():
        factors = cholesky(covariances)
        identity = as_diagonal(jnp.ones_like(diagonal(factors)))
        inverses = lax.linalg.triangular_solve(factors, identity, left_side=True, lower=True)
        return inverses, 2 * jnp.log(diagonal(factors)).sum(-1)
    _, inverse, pivots = _eliminate(covariances)
    return inverse / jnp.sqrt(pivots)[..., None], jnp.log(pivots).sum(-1)


def eigh(matrices: Matrices) -> tuple[Array, Matrices]:
    """Eigenvalues, ascending, and eigenvectors of symmetric matrices. It has no gradient."""
    if not on_cpu():
        return jnp.linalg.eigh(lax.stop_gradient(matrices))
    one = jax.custom_batching.sequential_vmap(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
    return jnp.vectorize(one, signature="(n,n)->(n),(n,n)")(lax.stop_gradient(matrices))


def inverse(covariances: Matrices) -> Matrices:
    """The inverses of positive definite matrices."""
    whiteners, _ = whiten(covariances)
    return einsum("...ji,...jl->...il", whiteners, whiteners)


def lower_triangular(factors: Float[Array, "*batch size rank"]) -> Float[Array, "*batch size rank"]:
    """Factors with the same `factors @ factors.T` and zeros above the diagonal, by reflections."""
    for row in range(factors.shape[-1] - 1):
        rest, first = factors[..., row:], factors[..., row, row:]
        length = jnp.sqrt((first**2).sum(-1))
        normal = jnp.asarray(first).at[..., 0].add(jnp.where(first[..., 0] < 0, -length, length))
        along = safe_divide(
            einsum("...dr,...r->...d", rest, normal), (normal**2).sum(-1, keepdims=True)
        )
        rest -= 2 * outer(along, normal)
        # With this sign, factors that are triangular already stay as they are.
        factors = jnp.concatenate([factors[..., :row], -rest[..., :1], rest[..., 1:]], -1)
    return jnp.tril(factors)


def principal_axes(covariance: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """On the host: the variances along the axes, ascending, and the matrix that whitens rows."""
    variances, axes = np.linalg.eigh(covariance)
    return variances, axes / np.sqrt(np.maximum(variances, 0) + ridge)


@jax.custom_jvp
def solve_normal(
    gram: Float[Array, "*batch inputs inputs"],
    cross: Float[Array, "*batch outputs inputs"],
    sizes: Float[Array, "*batch inputs"],
) -> Float[Array, "*batch outputs inputs"]:
    """`cross @ inverse(gram)`, with short steps along the directions that rounding hides.

    `sizes` are the sums of squares from which the diagonal of `gram` was worked out. Raising
    eigenvalues only adds curvature, so a step that was sure to help still is. Negative ones
    count by their size, so that it leads uphill.
    """
    scales = jnp.sqrt(jnp.where(sizes > 0, sizes, 1))
    values, vectors = eigh(gram / scales[..., None] / scales[..., None, :])
    values = jnp.maximum(jnp.abs(values), 16 * gram.shape[-1] * jnp.finfo(gram.dtype).eps)
    vectors /= scales[..., None]
    along = einsum("...du,...uj->...dj", cross, vectors) / values[..., None, :]
    return einsum("...dj,...uj->...du", along, vectors)


@solve_normal.defjvp
def _solve_normal_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (gram, _, sizes), solution = primals, solve_normal(*primals)
    change = tangents[1] - einsum("...du,...uv->...dv", solution, tangents[0])
    identity = as_diagonal(jnp.ones_like(sizes))
    return solution, einsum("...du,...uv->...dv", change, solve_normal(gram, identity, sizes))

"""Linear algebra on batches of small matrices.

None of it hands LAPACK a batch. On a CPU that is split over XLA's own threads, and when every one
of them is waiting for such a split, as two at once can on two cores, the process hangs.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from .numerics import einsum
from .strategy import on_cpu

type Matrices = Float[Array, "*batch size size"]


def _eliminate(matrices: Matrices) -> tuple[Array, Matrices, Array]:
    """Gaussian elimination on symmetric matrices: L, its inverse, and the D of L D Lᵀ."""
    index = jnp.arange(matrices.shape[-1])

    def step(state: tuple[Array, Array], column: Array) -> tuple[tuple[Array, Array], tuple]:
        row, inverse_row = (lax.dynamic_index_in_dim(part, column, -2) for part in state)
        pivot = lax.dynamic_index_in_dim(row, column, -1)
        multiples = jnp.where(index > column, row / pivot, 0).swapaxes(-1, -2)
        state = state[0] - multiples * row, state[1] - multiples * inverse_row
        return state, (multiples[..., 0] + (index == column), pivot[..., 0, 0])

    identity = jnp.broadcast_to(jnp.eye(len(index), dtype=matrices.dtype), matrices.shape)
    symmetric = (matrices + matrices.swapaxes(-1, -2)) / 2
    (_, inverse), (columns, pivots) = lax.scan(step, (symmetric, identity), index)
    return jnp.moveaxis(columns, 0, -1), inverse, jnp.moveaxis(pivots, 0, -1)


def cholesky(covariances: Matrices) -> Matrices:
    """The lower Cholesky factors."""
    lower, _, pivots = _eliminate(covariances)
    return lower * jnp.sqrt(pivots)[..., None, :]


def whiten(covariances: Matrices) -> tuple[Matrices, Float[Array, "*batch"]]:
    """The inverse Cholesky factors and the log-determinants."""
    _, inverse, pivots = _eliminate(covariances)
    return inverse / jnp.sqrt(pivots)[..., None], jnp.log(pivots).sum(-1)


def eigh(matrices: Matrices) -> tuple[Array, Matrices]:
    """Eigenvalues, ascending, and eigenvectors of symmetric matrices. It has no gradient."""
    if not on_cpu():
        return jnp.linalg.eigh(matrices)
    one = jax.custom_batching.sequential_vmap(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
    return jnp.vectorize(one, signature="(n,n)->(n),(n,n)")(lax.stop_gradient(matrices))


def solve_normal(
    gram: Float[Array, "*batch inputs inputs"],
    cross: Float[Array, "*batch outputs inputs"],
    sizes: Float[Array, "*batch inputs"],
) -> Float[Array, "*batch outputs inputs"]:
    """`cross @ inverse(gram)`, with short steps along the directions that rounding hides.

    `sizes` are the sums of squares from which the diagonal of `gram` was worked out. Raising
    eigenvalues only adds curvature, so a step that was sure to help still is.
    """
    scales = jnp.sqrt(jnp.where(sizes > 0, sizes, 1))
    values, vectors = eigh(gram / scales[..., None] / scales[..., None, :])
    values = jnp.maximum(values, 16 * gram.shape[-1] * jnp.finfo(gram.dtype).eps)
    vectors /= scales[..., None]
    along = einsum("...du,...uj->...dj", cross, vectors) / values[..., None, :]
    return einsum("...dj,...uj->...du", along, vectors)

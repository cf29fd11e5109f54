"""Normal equations that may be singular, or close to it in float32."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from .numerics import einsum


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
    values, vectors = jnp.linalg.eigh(gram / scales[..., None] / scales[..., None, :])
    values = jnp.maximum(values, 16 * gram.shape[-1] * jnp.finfo(gram.dtype).eps)
    vectors /= scales[..., None]
    along = einsum("...du,...uj->...dj", cross, vectors) / values[..., None, :]
    return einsum("...dj,...uj->...du", along, vectors)

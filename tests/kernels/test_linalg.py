import re

import jax
import numpy as np
from numpy.testing import assert_allclose

from jaxhmm.kernels.linalg import cholesky, eigh, whiten

ROOTS = np.random.default_rng(0).normal(size=(2, 3, 5, 8)) * np.geomspace(1e-3, 1e3, 5)[:, None]
COVARIANCES = ROOTS @ ROOTS.swapaxes(-1, -2)


@jax.jit
@jax.vmap
def factorise(matrices):
    return cholesky(matrices), whiten(matrices), eigh(matrices)[0]


def test_factors_match_numpy_at_any_scale():
    factors, (whiteners, log_determinants), values = factorise(COVARIANCES)
    assert_allclose(factors, np.linalg.cholesky(COVARIANCES), rtol=1e-3)
    assert_allclose(whiteners @ np.linalg.cholesky(COVARIANCES), np.eye(5) + 0 * factors, atol=1e-4)
    assert_allclose(log_determinants, np.linalg.slogdet(COVARIANCES)[1], atol=1e-4)
    assert_allclose(values[..., -1], np.linalg.eigvalsh(COVARIANCES)[..., -1], rtol=1e-5)


def test_lapack_is_never_given_a_batch():
    text = jax.export.export(factorise, platforms=["cpu"])(COVARIANCES).mlir_module()
    assert (
        set(re.findall(r'@lapack.*num_batch_dims = "(\d+)"', text)) == {"0"}
        or jax.default_backend() != "cpu"
    )

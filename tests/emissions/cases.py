"""Three states of every family, each with its density written independently in SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import special, stats

import jaxhmm as jh

MEANS = np.array([[0.0, 1.0, -2.0], [3.0, -1.0, 0.5], [-4.0, 2.0, 2.0]])
VARIANCES = np.array([[1.0, 0.5, 2.0], [0.3, 1.5, 1.0], [2.0, 0.4, 0.7]])
CORRELATION = np.array([[1.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 1.0]])
MATRICES = CORRELATION * np.sqrt(VARIANCES[:, :, None] * VARIANCES[:, None, :])
DIAGONALS = VARIANCES[:, :, None] * np.eye(3)
LOADINGS = np.random.default_rng(0).normal(size=(3, 3, 2))
# For each covariance type: the argument, and the matrices that it stands for.
SPREADS = {
    "diag": (VARIANCES, DIAGONALS),
    "full": (MATRICES, MATRICES),
    "spherical": (VARIANCES[:, 0], VARIANCES[:, :1, None] * np.eye(3)),
    "tied": (MATRICES[0], [MATRICES[0]] * 3),
    "tied-diag": (VARIANCES[0], [DIAGONALS[0]] * 3),
    "low-rank": (np.dstack([VARIANCES, LOADINGS]), DIAGONALS + LOADINGS @ LOADINGS.swapaxes(1, 2)),
}
SHARES = np.array([[0.5, 0.3, 0.2, 0.0], [0.1, 0.2, 0.3, 0.4], [0.25, 0.05, 0.1, 0.6]])
RATES = np.array([[0.5, 4.0, 30.0], [3.0, 0.0, 12.0], [9.0, 1.5, 2.0]])
WEIGHTS = np.array([[0.3, 0.7], [0.5, 0.5], [0.8, 0.2]])
SLOPES = np.arange(18.0).reshape(3, 3, 2) % 5 - 2


def compiled(function):
    """`jit` with little optimisation: these tests spend their time compiling, not running."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


class Case(NamedTuple):
    """`reference(k, x, inputs)` is state k's log-density of one frame, in which NaN is missing."""

    emission: jh.Emission
    reference: Callable
    options: dict
    outside: float | None = None


def joint(distribution, centre, matrix, x, **options):
    kept = ~np.isnan(x)
    if not kept.any():
        return 0.0
    return distribution(centre[kept], matrix[kept][:, kept], **options).logpdf(x[kept])


def normal(centre, matrix, x):
    return joint(stats.multivariate_normal, centre, matrix, x)


def independent(logpdf):
    return lambda k, x, _: np.where(np.isnan(x), 0, logpdf(k, np.nan_to_num(x))).sum()


def gaussian(kind):
    given, matrices = SPREADS[kind]
    reference = lambda k, x, _: normal(MEANS[k], matrices[k], x)  # noqa: E731
    return Case(jh.Gaussian(MEANS, given, kind), reference, {"covariance_type": kind})


def student(kind):
    (given, matrices), dof = SPREADS[kind], [3.0, 4.0, 6.0]

    def reference(k, x, _):
        return joint(stats.multivariate_t, MEANS[k], matrices[k], x, df=dof[k])

    return Case(jh.StudentT(MEANS, given, dof, kind), reference, {"covariance_type": kind})


def regression(kind):
    given, matrices = SPREADS[kind]
    reference = lambda k, x, u: normal(SLOPES[k] @ u + MEANS[k], matrices[k], x)  # noqa: E731
    return Case(jh.Regression(SLOPES, MEANS, given, kind), reference, {"covariance_type": kind})


def gaussian_mixture():
    means, variances = np.stack([MEANS, MEANS + 5], 1), np.stack([VARIANCES, VARIANCES[::-1]], 1)

    def reference(k, x, _):
        logs = [normal(m, np.diag(v), x) for m, v in zip(means[k], variances[k], strict=True)]
        return special.logsumexp(logs, b=WEIGHTS[k])

    return Case(jh.GaussianMixture(WEIGHTS, means, variances), reference, {})


def categorical(probs):
    table = probs.reshape(3, -1, probs.shape[-1])
    with np.errstate(divide="ignore"):
        logs = np.log(table)
    reference = independent(lambda k, x: logs[k, np.arange(len(x)), x.astype(int)])
    return Case(jh.Categorical(probs), reference, {}, outside=probs.shape[-1])


def poisson(rates):
    reference = independent(lambda k, x: stats.poisson.logpmf(x, rates[k]))
    return Case(jh.Poisson(rates), reference, {}, outside=-1)


def bernoulli():
    probs = np.array([[0.1, 0.5, 1.0], [0.8, 0.0, 0.3], [0.4, 0.9, 0.6]])
    reference = independent(lambda k, x: stats.bernoulli.logpmf(x, probs[k]))
    return Case(jh.Bernoulli(probs), reference, {}, outside=2)


def multinomial(trials):
    def reference(k, x, _):
        kept = ~np.isnan(x)
        counts = [*x[kept], trials - x[kept].sum()]
        probs = [*SHARES[k, kept], SHARES[k, ~kept].sum()]
        terms = special.xlogy(counts, probs) - special.gammaln(np.add(counts, 1))
        exact = special.gammaln(trials + 1) + terms.sum()
        return stats.multinomial.logpmf(x, trials, SHARES[k]) if kept.all() else exact

    return Case(jh.Multinomial(SHARES, trials), reference, {}, outside=0.5)


def gamma(shapes):
    reference = independent(lambda k, x: stats.gamma.logpdf(x, shapes[k], 0, 1 / VARIANCES[k]))
    return Case(jh.Gamma(shapes, VARIANCES), reference, {}, outside=0)


def von_mises(concentrations):
    reference = independent(lambda k, x: stats.vonmises.logpdf(x, concentrations[k], MEANS[k] / 2))
    return Case(jh.VonMises(MEANS / 2, concentrations), reference, {})


def mixture_of_products():
    rates = np.array([1.0, 9.0, 3.0, 20.0, 0.5, 6.0])
    means = np.array([-3.0, 3.0, 0.0, 6.0, 2.0, -5.0])
    product = jh.Product([jh.Gaussian(means, np.ones(6)), jh.Poisson(rates)])

    def reference(k, x, _):
        own = slice(2 * k, 2 * k + 2)
        logs = [stats.norm.logpdf(x[0], means[own]), stats.poisson.logpmf(x[1], rates[own])]
        return special.logsumexp(np.nansum(logs, 0), b=WEIGHTS[k])

    options = {"component": jh.Product, "parts": [(jh.Gaussian, 1), (jh.Poisson, 1)]}
    return Case(jh.Mixture(WEIGHTS, product), reference, options, outside=2.5)


CASES = {
    **{f"gaussian-{kind}": lambda kind=kind: gaussian(kind) for kind in SPREADS},
    "gaussian-mixture": gaussian_mixture,
    "categorical": lambda: categorical(np.stack([SHARES, SHARES[::-1, ::-1]], 1)),
    "poisson": lambda: poisson(RATES),
    "bernoulli": bernoulli,
    "multinomial": lambda: multinomial(12),
    "gamma": lambda: gamma(RATES + 0.6),
    "von-mises": lambda: von_mises(RATES + np.array([[0.3], [2.0], [0.0]])),
    "student-diag": lambda: student("diag"),
    "student-tied-diag": lambda: student("tied-diag"),
    "student-full": lambda: student("full"),
    "regression-diag": lambda: regression("diag"),
    "regression-tied": lambda: regression("tied"),
    "mixture-of-products": mixture_of_products,
}

"""dynamax's quickest documented way to do each job."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from dynamax import hidden_markov_model as hmms

from ..timing import ITERATIONS

COMPILES = True


def build(family: str, given: dict[str, Any]) -> tuple[Any, Any, Any]:
    """dynamax's model, parameters and properties."""
    states, means, spreads = len(given["initial"]), given.get("means"), given.get("covariances")
    match family, given.get("covariance_type"):
        case "Categorical", _:
            twin = hmms.CategoricalHMM(states, 1, given["probs"].shape[1])
            values = {"probs": given["probs"][:, None]}
        case "Poisson", _:
            twin = hmms.PoissonHMM(states, given["rates"].shape[1])
            values = {"rates": given["rates"]}
        case "Bernoulli", _:
            twin = hmms.BernoulliHMM(states, given["probs"].shape[1])
            values = {"probs": given["probs"]}
        case "Multinomial", _:
            twin = hmms.MultinomialHMM(states, 1, given["probs"].shape[1], given["trials"])
            values = {"probs": given["probs"][:, None]}
        case "GaussianMixture", "diag":
            twin = hmms.DiagonalGaussianMixtureHMM(*means.shape)
            values = {"weights": given["weights"], "means": means, "scale_diags": spreads**0.5}
        case "Gaussian", "tied":
            twin = hmms.SharedCovarianceGaussianHMM(*means.shape)
            values = {"means": means, "covariance": spreads}
        case "Gaussian", "full":
            twin, values = hmms.GaussianHMM(*means.shape), {"means": means, "covariances": spreads}
        case "Gaussian", "diag":
            twin = hmms.DiagonalGaussianHMM(*means.shape)
            values = {"means": means, "scale_diags": spreads**0.5}
        case unknown:
            raise ValueError(f"dynamax has no counterpart of {unknown}.")
    values = {f"emission_{name}": value for name, value in values.items()}
    values |= {"initial_probs": given["initial"], "transition_matrix": given["transition"]}
    return twin, *twin.initialize(jax.random.key(0), **jax.device_put(values))


def jobs(family: str, given: dict[str, Any], data: Any) -> dict[str, Callable[[], Any]]:
    """Each job jitted and vmapped, on data that is already on the device."""
    twin, params, properties = build(family, given)
    x = jnp.asarray(data, int if family == "Categorical" else None)
    x = x[:, :, None] if family == "Multinomial" else x
    state = twin.initialize_m_step_state(params, properties)

    def step(params: Any, x: jax.Array) -> tuple[Any, jax.Array]:
        statistics, scores = jax.vmap(functools.partial(twin.e_step, params))(x)
        return twin.m_step(params, properties, statistics, state)[0], scores.sum()

    def each(function: Callable) -> Callable:
        return jax.vmap(function, (None, 0))

    def total(params: Any, x: jax.Array) -> jax.Array:
        return each(twin.marginal_log_prob)(params, x).sum()

    def jitted(function: Callable, *args: Any) -> Callable[[], Any]:
        return functools.partial(jax.jit(function), *args)

    em, four = jitted(step, params, x), jax.tree.map(lambda leaf: jnp.stack([leaf] * 4), params)
    return {
        "em": lambda: [jax.block_until_ready(em())[1]],
        "score": jitted(total, params, x),
        "decode": jitted(each(twin.most_likely_states), params, x),
        "posterior": jitted(each(lambda *args: twin.smoother(*args).smoothed_probs), params, x),
        "score_all": jitted(jax.vmap(each(twin.marginal_log_prob), (0, None)), four, x),
        "grad": jitted(lambda *args: jax.tree.leaves(jax.grad(total)(*args)), params, x),
        "sample": jitted(lambda params: twin.sample(params, jax.random.key(0), 200_000), params),
        "fit": lambda: twin.fit_em(params, properties, x, num_iters=ITERATIONS, verbose=False)[1],
    }

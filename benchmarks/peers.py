"""Each library's quickest documented way to do the same four jobs from the same parameters.

A library is a function of a model and data. It gives `{job: call}`, leaving out what it cannot do.
"em" gives the log-likelihood before each of the iterations it ran, "score" the total, "decode"
the paths and "posterior" the state probabilities.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxhmm as jh
from jaxhmm.adapters.hmmlearn import to_hmmlearn

Jobs = dict[str, Callable[[], Any]]

ITERATIONS = 10


def ours(model: jh.HMM, data: Any) -> Jobs:
    """The data set functions on NumPy arrays, so checking, padding and copying are all timed."""
    return {
        "em": lambda: jh.fit(model, data, max_iter=ITERATIONS, tol=None).history,
        "score": lambda: jh.score(model, data).sum(dtype=float),
        "decode": lambda: jh.decode(model, data),
        "posterior": lambda: jh.posterior(model, data),
    }


def hmmlearn(model: jh.HMM, data: Any, implementation: str) -> Jobs:
    """hmmlearn, on data already joined and in its own type."""
    x, lengths = np.concatenate(data, dtype=float), [len(row) for row in data]
    x = x.astype(int) if isinstance(model.emission, jh.Categorical | jh.Poisson) else x
    # Enough iterations to spread its start-up cost, where that matters.
    iterations = ITERATIONS if len(x) * model.chain.num_states < 100_000 else 2
    twin = to_hmmlearn(model).set_params(implementation=implementation, init_params="")

    def em() -> np.ndarray:
        fresh = copy.deepcopy(twin)
        fresh.n_iter = fresh.monitor_.n_iter = iterations
        fresh.tol = fresh.monitor_.tol = -np.inf
        return np.array(fresh.fit(x, lengths).monitor_.history)

    return {
        "em": em,
        "score": lambda: twin.score(x, lengths),
        "decode": lambda: [twin.predict(x, lengths)],
        "posterior": lambda: [twin.predict_proba(x, lengths)],
    }


def dynamax_model(model: jh.HMM) -> tuple[Any, Any, Any]:
    """dynamax's model, parameters and properties."""
    from dynamax import hidden_markov_model as hmms

    emission, states = model.emission, model.chain.num_states
    if isinstance(emission, jh.Categorical):
        twin = hmms.CategoricalHMM(states, 1, emission.probs.shape[1])
        values = {"emission_probs": emission.probs[:, None]}
    elif isinstance(emission, jh.Poisson):
        twin, values = (
            hmms.PoissonHMM(states, emission.num_features),
            {"emission_rates": emission.rates},
        )
    elif isinstance(emission, jh.Bernoulli):
        twin = hmms.BernoulliHMM(states, emission.num_features)
        values = {"emission_probs": emission.probs}
    elif isinstance(emission, jh.Multinomial):
        twin = hmms.MultinomialHMM(states, 1, emission.num_features, emission.trials)
        values = {"emission_probs": emission.probs[:, None]}
    elif isinstance(emission, jh.GaussianMixture):
        twin = hmms.DiagonalGaussianMixtureHMM(states, *emission.means.shape[1:])
        values = {
            "emission_weights": emission.weights,
            "emission_means": emission.means,
            "emission_scale_diags": emission.covariances**0.5,
        }
    elif emission.covariance_type == "tied":
        twin = hmms.SharedCovarianceGaussianHMM(states, emission.num_features)
        values = {"emission_means": emission.means, "emission_covariance": emission.covariances}
    elif emission.covariance_type == "full":
        twin = hmms.GaussianHMM(states, emission.num_features)
        values = {"emission_means": emission.means, "emission_covariances": emission.covariances}
    else:
        twin = hmms.DiagonalGaussianHMM(states, emission.num_features)
        values = {
            "emission_means": emission.means,
            "emission_scale_diags": emission.covariances**0.5,
        }
    chain = {"initial_probs": model.chain.initial, "transition_matrix": model.chain.transition}
    return twin, *twin.initialize(jax.random.key(0), **chain, **values)


def dynamax(model: jh.HMM, data: Any) -> Jobs:
    """dynamax, jitted and vmapped, on data already on the device. It needs equal lengths."""
    if isinstance(data, list):
        return {}
    twin, params, properties = dynamax_model(model)
    x = jnp.asarray(data, int if isinstance(model.emission, jh.Categorical) else None)
    x = x[:, :, None] if isinstance(model.emission, jh.Multinomial) else x
    state = twin.initialize_m_step_state(params, properties)

    @jax.jit
    def step(params: Any, x: jax.Array) -> tuple[Any, jax.Array]:
        statistics, scores = jax.vmap(functools.partial(twin.e_step, params))(x)
        return twin.m_step(params, properties, statistics, state)[0], scores.sum()

    def each(function: Callable, finish: Callable = lambda results: results) -> Callable:
        batched = jax.jit(lambda params, x: finish(jax.vmap(function, (None, 0))(params, x)))
        return lambda: batched(params, x)

    return {
        "em": lambda: [jax.block_until_ready(step(params, x))[1]],
        "score": each(twin.marginal_log_prob, jnp.sum),
        "decode": each(twin.most_likely_states),
        "posterior": each(lambda params, x: twin.smoother(params, x).smoothed_probs),
    }


def pomegranate(model: jh.HMM, data: Any) -> Jobs:
    """pomegranate on batches of Gaussians. Its Python loop over steps rules out long sequences."""
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.hmm import DenseHMM

    if (
        isinstance(data, list)
        or data.shape[1] > 5000
        or not isinstance(model.emission, jh.Gaussian)
    ):
        return {}
    x, (initial, transition, means, covariances) = (
        torch.tensor(data),
        (torch.tensor(np.array(v)) for v in jax.tree.leaves(model)),
    )

    def build() -> DenseHMM:
        kind = model.emission.covariance_type
        states = [
            Normal(m.clone(), c.clone(), kind) for m, c in zip(means, covariances, strict=True)
        ]
        return DenseHMM(states, transition, initial, torch.ones_like(initial), check_data=False)

    def em() -> list:
        fresh = build()
        total = fresh.summarize(x).sum()
        fresh.from_summaries()
        return [total]

    twin = build()
    return {
        "em": em,
        "score": lambda: twin.log_probability(x).sum(),
        "decode": lambda: twin.viterbi(x),
        "posterior": lambda: twin.predict_proba(x),
    }


PEERS = {
    "hmmlearn log": functools.partial(hmmlearn, implementation="log"),
    "hmmlearn scaling": functools.partial(hmmlearn, implementation="scaling"),
    "dynamax": dynamax,
    "pomegranate": pomegranate,
}

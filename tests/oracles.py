"""Independent answers: every path enumerated in NumPy, SciPy's densities, hmmlearn in log mode."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxhmm as jh


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, np.float64))


def all_paths(initial, transition, final, steps):
    """Every path that has some probability, and the log of it."""
    paths = np.array(list(itertools.product(range(len(initial)), repeat=steps)))
    logs = log(initial)[paths[:, 0]] + log(transition)[paths[:, :-1], paths[:, 1:]].sum(1)
    if final is not None:
        logs = logs + log(final)[paths[:, -1]]
    return paths[logs > -np.inf], logs[logs > -np.inf]


def paths_of(chain, steps):
    return all_paths(chain.initial, chain.transition, chain.final, steps)


def enumerate_chain(chain, log_emissions):
    """The log-likelihood, the marginals, the pairwise marginals, the best score and path."""
    steps, states = log_emissions.shape
    paths, logs = paths_of(chain, steps)
    logs = logs + np.asarray(log_emissions, np.float64)[np.arange(steps), paths].sum(1)
    weights, visits = np.exp(logs - logsumexp(logs)), np.eye(states)[paths]
    marginals = np.einsum("p,ptk->tk", weights, visits)
    pairs = np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:])
    return logsumexp(logs), marginals, pairs, logs.max(), paths[logs.argmax()]


def forward_backward(chain, log_emissions):
    """The log-likelihood, the marginals and the expected moves, by the textbook's recursions."""
    moves, alphas = log(chain.transition), [log(chain.initial) + log_emissions[0]]
    betas = [np.zeros(len(moves)) if chain.final is None else log(chain.final)]
    for ahead, behind in zip(log_emissions[1:], log_emissions[:0:-1], strict=True):
        alphas.append(np.logaddexp.reduce(alphas[-1][:, None] + moves, 0) + ahead)
        betas.insert(0, np.logaddexp.reduce(moves + behind + betas[0], 1))
    alphas, betas, total = np.array(alphas), np.array(betas), logsumexp(alphas[0] + betas[0])
    pairs = alphas[:-1, :, None] + moves + (log_emissions + betas)[1:, None]
    return total, np.exp(alphas + betas - total), np.exp(pairs - total).sum(0)


def _choices(options):
    """Every way to pick one path for each line: the states by line, and the summed logs."""
    picks = np.array(list(itertools.product(*(range(len(logs)) for _, logs in options))))
    states = np.stack([paths[pick] for (paths, _), pick in zip(options, picks.T, strict=True)], 1)
    return states, sum(logs[pick] for (_, logs), pick in zip(options, picks.T, strict=True))


def _embedded_alignments(model, height, width):
    lines, length = (width, height) if model.super_axis else (height, width)
    inner = [paths_of(chain, length) for chain in jh.unstack(model.inner)]
    states, logs = [], []
    for supers, outer_log in zip(*paths_of(model.outer, lines), strict=True):
        inners, inner_logs = _choices([inner[state] for state in supers])
        states.append(np.stack(np.broadcast_arrays(supers[:, None], inners), -1))
        logs.append(outer_log + inner_logs)
    states = np.concatenate(states)
    return states.swapaxes(1, 2)[..., ::-1] if model.super_axis else states, np.concatenate(logs)


def alignments(model, sites):
    """Every assignment of states to the sites, `(A, *sites, axes)`, and its log-probability."""
    if isinstance(model, jh.HMM):
        paths, logs = paths_of(model.chain, *sites)
        return paths[..., None], logs
    height, width = sites
    if isinstance(model, jh.EmbeddedHMM):
        return _embedded_alignments(model, height, width)
    extended = isinstance(model, jh.ExtendedLatticeHMM)
    down, down_logs = _choices([paths_of(model.vertical, height)] * (width if extended else 1))
    across, across_logs = _choices(
        [paths_of(model.horizontal, width)] * (height if extended else 1)
    )
    both = np.broadcast_arrays(down.swapaxes(1, 2)[:, None], across[None])
    return np.stack(both, -1).reshape(-1, height, width, 2), np.add.outer(
        down_logs, across_logs
    ).ravel()


def emission_numbers(model, states):
    """The lattice's cells, counted in row-major order."""
    exists = np.ones(model.state_shape, bool)
    if isinstance(model, jh.EmbeddedHMM):
        exists = np.arange(max(model.counts)) < np.array(model.counts)[:, None]
        exists = exists.T if model.super_axis else exists
    return (np.cumsum(exists).reshape(exists.shape) - 1)[*np.moveaxis(states, -1, 0)]


def log_joints(model, x):
    """Every alignment, and its joint log-probability with `x` under diagonal Gaussians."""
    states, logs = alignments(model, x.shape[:-1])
    numbers = emission_numbers(model, states)
    means, variances = (
        np.asarray(v, np.float64) for v in (model.emission.means, model.emission.covariances)
    )
    densities = stats.norm.logpdf(x, means[numbers], np.sqrt(variances[numbers]))
    return states, logs + np.nansum(densities.reshape(len(logs), -1), 1)


def enumerate_model(model, x):
    """The log-likelihood, the posterior and the best states."""
    states, logs = log_joints(model, x)
    cells = np.ravel_multi_index(tuple(np.moveaxis(states, -1, 0)), model.state_shape)
    visits = np.eye(np.prod(model.state_shape))[cells]
    posterior = np.tensordot(np.exp(logs - logsumexp(logs)), visits, 1)
    best = states[logs.argmax()]
    return (
        logsumexp(logs),
        posterior.reshape(*x.shape[:-1], *model.state_shape),
        best.squeeze(-1) if model.ndim == 1 else best,
    )


def hmmlearn_twin(model, **options):
    """hmmlearn's float64, log-domain model with the same parameters and no priors."""
    emission = model.emission
    twin = pytest.importorskip("hmmlearn.hmm").GaussianHMM(
        model.chain.num_states,
        emission.covariance_type,
        init_params="",
        covars_prior=0,
        implementation="log",
        **options,
    )
    for name, values in [
        ("startprob_", model.chain.initial),
        ("transmat_", model.chain.transition),
    ]:
        values = np.asarray(values, np.float64)
        setattr(twin, name, values / values.sum(-1, keepdims=True))
    twin.n_features = emission.num_features
    twin.means_ = np.asarray(emission.means, np.float64)
    twin.covars_ = np.asarray(emission.covariances, np.float64)
    return twin

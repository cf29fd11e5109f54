"""The separable model's couplings that need no table of every site in every state.

The observations are first pooled along one axis, by that axis's marginals. Each line then holds
one summary for each state across it, and only those meet the emission's parameters.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PyTree

from .arithmetic import einsum, safe_divide
from .arrays import pad_axis
from .coupling import Coupling
from .device import stored
from .expansions import Expansion
from .gaussians import DiagonalGaussians
from .moments import Moments
from .shortcuts import shortcut
from .sums import sum_terms

type Pools = Float[Array, "states features lines"]


def use_factored[T](
    expansion: Expansion,
    observed: Array,
    states: tuple[int, int],
    exact: Callable[[], Coupling],
    use: Callable[[Coupling], T],
) -> T:
    """`use` applied to the expansion's coupling if that is accurate, or else the `exact` one."""
    factored = functools.partial(_factored_coupling, expansion, observed, states, exact)
    return shortcut(expansion.accurate, lambda: use(factored()), lambda: use(exact()))


def _factored_coupling(
    expansion: Expansion, observed: Array, states: tuple[int, int], exact: Callable[[], Coupling]
) -> Coupling:
    """For an exponential family, whose summaries are sums of its terms.

    The `exact` coupling gives the statistics if a state proves too narrow for those sums.
    """
    # Each product has its operands in the order in which they lie, so none is transposed.
    terms = jnp.where(observed, expansion.terms.reshape(-1, *observed.shape), 0).swapaxes(0, 1)
    height, size, width = terms.shape
    coefficients = expansion.coefficients.reshape(*states, size)
    by_row = coefficients.transpose(2, 1, 0).reshape(-1, states[0])
    by_column = coefficients.swapaxes(0, 1).reshape(states[1], -1)

    def column_sums(down: Array) -> Array:
        return einsum("ih,hm->im", down, terms.reshape(height, -1)).reshape(-1, width)

    def vertical(across: Array) -> Array:
        row_sums = einsum("mw,wj->mj", terms.reshape(-1, width), across.T).reshape(height, -1)
        return einsum("hm,mi->hi", row_sums, by_row).T

    def horizontal(down: Array) -> Array:
        return einsum("jm,mw->jw", by_column, column_sums(down))

    def statistics(down: Array, across: Array) -> PyTree:
        sums = einsum("mw,wj->mj", column_sums(down), across.T).reshape(len(down), size, -1)
        found, survived = expansion.statistics(sums.swapaxes(1, 2).reshape(-1, size))
        return shortcut(survived, lambda: found, lambda: exact().statistics(down, across))

    return Coupling(vertical, horizontal, statistics)


def centred_coupling(
    gaussians: DiagonalGaussians,
    x: Array,
    mask: Array | None,
    states: tuple[int, int],
    complete: bool,
) -> Coupling:
    """For diagonal Gaussians however narrow: each summary is taken about its own mean."""
    x = x if mask is None else jnp.where(mask[..., None], x, jnp.nan)
    pool = functools.partial(_pool, _no_gaps if complete and mask is None else jnp.isnan)
    # With the pooled axis first, and the lines last and in whole vectors.
    by_row, by_column = (
        pad_axis(stored(x.transpose(order)), -(-lines // 8) * 8, 2)
        for order, lines in zip([(1, 2, 0), (0, 2, 1)], x.shape[:2], strict=True)
    )
    means, factors, constants = (
        part.reshape(*states, -1, 1) for part in (gaussians.means, *gaussians.weights())
    )

    def evidence(pools: tuple[Pools, ...], *parameters: Array) -> Array:
        def term(count: Array, centre: Array, scatter: Array, *own: Array) -> Array:
            mean, factor, constant = own
            return count * (constant + factor * (centre - mean) ** 2) + factor * scatter

        cells = sum_terms(term, 2, *(part[None] for part in pools), *parameters)
        return stored(sum_terms(jnp.positive, 1, stored(cells)))

    def vertical(across: Array) -> Array:
        return evidence(pool(by_row, across), means, factors, constants)[:, : len(x)]

    def horizontal(down: Array) -> Array:
        parameters = (part.swapaxes(0, 1) for part in (means, factors, constants))
        return evidence(pool(by_column, down), *parameters)[:, : x.shape[1]]

    def statistics(down: Array, across: Array) -> Moments:
        pools = (part.reshape(-1, part.shape[2]).T[: len(x)] for part in pool(by_row, across))
        counts, centres, scatters = map(stored, pools)
        own = means.reshape(len(down), -1)

        def about_means(power: int) -> Array:
            def term(weights: Array, count: Array, centre: Array) -> Array:
                return weights * (count[None] * (centre[None] - own) ** power)

            return sum_terms(term, 0, down.T[..., None], counts, centres)

        count, within = (einsum("ih,hm->im", down, part) for part in (counts, scatters))
        sums = count, about_means(1), about_means(2) + within
        return Moments(*(part.reshape(-1, x.shape[2]) for part in sums))

    return Coupling(vertical, horizontal, statistics)


def _no_gaps(x: Array) -> Array:
    return jnp.zeros(x.shape, bool)


def _pool(is_gap: Callable, x: Array, marginals: Array) -> tuple[Pools, Pools, Pools]:
    """The weight, the mean and the scatter that each state gets along the first axis."""
    shape, x, marginals = x.shape[1:], x.reshape(len(x), -1), stored(marginals)
    counts = einsum("ks,sm->km", marginals, (~is_gap(x)).astype(x.dtype))
    centres = safe_divide(einsum("ks,sm->km", marginals, jnp.where(is_gap(x), 0, x)), counts)

    def term(x: Array, weights: Array) -> Array:
        return weights * jnp.where(is_gap(x), 0, x[None] - centres) ** 2

    scatters = stored(sum_terms(term, 0, x, marginals.T[..., None]))
    return counts.reshape(-1, *shape), centres.reshape(-1, *shape), scatters.reshape(-1, *shape)

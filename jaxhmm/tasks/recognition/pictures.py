"""The recipe for pictures: adapt each class from one background model of them all."""

from typing import Any

import jax
import numpy as np

from ...chain.markov import MarkovChain
from ...core.model import Model
from ...core.priors import Prior
from ...data.dataset import Dataset
from ...data.reading import read_dataset
from ...emissions.gaussian import Gaussian
from ...emissions.mixture import GaussianMixture
from ...images.features import Features
from ...kernels.arrays import as_float
from ...kernels.trees import replace
from ...models.extended import ExtendedLatticeHMM
from ...models.hmm import HMM
from ...run.fitting import fit
from .adaptation import Adaptation, Preparation
from .alignment import Aligned, align, choose_sample, mirroring_keeps_classes, relevance
from .front_end import fit_front_end, spread
from .templates import Template

_BACKGROUND_ITERATIONS, _CLASS_ITERATIONS = 4, 2
_BACKGROUND_PICTURES = 48
# How many pictures the background model is worth to a class.
_MEAN_STRENGTH, _COVARIANCE_STRENGTH = 2.0, 16.0
_STATES_A_SITE, _MOST_STATES, _SKIP_SHARE = 0.75, 22, 0.05
# Softened sweeps find a better alignment of a tilted head than more plain ones do.
_SCHEDULE = {"annealing": 2, "sweeps": 2}


def prepare_pictures(
    pictures: Any,
    groups: list[list[int]],
    kind: Any,
    num_states: Any,
    features: Features | None,
    size: Any,
    mirror: bool | None,
    options: dict[str, Any],
) -> Preparation:
    """Choose the front end, train the background model and survey the classes with it."""
    strips = kind == "strips"
    front_end = fit_front_end(pictures, features, size, strips, _extent(num_states, strips))
    plain = front_end(pictures)
    flipped = None if mirror is False else front_end(pictures, mirrored=True)
    if num_states is None:
        counts = [min(round(_STATES_A_SITE * sites), _MOST_STATES) for sites in plain.shape[1:-1]]
        num_states = counts[0] if strips else tuple(counts)
        options = {"skips": 1, **options}
    if strips:
        kind, options = HMM, {"topology": "left-to-right", **options}
    if "covariance_type" not in options:
        options = {"emission": Template, **options}
    sample = choose_sample(groups)
    if not (options.get("skips") or options.get("end") == "any"):
        _check_room(plain.shape[1:-1], _extent(num_states, strips), front_end.size)

    def align_classes(views: list[np.ndarray]) -> tuple[Model, Aligned]:
        some = spread(len(plain), _BACKGROUND_PICTURES // len(views))
        lattices = np.concatenate([view[some] for view in views])
        start = kind.from_data(lattices, num_states, **options)
        start = jax.tree.map(
            _skip_rarely, start, is_leaf=lambda node: isinstance(node, MarkovChain)
        )
        settings = {"max_iter": _BACKGROUND_ITERATIONS, "tol": None, "frozen": _chains(start)}
        background = fit(start, lattices, **settings).model
        return background, align(background, np.concatenate([v[sample.positions] for v in views]))

    background, aligned = align_classes([plain] if flipped is None else [plain, flipped])
    count = len(sample.codes)
    originals, reflections = aligned.means[:count], aligned.means[count:]
    if mirror is None and not mirroring_keeps_classes(originals, reflections, sample):
        flipped = None
        background, aligned = align_classes([plain])
    if isinstance(background, ExtendedLatticeHMM) and not _SCHEDULE.keys() & options.keys():
        background = replace(background, **_SCHEDULE)
    is_template = isinstance(background.emission, Template)
    weights = relevance(aligned, sample).astype(np.float32) if is_template else None
    prior = _prior(background, plain[0, ..., 0].size / background.emission.num_states)
    chains = _chains(background)
    mirror = flipped is not None
    typical = plain.mean(0) if flipped is None else (plain.mean(0) + flipped.mean(0)) / 2
    adaptation = Adaptation(prior, _CLASS_ITERATIONS, None, chains, mirror, weights, typical)

    def read(lattices: np.ndarray) -> Dataset:
        return read_dataset(lattices, background.ndim)

    mirrored = None if flipped is None else read(flipped)
    return Preparation(
        read(plain), mirrored, front_end, background, adaptation, lambda _: background
    )


def _chains(model: Model) -> tuple[str, ...]:
    """These stay as they start, since how a picture is framed says little about its class."""
    return tuple(part for part in model.parts if part != "emission")


def _skip_rarely(node: Any) -> Any:
    """Skips let a subject be much smaller than its model, but cheap ones let any subject fit."""
    if not isinstance(node, MarkovChain):
        return node
    moves = np.asarray(node.transition)
    skips = np.triu(moves, 2)
    spared = (1 - _SKIP_SHARE) * skips.sum(-1, keepdims=True)
    steps = np.eye(moves.shape[-1], k=1, dtype=moves.dtype)
    return replace(node, transition=as_float(moves - (1 - _SKIP_SHARE) * skips + spared * steps))


def _extent(num_states: Any, strips: bool) -> tuple[int, int]:
    """The most states on each axis. What is malformed is left for `from_data` to explain."""
    if strips or not isinstance(num_states, tuple | list):
        num_states = (num_states, 1 if strips else num_states)
    try:
        rows, columns = (int(np.max(count)) for count in num_states)
    except TypeError, ValueError:
        return 1, 1
    return rows, columns


def _check_room(sites: tuple[int, ...], states: tuple[int, int], size: tuple[int, int]) -> None:
    if any(map(int.__lt__, sites, states)):
        raise ValueError(
            f"Pictures of size {size} give {' x '.join(map(str, sites))} sites, too few for "
            f"{' x '.join(map(str, states[: len(sites)]))} states. Use fewer states, a larger "
            "`size` or features with a smaller stride."
        )


def _prior(background: Model, sites_a_state: float) -> Prior:
    if not isinstance(background.emission, Template | Gaussian | GaussianMixture):
        return Prior(counts=sites_a_state)
    return Prior(
        emission=background.emission,
        mean_strength=_MEAN_STRENGTH * sites_a_state,
        covariance_strength=_COVARIANCE_STRENGTH * sites_a_state,
        counts=sites_a_state,
    )

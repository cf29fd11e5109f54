"""The part of a data set that a start is made from."""

import numpy as np

from ..core.example import Example
from ..data.dataset import Dataset
from ..data.examples import join

_WINDOW = 256
_MOST_MAXIMA = 16


def excerpt(dataset: Dataset, sites: int, whole: bool) -> list[Example]:
    """Evenly spread examples with about `sites` sites; unless `whole`, long sequences are cut.

    Some that a start cannot do without are added: where each known state is first seen, and where
    the largest of a feature's whole numbers is, since that may set the size of an alphabet.
    """
    examples = [e for e in dataset.examples if e.weight is None or e.weight > 0]
    if sum(example.x[..., 0].size for example in examples) <= sites:
        return examples
    width = max(len(example.x) for example in examples) if whole else _WINDOW
    counts = [-(-len(example.x) // width) for example in examples]
    owners = np.repeat(np.arange(len(examples)), counts)
    firsts = np.cumsum(counts) - counts

    def piece(index: int) -> Example:
        example, begin = examples[owners[index]], (index - firsts[owners[index]]) * width
        parts = (None if part is None else part[begin : begin + width] for part in example[:4])
        return Example(*parts)._replace(weight=example.weight)

    wanted = max(sites * len(owners) // sum(example.x[..., 0].size for example in examples), 1)
    chosen = set(((np.arange(wanted) + 0.5) * len(owners) / wanted).astype(int).tolist())
    sample = join([piece(index) for index in chosen])
    for number, step in (*_maxima(examples, sample), *_known_states(examples, sample)):
        chosen.add(int(firsts[number]) + step // width)
    pieces = map(piece, sorted(chosen))
    return [e for e in pieces if e.mask is None or e.mask.any()]


def _maxima(examples: list[Example], sample: Example) -> list[tuple[int, int]]:
    """The example and the step of each whole-number feature's largest value, if not sampled."""
    is_whole = ((sample.x == sample.x.round()) | np.isnan(sample.x)).all(0)
    columns = np.flatnonzero(is_whole)[:_MOST_MAXIMA]
    tops, found = np.nanmax(sample.x[:, columns], 0, initial=-1), {}
    for number, example in enumerate(examples if len(columns) else []):
        x = example.x[..., columns]
        x = x if example.mask is None else np.where(example.mask[..., None], x, np.nan)
        if (higher := x > tops).any():
            for own in np.unique(np.nonzero(higher)[-1]):
                site = np.unravel_index(np.nanargmax(x[..., own]), x.shape[:-1])
                tops[own], found[own] = x[..., own][site], (number, int(site[0]))
    return list(found.values())


def _known_states(examples: list[Example], sample: Example) -> list[tuple[int, int]]:
    """The sequence and the step where each state that the sample lacks is first known."""
    if sample.states is None or sample.states.ndim > 1:
        return []
    found = {}
    for number, example in enumerate(examples):
        for state, step in zip(*np.unique(example.states, return_index=True), strict=True):
            found.setdefault(state, (number, int(step)))
    return [place for state, place in found.items() if state not in sample.states]

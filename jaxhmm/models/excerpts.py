"""The part of a data set that a start is made from."""

import numpy as np

from ..data.dataset import Dataset, join
from ..example import Example

_WINDOW = 256
_MOST_LANDMARKS = 16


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
        return Example(*parts, example.weight)

    wanted = max(sites * len(owners) // sum(example.x[..., 0].size for example in examples), 1)
    chosen = set(((np.arange(wanted) + 0.5) * len(owners) / wanted).astype(int).tolist())
    sample = join([piece(index) for index in chosen])
    for number, step in _landmarks(examples, sample):
        chosen.add(int(firsts[number]) + step // width)
    pieces = map(piece, sorted(chosen))
    return [e for e in pieces if e.mask is None or e.mask.any()]


def _landmarks(examples: list[Example], sample: Example) -> list[tuple[int, int]]:
    """The example and the step of what the sample lacks: maxima and known states."""
    found: dict[tuple[str, int], tuple[int, int]] = {}
    tops = np.nanmax(sample.x, 0, initial=-1)
    is_whole = ((sample.x == sample.x.round()) | np.isnan(sample.x)).all(0)
    columns = np.flatnonzero(is_whole)[:_MOST_LANDMARKS]
    has_states = sample.states is not None and sample.states.ndim == 1
    seen = set(np.unique(sample.states)) if has_states else set()
    for number, example in enumerate(examples if len(columns) or has_states else []):
        x = example.x[..., columns]
        x = x if example.mask is None else np.where(example.mask[..., None], x, np.nan)
        by_step = np.fmax.reduce(x if x.ndim == 3 else x[:, None], 1, initial=-1)
        for own in np.flatnonzero(by_step.max(0) > tops[columns]):
            tops[columns[own]] = by_step[:, own].max()
            found["largest", own] = number, int(by_step[:, own].argmax())
        for state, step in zip(*np.unique(example.states, True), strict=True) if has_states else ():
            if state not in seen:
                found.setdefault(("state", state), (number, int(step)))
    return list(found.values())

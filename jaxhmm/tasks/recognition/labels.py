"""Class labels: checking them, and grouping examples by them."""

from typing import Any

import numpy as np

from ...data.dataset import Dataset

Label = str | int | float | bool


def read_labels(labels: Any, count: int | None = None) -> list[Label]:
    """Plain strings or numbers, `count` of them if that is given."""
    if isinstance(labels, str) or not np.iterable(labels):
        raise TypeError(f"`labels` is {labels!r}; expected a list, with a label for each example.")
    given = np.asarray(labels).tolist() if hasattr(labels, "shape") else labels
    found = [label.item() if hasattr(label, "item") else label for label in given]
    if count is not None and len(found) != count:
        raise ValueError(f"Got {len(found)} labels for {count} examples; expected one each.")
    for index, label in enumerate(found):
        alike = isinstance(label, str) == isinstance(found[0], str)
        if not (isinstance(label, Label) and alike and label == label):
            raise ValueError(
                f"Label {index} is {label!r}; labels must be all strings or all numbers, not NaN."
            )
    return found


def group(labels: list[Label]) -> dict[Label, list[int]]:
    """The positions of each class's examples, with the classes in sorted order."""
    groups: dict[Label, list[int]] = {label: [] for label in sorted(set(labels))}
    for index, label in enumerate(labels):
        groups[label].append(index)
    return groups


def select(dataset: Dataset, positions: Any, mirrored: Dataset | None = None) -> Dataset:
    """Some of the examples, followed by their mirror images if there are any."""
    sources = [dataset] if mirrored is None else [dataset, mirrored]
    return Dataset([source.examples[n] for source in sources for n in positions], dataset.ndim)

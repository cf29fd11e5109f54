"""Many examples on the host, kept by field so that work on them needs no loop in Python."""

from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np

from ..core.example import Example


class Examples(Sequence[Example]):
    """Each of the `fields` is None, a list with an array for each example, or one stacked array."""

    def __init__(self, fields: Example) -> None:
        self.fields = fields

    @classmethod
    def of(cls, examples: Iterable[Example]) -> Examples:
        """The examples, regrouped by field if they are not yet."""
        if isinstance(examples, Examples):
            return examples
        columns = zip(*examples, strict=True)
        return cls(Example(*(None if column[0] is None else list(column) for column in columns)))

    def __len__(self) -> int:
        return len(self.fields.x)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> Examples: ...
    def __getitem__(self, index: Any) -> Any:
        picked = Example(*(None if field is None else field[index] for field in self.fields))
        return Examples(picked) if isinstance(index, slice) else picked

    def take(self, positions: Sequence[int]) -> Examples:
        """The examples at the given positions."""
        if isinstance(positions, range):
            return self[positions.start : positions.stop : positions.step]

        def pick(field: Any) -> Any:
            return (
                field[positions] if isinstance(field, np.ndarray) else [field[n] for n in positions]
            )

        return Examples(Example(*(None if field is None else pick(field) for field in self.fields)))

    def shapes(self) -> list[tuple[int, ...]]:
        """The size of each example on each axis of sites."""
        x = self.fields.x
        return [x.shape[1:-1]] * len(x) if isinstance(x, np.ndarray) else [v.shape[:-1] for v in x]

    def sizes(self) -> np.ndarray:
        """The number of sites in each example, masked ones included."""
        x = self.fields.x
        sizes = np.full(len(x), x[0].size) if isinstance(x, np.ndarray) else [v.size for v in x]
        return np.asarray(sizes) // x[0].shape[-1]

    def weights(self) -> np.ndarray:
        """How many times each example counts."""
        given = self.fields.weight
        return np.asarray(np.ones(len(self)) if given is None else given, self.fields.x[0].dtype)


def join(examples: Iterable[Example]) -> Example:
    """One row for each unmasked site of the examples."""
    x, masks, inputs, states, *_ = Examples.of(examples).fields
    ndim = x[0].ndim - 1

    def rows(field: Any) -> Any:
        if isinstance(field, np.ndarray):
            return field.reshape(-1, *field.shape[ndim + 1 :])
        parts = field if ndim == 1 else [part.reshape(-1, *part.shape[ndim:]) for part in field]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    kept = slice(None) if masks is None else rows(masks)
    x, inputs, states = (None if f is None else rows(f)[kept] for f in (x, inputs, states))
    return Example(x, None, inputs, states)

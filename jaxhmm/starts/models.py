"""How each model starts from data. The arguments are those of its `from_data`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.model import Model
from ..emissions.base import Emission
from ..models.embedded import cell_numbers, orient_states
from .sample import Start


def start_hmm[M: Model](
    cls: Callable[..., M],
    data: Any,
    num_states: int,
    emission: type[Emission],
    topology: str,
    end: Any,
    skips: int,
    candidates: int | None,
    key: Any,
    options: dict[str, Any],
) -> M:
    """The best of several dense models, or a left-to-right one by uniform segmentation."""
    count = check_count(num_states, "a positive integer")
    if topology == "dense":
        return Start(data, 1, key, options, count).search(cls, emission, count, candidates)
    if topology != "left-to-right":
        raise ValueError(f'`topology` must be "dense" or "left-to-right", not {topology!r}.')
    start = Start(data, 1, key, options)
    labels = start.label(lambda sites: segment(sites[0], count))
    chain = start.left_to_right(count, 0, end, skips)
    start.dataset.check_sizes((chain.shortest_path(),))
    return start.checked(cls(chain, start.emission(emission, labels, count)))


def start_lattice(
    cls: Any,
    data: Any,
    num_states: Any,
    emission: type[Emission],
    end: Any,
    skips: int,
    key: Any,
    options: dict[str, Any],
) -> Any:
    """Left-to-right chains on both axes, with uniform segmentation."""
    pair = num_states if isinstance(num_states, tuple | list) else (num_states, num_states)
    if len(pair) != 2:
        raise ValueError(f"`num_states` must be a pair (vertical, horizontal), not {num_states}.")
    rows, columns = (check_count(count, "a pair of positive integers") for count in pair)
    names = {field.name for field in dataclasses.fields(cls) if field.kw_only} & set(options)
    settings = {name: options.pop(name) for name in names}
    start = Start(data, 2, key, options)
    chains = [start.left_to_right(n, axis, end, skips) for axis, n in enumerate((rows, columns))]
    start.dataset.check_sizes(tuple(chain.shortest_path() for chain in chains))

    def uniform(sites: tuple[int, ...]) -> np.ndarray:
        return np.stack(np.meshgrid(*map(segment, sites, (rows, columns)), indexing="ij"), -1)

    labels = start.label(uniform) @ [columns, 1]
    return start.checked(
        cls(chains[0], chains[1], start.emission(emission, labels, rows * columns), **settings)
    )


def start_embedded[M: Model](
    cls: Callable[..., M],
    data: Any,
    num_states: Any,
    super_axis: int | None,
    emission: type[Emission],
    end: Any,
    skips: int,
    key: Any,
    options: dict[str, Any],
) -> M:
    """Left-to-right chains across and along the lines, with uniform segmentation."""
    axis, counts = _read_counts(num_states, super_axis)
    start = Start(data, 2, key, options)
    outer = start.left_to_right(len(counts), axis, end, skips)
    chains = {count: start.left_to_right(count, 1 - axis, end, skips) for count in set(counts)}
    least = outer.shortest_path(), max(chain.shortest_path() for chain in chains.values())
    start.dataset.check_sizes(least[:: 1 - 2 * axis])

    def uniform(sites: tuple[int, ...]) -> np.ndarray:
        supers = segment(sites[axis], len(counts))[:, None]
        inners = segment(sites[1 - axis], np.array(counts)[supers])
        return orient_states(np.stack(np.broadcast_arrays(supers, inners), -1), axis)

    supers, inners = start.label(uniform).T[:: 1 - 2 * axis]
    labels = cell_numbers(counts, axis)[supers, inners]
    emitter = start.emission(emission, labels, sum(counts))
    return start.checked(cls(outer, [chains[count] for count in counts], emitter, axis))


def _read_counts(num_states: Any, super_axis: int | None) -> tuple[int, tuple[int, ...]]:
    """The axis of the super-states, and each one's number of inner states."""
    expected = "a pair such as (5, 6), (5, (3, 6, 6, 6, 3)) or ((3, 6, 3), 3)"
    pair = num_states if isinstance(num_states, tuple | list) else (num_states, num_states)
    if len(pair) != 2 or super_axis not in (None, 0, 1):
        raise ValueError(
            f"Expected `num_states` to be {expected} and `super_axis` 0 or 1, but got "
            f"{num_states} and {super_axis}."
        )
    axis = int(np.ndim(pair[0]) > 0) if super_axis is None else super_axis
    supers, inner = (
        check_count(pair[axis], f"{expected}, with a number on the super axis"),
        pair[1 - axis],
    )
    counts = tuple(
        check_count(count, expected) for count in (inner if np.ndim(inner) else [inner] * supers)
    )
    if len(counts) != supers:
        raise ValueError(
            f"`num_states` has {supers} super-states, but inner counts for {len(counts)}."
        )
    return axis, counts


def segment(size: int, count: Any) -> np.ndarray:
    """Uniform segmentation: which of `count` equal parts each of `size` sites lies in."""
    return (2 * np.arange(size) + 1) * count // (2 * size)


def check_count(count: Any, expected: str) -> int:
    """A number of states."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"`num_states` must be {expected}, but holds {count!r}.")
    return int(count)

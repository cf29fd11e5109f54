"""From ragged examples to padded chunks of a few recurring shapes and bounded size."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..example import Example
from ..strategy import on_cpu
from .workers import Workers

Shape = tuple[int, ...]
Footprint = Callable[[Shape], int]

# Padding that costs fewer array elements than this is cheaper than compiling for another shape.
_SHAPE_COST = 2**18


class Chunk(NamedTuple):
    """Examples that run together: their positions in the data set and their padded size."""

    members: Sequence[int]
    size: int
    sites: Shape
    masked: bool


def chunk_budget() -> int:
    """Elements in a chunk's largest array: within a CPU's cache, or enough to fill a GPU."""
    return 2**19 if on_cpu() else 2**27


def round_up(size: int, least: int = 1) -> int:
    """The next size on a ladder: powers of two, and from 4096 on, four rungs to a doubling."""
    rung = 1 << (max(size, least) - 1).bit_length()
    return rung if rung <= 4096 else -(-size // (rung // 8)) * (rung // 8)


def _padded_sites(shapes: set[Shape]) -> dict[Shape, Shape]:
    """Lattices of one shape need no padding; that is the usual case, and the quickest."""
    if len(next(iter(shapes))) == 1:
        return {shape: (round_up(shape[0] - 8, 32) + 8,) for shape in shapes}
    if len(shapes) == 1:
        return {shape: shape for shape in shapes}
    return {shape: tuple(-(-size // 16) * 16 for size in shape) for shape in shapes}


def plan_chunks(
    shapes: Sequence[Shape], footprint: Footprint, workers: Workers | None = None, repeats: int = 1
) -> list[Chunk]:
    """Sort examples into buckets of one padded shape, and cut each bucket into equal chunks.

    `repeats` is how many times over each chunk will be worked on, as when under several models.
    """
    padded = _padded_sites(set(shapes))
    buckets: dict[Shape, list[int]] = {}
    for index, shape in enumerate(shapes):
        buckets.setdefault(padded[shape], []).append(index)
    merged: list[tuple[Shape, list[int]]] = []
    for sites in sorted(buckets, key=math.prod, reverse=True):
        members = buckets[sites]
        if merged and all(np.greater_equal(merged[-1][0], sites)):
            waste = len(members) * (footprint(merged[-1][0]) - footprint(sites))
            if waste < _SHAPE_COST:
                merged[-1][1].extend(members)
                continue
        merged.append((sites, members))
    chunks, masked = [], len(padded) > 1 or len(shapes[0]) == 1
    for sites, members in merged:
        size = _chunk_size(len(members), sites, footprint(sites), workers, repeats)
        chunks += [
            Chunk(members[n : n + size], size, sites, masked) for n in range(0, len(members), size)
        ]
    return chunks


def plan_alike(datasets: Sequence[Sequence[Shape]], footprint: Footprint) -> list[list[Chunk]]:
    """Chunks for several data sets that match in number and shape, so they can be stacked.

    With each data set sorted by size, one plan for the largest example of each rank suits all.
    """
    orders = [sorted(range(len(own)), key=lambda n: -math.prod(own[n])) for own in datasets]
    ranked = [[own[n] for n in order] for own, order in zip(datasets, orders, strict=True)]
    ranks = itertools.zip_longest(*ranked, fillvalue=(0,) * len(datasets[0][0]))
    largest = [tuple(map(max, zip(*rank, strict=True))) for rank in ranks]
    exact = len({shape for own in datasets for shape in own}) == 1
    plan = [c._replace(masked=c.masked or not exact) for c in plan_chunks(largest, footprint)]
    return [
        [
            chunk._replace(members=[order[n] for n in chunk.members if n < len(order)])
            for chunk in plan
        ]
        for order in orders
    ]


def fitting(footprint: int, sites: Shape) -> int:
    """How many examples of one footprint belong in a chunk."""
    most = chunk_budget() // footprint
    if len(sites) == 1:  # A scan over few sequences is all overhead, so they may outgrow the cache.
        most = max(most, min(16, 16 * chunk_budget() // footprint))
    return min(1 << max(most, 1).bit_length() - 1, 64)


def _chunk_size(
    count: int, sites: Shape, footprint: int, workers: Workers | None, repeats: int
) -> int:
    most = fitting(footprint, sites)
    # A small job is not worth waking a thread for, but devices that were asked for get a share.
    if workers and (workers.has_mesh or count * footprint * repeats >= chunk_budget() // 4):
        count = -(-count // workers.count)
    if len(sites) > 1 and count <= 8:
        return min(count, most)
    return min(round_up(count), most)


def pad_chunk(examples: Sequence[Example], chunk: Chunk) -> Example:
    """The chunk as one example with a first axis. Spare rows repeat a member with no weight."""
    members = [examples[index] for index in chunk.members]
    # A chunk that only keeps step with another data set's has no members of its own.
    first = members[0] if members else _cropped(examples[0], chunk.sites)
    ndim = len(chunk.sites)
    weight = np.zeros(chunk.size, first.x.dtype)
    weight[: len(members)] = [1 if member.weight is None else member.weight for member in members]
    members += [first] * (chunk.size - len(members))
    shapes = {member.x.shape[:ndim] for member in members}

    def pad(parts: list, fill: float) -> np.ndarray:
        padded = np.full((chunk.size, *chunk.sites, *parts[0].shape[ndim:]), fill, parts[0].dtype)
        if len(shapes) == 1:
            np.stack(parts, out=padded[:, *map(slice, *shapes)])
        else:
            for row, part in zip(padded, parts, strict=True):
                row[*map(slice, part.shape[:ndim])] = part
        return padded

    x, masks, inputs, states, _ = map(list, zip(*members, strict=True))
    if first.mask is not None:
        mask = pad(masks, False)
    elif ndim == 1:
        mask = np.arange(chunk.sites[0]) < np.array([len(part) for part in x])[:, None]
    elif chunk.masked:
        mask = pad([np.ones(part.shape[:ndim], bool) for part in x], False)
    else:
        mask = None
    inputs = None if first.inputs is None else pad(inputs, 0)
    return Example(
        pad(x, 0), mask, inputs, None if first.states is None else pad(states, -1), weight
    )


def _cropped(example: Example, sites: Shape) -> Example:
    kept = (None if part is None else part[*map(slice, sites)] for part in example[:4])
    return Example(*kept)

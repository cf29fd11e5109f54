"""From ragged examples to padded chunks of a few recurring shapes and bounded size."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.example import Complete, Example
from ..data.dataset import Dataset
from ..data.examples import Examples
from ..kernels.arrays import even_size
from ..kernels.budget import examples_per_chunk
from .runner import Runner

type Shape = tuple[int, ...]
type Footprint = Callable[[Shape], int]

# Padding that costs fewer array elements than this is cheaper than compiling for another shape.
_SHAPE_COST = 2**18
_SITES_A_CALL = 2**17


class Chunk(NamedTuple):
    """Examples that run together: their positions in the data set and their padded size.

    The chunks of its shape are shared among `hands` threads or devices.
    """

    members: Sequence[int]
    size: int
    sites: Shape
    masked: bool
    hands: int


def _round_up(size: int, rungs: int) -> int:
    """The next size on a ladder with `rungs` even steps to each doubling."""
    step = max((1 << (size - 1).bit_length()) // (2 * rungs), 1)
    return -(-size // step) * step


def _rungs(work: int) -> int:
    """The larger a job, the more its padding costs, and the finer the ladder that it is worth."""
    return (
        1
        if work < _SHAPE_COST // 4
        else 2
        if work < _SHAPE_COST
        else 4
        if work < 2 * _SHAPE_COST
        else 8
    )


def padded_length(steps: int, rungs: int = 1) -> int:
    """Odd multiples keep strides off the powers of two that upset caches, and still cut evenly."""
    unit = 8 if steps <= 2056 else 128
    return -(-_round_up(max(steps - unit, 32), rungs) // (2 * unit)) * 2 * unit + unit


def _buckets(shapes: Sequence[Shape], footprint: Footprint) -> list[tuple[Shape, Sequence[int]]]:
    """The padded shapes, and the examples of each.

    Small jobs round up generously, so that similar ones share compiled code. Large ones waste
    little, and lattices of one shape, the usual case, nothing.
    """
    distinct = set(shapes)
    if len(shapes[0]) == 1:
        rungs = _rungs(len(shapes) * footprint(max(distinct)))
        pad = lambda shape, rungs: (padded_length(shape[0], rungs),)  # noqa: E731
    else:
        rungs = 0 if len(distinct) == 1 else 1
        pad = lambda shape, rungs: tuple(-(-n // 16) * 16 for n in shape) if rungs else shape  # noqa: E731
    if len(distinct) == 1:
        return [(pad(shapes[0], rungs), range(len(shapes)))]
    coarse, groups = {shape: pad(shape, 1) for shape in distinct}, {}
    for index, shape in enumerate(shapes):
        groups.setdefault(coarse[shape], []).append(index)
    buckets: list[tuple[Shape, list[int]]] = []
    for _, members in sorted(groups.items(), key=lambda group: -math.prod(group[0])):
        sites = pad(max(shapes[index] for index in members), rungs)
        if buckets and all(np.greater_equal(buckets[-1][0], sites)):
            waste = len(members) * (footprint(buckets[-1][0]) - footprint(sites))
            if waste < _SHAPE_COST:
                buckets[-1][1].extend(members)
                continue
        buckets.append((sites, members))
    return list(buckets)


def plan_chunks(
    shapes: Sequence[Shape],
    footprint: Footprint,
    runner: Runner | None = None,
    repeats: int = 1,
    iterated: bool = False,
) -> list[Chunk]:
    """Sort examples into buckets of one padded shape, and cut each bucket into equal chunks.

    `repeats` is how many times over each chunk will be worked on, as when under several models.
    Chunks that are `iterated` cost a round trip to the host each time, unless one hand has all.
    """
    chunks, masked = [], len(shapes[0]) == 1 or len(set(shapes)) > 1
    buckets = [(sites, members, footprint(sites)) for sites, members in _buckets(shapes, footprint)]
    work = sum(len(members) * each for _, members, each in buckets) * repeats
    # A small job is not worth waking a thread for, but devices that were asked for get a share.
    least = 3 * _SHAPE_COST if iterated and len(shapes[0]) == 1 else _SHAPE_COST // 4
    hands = 1 if runner is None else runner.count
    hands = hands if runner and runner.has_mesh else max(min(hands, work // least), 1)
    for sites, members, each in buckets:
        share = math.ceil(hands * len(members) * each * repeats / work)
        size = _chunk_size(
            len(members), sites, each, share, work, examples_per_chunk(each, sites, iterated)
        )
        starts = range(0, len(members), size)
        chunks += [Chunk(members[n : n + size], size, sites, masked, share) for n in starts]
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


def _chunk_size(count: int, sites: Shape, footprint: int, hands: int, work: int, most: int) -> int:
    """The size at which `hands` working side by side get through a bucket soonest."""
    if work < _SHAPE_COST and (len(sites) == 1 or count > 8):
        return min(_round_up(-(-count // hands), _rungs(work)), most)
    # Whole vectors, an odd number of them if many; a step costs some 200 elements however narrow.
    sizes = [*range(1, 8), *range(8, 72, 8), 80, 96, 112, 128]
    while sizes[-1] < min(most, count):
        sizes.append(16 * (_round_up(sizes[-1] // 16 + 1, 8) | 1))
    overhead = 200 * (sum(sites) + 100) / footprint
    allowed = (size for size in sizes if size <= most)
    return min(allowed, key=lambda size: -(-count // (size * hands)) * (size + overhead))


def pad_chunk(dataset: Dataset, chunk: Chunk) -> Example:
    """The chunk as one example with a first axis. Spare rows repeat a member with no weight.

    Spare sites repeat an observation, so that complete data needs no cleaning on the device.
    """
    examples = dataset.examples
    # A chunk that only keeps step with another data set's has no members of its own.
    members = examples.take(chunk.members) if chunk.members else _cropped(examples[0], chunk.sites)
    (x, masks, inputs, states, *_), ndim, count = members.fields, len(chunk.sites), len(members)

    def pad(parts: Any, fill: Any = None) -> np.ndarray:
        padded = _aligned((chunk.size, *chunk.sites, *parts[0].shape[ndim:]), parts[0].dtype)
        # A whole row of padding is far quicker to copy than one site is to broadcast.
        blank = np.empty_like(padded[0])
        blank[...] = parts[0][(0,) * ndim] if fill is None else fill
        if isinstance(parts, np.ndarray) and parts.shape[2:] == padded.shape[2:]:
            steps = parts.shape[1]
            padded[:count, :steps], padded[:count, steps:] = parts, blank[steps:]
        else:
            padded[:count] = blank
            for row, part in zip(padded, parts, strict=False):
                row[slice(len(part)) if ndim == 1 else tuple(map(slice, part.shape))] = part
        padded[count:] = padded[0]
        return padded

    if masks is None and ndim == 1:
        masks = np.arange(chunk.sites[0]) < members.sizes()[:, None]
    elif masks is None and chunk.masked:
        masks = [np.ones(shape, bool) for shape in members.shapes()]
    weights = np.zeros(chunk.size, x[0].dtype)
    weights[: len(chunk.members)] = members.weights()
    fields = zip((x, masks, inputs, states), (None, False, None, -1), strict=True)
    padded = Example(*(None if parts is None else pad(parts, fill) for parts, fill in fields))
    return padded._replace(weight=weights, complete=Complete() if dataset.is_complete else None)


def _aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line, which JAX can then use without a copy."""
    size = math.prod(shape) * dtype.itemsize
    if size < 2**16:
        return np.empty(shape, dtype)
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _cropped(example: Example, sites: Shape) -> Examples:
    kept = (None if part is None else part[*map(slice, sites)] for part in example[:4])
    return Examples.of([Example(*kept)])


def plan_jobs(chunks: Sequence[Chunk]) -> list[list[int | None]]:
    """Runs of chunks of one shape that a hand works through in one call, by their positions.

    The runs of one shape are equally long, to share compiled code; None stands for an empty chunk.
    """
    jobs = []
    for (size, sites), alike in itertools.groupby(range(len(chunks)), lambda n: chunks[n][1:3]):
        own = list(alike)
        # A lattice's chunk takes so long that a call costs nothing beside it.
        most = max(_SITES_A_CALL // (size * sites[0]), 1) if len(sites) == 1 else 1
        length = even_size(-(-len(own) // chunks[own[0]].hands), most)
        jobs += [
            [*run, *[None] * (length - len(run))]
            for run in itertools.batched(own, length, strict=False)
        ]
    return jobs


def stack_aligned(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """`np.stack`, in memory that JAX can use without a copy."""
    if len(arrays) == 1 and arrays[0].flags.c_contiguous:
        return arrays[0][None]
    return np.stack(arrays, out=_aligned((len(arrays), *arrays[0].shape), arrays[0].dtype))

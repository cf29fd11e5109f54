"""How much work a device should be given at once, and mapping in groups of that size."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jaxtyping import PyTree

from .arrays import even_size, split_rows
from .device import on_cpu

# A chunk's working arrays come to about this many times its largest one, which leaves the device
# room for its data and for a second chunk.
_WORKING_ARRAYS = 32
# Enough sequences side by side that the overhead of a step is small.
_LANES = 96


def device_memory() -> int:
    """The bytes that the device in use has; for one that does not say, those of a small GPU."""
    device = jax.default_device.value
    device = device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


def chunk_budget() -> int:
    """Elements in a chunk's largest array: within a CPU's cache, or enough to fill a GPU."""
    return 2**19 if on_cpu() else min(2**27, device_memory() // (4 * _WORKING_ARRAYS))


def rows_per_piece(working: int) -> int:
    """How many observations to work on at once, if each has `working` elements in an array.

    A CPU then stays in its cache, and no product's running sum gets long enough to lose digits.
    """
    return max(min(2**13, 2**15 // working), 2**10) if on_cpu() else 2**17


def examples_per_chunk(footprint: int, sites: tuple[int, ...], iterated: bool = False) -> int:
    """How many examples belong in a chunk, if each one's largest array has `footprint` elements."""
    budget = chunk_budget()
    if len(sites) > 1 or not on_cpu():
        return max(budget // footprint, 1)
    # An E-step has several arrays of that size, and its chunks share a call. A scan over few
    # sequences is all overhead, so those may outgrow the cache.
    budget, lanes = (budget // 4, _LANES) if iterated else (budget, _LANES // 3)
    return max(budget // footprint, min(lanes, 8 * chunk_budget() // footprint), 1)


def map_in_groups(function: Callable[[Any], Any], items: PyTree, most: int) -> Any:
    """Apply a batched function to equal groups of at most `most` items, one after another."""
    count = len(jax.tree.leaves(items)[0])
    size = even_size(count, max(most, 1))
    if size == count:
        return function(items)
    groups = jax.tree.map(lambda rows: split_rows(rows, size, None), items)
    return jax.tree.map(lambda rows: lax.collapse(rows, 0, 2)[:count], lax.map(function, groups))


def map_in_turn(function: Callable[[Any], Any], items: PyTree) -> Any:
    """`lax.map`, without the copy that it makes of a lone item."""
    if len(jax.tree.leaves(items)[0]) > 1:
        return lax.map(function, items)
    return jax.tree.map(
        lambda leaf: leaf[None], function(jax.tree.map(lambda leaf: leaf[0], items))
    )

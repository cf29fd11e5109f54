"""Running chunks side by side: on the cores of a CPU, or on the devices and hosts of a mesh."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree
lazy from jax.experimental.multihost_utils import process_allgather

from ..strategy import on_cpu, platform

_local = threading.local()


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, because a forked child does not inherit the threads."""
    return ThreadPoolExecutor(threads, "jaxhmm", lambda: setattr(_local, "is_worker", True))


class Workers:
    """Job n always runs on the same device, so its data can stay there between iterations.

    XLA runs one scan on one core, so on a CPU each core gets a thread that launches its own jobs.
    """

    def __init__(self, mesh: Mesh | None = None) -> None:
        self._devices: list[Any] = [None] if mesh is None else list(mesh.local_devices)
        self.has_mesh = mesh is not None
        self.spans_hosts = mesh is not None and mesh.is_multi_process
        self.count = (
            min(os.process_cpu_count() or 1, 16)
            if mesh is None and on_cpu()
            else len(self._devices)
        )
        if getattr(_local, "is_worker", False):
            self.count = 1

    def place[T](self, tree: T, job: int = 0) -> T:
        """Put arrays on the device of a job."""
        device = self._devices[job % len(self._devices)]
        return tree if device is None else jax.device_put(tree, device)

    def keep[T](self, tree: T, job: int) -> T:
        """Copy host arrays to the device of a job, to be used many times."""
        return jax.device_put(tree, self._devices[job % len(self._devices)])

    def map[T](self, function: Callable[[int], T], jobs: int) -> Iterator[T]:
        """`function(n)` for each job in order, with only a few results in memory at a time."""
        if jobs == 1 or self.count == 1:
            yield from map(function, range(jobs))
            return
        # These settings belong to the calling thread.
        x64, device, target = jax.enable_x64.value, jax.default_device.value, platform.value

        def run(job: int) -> T:
            with jax.enable_x64(x64), jax.default_device(device), platform(target):
                return function(job)

        pool = _pool(self.count, os.getpid())
        yield from pool.map(run, range(jobs), buffersize=2 * self.count)

    def from_all_hosts(self, tree: PyTree) -> PyTree:
        """Each host's arrays, stacked on a new first axis."""
        if not self.spans_hosts:
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)
        return process_allgather(jax.device_get(tree))

    def sum_over_hosts(self, tree: PyTree) -> PyTree:
        """The sum of each host's arrays."""
        if not self.spans_hosts:
            return tree
        return self.place(jax.tree.map(lambda leaf: leaf.sum(0), self.from_all_hosts(tree)))

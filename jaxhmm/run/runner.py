"""Running compiled functions: on threads, devices and hosts, and without their exact branches."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree
lazy from jax.experimental.multihost_utils import process_allgather

from ..kernels.device import on_cpu, platform
from ..kernels.shortcuts import optimistic

_local = threading.local()
_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.debug_nans,
    jax.numpy_rank_promotion,
    jax.numpy_dtype_promotion,
    platform,
)


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, because a forked child does not inherit the threads."""
    return ThreadPoolExecutor(threads, "jaxhmm", lambda: setattr(_local, "is_worker", True))


class Runner:
    """Job n always runs on the same device, so its data can stay there between iterations.

    XLA runs one scan on one core, so on a CPU each core gets a thread that launches its own jobs.
    An accelerator gets two, so that one prepares a job while the other's is running.

    Attributes:
        count: How many jobs can be computing at once.
    """

    def __init__(self, mesh: Mesh | None = None) -> None:
        self._devices: list[Any] = [None] if mesh is None else list(mesh.local_devices)
        self._platform = platform.value or (None if mesh is None else self._devices[0].platform)
        self._needs_exact: set[Callable] = set()
        self.has_mesh = mesh is not None
        self.spans_hosts = mesh is not None and mesh.is_multi_process
        self.is_cpu = on_cpu() if self._platform is None else self._platform == "cpu"
        self.count = len(self._devices)
        if mesh is None and self.is_cpu:
            self.count = min(os.process_cpu_count() or 1, 16)
        self._threads = self.count if self.is_cpu else 2 * self.count
        if getattr(_local, "is_worker", False):
            self.count = self._threads = 1

    @contextlib.contextmanager
    def active(self) -> Iterator[Self]:
        """Work is shaped for these devices, and each call runs on one, whatever mesh is set."""
        with contextlib.ExitStack() as contexts:
            if self.has_mesh:
                contexts.enter_context(platform(self._platform))
            if not jax.sharding.get_abstract_mesh().empty:
                contexts.enter_context(jax.set_mesh(None))
            yield self

    def call[T](self, function: Callable[..., T], *args: Any) -> T:
        """Run a jitted function without its exact branches, until one is needed.

        Most data never needs them, and they are over half of the compile time. The first array of
        the result must be NaN if a shortcut was invalid; the call is then made again in full.
        """
        if function not in self._needs_exact and not jax.debug_nans.value:
            with optimistic(True):
                result = function(*args)
            witness = np.asarray(
                jax.tree.leaves(result[0] if isinstance(result, tuple) else result)[0]
            )
            assert witness.dtype.kind == "f"
            if not np.isnan(witness).any():
                return result
            self._needs_exact.add(function)
        return function(*args)

    def place[T](self, tree: T, job: int = 0) -> T:
        """Put arrays on the device of a job."""
        device = self._devices[job % len(self._devices)]
        return tree if device is None else jax.device_put(tree, device)

    def keep[T](self, tree: T, job: int) -> T:
        """Copy host arrays to the device of a job, to be used many times."""
        return jax.device_put(tree, self._devices[job % len(self._devices)])

    def map[T](self, function: Callable[[int], T], jobs: int) -> Iterator[T]:
        """`function(n)` for each job in order, with only a few results in memory at a time."""
        if jobs == 1 or self._threads == 1:
            return map(function, range(jobs))
        # These settings belong to the calling thread.
        values = [(setting, setting.value) for setting in _SETTINGS]

        def run(job: int) -> T:
            with contextlib.ExitStack() as contexts:
                for setting, value in values:
                    if setting.value != value:
                        contexts.enter_context(setting(value))
                with self.active():
                    return function(job)

        pool = _pool(self._threads, os.getpid())
        return pool.map(run, range(jobs), buffersize=2 * self._threads)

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

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error in this block on any host is one on all, so that none is left waiting."""
        try:
            yield
        except Exception:
            self.from_all_hosts(np.True_)
            raise
        if self.spans_hosts and (failed := self.from_all_hosts(np.False_)).any():
            raise ValueError(f"Host {failed.argmax()} stopped with an error; see its message.")

"""Timing a call, measuring its memory, and laying out the results."""

import contextlib
import ctypes
import math
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

# The length of the fit from which the time of an EM iteration is taken.
ITERATIONS = 10


class Timing(NamedTuple):
    """Seconds for a warm call and for the first, the first's extra peak megabytes, its result."""

    warm: float
    cold: float
    memory: float
    result: Any


def _megabytes(field: str) -> float:
    with contextlib.suppress(OSError):
        return (
            int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        )
    return math.nan


def _once(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def measure(call: Callable[[], Any], compiles: bool = True, budget: float = 0.4) -> Timing:
    """The median of repeated calls, for about `budget` seconds. Memory needs Linux."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # Or a call could reuse freed memory unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    before = _megabytes("VmRSS")
    cold, result = _once(call)
    memory = _megabytes("VmHWM") - before
    times = [] if compiles or cold < budget else [cold]
    while sum(times) < budget or (len(times) < 3 and sum(times) < 3 * budget):
        times.append(_once(call)[0])
    return Timing(statistics.median(times), cold, memory, result)


def figure(value: float) -> str:
    """Three significant digits at most, without an exponent."""
    if math.isnan(value):
        return ""
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table, also printed row by row as it is made."""
    lines = []
    for row in (header, ["---"] * len(header)):
        lines.append(_line(row))
    lines.extend(map(_line, rows))
    return "\n".join(lines)


def _line(row: Sequence[Any]) -> str:
    line = "| " + " | ".join(figure(v) if isinstance(v, float) else str(v) for v in row) + " |"
    print(line, flush=True)
    return line

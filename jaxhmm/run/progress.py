"""Progress bars that appear only for long work, and only at a terminal."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm


class _Silent:
    """Stands in for a bar, which takes longer to make than a small job takes to run."""

    def update(self, count: int = 1) -> None:
        pass


@contextlib.contextmanager
def progress_bar(total: int | None, label: str) -> Iterator[Any]:
    """Something to `update`: a bar on stderr that shows after two seconds and leaves no trace."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield _Silent()
        return
    with tqdm(total=total, desc=label, delay=2, leave=False) as bar:
        yield bar

"""Progress bars that appear only for long work, and only at a terminal."""

from tqdm import tqdm


def progress_bar(total: int | None, label: str) -> tqdm:
    """A bar on stderr that shows itself after two seconds and leaves nothing behind."""
    return tqdm(total=total, desc=label, delay=2, leave=False, disable=None)

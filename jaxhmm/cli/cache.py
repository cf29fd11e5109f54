"""JAX's persistent compilation cache, which spares later runs most of their start."""

import os
import sys
from pathlib import Path


def enable_cache() -> None:
    """Point JAX, before it is imported, at the user's cache folder, unless told of another."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    try:
        folder = _user_cache() / "jaxhmm"
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    except OSError, RuntimeError:  # No home folder, or no room in it: compile each time.
        pass


def _user_cache() -> Path:
    if chosen := os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA"):
        return Path(chosen)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")

"""Writing a file so that it is either whole or as it was before."""

import contextlib
import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..images.reading import PathLike


def check_writable(path: PathLike) -> None:
    """Raise the error that writing to `path` would, without touching it."""
    with _blaming(path):
        target = Path(os.path.realpath(path))
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise OSError(errno.EISDIR, "Is a folder, not a file")
        # A rename would replace these without complaint.
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError(errno.EACCES, "Is read-only, or not a regular file")
        tempfile.TemporaryFile(dir=target.parent).close()


@contextlib.contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block ends without error."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with _blaming(path):
            with open(draft, "xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    """Errors name the file that was asked for, rather than a temporary one."""
    try:
        yield
    except OSError as error:
        reason = "Its folder does not exist" if error.errno == errno.ENOENT else error.strerror
        raise OSError(error.errno, reason or str(error), os.fspath(path)) from None

"""The files that a command is given: reading many pictures, and guarding them from `-o`."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jaxhmm as jh

from ..run.progress import progress_bar
from .output import complain
lazy from ..files.atomic import check_writable
lazy from ..images.reading import list_folder

# Larger pictures are read again when needed, so that a folder of photographs fits in memory.
_MOST_VALUES_KEPT = 2**16


def attempt_each[T](work: Callable[[str], T], paths: Iterable[str]) -> dict[str, T]:
    """The result for each path. One that fails is named on stderr and left out."""
    results = {}
    for path in dict.fromkeys(paths):
        try:
            results[path] = work(path)
        except (OSError, ValueError) as error:
            complain(
                error if path in str(error) or isinstance(error, OSError) else f"{path}: {error}"
            )
    return results


def read_pictures(paths: Sequence[str]) -> dict[str, Any]:
    """Each readable picture, in a form that classifiers take."""
    with progress_bar(len(paths), "Checking") as bar:

        def read(path: str) -> Any:
            bar.update()
            pixels = jh.read_image(path)
            return pixels if pixels.size <= _MOST_VALUES_KEPT else path

        return attempt_each(read, paths)


def label_folder(folder: str) -> dict[str, str]:
    """The label of each picture in a folder with one subfolder a class."""
    return {str(path): label for path, label in list_folder(folder)}


def check_output(output: str, inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, an output that is an input or cannot be written."""
    if os.path.exists(output):
        for path in filter(os.path.exists, inputs):
            if os.path.samefile(output, path):
                raise ValueError(f"Writing {output} would overwrite an input. Choose another -o.")
    check_writable(output)


def load_as[T](kind: type[T], path: str) -> T:
    """What is saved in a file, which must be of the given kind."""
    thing = jh.load(path)
    if not isinstance(thing, kind):
        raise ValueError(f"{path} holds a saved {type(thing).__name__}, not a {kind.__name__}.")
    return thing

"""Pictures from files, folders, Pillow images and arrays."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from .pixels import MAX_PIXELS, Opacity, Picture, check_size, from_array

PathLike = str | os.PathLike[str]


def read_image(path: PathLike) -> Picture:
    """Read a picture as float32 in [0, 1]: `(height, width)` if grey, else `(height, width, 3)`.

    Any format that Pillow knows will do, whatever the file's name. The picture is turned upright
    by its EXIF tag and transparent parts are shown on white. The limit is 80 megapixels.
    """
    return as_pixels(Path(path))


def as_pixels(picture: Any, name: str = "The picture") -> Picture:
    """A path, a Pillow image or an array, as `read_image` would return it.

    uint8 and uint16 arrays span their type. Other arrays run from 0 to 1 or from 0 to 255, or
    hold whole numbers up to 65535; anything else is refused with an error that starts with `name`.
    """
    return as_pixels_and_opacity(picture, name)[0]


def as_pixels_and_opacity(
    picture: Any, name: str = "The picture"
) -> tuple[Picture, Opacity | None]:
    """`as_pixels`, and the opacity in [0, 1], which is None for a wholly opaque picture."""
    if isinstance(picture, str | os.PathLike):
        name = os.fspath(picture)
        picture = _read_file(name)
    elif isinstance(picture, Image.Image):
        check_size(picture.height, picture.width, name)
        picture = _to_array(ImageOps.exif_transpose(picture))
    return from_array(picture, name)


def read_folder(folder: PathLike) -> tuple[list[Picture], list[str]]:
    """Read a folder with one subfolder a class, as `(images, labels)` in `list_folder`'s order."""
    pairs = list_folder(folder)
    return [read_image(path) for path, _ in pairs], [label for _, label in pairs]


def list_folder(folder: PathLike) -> list[tuple[Path, str]]:
    """The `(path, label)` of each picture in a folder with one subfolder a class.

    Names are in natural order (`2.png` before `10.png`). Hidden files and files that are not
    pictures are passed over.
    """
    classes = [entry for entry in _entries(Path(folder)) if entry.is_dir()]
    if not classes:
        raise ValueError(f"{folder} has no subfolders; expected one a class, holding its pictures.")
    pairs = []
    for subfolder in classes:
        paths = [entry for entry in _entries(subfolder) if _is_picture(entry)]
        if not paths:
            raise ValueError(f"{subfolder} holds no pictures. Add some, or remove the folder.")
        pairs += [(path, subfolder.name) for path in paths]
    return pairs


def _entries(folder: Path) -> list[Path]:
    def natural_order(path: Path) -> tuple[list[int | str], str]:
        parts = re.split(r"(\d+)", path.name.casefold())
        return [int(part) if part.isdecimal() else part for part in parts], path.name

    hidden = (".", "__MACOSX")
    visible = (path for path in folder.iterdir() if not path.name.startswith(hidden))
    return sorted(visible, key=natural_order)


def _is_picture(path: Path) -> bool:
    """A file named as a picture counts even if damaged, so that reading it reports the damage."""
    if not path.is_file():
        return False
    known = Image.registered_extensions().get(path.suffix.lower())
    if known in Image.OPEN and Image.MIME.get(known, "").startswith("image/"):
        return True
    try:
        with Image.open(path):
            return True
    except Image.DecompressionBombError:
        return True
    except Image.UnidentifiedImageError, ValueError:
        return False


def _read_file(path: str) -> np.ndarray:
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file)
            if image.height * image.width <= MAX_PIXELS:
                ImageOps.exif_transpose(image, in_place=True)
                return _to_array(image)
        except Image.DecompressionBombError:
            pass
        except Image.UnidentifiedImageError as error:
            raise ValueError(f"{path} is damaged, or is not a picture Pillow can read.") from error
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise ValueError(f"{path} is damaged or cut short: {error}.") from error
    raise ValueError(
        f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels. "
        "Reduce it or cut it into parts."
    )


def _to_array(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits.
        return np.asarray(image)
    grey = image.mode in ("1", "L", "LA", "La")
    if image.mode in ("P", "PA"):
        grey = not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
    mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
    return np.asarray(image if image.mode == mode else image.convert(mode))

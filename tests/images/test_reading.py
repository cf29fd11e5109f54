import numpy as np
import pytest
from PIL import Image

from jaxhmm.images.pixels import has_colour, to_colour, to_grey
from jaxhmm.images.reading import (
    as_pixels,
    as_pixels_and_opacity,
    list_folder,
    read_folder,
    read_image,
)

COLOUR = np.random.default_rng(0).integers(0, 256, (9, 14, 3), np.uint8)
GREY = COLOUR[..., 0]


@pytest.mark.parametrize("clean", [GREY, COLOUR], ids=["grey", "colour"])
def test_every_kind_of_array_gives_the_clean_picture(clean):
    opaque = np.dstack([clean, np.full_like(GREY, 255)])
    wide = clean.astype(np.uint16) * 257
    forms = [clean, clean / 255, clean * 1.0, clean.tolist(), wide, wide.astype(int), opaque]
    for form in [*forms, np.atleast_3d(clean), Image.fromarray(clean)]:
        pixels = as_pixels(form)
        assert pixels.dtype == np.float32
        np.testing.assert_allclose(pixels, clean / 255, atol=1e-6)
    np.testing.assert_array_equal(as_pixels(clean > 99), clean > 99)


@pytest.mark.parametrize(
    ("clean", "mode", "kind"),
    [
        (COLOUR, "RGB", "BMP"),
        (COLOUR, "RGBA", "PNG"),
        (COLOUR, "CMYK", "TIFF"),
        (COLOUR, "P", "GIF"),
        (GREY, "P", "PNG"),
        (GREY, "LA", "PNG"),
        (GREY, "I;16", "PNG"),
        (GREY, "I;16", "PPM"),
        (GREY, "F", "TIFF"),
    ],
)
def test_every_kind_of_file_gives_the_clean_picture(tmp_path, clean, mode, kind):
    deep = {"I;16": clean.astype(np.uint16) * 257, "F": clean.astype(np.float32) / 255}
    image = Image.fromarray(deep.get(mode, clean)).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / "no extension", kind)
    np.testing.assert_allclose(read_image(tmp_path / "no extension"), clean / 255, atol=1e-6)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_allclose(read_image(tmp_path / "turned.png"), COLOUR / 255, atol=1e-6)


def test_transparent_parts_are_white_and_give_the_opacity():
    opaque = GREY > 128
    pixels, opacity = as_pixels_and_opacity(np.dstack([COLOUR, opaque * np.uint8(255)]))
    np.testing.assert_array_equal(opacity, opaque)
    np.testing.assert_allclose(pixels, np.where(opaque[..., None], COLOUR / 255, 1), atol=1e-6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.random.default_rng(0).normal(size=(50, 13)), "cannot be pixels"),
        (GREY / 80, "cannot be pixels"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.zeros((3, 8, 8)), "channels last"),
        (np.zeros((0, 8)), "empty"),
        (np.broadcast_to(0.0, (10_000, 10_000)), "80 megapixels"),
        (None, "expected a path"),
    ],
)
def test_what_cannot_be_a_picture_is_refused(values, message):
    with pytest.raises((ValueError, TypeError), match=f"Image 3 .*{message}"):
        as_pixels(values, "Image 3")


@pytest.mark.parametrize("suffix", ["png", "jpg", "pgm"])
@pytest.mark.parametrize("share", [0, 0.05, 0.7])
def test_a_truncated_file_is_named(tmp_path, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(GREY).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cut.{suffix} is damaged"):
        read_image(path)


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_a_huge_file_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(ValueError, match=r"huge\.pgm is past the limit"):
        read_image(tmp_path / "huge.pgm")


def test_folders_are_read_in_natural_order_without_clutter(tmp_path):
    names = ["s2/1", "s2/2.png", "s2/10.PNG", "s10/1.png", "Zoë B/é 1.png"]
    for width, name in enumerate(names, 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(GREY[:, :width]).save(tmp_path / name, "PNG")
    for name in ["README", "s2/README", "s2/.DS_Store", "s2/Thumbs.db", "s2/._1.png", "s2/a.pdf"]:
        (tmp_path / name).write_text("Pictures of people")
    images, labels = read_folder(tmp_path)
    assert [image.shape[1] for image in images] == [1, 2, 3, 4, 5]
    assert labels == ["s2", "s2", "s2", "s10", "Zoë B"]


def test_an_empty_folder_or_class_is_named(tmp_path):
    with pytest.raises(ValueError, match="no subfolders"):
        list_folder(tmp_path)
    (tmp_path / "ada").mkdir()
    with pytest.raises(ValueError, match="ada holds no pictures"):
        list_folder(tmp_path)


def test_grey_and_colour():
    pixels = as_pixels(COLOUR)
    luma = np.asarray(Image.fromarray(COLOUR).convert("L")) / 255
    np.testing.assert_allclose(to_grey(pixels), luma, atol=0.6 / 255)
    assert has_colour(pixels)
    assert not has_colour(to_colour(to_grey(pixels)))

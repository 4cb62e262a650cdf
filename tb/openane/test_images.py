"""Images reach a model as they are shown, with all their levels, or are refused."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from ane_arch.errors import InputError
from openane.io.images import Levels, Picture

ORIENTATION, PHOTOMETRIC = 274, 262


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    def read(name, channels=1, size=(None, None), scale=1, **options):
        picture = Picture.open(tmp_path / name)
        return picture.to_array("x", (1, channels, *size), Levels((scale,)), **options)

    return read


@pytest.mark.parametrize("hidden", [0, 200])
@pytest.mark.parametrize("form", ["RGBA.png", "LA.png", "RGBA.tif", "P.png"])
def test_what_is_transparent_shows_white_or_has_no_colour(read, form, hidden):
    mode, pixels = form.split(".")[0], np.uint8([[[hidden, 0], [100, 51], [90, 255]]])
    if mode == "P":
        image = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
        image.putpalette(pixels[0, :, 0].repeat(3).tobytes())
        image.save(form, transparency=pixels[0, :, 1].tobytes())
    else:
        Image.fromarray(pixels).convert(mode).save(form)
    assert read(form).tolist() == [[[255, 224, 90]]]
    assert read(form, 3).tolist() == [[[255, 224, 90]]] * 3
    assert read(form, 4).tolist() == [*[[[0, 100, 90]]] * 3, [[0, 51, 255]]]


@pytest.mark.parametrize("form", ["L.png", "RGB.png", "L.gif", "I;16.png"])
def test_one_colour_may_stand_for_transparent(read, form):
    mode, grey = form.split(".")[0], np.uint8([[7, 90]])
    if mode == "I;16":
        Image.fromarray(grey * np.uint16(257)).save(form, transparency=7 * 257)
    else:
        key = (7, 7, 7) if mode == "RGB" else 7
        Image.fromarray(grey).convert(mode).save(form, transparency=key)
    assert read(form).tolist() == [[[255, 90]]]
    assert read(form, 4).tolist() == [*[[[0, 90]]] * 3, [[0, 255]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg", "deep.tif", "deep.png"])
def test_each_orientation_comes_upright(read, name):
    shown = np.uint8([[0, 50, 100], [150, 200, 250]]).repeat(8, 0).repeat(8, 1)
    turned = shown.T
    stored = [shown, shown[:, ::-1], shown[::-1, ::-1], shown[::-1]]
    stored += [turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]]
    for orientation, pixels in enumerate(stored, 1):
        (exif := Image.Exif())[ORIENTATION] = orientation
        pixels = pixels * np.uint16(257) if "deep" in name else pixels
        options = {"quality": 100} if name == "a.jpg" else {"lossless": True}
        Image.fromarray(pixels.copy()).save(name, exif=exif, **options)
        assert read(name)[0].tolist() == shown.tolist(), orientation


@pytest.mark.parametrize(
    ("name", "pixels", "white"),
    [
        ("a.tif", np.float32([[0, 0.001, 0.5, 1]]), 1),
        ("a.tif", np.uint16([[0, 100, 101, 1023]]), 65535),
        ("a.tif", np.array([[0, 100, 101, 1023]], ">u2"), 65535),
        ("a.png", np.uint16([[0, 100, 101, 65535]]), 65535),
        ("a.pgm", np.uint16([[0, 100, 101, 65535]]), 65535),
    ],
)
def test_deep_grey_keeps_its_levels(read, name, pixels, white):
    Image.fromarray(pixels).save(name)
    wanted = pixels / white * 255
    np.testing.assert_allclose(read(name, 3), [wanted] * 3, rtol=1e-6)
    np.testing.assert_allclose(read(name, size=(3, 4)), [wanted.repeat(3, 0)], rtol=1e-6)


def test_a_deep_tiff_may_call_zero_white(read):
    Image.fromarray(np.uint16([[0, 65535]])).save("a.tif", tiffinfo={PHOTOMETRIC: 0})
    assert read("a.tif").tolist() == [[[255, 0]]]


def test_an_integer_input_does_not_merge_levels(read):
    Image.fromarray(np.uint16([[0, 100, 101, 1023]])).save("a.png")
    with pytest.raises(InputError, match="keep 2 of the image's 4 levels"):
        read("a.png", is_whole=True)
    assert read("a.png", scale=257, is_whole=True).tolist() == [[[0, 100, 101, 1023]]]


def test_palettes_and_inks_give_their_colours(read):
    colours = np.uint8([[[255, 0, 0], [10, 200, 30]]])
    Image.fromarray(colours).quantize(2).save("a.gif")
    Image.fromarray(colours).convert("CMYK").save("a.tif")
    for name in ("a.gif", "a.tif"):
        assert read(name, 3).transpose(1, 2, 0).tolist() == colours.tolist()


def test_inks_go_through_their_profile(read):
    """No free profile of inks is at hand, so this one is of the wrong kind."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("CMYK", (1, 1)).save("a.tif", icc_profile=profile)
    with pytest.raises(InputError, match="cannot build transform"):
        read("a.tif")


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.tif", "a.mpo"])
def test_several_frames_are_refused_but_a_cameras_preview_is_left_out(read, name):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("white", "black"))
    first.save(name, save_all=True, append_images=[second])
    if name == "a.mpo":
        assert (read(name) == 255).all()
    else:
        with pytest.raises(InputError, match="several frames"):
            read(name)


def deep_png(colour_type, channels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, colour_type, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\0" + b"\3\xff" * channels)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (deep_png(2, 3), "over 8 bits"),
        (deep_png(4, 2), "over 8 bits"),
        (b"P6 1 1 1023 " + b"\3\xff" * 3, "over 8 bits"),
        (deep_png(0, 1)[:43], "truncated"),
        (np.float32([[0, 200]]), "from 0 to 200, but black is 0 and white is 1"),
        (np.float32([[0, np.nan]]), "from nan"),
        (np.int32([[0, 70000]]), "do not say what is white"),
    ],
)
def test_levels_that_would_be_lost_or_guessed_are_refused(read, tmp_path, contents, cause):
    if isinstance(contents, bytes):
        (tmp_path / "image").write_bytes(contents)
    else:
        Image.fromarray(contents).save("image", "TIFF")
    with pytest.raises(InputError, match=f"image: .*{cause}"):
        read("image")

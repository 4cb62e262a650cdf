"""Images as input tensors: upright, over white where they are transparent, and with every level."""

import io
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ane_arch.errors import InputError
from ane_compiler.source import reading
from openane.extras import needs

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_WHITE = 255
_ONE_PICTURE = ("MPO", "PSD")
"""Formats whose further frames are a camera's previews, or layers."""
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0
"""TIFF's tags, and a value of the second."""


class Levels(NamedTuple):
    """A pixel from 0 to 255 becomes (pixel * scale - mean) / std: one number, or one a channel."""

    scale: tuple[float, ...] = (1.0,)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class Picture:
    path: Path
    image: "Image"
    """From 0 to 255: RGBA or, for grey of over 8 bits, floats that are NaN where transparent."""

    @classmethod
    def open(cls, path: Path) -> "Picture":
        with needs("onnx"):
            from PIL import Image, ImageOps, UnidentifiedImageError
        # Pillow warns of metadata that it skips.
        with reading(f"{path}: the image"), warnings.catch_warnings(action="ignore"):
            try:
                with path.open("rb") as file, Image.open(file) as opened:
                    _check_readable(opened)
                    upright = ImageOps.exif_transpose(opened)
            except UnidentifiedImageError:
                raise InputError(f"{path}: not an .npy, .npz or .pb file, nor an image") from None
            if _is_deep_grey(opened):
                return cls(path, Image.fromarray(_deep_grey(upright, _tags(opened))))
            return cls(path, _in_rgba(upright))

    def to_array(
        self,
        name: str,
        shape: tuple[int | None, ...] | None,
        levels: Levels,
        *,
        is_whole: bool = False,
    ) -> NDArray[np.float32]:
        """With the channels, the order of axes and the size that `shape` asks for."""
        from PIL.Image import Resampling

        sizes = list(shape or (None, 3, None, None))
        if len(sizes) == 2 or (len(sizes) == 3 and sizes[0] is None and sizes[2] not in _MODES):
            sizes.insert(-2, 1)
        sizes = sizes[-3:]
        last = len(sizes) == 3 and sizes[0] not in (1, 3) and sizes[2] in _MODES
        depth, *plane = sizes[2:] + sizes[:2] if last else sizes
        channels = depth or 3
        if len(plane) != 2 or channels not in _MODES:
            raise InputError(f"input {name!r} of shape {shape} cannot take an image")
        if any(len(numbers) not in (1, channels) for numbers in levels):
            raise InputError(f"input {name!r} has {channels} channels; give one level, or one each")
        if is_whole and self.image.mode == "F":
            self._check_rounding(name, levels)
        size = (plane[1] or self.image.width, plane[0] or self.image.height)
        layers = [layer.resize(size, Resampling.BILINEAR) for layer in self._layers(channels)]
        values = _scaled(np.dstack([np.asarray(layer) for layer in layers]), levels)
        values = values.round() if is_whole else values
        return values if last else values.transpose(2, 0, 1)

    def _layers(self, channels: int) -> "list[Image]":
        """Together they have so many channels. Only an alpha channel leaves out the white."""
        from PIL import Image

        if self.image.mode == "F":
            grey = np.asarray(self.image)
            is_hidden = np.isnan(grey)
            planes = [np.where(is_hidden, _WHITE * (channels < 4), grey)] * min(channels, 3)
            planes += [_WHITE * ~is_hidden] * (channels == 4)
            return [Image.fromarray(plane.astype(np.float32)) for plane in planes]
        behind = Image.new("RGBA", self.image.size, 0 if channels == 4 else "white")
        return [Image.alpha_composite(behind, self.image).convert(_MODES[channels])]

    def _check_rounding(self, name: str, levels: Levels) -> None:
        """That rounding to whole numbers keeps a deep image's levels apart."""
        own = np.unique(np.nan_to_num(np.asarray(self.image), nan=_WHITE))
        kept = len(np.unique(_scaled(own[:, None], levels).round(), axis=0))
        if kept < len(own):
            raise InputError(
                f"{self.path}: input {name!r} takes whole numbers, which keep {kept:,} of the "
                f"image's {len(own):,} levels; give an image of 8 bits, or a larger --scale"
            )


def _scaled(pixels: NDArray[Any], levels: Levels) -> NDArray[np.float32]:
    with np.errstate(all="ignore"):
        scaled = (pixels.astype(np.float64) * levels.scale - levels.mean) / levels.std
        values = scaled.astype(np.float32)
    if not np.isfinite(values).all():
        raise InputError("--scale, --mean and --std make a pixel infinite")
    return values


def _tags(opened: "ImageFile") -> Any:
    return getattr(opened, "tag_v2", {})


def _is_deep_grey(opened: "ImageFile") -> bool:
    return opened.mode.startswith(("I", "F"))


def _check_readable(opened: "ImageFile") -> None:
    remedy = "save it with 8 bits a channel, or give its values as an .npy"
    if opened.format not in _ONE_PICTURE and getattr(opened, "is_animated", False):
        raise ValueError("it has several frames or pages; save the one that is wanted")
    if opened.format == "TIFF" and opened.mode == "I":
        raise ValueError(f"its signed or 32-bit levels do not say what is white; {remedy}")
    if not _is_deep_grey(opened) and _has_deep_samples(opened):
        raise ValueError(f"only plain grey keeps levels of over 8 bits; {remedy}")


def _has_deep_samples(opened: "ImageFile") -> bool:
    """Pillow's mode does not tell: it drops the low bits of colour without a word."""
    for decoder, _, _, arguments in opened.tile:
        if decoder == "SGI16" or re.search(";16[BLN]", str(arguments)):
            return True
        if decoder.startswith("ppm") and isinstance(arguments, tuple):
            return int(arguments[-1]) > _WHITE
    return bool(max(_tags(opened).get(_BITS_PER_SAMPLE, [8])) > 8)


def _deep_grey(image: "Image", tags: Any) -> NDArray[np.float32]:
    stored = np.asarray(image, np.float64)
    white = 1 if image.mode == "F" else 2 ** tags.get(_BITS_PER_SAMPLE, [16])[0] - 1
    if not 0 <= stored.min() <= stored.max() <= white:
        raise ValueError(
            f"its levels run from {stored.min():g} to {stored.max():g}, but black is 0 and white "
            f"is {white}; give its values as an .npy"
        )
    shown = white - stored if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else stored
    is_hidden = stored == image.info.get("transparency", np.nan)
    return np.where(is_hidden, np.nan, shown * _WHITE / white).astype(np.float32)


def _in_rgba(image: "Image") -> "Image":
    """Inks mean nothing without their profile. RGB stays as it is stored, as training sees it."""
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB")
        assert converted
        image = converted
    return image.convert("RGBA")

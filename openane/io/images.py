"""Images as input tensors."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ane_arch.errors import InputError
from openane.extras import needs

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Levels(NamedTuple):
    """A pixel from 0 to 255 becomes (pixel * scale - mean) / std: one number, or one a channel."""

    scale: tuple[float, ...] = (1.0,)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class Picture:
    image: "Image"

    @classmethod
    def open(cls, path: Path) -> "Picture":
        with needs("models"):
            from PIL import Image, ImageOps, UnidentifiedImageError
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(path) as opened:
                image = ImageOps.exif_transpose(opened)
                image.load()
        except UnidentifiedImageError:
            raise InputError(f"{path}: not an .npy, .npz or .pb file, nor an image") from None
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{path}: cannot be read: {error}") from None
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey to 255.
            image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
        return cls(image.convert("RGBA"))

    def to_array(
        self, name: str, shape: tuple[int | None, ...] | None, levels: Levels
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
        size = (plane[1] or self.image.width, plane[0] or self.image.height)
        image = self.image.convert(_MODES[channels]).resize(size, Resampling.BILINEAR)
        pixels = np.asarray(image, np.float64).reshape(size[1], size[0], channels)
        values = ((pixels * levels.scale - levels.mean) / levels.std).astype(np.float32)
        return values if last else values.transpose(2, 0, 1)

"""Read image files as a model takes them, and apply Keras's preprocessing."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kimport.data.dataset import Array, Dataset, batched, reading
from kimport.data.options import Preprocess, ReadOptions, Slot
from kimport.errors import InputError, format_shape, import_extra

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = frozenset(
    f".{end}"
    for end in [
        "bmp",
        "gif",
        "jfif",
        "jpeg",
        "jpg",
        "pbm",
        "pgm",
        "png",
        "pnm",
        "ppm",
        "tif",
        "tiff",
        "webp",
        "avif",
    ]
)
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # none starts another program
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION = 0x0112


class _Scaling(NamedTuple):
    text: str
    mean: tuple[float, ...] = (0,)
    divisor: tuple[float, ...] = (1,)


_SCALINGS: dict[Preprocess, _Scaling] = {
    "none": _Scaling("values stay 0 to 255; --preprocess offers 0-1, caffe, tf and torch"),
    "0-1": _Scaling("values scaled to 0 to 1", divisor=(255,)),
    "tf": _Scaling("values scaled to -1 to 1", (127.5,), (127.5,)),
    "caffe": _Scaling("RGB to BGR, ImageNet's mean subtracted", (103.939, 116.779, 123.68)),
    "torch": _Scaling(
        "standardized by ImageNet's statistics", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    ),
}


class Geometry(NamedTuple):
    height: int | None
    width: int | None
    channels: int
    channels_first: bool = False


def geometry(slot: Slot) -> Geometry | None:
    """How a picture goes into this input, or None if it takes none."""
    match slot.shape[1:] if slot.dtype != "string" else ():
        case (first, height, width) if first in _MODES and (slot.channels_first or width not in _MODES):
            return Geometry(height, width, first, channels_first=True)
        case (height, width, channels) if channels in _MODES:
            return Geometry(height, width, channels)
        case (height, width):
            return Geometry(height, width, 1)
        case (int(pixels),) if pixels > 16 and math.isqrt(pixels) ** 2 == pixels:
            return Geometry(math.isqrt(pixels), math.isqrt(pixels), 1)
    return None


def images_below(folder: Path) -> list[Path]:
    """Image files in sorted order, without hidden ones."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(f"the folder {folder} holds no images ({', '.join(sorted(SUFFIXES))})")
    return found


def read_images(paths: Sequence[Path], slot: Slot, options: ReadOptions) -> Dataset:
    """Values from 0 to 255, turned upright, in the model's size, colours and layout."""
    wanted = geometry(slot)
    if wanted is None:
        raise InputError(f"{paths[0]} is an image, but {slot.name!r} takes {format_shape(slot.shape)}")
    import_extra("PIL", "images")

    def example(path: Path) -> Array:
        pixels = _pixels(path, wanted, options)
        if len(slot.shape) == 4:
            return np.moveaxis(pixels, -1, 0) if wanted.channels_first else pixels
        return pixels[..., 0] if len(slot.shape) == 3 else pixels.ravel()

    is_fixed = None not in wanted
    size = (
        f"resized to {wanted.width} x {wanted.height} ({options.resize})" if is_fixed else "at their own size"
    )
    colours = _MODES[wanted.channels].replace("L", "grey")
    return Dataset(
        str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more",
        (len(paths), *example(paths[0]).shape),
        np.dtype("float32"),
        lambda rows: (np.stack(batch) for batch in batched(map(example, paths), rows)),
        ragged=not is_fixed and len(set(map(_upright_size, paths))) > 1,
        row_names=[str(path) for path in paths],
        notes=(f"images are read as {colours}, {size}",),
    )


@contextmanager
def _opened(path: Path) -> Iterator[Image]:
    import PIL.Image

    damage = (ValueError, SyntaxError, EOFError, PIL.Image.DecompressionBombError)
    with reading(f"the image {path}", *damage), warnings.catch_warnings():
        # Pillow's advice on palettes and EXIF oddities is nothing that a user can act on.
        warnings.simplefilter("ignore", UserWarning)
        PIL.Image.init()
        with PIL.Image.open(path, formats=[name for name in _FORMATS if name in PIL.Image.OPEN]) as image:
            yield image


def _upright_size(path: Path) -> tuple[int, ...]:
    with _opened(path) as image:
        return image.size[:: -1 if image.getexif().get(_ORIENTATION) in (5, 6, 7, 8) else 1]


def _pixels(path: Path, wanted: Geometry, options: ReadOptions) -> Array:
    """(height, width, channels). Transparency is dropped, not blended, as Keras does it."""
    import PIL.Image
    import PIL.ImageOps

    with _opened(path) as stored:
        image = PIL.ImageOps.exif_transpose(stored)
        is_deep = image.mode.startswith(("I", "F"))
        if is_deep:  # converting would clip 16 bits at 255
            image = PIL.Image.fromarray(np.asarray(image, "float32") / (1 if image.mode == "F" else 257))
        else:
            image = image.convert(_MODES[wanted.channels])
        size = (wanted.width or image.width, wanted.height or image.height)
        resized = image.resize(size, PIL.Image.Resampling[options.resize.upper()])
    pixels: Array = np.atleast_3d(np.asarray(resized))
    if is_deep:
        pixels = np.dstack([pixels, pixels, pixels, np.full_like(pixels, 255)][: wanted.channels])
    return pixels.astype("float32")


def preprocessed(dataset: Dataset, slot: Slot, mode: Preprocess) -> Dataset:
    """Apply one of Keras's `preprocess_input` modes to values from 0 to 255."""
    scaling, picture = _SCALINGS[mode], geometry(slot)
    if len(scaling.mean) == 3 and (picture is None or picture.channels != 3 or not slot.fits(dataset.shape)):
        raise InputError(
            f"--preprocess {mode} is for three colour channels, but {dataset.origin} is {dataset.shape} and "
            f"{slot.name!r} takes {format_shape(slot.shape)}"
        )
    axis = 1 if picture and picture.channels_first else -1
    mean, divisor = (np.array(values, "float32").reshape(-1, *(1, 1) * (axis == 1)) for values in scaling[1:])

    def blocks(size: int) -> Iterator[Array]:
        for block in dataset.blocks(size):
            yield ((np.flip(block, axis) if mode == "caffe" else block).astype("float32") - mean) / divisor

    return replace(dataset, blocks=blocks, notes=(*dataset.notes, f"preprocessing: {mode} ({scaling.text})"))

"""Decode and resize image files as Keras's `load_img` or `image_dataset_from_directory` does."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kimport.data.dataset import Array, Dataset, batched, listed, reading
from kimport.data.image_files import check_formats, find_images
from kimport.data.options import ReadOptions, Slot
from kimport.errors import InputError, format_shape, import_extra
from kimport.layers.pixel_scalings import SCALINGS, flattened_side

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # none starts another program
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_DEEP_GREYS = ("I;16", "I")  # which load_img leaves as they are for a grey model
_SKIP_HINT = ". With --skip-corrupt, run and evaluate list such files and go on."
_ORIENTATION = 0x0112
_PNG_LUMA = (9797, 19234, 3737)  # libpng's weights for TensorFlow's grey, in 15 bits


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
        case example if side := flattened_side(example):
            return Geometry(side, side, 1)
    return None


class _Page(NamedTuple):
    """One example, as its file's header describes it."""

    path: Path
    number: int  # from 0
    name: str
    size: tuple[int, ...]  # once it is turned
    mode: str
    is_turned: bool
    is_animated: bool


def read_images(paths: Sequence[Path], slot: Slot, options: ReadOptions) -> Dataset:
    """These images, and those below these folders, unscaled, in the model's size, colours and layout."""
    files, passed_over = find_images(paths)
    wanted = geometry(slot)
    if wanted is None:
        raise InputError(f"{files[0]} is an image, but {slot.name!r} takes {format_shape(slot.shape)}")
    import_extra("PIL", "images")
    failures: dict[int, str] = {}
    if options.skip_corrupt:
        pages, failures = _sound_pages(files, wanted, options)
    else:
        check_formats(files)
        pages = [page for path in files for page in _pages(path, options.upright)]

    def example(page: _Page) -> Array:
        pixels = _pixels(page, wanted, options)
        if len(slot.shape) == 4:
            return np.moveaxis(pixels, -1, 0) if wanted.channels_first else pixels
        return pixels[..., 0] if len(slot.shape) == 3 else pixels.ravel()

    dataset = Dataset(
        str(files[0]) if len(files) == 1 else f"{files[0]} and {len(files) - 1} more",
        (len(pages), *example(pages[0]).shape),
        np.dtype("float32"),
        lambda rows: (np.stack(batch) for batch in batched(map(example, pages), rows)),
        ragged=None in wanted and len({page.size for page in pages}) > 1,
        row_names=[page.name for page in pages],
        skipped=frozenset(failures),
        is_pictures=True,
        notes=(
            *passed_over,
            *_notes(pages, wanted, options),
            *(f"skipped: {it}" for it in failures.values()),
        ),
    )
    return dataset.noting(f"{len(failures)} of {len(files)} image files are skipped") if failures else dataset


def with_known_scale(dataset: Dataset, slot: Slot) -> Dataset:
    """Any input's dataset, with a note on who scales it. Image files are refused unless that is known."""
    mode = slot.preprocess
    if mode in SCALINGS and mode != "none":
        return dataset.noting(f"preprocessing: {mode} for {slot.name!r} ({SCALINGS[mode].text})")
    if mode or not dataset.is_pictures:
        return dataset
    if not slot.scales_pixels:
        choices = (f"\n  --preprocess {name:<6} {it.text} ({it.used_by})" for name, it in SCALINGS.items())
        raise InputError(
            f"the model does not scale its input {slot.name!r}, and its file does not record how "
            f"images were scaled in training. Say how:{''.join(choices)}"
        )
    return dataset.noting(f"the model scales {slot.name!r} itself")


def _sound_pages(
    files: Sequence[Path], wanted: Geometry, options: ReadOptions
) -> tuple[list[_Page], dict[int, str]]:
    """The pages of the files that decode to their end, and the others' faults by row."""
    pages: list[_Page] = []
    failures: dict[int, str] = {}
    for path in files:
        try:
            check_formats([path])
            found = _pages(path, options.upright)
            for page in found:
                _pixels(page, wanted, options)
        except InputError as error:
            failures[len(pages) + len(failures)] = str(error).removesuffix(_SKIP_HINT)
        else:
            pages += found
    if not pages:
        raise InputError(f"none of the {len(files)} images can be read. The first: {failures[0]}")
    return pages, failures


def _notes(pages: Sequence[_Page], wanted: Geometry, options: ReadOptions) -> Iterator[str]:
    colours = _MODES[wanted.channels].replace("L", "grey")
    resized = f"resized to {wanted.width} x {wanted.height} ({options.resize})"
    yield f"images are read as {colours}, {'at their own size' if None in wanted else resized}"
    deep = [page for page in pages if page.mode.startswith(("I", "F")) and options.resize != "dataset"]
    kept = _DEEP_GREYS if wanted.channels == 1 else ()
    remarks = {
        "turned upright, which Keras does not do (--no-upright)": [page for page in pages if page.is_turned],
        "only the first frame is read, as in Keras": [page for page in pages if page.is_animated],
        "values past 255 are kept, as in load_img": [page for page in deep if page.mode in kept],
        "values past 255 are clipped, as in load_img": [page for page in deep if page.mode not in kept],
    }
    for remark, concerned in remarks.items():
        if concerned:
            yield f"{remark}: {listed([page.name for page in concerned])} ({len(concerned)} of {len(pages)})"


@contextmanager
def _opened(path: Path) -> Iterator[Image]:
    import PIL.Image

    damage = (ValueError, SyntaxError, EOFError, TypeError, PIL.Image.DecompressionBombError)
    try:
        with reading(f"the image {path}", *damage), warnings.catch_warnings():
            # Pillow's advice on palettes and EXIF oddities is nothing that a user can act on.
            warnings.simplefilter("ignore", UserWarning)
            PIL.Image.init()
            with PIL.Image.open(path, formats=[name for name in _FORMATS if name in PIL.Image.OPEN]) as image:
                yield image
    except InputError as error:
        raise InputError(f"{error}{_SKIP_HINT}") from error


def _pages(path: Path, upright: bool) -> list[_Page]:
    import PIL.Image

    pages = []
    with _opened(path) as image:
        is_tiff = image.format == "TIFF"  # which Pillow turns by itself, for Keras too
        count = getattr(image, "n_frames", 1) if is_tiff else 1
        # A phone's MPO holds previews or depth maps after the photo.
        is_animated = image.format not in ("TIFF", "MPO") and getattr(image, "is_animated", False)
        for number in range(count):
            image.seek(number)
            # PNG's own method would decode the whole file.
            orientation = PIL.Image.Image.getexif(image).get(_ORIENTATION) if upright and not is_tiff else 1
            name = f"{path}[{number + 1}]" if count > 1 else str(path)
            size = image.size[::-1] if orientation in range(5, 9) else image.size
            pages.append(_Page(path, number, name, size, image.mode, orientation in range(2, 9), is_animated))
    return pages


def _pixels(page: _Page, wanted: Geometry, options: ReadOptions) -> Array:
    """(height, width, channels)"""
    import PIL.Image
    import PIL.ImageOps

    with _opened(page.path) as stored:
        stored.seek(page.number)
        image: Image = stored
        if options.resize == "dataset":
            image = PIL.Image.fromarray(_decoded_as_tensorflow(stored, page.path, wanted.channels))
            image.info = stored.info
        if page.is_turned:
            image = PIL.ImageOps.exif_transpose(image)
        if wanted.channels > 1 or image.mode not in _DEEP_GREYS:
            image = image.convert(_MODES[wanted.channels])
        width, height = wanted.width or image.width, wanted.height or image.height
        if options.resize == "dataset":
            return _interpolated(_interpolated(np.atleast_3d(np.asarray(image)), width, 1), height, 0)
        resized = image.resize((width, height), PIL.Image.Resampling[options.resize.upper()])
        return np.atleast_3d(np.asarray(resized, "float32"))


def _decoded_as_tensorflow(image: Image, path: Path, channels: int) -> Array:
    """`tf.image.decode_image` takes JPEG's fast transform, drops bits past 8, and rounds grey down."""
    if image.format in ("JPEG", "MPO") and image.mode != "CMYK":
        decode = import_extra("simplejpeg", "images").decode_jpeg
        pixels = decode(path.read_bytes(), "GRAY" if channels == 1 else "RGB", fastdct=True, strict=False)
        return np.asarray(pixels[..., 0] if channels == 1 else pixels)
    if image.mode.startswith("I"):
        return np.asarray(np.asarray(image) >> 8, "uint8")
    if channels == 1:
        return np.asarray(np.asarray(image.convert("RGB")) @ np.array(_PNG_LUMA, "int32") >> 15, "uint8")
    return np.asarray(image.convert(_MODES[channels]))


def _interpolated(pixels: Array, size: int, axis: int) -> Array:
    """One axis of `tf.image.resize`. Unlike Pillow's bilinear filter, it neither smooths nor rounds."""
    old = pixels.shape[axis]
    positions = np.clip((np.arange(size, dtype="float32") + 0.5) * np.float32(old / size) - 0.5, 0, old - 1)
    before, after = (
        pixels.take(nearest(positions).astype(int), axis).astype("float32") for nearest in (np.floor, np.ceil)
    )
    shares = np.expand_dims(positions % 1, [other for other in range(3) if other != axis])
    return np.asarray(before + (after - before) * shares)

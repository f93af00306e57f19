"""Find the image files below a folder, in the order in which Keras takes them."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kimport.data.dataset import listed, reading
from kimport.errors import InputError

_READABLE = "avif bmp gif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp"
_UNREADABLE = "arw cr2 cr3 dcm dng exr heic heif hif jp2 jxl nef orf psd raf rw2 tga"


def is_image(path: Path) -> bool:
    """By its suffix, whether or not kimport reads its format."""
    return path.suffix[1:].lower() in f"{_READABLE} {_UNREADABLE}".split()


def find_images(paths: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """The images among these files and below these folders, and notes on what else is there."""
    images: list[Path] = []
    notes = []
    for path in paths:
        with reading(path):
            files = sorted(_files_below(path, ()), key=_keras_order(path)) if path.is_dir() else [path]
        if others := [file.name for file in files if not is_image(file)]:
            notes.append(f"{path}: passed over what is no image: {listed(others)} ({len(others)} in all)")
        if len(others) == len(files):
            raise InputError(f"the folder {path} holds no images ({', '.join(_READABLE.split())})")
        images += filter(is_image, files)
    return images, notes


def check_formats(images: Sequence[Path]) -> None:
    """By suffix, since Pillow would take a raw photo for the TIFF of its thumbnail."""
    if unread := [str(path) for path in images if path.suffix[1:].lower() in _UNREADABLE.split()]:
        share = f" ({len(unread)} of {len(images)} images)" if len(images) > 1 else ""
        raise InputError(
            f"kimport does not read the format of {listed(unread)}{share}. "
            "Convert such files to PNG or JPEG, or leave them out."
        )


def _files_below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Without hidden ones. Links are followed, but not back into a folder that leads here."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _files_below(path, (*above, real))
        elif path.is_file():
            yield path
        elif not path.exists():
            raise InputError(f"{path} is a link to {os.readlink(path)}, which does not exist")


def _keras_order(top: Path) -> Callable[[Path], tuple[tuple[str, ...], str, str]]:
    """By class folder, then by the whole path of a file's folder as text, then by name."""
    return lambda file: (file.parent.relative_to(top).parts[:1], str(file.parent), file.name)

"""The one rule on what may be written where. Every output of the API and the command line passes it."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kimport.errors import InputError
from kimport.writing.atomic import output_path, staged
from kimport.writing.marks import sealed_kind
from kimport.writing.targets import BY_SUFFIX, TARGETS

# The device and the inode, which links and spellings share; the size and the time, as inodes are reused.
FileIdentity = tuple[int, int, int, int]

# Predictions and pictures have no room for a mark, and can be computed again.
_RESULTS = ("json", "npy", "npz", "csv", "tsv", "html", "png")
# A name with any other suffix, or with none, promises no format.
_SUFFIXES = {
    **{kind: f".{kind}" for kind in _RESULTS},
    "HDF5": ".h5 .hdf5 .hdf",
    "TensorFlow": ".pb .pbtxt .index .ckpt .tflite",
    "pickle": ".pt .pth .pkl .pickle .joblib",
    "Python": ".py .ipynb",
    "YAML": ".yaml .yml",
    "text": ".txt .md",
    "html": ".html .htm",
    "JPEG": ".jpg .jpeg",
    "archive": ".zip .tar .tgz .gz .bz2 .xz",
    **{target.name: suffix for suffix, target in BY_SUFFIX.items()},
}
_KIND_OF_SUFFIX = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
# HDF5, safetensors, a .keras archive, and the JSON of Keras and TensorFlow.js.
_MODEL_START = re.compile(
    rb'\x89HDF|.{4}\0{4}\{"|PK.{28}(metadata|config)\.json'
    rb'|(\xef\xbb\xbf)?\s*\{.*"(class_name|keras_version|modelTopology|weightsManifest|weight_map)"\s*:',
    re.DOTALL,
)
_START_BYTES = 1 << 16


def identities(files: Iterable[str | os.PathLike[str]]) -> frozenset[FileIdentity]:
    """Of those among the files that exist."""
    found = set()
    for file in files:
        with suppress(OSError):
            status = os.stat(file)
            found.add((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))
    return frozenset(found)


def kind_named(path: Path) -> str | None:
    """The format that a path's suffix promises."""
    return _KIND_OF_SUFFIX.get(path.suffix.lower())


@contextmanager
def writing(
    target: str | os.PathLike[str],
    kind: str,
    read: Collection[FileIdentity],
    overwrite: bool,
    is_own: Callable[[Path], bool] = lambda _: False,
) -> Iterator[Path]:
    """Yield a draft of an output in the format `kind`, which takes its place if nothing is lost by that.

    No format goes under another's suffix, and no file in `read` is replaced. Only with `overwrite` is a
    read-only file replaced, or a model or source file that is not as kimport wrote it in this format.
    `is_own` vouches for a file that has no mark.
    """
    path = output_path(target)

    def check(file: Path) -> None:
        if not identities([file]).isdisjoint(read):
            raise InputError(f"{file} is also an input, so kimport will not replace it. Choose another name.")
        if not overwrite and (reason := _reason_to_keep(file, kind, is_own)):
            raise InputError(
                f"kimport will not replace {file}: {reason}. Choose another name, or replace it with "
                "--force (overwrite=True in Python)."
            )

    for name in (path, Path(os.path.realpath(path))):
        is_folder_to_fill = kind in TARGETS and not TARGETS[kind].suffix and name.is_dir()
        if kind_named(name) not in (None, kind) and not is_folder_to_fill:
            wanted = f"*{_SUFFIXES[kind].split()[0]}" if kind in _SUFFIXES else "without that suffix"
            kept = ", and will not replace that file" if name.is_file() else ""
            raise InputError(
                f"the suffix of {name} stands for another format. kimport writes {kind} here{kept}. "
                f"Name the output {wanted}."
            )
    with staged(path, check) as draft:
        yield draft


def _reason_to_keep(path: Path, kind: str, is_own: Callable[[Path], bool]) -> str | None:
    status = path.stat()
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):  # root has access to everything
        return "it is read-only"
    if not status.st_size or is_own(path):  # an empty file is what tempfile hands out
        return None
    with path.open("rb") as file:
        if kind in _RESULTS:
            return "it holds a model" if _MODEL_START.match(file.read(_START_BYTES)) else None
        sealed = sealed_kind(file)
    if sealed is None:
        return "it was edited, or written by another program or by a kimport that left no checksum"
    return None if sealed == kind else f"it holds a model in another format ({sealed})"

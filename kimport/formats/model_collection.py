"""A folder that holds many models, as opposed to a model that is a folder."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from kimport.formats.accounting import Reading
from kimport.formats.containers.folders import DiskFolder, Folder
from kimport.formats.folder_search import MODEL_SUFFIXES, files_to_try, folders_to_search, is_model
from kimport.formats.open_model import contents_of
from kimport.limits import DEFAULT_LIMITS

Pair = tuple[Path | None, Path | None]  # a model or an architecture, and the weights that lie apart
_BESIDE_AN_INDEX = re.compile(r"checkpoint|.+\.data-\d{5}-of-\d{5}")  # the index stands for a checkpoint


def is_one_model(path: Path) -> bool:
    if not path.is_dir():
        return True
    folder = _listing(path)
    is_tfjs = "model.json" in folder.files and any(name.endswith(".bin") for name in folder.files)
    return is_tfjs or is_model(folder)


def models_below(root: Path, but_not: Path) -> Iterator[Pair]:
    """Also the weights that no architecture claims. kimport's own files are results, and are left out."""
    for name, inner, _ in os.walk(root):
        path = Path(name)
        if is_one_model(path):
            yield path, None
            inner.clear()
        else:
            inner[:] = [
                child
                for child in folders_to_search(_listing(path))
                if (path / child).resolve() != but_not.resolve()
            ]
            files = _files_in(path)
            for child in [child for child in inner if _is_one_checkpoint(path / child)]:
                inner.remove(child)
                files += _files_in(path / child)
            yield from _paired(files)


def _files_in(path: Path) -> list[Path]:
    return [path / name for name in files_to_try(_listing(path)) if not _BESIDE_AN_INDEX.fullmatch(name)]


def _is_one_checkpoint(path: Path) -> bool:
    """Such a folder counts as a file of weights. One that cannot be listed is passed over."""
    if path.is_symlink() or not os.access(path, os.R_OK):
        return False
    return [file.suffix for file in _files_in(path)] == [".index"] and not _listing(path).folders


def _listing(path: Path) -> Folder:
    return DiskFolder(path, Reading(DEFAULT_LIMITS, ExitStack()))


def _paired(files: Sequence[Path]) -> Iterator[Pair]:
    kinds = {file: contents_of(file) for file in files}
    weights = [file for file, kind in kinds.items() if kind == "weights"]
    has_one_architecture = list(kinds.values()).count("architecture") == 1
    used = set()
    for file, kind in kinds.items():
        if kind == "model" or (kind is None and file.suffix.lower() in MODEL_SUFFIXES):
            yield file, None
        elif kind == "architecture":
            alike = [other for other in weights if _stem(other) == _stem(file)]
            fitting = alike or (weights if has_one_architecture else [])
            used.update(fitting)
            yield file, fitting[0] if len(fitting) == 1 else None
    yield from ((None, file) for file in weights if file not in used)


def _stem(file: Path) -> str:
    return re.sub(r"[._-]?(weights|architecture|config|ckpt)", "", file.stem)

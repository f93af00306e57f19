"""Find the models among a folder's files, and give each an output name of its own."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kimport.backends.targets import TARGETS
from kimport.cli import terminal
from kimport.errors import InputError, KimportError
from kimport.formats import stored
from kimport.formats.open_model import open_model
from kimport.writing.overwriting import kind_named

# A file named so is meant as a model, so one that cannot be read is a failure and is not passed over.
_MODEL_SUFFIXES = (".h5", ".hdf5", ".keras")
_FOLDER_MARKS = (("saved_model.pb",), ("config.json", "metadata.json"), ("model.json", "*.bin"))
_SHARD = re.compile(r"_\d{5}\.weights\.h5$")


@dataclass(frozen=True)
class Found:
    path: Path
    weights: Path | None
    destination: Path

    def __str__(self) -> str:
        return str(self.path)


def is_model(path: Path) -> bool:
    """False for a folder of models, as opposed to a model that is a folder."""
    return not path.is_dir() or any(all(any(path.glob(name)) for name in mark) for mark in _FOLDER_MARKS)


def find_models(paths: Sequence[Path], output: Path, target: str) -> list[Found]:
    """The layout of a folder is kept in `output`."""
    found: dict[Path, tuple[Path | None, Path]] = {}
    for path in paths:
        if is_model(path):
            found[path] = None, Path(path.resolve().name)
            continue
        below = {model: (weights, model.relative_to(path)) for model, weights in _below(path, output)}
        if not below:
            raise InputError(f"there is no Keras model in {path}")
        found |= below
    stems = [relative.with_suffix("") for _, relative in found.values()]
    if not TARGETS[target].suffix:  # model.h5.gz must not give a folder that is named as an HDF5 file
        stems = [stem.with_name(stem.name.replace(".", "_")) if kind_named(stem) else stem for stem in stems]
    names = _distinct(stems)
    return [
        Found(path, weights, output / f"{name}{TARGETS[target].suffix}")
        for (path, (weights, _)), name in zip(found.items(), names, strict=True)
    ]


def _distinct(paths: Sequence[Path]) -> Iterator[str]:
    """Each path, numbered where two would be the same, also in another case."""
    taken: Counter[str] = Counter()
    for path in paths:
        name = stem = str(path)
        while taken[name.casefold()]:
            taken[stem.casefold()] += 1
            name = f"{stem}-{taken[stem.casefold()]}"
        taken[name.casefold()] += 1
        yield name


def _below(root: Path, output: Path) -> Iterator[tuple[Path, Path | None]]:
    for name, folders, files in os.walk(root):
        folder = Path(name)
        if is_model(folder):
            yield folder, None
            folders.clear()
            continue
        folders[:] = sorted(
            child for child in folders if child[0] != "." and (folder / child).resolve() != output.resolve()
        )
        yield from _paired(
            [folder / file for file in sorted(files) if file[0] != "." and not _SHARD.search(file)]
        )


def _paired(files: Sequence[Path]) -> Iterator[tuple[Path, Path | None]]:
    """Each model of one folder, an architecture with its weights."""
    kinds = {file: _kind(file) for file in files if file.is_file()}
    weights = [file for file, kind in kinds.items() if kind == "weights"]
    architectures = [file for file, kind in kinds.items() if kind == "architecture"]
    used = set()
    for file, kind in kinds.items():
        if kind == "model":
            yield file, None
        elif kind == "architecture":
            alike = [other for other in weights if _stem(other) == _stem(file)]
            fitting = alike or weights * (len(architectures) == 1)
            used.update(fitting)
            yield file, fitting[0] if len(fitting) == 1 else None
    for file in sorted(set(weights) - used):
        terminal.note(f"{file} holds weights without an architecture, and is passed over")


def _stem(file: Path) -> str:
    return re.sub(r"[._-]?(weights|architecture|config)", "", file.stem)


def _kind(file: Path) -> str | None:
    if stored.is_stored(file):
        return None  # the result of an earlier conversion
    try:
        with open_model(file) as opened:
            return (
                "weights" if opened.config is None else "architecture" if opened.weights is None else "model"
            )
    except KimportError:
        return "model" if file.suffix.lower() in _MODEL_SUFFIXES else None

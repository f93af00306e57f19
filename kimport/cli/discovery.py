"""Find the models among a folder's files, and give each an output name of its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kimport.cli import terminal
from kimport.errors import InputError
from kimport.formats.model_collection import is_one_model, models_below
from kimport.writing.overwriting import kind_named
from kimport.writing.targets import TARGETS


@dataclass(frozen=True)
class Found:
    path: Path
    weights: Path | None
    destination: Path

    def __str__(self) -> str:
        return str(self.path)


def find_models(paths: Sequence[Path], output: Path, target: str) -> list[Found]:
    """The layout of a folder is kept in `output`."""
    found: dict[Path, tuple[Path | None, Path]] = {}
    for path in paths:
        if is_one_model(path):
            found[path] = None, Path(path.resolve().name)
            continue
        below = {}
        for model, weights in models_below(path, but_not=output):
            if model is None:
                terminal.note(f"{weights} holds weights without an architecture, and is passed over")
            else:
                below[model] = weights, model.relative_to(path)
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

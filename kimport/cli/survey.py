"""What `kimport inspect FOLDER` finds in a project: its models, and the pieces that belong to each."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kimport.data.dataset import listed
from kimport.data.labels import read_labels
from kimport.errors import KimportError, format_shape, printable
from kimport.formats.companions import Companion, Unread, companions_in
from kimport.formats.folder_search import MODEL_SUFFIXES
from kimport.formats.open_model import contents_of
from kimport.inspection.info import Info
from kimport.inspection.pieces import SECONDS, Trial, as_word, attempt, shell_line, try_pieces
from kimport.inspection.project_files import Clock, ProjectFiles, find_files
from kimport.layers.tokenizing import Tokenize
from kimport.surgery.adapters import column_axes, suits

_FOLDER_SECONDS = 20
_LABEL_NAMES = re.compile(r"label|class|categor|encoder|binarizer|tags|\.names", re.IGNORECASE)
_LABEL_BYTES = 1 << 20
_MOST_FLAGS = 6
_PROBLEM_LENGTH = 400


@dataclass
class Found:
    """A model's file, with the ways that open it; or with the one that comes nearest."""

    alone: Trial
    ways: list[Trial]
    alike: list[Path] = field(default_factory=list)  # checkpoints of the same layers and shapes

    @property
    def best(self) -> Trial:
        return self.ways[0] if self.ways else self.alone


@dataclass
class Survey:
    models: list[Found] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    companions: dict[str, Companion | Unread] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    is_complete: bool = True

    def flags(self, found: Found) -> list[str]:
        """For the scalers, Tokenizers and labels whose sizes suit the model, those beside it first."""
        info, folder = found.best.info, found.alone.path.parent
        uses = [(flag, name) for name, it in self.companions.items() for flag in _uses(it, info)]
        uses += [("--labels", name) for name, names in self.labels.items() if _has_classes(info, len(names))]
        uses.sort(key=lambda use: Path(use[1]).parent != folder)
        return [shell_line([flag, as_word(name)]) for flag, name in uses[:_MOST_FLAGS]]

    def to_dict(self) -> dict[str, Any]:
        models = [
            {
                "path": found.alone.path,
                "format": found.alone.info.format,
                "loadable": found.best.info.loadable,
                "commands": [way.command for way in found.ways or [found.alone]],
                "problems": found.best.info.problems,
                "flags": self.flags(found),
                "alike": found.alike,
            }
            for found in self.models
        ]
        return {
            "models": models,
            "scripts": self.scripts,
            "scalers": {name: companion.kind for name, companion in self.companions.items()},
            "labels": {name: len(names) for name, names in self.labels.items()},
            "complete": self.is_complete,
        }

    def __str__(self) -> str:
        sections = {
            "Models": [line for found in self.models for line in self._lines(found)] or ["none"],
            "Scripts": list(map(str, self.scripts)),
            "Scalers and Tokenizers": [f"{name}: {each.kind}" for name, each in self.companions.items()],
            "Labels": [f"{name}: {listed(names)} ({len(names)})" for name, names in self.labels.items()],
        }
        parts = [
            "\n".join([heading, *(f"  {printable(line)}" for line in lines)])
            for heading, lines in sections.items()
            if lines
        ]
        if not self.is_complete:
            parts.append(
                "The search ran out of time, so there may be more. Inspect a smaller folder, or one file."
            )
        return "\n\n".join(parts)

    def _lines(self, found: Found) -> Iterator[str]:
        own, info = found.alone.info, found.best.info
        shapes = " -> ".join(
            ", ".join(map(format_shape, it)) for it in (info.input_shapes, info.output_shapes)
        )
        facts = [own.format, own.keras_version and f"Keras {own.keras_version}", info.loadable and shapes]
        yield f"{found.alone.path}: {', '.join(fact for fact in facts if fact)}".removesuffix(": ")
        if found.alike:
            yield f"  same layers: {listed([path.name for path in found.alike])} ({len(found.alike)})"
        if not info.loadable:
            yield f"  cannot load: {textwrap.shorten(info.problems[0], _PROBLEM_LENGTH, placeholder=' ...')}"
        if own.format:
            yield from (f"  {way.command}" for way in found.ways or [found.alone])
        yield from (f"    may need {flag}" for flag in self.flags(found))


def survey(root: Path, load_options: Mapping[str, Any]) -> Survey:
    clock, listing = Clock(_FOLDER_SECONDS), Clock(_FOLDER_SECONDS / 4)
    files = find_files(root, listing)
    result = Survey(_models(files, clock, load_options), files.scripts)
    for path in (*files.packed, *files.texts):
        if clock.is_up():
            break
        with suppress(KimportError, OSError):
            _look_into(path, path in files.packed, result, load_options)
    clocks = [clock, listing]
    unopened = [found for found in result.models if found.alone.info.format and not found.alone.info.loadable]
    for count, found in enumerate(unopened):
        clocks.append(Clock(min(SECONDS, 2 * clock.left / (len(unopened) - count), clock.left)))
        found.ways = _ways(found.alone, files, clocks[-1], load_options)
    used = {
        way.path
        for found in result.models
        for way in found.ways
        if way.info.loadable and "weights" in way.flags
    }
    result.models = [found for found in result.models if found.alone.path not in used]
    result.labels = {
        name: names
        for name, names in result.labels.items()
        if _LABEL_NAMES.search(Path(name).name)
        or any(_has_classes(it.best.info, len(names)) for it in result.models)
    }
    return replace(result, is_complete=not any(each.ran_out for each in clocks))


def _models(files: ProjectFiles, clock: Clock, load_options: Mapping[str, Any]) -> list[Found]:
    """Numbered checkpoints of one model count as one. All but the first are read last."""
    series: dict[tuple[Path, str], list[Path]] = {}
    for path in (*files.models, *files.configs):
        series.setdefault((path.parent, re.sub(r"[\d.]+", "", path.name)), []).append(path)
    models: dict[object, Found] = {}
    order = [(place, name, path) for name, paths in series.items() for place, path in enumerate(paths)]
    reading = Clock(clock.left / 2)
    for _, name, path in sorted(order, key=lambda item: item[0]):
        if reading.is_up():
            clock.ran_out = True
            break
        trial = attempt(path, {}, load_options)
        info = trial.info
        if not info.format and path.suffix.lower() not in MODEL_SUFFIXES:
            continue
        layers = (
            [(row.kind, row.output_shapes) for row in info.layers],
            [it.arrays for it in info.stored_layers],
        )
        found = models.setdefault((name, repr(layers), repr(info.problems), info.format), Found(trial, []))
        if found.alone is not trial:
            found.alike.append(path)
    return list(models.values())


def _look_into(path: Path, is_packed: bool, result: Survey, load_options: Mapping[str, Any]) -> None:
    if path.suffix.lower() not in (".txt", ".names") and (companions := companions_in(path)):
        result.companions |= companions
    elif is_packed and contents_of(path):
        result.models.append(Found(attempt(path, {}, load_options), []))
    elif (is_packed or _LABEL_NAMES.search(path.name)) and path.stat().st_size <= _LABEL_BYTES:
        labels = read_labels(path)
        if len(set(labels)) == len(labels) > 1:
            result.labels[str(path)] = [label[:40] for label in labels]


def _ways(alone: Trial, files: ProjectFiles, clock: Clock, load_options: Mapping[str, Any]) -> list[Trial]:
    """Weights need an architecture or a script. A whole model may need a script for its custom code."""
    if alone.info.stored_layers:
        return try_pieces(alone.path, files, clock, load_options)
    if not alone.info.has_weights or clock.is_up():
        return []
    named = set(re.findall(r"\w+", alone.info.problems[0]))
    defining = [path for path in files.scripts if named & _defined_in(path)]
    trials = try_pieces(alone.path, ProjectFiles(scripts=defining or files.scripts), clock, load_options)
    return [trial for trial in trials if trial.info.loadable]


def _defined_in(script: Path) -> set[str]:
    with suppress(OSError):
        return set(re.findall(r"\b(?:class|def) (\w+)\(", script.read_text("latin-1"))) - {"call", "build"}
    return set()


def _uses(companion: Companion | Unread, info: Info) -> Iterator[str]:
    if isinstance(companion, Unread):
        return
    # Without the graph, any input of a model that has an Embedding may or may not be the one for tokens.
    guesses = {False, any(row.kind == "Embedding" for row in info.layers)}
    if any(suits(companion, shape, is_embedded) for shape in info.input_shapes for is_embedded in guesses):
        yield "--preprocess"
    if isinstance(companion, Tokenize):
        return
    is_quantity = info.output_shapes and info.layers[-1].settings.get("activation") != "softmax"
    if is_quantity and any(column_axes(shape, len(companion.columns)) for shape in info.output_shapes):
        yield "--postprocess"


def _has_classes(info: Info, count: int) -> bool:
    return any(len(shape) == 2 and max(shape[1] or 0, 2) == count for shape in info.output_shapes)

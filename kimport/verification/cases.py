"""A case folder: a model, an input, and what Keras predicted. docs/verifying.md describes it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from kimport.data.options import DEFAULT_READING, ReadOptions
from kimport.errors import InputError, InvalidFileError
from kimport.layers.pixel_scalings import SCALINGS

_ARRAY_SUFFIXES = (".npy", ".npz")
_Steps = str | list[str] | dict[str, str | list[str]]


@dataclass(frozen=True)
class Evidence:
    """What a model is held to, as `verify` takes it: Keras's arrays or their files, and the tolerances."""

    inputs: Any = None
    expected: Any = None
    atol: float | None = None
    rtol: float | None = None
    activations: Any = None
    reading: ReadOptions = DEFAULT_READING


class LoadOptions(msgspec.Struct, frozen=True):
    """The keywords of `load` that a case.json may hold. It may bring no code, and raise no limit."""

    script: str | None = None
    builder: str | None = None
    arguments: dict[str, Any] | None = None
    by_name: bool | None = None
    preprocess: _Steps | None = None
    postprocess: _Steps | None = None
    padding: str | None = None
    truncating: str | None = None
    outputs: str | tuple[str, ...] | None = None
    input_shapes: list[list[int | None]] | None = None
    assume: dict[str, str] | None = None
    layout: str | None = None
    dtype: str | None = None
    engine: str | None = None
    seed: int | None = None


class CaseSettings(LoadOptions, frozen=True):
    """What kimport reads of case.json."""

    atol: float | None = None
    rtol: float | None = None
    backend: str | None = None
    tags: tuple[str, ...] = ()
    expect: Literal["match", "refusal"] = "match"
    names: tuple[str, ...] = ()  # that a refusal must mention


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def settings(self) -> CaseSettings:
        path = self.folder / "case.json"
        try:
            return msgspec.json.decode(path.read_text("utf-8-sig"), type=CaseSettings)
        except FileNotFoundError:
            return CaseSettings()
        except (OSError, UnicodeError, msgspec.DecodeError) as error:
            raise InvalidFileError(f"cannot read {path}: {error}") from error

    @property
    def weights(self) -> Path | None:
        """Of sharded weights the index, and of a checkpoint its .index file."""
        found = sorted(self.folder.glob("[!.]*weights*")) + sorted(self.folder.glob("weights*"))
        return min(found, key=lambda path: (path.suffix not in (".json", ".index"), path.name), default=None)

    @property
    def model(self) -> Path:
        for path in sorted(self.folder.glob("model*")):
            if "weights" not in path.name and ".data-" not in path.name:
                return path
        if self.settings.script and self.weights:
            return self.weights
        raise InputError(f"the case {self.folder} has no model: expected model.* or a folder named model")

    @property
    def load_options(self) -> dict[str, Any]:
        settings = self.settings
        options = {name: getattr(settings, name) for name in LoadOptions.__struct_fields__}
        options |= {name: self._located(options[name]) for name in ("script", "preprocess", "postprocess")}
        options["weights"] = None if self.weights == self.model else self.weights
        options["keras_backend"] = settings.backend
        return {name: value for name, value in options.items() if value is not None}

    def completed(self, given: Evidence) -> Evidence:
        """For the case's own input, with its parts wherever nothing else is given."""
        return replace(
            given,
            inputs=self.require("input"),
            expected=given.expected or self.require("predictions"),
            atol=self.settings.atol if given.atol is None else given.atol,
            rtol=self.settings.rtol if given.rtol is None else given.rtol,
            activations=given.activations or self.find("activations"),
        )

    def _located(self, steps: _Steps | None) -> Any:
        if isinstance(steps, dict):
            return {name: self._located(step) for name, step in steps.items()}
        if isinstance(steps, list):
            return list(map(self._located, steps))
        return steps if steps is None or steps in SCALINGS else self.folder / steps

    def find(self, stem: str) -> Path | None:
        paths = (self.folder / f"{stem}{suffix}" for suffix in _ARRAY_SUFFIXES)
        return next((path for path in paths if path.is_file()), None)

    def require(self, stem: str) -> Path:
        if path := self.find(stem):
            return path
        raise InputError(f"the case {self.folder} has neither {stem}.npy nor {stem}.npz")


def is_case(folder: Path) -> bool:
    """Also true of an incomplete case, which must fail rather than be passed over."""
    case = Case(folder)
    parts = [any(folder.glob("model*")), case.find("input"), case.find("predictions")]
    return (folder / "case.json").is_file() or sum(map(bool, parts)) >= 2


def find_cases(root: Path) -> Iterator[Case]:
    """The cases at or below a folder, in sorted order. Each real folder is visited once."""
    visited: set[str] = set()
    for folder, children, _ in os.walk(root, followlinks=True):
        is_new = os.path.realpath(folder) not in visited
        visited.add(os.path.realpath(folder))
        if is_new and is_case(Path(folder)):
            yield Case(Path(folder))
            is_new = False
        children[:] = sorted(name for name in children if is_new and not name.startswith("."))

"""The formats that a model can be written in. `--help` reads this table, so it imports nothing slow.

An export is a row here, and a package in `backends/` of the row's name with two functions:

- `export(exported: backends.exported.Exported, path)` writes it, and may return the layers that it rewrote.
- `run(path, arrays)` gives the outputs of what was written, and then its states. A target that holds
  layers takes a batch size too, keeps its states to itself, and has `runtime_for(path)`.
"""

import importlib
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Target(NamedTuple):
    name: str  # as `to=` and `--to` take it
    suffix: str  # empty for a folder
    runtime: str | None = None  # the library that runs it, for the check after converting
    # It holds the layer graph, so it takes strings and has no streaming form. Without its runtime,
    # kimport loads it to run it.
    holds_layers: bool = False
    has_submodules: bool = False  # a nested model can be called alone, so it keeps all its outputs

    @property
    def backend(self) -> ModuleType:
        return importlib.import_module(f"kimport.backends.{self.name}")

    @property
    def has_runtime(self) -> bool:
        return self.runtime is not None and find_spec(self.runtime) is not None

    def runtime_for(self, path: Path) -> str | None:
        """Of a target that holds layers: the installed library that can run this file, in words."""
        found: str | None = self.backend.runtime_for(path) if self.has_runtime else None
        return found


STORED = Target("safetensors", ".safetensors", holds_layers=True)  # `Model.save` writes it
EXPORTS = {
    target.name: target
    for target in (
        Target("keras", ".keras", "keras", holds_layers=True),
        Target("onnx", ".onnx", "onnxruntime"),
        Target("torch", "", "torch", has_submodules=True),
    )
}
TARGETS = {STORED.name: STORED, **EXPORTS}
ROUTES = {"predict": None, "stored": STORED, **EXPORTS}  # the ways in which `verify` can run a model
BY_SUFFIX = {target.suffix: target for target in TARGETS.values() if target.suffix}

"""What a reading of a script is given, and the drafts of models that it leaves."""

import fnmatch
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kimport.dialects.era_detection import Era
from kimport.dialects.options import ReadOptions
from kimport.formats.model_file import ModelFile
from kimport.interpreter.frames import Cell
from kimport.layers.output_names import Names
from kimport.scripts.call_sites import CallSites
from kimport.scripts.keras_objects import ModelObject
from kimport.scripts.project import Project


@dataclass(frozen=True)
class Start:
    """Where a reading starts: at a file, and perhaps goes on to one of the functions that it knows."""

    main: Path
    module: Path | None = None
    title: str = ""
    takes_config: bool = False  # whether that is a class, which is given the file's config

    @property
    def short_name(self) -> str:
        return self.title.rpartition(".")[2]


@dataclass
class Sizes:
    """What a reading takes for the sizes that the script leaves unknown. Keys are those of unknowns."""

    solved: dict[int, int] = field(default_factory=dict)
    tried: dict[int, int] = field(default_factory=dict)
    ranks: dict[int, int] = field(default_factory=dict)  # of inputs whose whole shape is unknown
    rank: int = 1  # of the others among those, without the batch
    changed: dict[tuple[str, str], int] = field(default_factory=dict)  # by function and parameter
    is_final: bool = False  # then a size that is not solved stays open


@dataclass(frozen=True)
class Request:
    """What is the same in each reading: the script, the file, and how they are read."""

    project: Project
    file: ModelFile
    options: ReadOptions
    outputs: Names | None
    era: Era
    data_format: str = "channels_last"
    everywhere: frozenset[str] = frozenset()  # the arguments that replace local variables and attributes too
    is_patient: bool = False  # whether long loops of plain arithmetic are followed

    @property
    def builder(self) -> str:
        return self.options.builder or ""

    @property
    def needs_model(self) -> bool:
        """Whether the script is to give the architecture, and not only code that the file's config names."""
        return self.file.config is None

    @cached_property
    def call_sites(self) -> CallSites:
        return CallSites(tree for trees in self.project.trees.values() for tree in trees)


@dataclass(eq=False)
class Draft:
    """A model as it was when the script trained, saved or loaded it, or else at the end."""

    model: ModelObject
    key: tuple[int, int]
    state: dict[Cell, object]
    standing: int = 0  # 1 if it was trained, 2 if it was saved or loaded
    files: list[str] = field(default_factory=list)  # patterns
    by_name: bool = False
    is_certain: bool = True  # False if that happened under an unknown condition
    is_frozen: bool = False

    def names(self, file_name: str) -> bool:
        return any(
            fnmatch.fnmatchcase(name, pattern)
            for pattern in self.files
            for name in (file_name, Path(file_name).stem)
        )

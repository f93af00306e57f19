"""What a reading of a script is given, and the drafts of models that it leaves."""

import fnmatch
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from kimport.dialects.context import Context as Dialect
from kimport.interpreter.frames import Cell
from kimport.scripts.keras_objects import (
    ModelObject,
)
from kimport.scripts.project import Project

if TYPE_CHECKING:
    from kimport.scripts.script_machine import Session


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
    """What is the same in each reading."""

    project: Project
    dialect: Callable[["Session"], Dialect]  # for layers that are read before there is a whole config
    builder: str = ""
    arguments: Mapping[str, object] = field(default_factory=dict)
    everywhere: frozenset[str] = frozenset()  # the arguments that replace local variables and attributes too
    data_format: str = "channels_last"
    is_patient: bool = False  # whether long loops of plain arithmetic are followed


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

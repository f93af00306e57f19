"""A file's weights, and what came of holding one of a script's models against them."""

from dataclasses import dataclass, field

from kimport.dialects.architecture import Architecture
from kimport.dialects.era_detection import Era
from kimport.dialects.options import ReadOptions
from kimport.dialects.weights.binding import SizePairs
from kimport.dialects.weights.slots import Bound
from kimport.errors import KimportError
from kimport.formats.model_file import ModelFile
from kimport.layers.base import Path
from kimport.layers.model_graph import Lowered
from kimport.layers.output_names import Names
from kimport.scripts.keras_objects import Demand, LayerObject
from kimport.scripts.readings import Draft
from kimport.scripts.script_machine import Session


@dataclass(frozen=True)
class Target:
    """The file, and how it is read."""

    file: ModelFile
    era: Era
    options: ReadOptions
    outputs: Names | None

    @property
    def needs_model(self) -> bool:
        """Whether the script is to give the architecture, and not only code that the file's config names."""
        return self.file.config is None


@dataclass
class Trial:
    """One of a script's models, or the file's own, with one choice of sizes."""

    session: Session
    draft: Draft | None
    architecture: Architecture | None = None
    lowered: Lowered | None = None
    bound: dict[Path, Bound] | None = None  # if it fits
    error: KimportError | None = None  # why not
    pairs: SizePairs | None = None  # if the weights fit but for their sizes
    declared: list[tuple[int, ...]] = field(default_factory=list)  # as far as it could be lowered
    layers: list[LayerObject] = field(default_factory=list)
    inputs: list[LayerObject] = field(default_factory=list)
    doubt: str = ""  # what is unknown about it and would change its numbers
    lacks_sizes: bool = False  # whether that is a size
    solved: list[str] = field(default_factory=list)  # in words
    remarks: list[str] = field(default_factory=list)

    @property
    def demands(self) -> dict[int, Demand]:
        return {each.unknown.key: each for layer in self.layers for each in layer.demands}

    @property
    def differing(self) -> SizePairs:
        return {place: pair for place, pair in (self.pairs or {}).items() if pair[0] != pair[1]}

    @property
    def may_fit(self) -> bool:
        return self.bound is not None or self.lacks_sizes

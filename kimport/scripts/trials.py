"""What came of holding one of a script's models against the weights."""

from dataclasses import dataclass, field

from kimport.dialects.architecture import Architecture
from kimport.dialects.weights.binding import SizePairs
from kimport.dialects.weights.slots import Bound
from kimport.errors import KimportError
from kimport.layers.base import Path
from kimport.layers.lowering import Lowering
from kimport.layers.model_graph import Lowered
from kimport.layers.weights import WeightSpec
from kimport.limits import Limits
from kimport.scripts.keras_objects import Demand, LayerObject
from kimport.scripts.readings import Draft
from kimport.scripts.session import Session


@dataclass(eq=False)
class Trial:
    """One of a script's models, or the file's own, with one choice of sizes."""

    session: Session
    draft: Draft | None
    architecture: Architecture | None = None
    lowered: Lowered | None = None
    bound: dict[Path, Bound] | None = None  # if it fits
    error: KimportError | None = None  # why not
    pairs: SizePairs | None = None  # if the weights fit but for their sizes
    weights: dict[Path, dict[str, WeightSpec]] = field(default_factory=dict)  # as far as it could be lowered
    layers: list[LayerObject] = field(default_factory=list)
    inputs: list[LayerObject] = field(default_factory=list)
    doubt: str = ""  # what is unknown about it and would change its numbers
    lacks_sizes: bool = False  # whether that is a size
    solved: list[str] = field(default_factory=list)  # in words
    remarks: list[str] = field(default_factory=list)

    def new_builder(self, float_dtype: str, limits: Limits) -> Lowering:
        """One whose weights are seen here even if the model fails further on."""
        builder = Lowering(float_dtype, limits)
        self.weights = builder.weights
        return builder

    @property
    def declared(self) -> list[tuple[int, ...]]:
        return [spec.keras_shape for specs in self.weights.values() for spec in specs.values()]

    @property
    def title(self) -> str:
        if self.draft is None:
            return "the file's model"
        model = self.draft.model
        makers = [f.program.origin.title for f, _ in model.makers[-1:] if f.program.is_source]
        names = [*(title.removesuffix(".__init__") for title in makers), *sorted(model.variables)[:2]]
        return f"{' or '.join(map(repr, dict.fromkeys(names or [model.kind.name])))} ({model.place})"

    @property
    def demands(self) -> dict[int, Demand]:
        return {each.unknown.key: each for layer in self.layers for each in layer.demands}

    @property
    def differing(self) -> SizePairs:
        return {place: pair for place, pair in (self.pairs or {}).items() if pair[0] != pair[1]}

    @property
    def may_fit(self) -> bool:
        return self.bound is not None or self.lacks_sizes

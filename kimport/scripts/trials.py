"""What came of holding a script's models against the weights, and why none takes them."""

from collections import Counter
from dataclasses import dataclass, field

from kimport.dialects.architecture import Architecture
from kimport.dialects.weights.binding import SizePairs
from kimport.dialects.weights.slots import Bound
from kimport.errors import InputError, KimportError, nearest
from kimport.interpreter.unknowns import Unknown
from kimport.layers.base import Path
from kimport.layers.lowering import Lowering
from kimport.layers.model_graph import Lowered
from kimport.layers.weights import WeightSpec
from kimport.limits import Limits
from kimport.scripts.keras_objects import Demand, LayerObject, is_from_script
from kimport.scripts.readings import Draft, Request
from kimport.scripts.session import Session
from kimport.scripts.stored_weights import stored_shapes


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


def why_none_fits(request: Request, sessions: list[Session], trials: list[Trial]) -> KimportError:
    script, builder = request.project.given.name, request.builder
    if not request.needs_model and trials and trials[0].error:
        return max(trials, key=lambda trial: len(trial.declared)).error or trials[0].error
    if lacking := next((trial for trial in trials if trial.lacks_sizes), None):
        return InputError(f"{lacking.title} fits the weights, but {lacking.doubt}.")
    defined = [entry for session in sessions for entry in session.every_global()]
    if not trials and builder:
        names = {name for name, value in defined if is_from_script(value)}
        names |= {title for session in sessions for model in session.models for title in model.titles}
        return InputError(
            f"{script} has no function, class or variable {builder!r} that gives a model. "
            f"{nearest(builder, names - {builder})}"
        )
    if not trials:
        unread = {value.reason for _, value in defined if isinstance(value, Unknown) and value.lacks_module}
        hint = f" If it is built in another file, give the project's folder; {min(unread)}." if unread else ""
        return InputError(f"{script} makes no Keras model that kimport can follow.{hint}")
    stored = Counter(stored_shapes(request.file.weights))
    closest = max(
        trials,
        key=lambda t: (
            t.pairs is not None,
            bool(t.doubt) or not t.declared,
            (Counter(t.declared) & stored).total(),
        ),
    )
    count = "the model of" if len(trials) == 1 else f"any of the {len(trials)} models of"
    problem = closest.doubt if closest.lowered is None and closest.doubt else closest.error
    if closest.lowered is None:
        return InputError(f"{closest.title} cannot be read: {problem}{_about_stand_ins(closest)}")
    downloaded = closest.session.stock.downloaded_among(closest.layers)
    if downloaded and len(closest.declared) > stored.total() and closest.draft and request.project.digests:
        return InputError(
            f"{closest.title} takes the weights of {downloaded[0]!r} from a download "
            "(weights='imagenet'), and the file lacks them. kimport downloads nothing: save the whole "
            f"model's weights, or name a model without that network with --builder (builder=). {problem}"
        )
    return InputError(
        f"the weights do not fit {count} {script}. The nearest is {closest.title}: {problem}"
        + _about_stand_ins(closest)
    )


def _about_stand_ins(trial: Trial) -> str:
    """An error may show sizes that are in neither the script nor the file."""
    of_inputs = {each.unknown.key for layer in trial.inputs for each in layer.demands}
    others = [each for key, each in trial.demands.items() if key not in of_inputs]
    lines = [f"Another size stood in for {each.what}: {each.unknown.explanation()}" for each in others[:1]]
    if of_inputs:
        lines.append("The sizes of its input are unknown, and others stood in. --input-shapes gives them.")
    return "".join(f"\n{line}" for line in lines)

"""The ways in which a script is read, in order, until one gives the model of the weights.

The models that the script makes when it runs come first, then those of the functions that it never calls.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kimport.dialects.architecture import Architecture
from kimport.dialects.models.networks import is_model
from kimport.dialects.options import ReadOptions
from kimport.dialects.script_eras import data_formats, other_eras, script_doubts, script_era
from kimport.errors import InputError, KimportError
from kimport.formats.configs.keras_config import objects
from kimport.formats.model_file import LayerLists, ModelFile, Subclass
from kimport.interpreter.frames import EMPTY, Closure
from kimport.interpreter.objects import Class, closure_of, parameters
from kimport.layers.constructors import constructors
from kimport.layers.output_names import Names
from kimport.limits import LimitError
from kimport.scripts.builders import MODEL_WORDS, definitions_in, mentioned_names, model_makers, read
from kimport.scripts.model_choice import MAX_LISTED, Choice
from kimport.scripts.project import STOCK, Project
from kimport.scripts.readings import Request, Sizes, Start
from kimport.scripts.saved_names import differing_layers
from kimport.scripts.session import Session
from kimport.scripts.trials import Trial, why_none_fits
from kimport.scripts.weight_fitting import Fitter

_MAX_STARTS = 64  # functions that are tried on their own


def read_with_script(file: ModelFile, options: ReadOptions, outputs: Names | None = None) -> Architecture:
    """The architecture of a file whose model, or some of whose layers, are in `options.script`."""
    assert options.script is not None
    project = Project(options.script, options.limits)
    search, found = _found(project, file, options, outputs)
    file.paths.extend(project.digests)
    return search.explained(found)


def read_stock_call(
    call: str, file: ModelFile, options: ReadOptions, outputs: Names | None
) -> tuple[Architecture, list[str]]:
    """For a call of keras.applications. Also the kinds of layer without weights in which the file differs."""
    project = Project(STOCK / "published.py.in", options.limits, f"import keras\nmodel = {call}")
    _, found = _found(project, file, options, outputs)
    assert found.architecture and found.draft
    found.architecture.context.assumptions += found.session.assumptions
    return found.architecture, differing_layers(found.draft.model, file.weights)


def _found(
    project: Project, file: ModelFile, options: ReadOptions, outputs: Names | None
) -> tuple["_Search", Trial]:
    request = Request(project, file, options, outputs, script_era(file, options), data_formats(options)[0])
    first = _Search(request)
    found = first.best()
    era = script_era(file, options, any(session.keras.uses_tensorflow1 for session in first.sessions))
    if era != request.era:
        first = _Search(replace(request, era=era))
        found = first.best()
    if found:
        return first, found
    for variant, remark in first.variants():
        search = _Search(variant)
        if found := search.best():
            found.remarks += [f"{remark}, since only then do the weights fit"] if remark else []
            return search, found
    raise why_none_fits(first.request, first.sessions, list(first.trials))


class _Search:
    def __init__(self, request: Request) -> None:
        self.request, self.project = request, request.project
        self.trials: dict[Trial, Fitter] = {}
        self.sessions: list[Session] = []
        self.unread: list[str] = []  # why, for the files of a folder that are past a limit

    def variants(self) -> Iterator[tuple[Request, str]]:
        """Other ways to read the script, for what it does not say."""
        request, sessions = replace(self.request, everywhere=frozenset()), self.sessions
        if any(session.was_hasty for session in sessions):
            yield replace(request, is_patient=True), ""
        if not request.needs_model:
            return
        configs = (layer.config for session in sessions for layer in session.layers)
        if any(config.keys() & {"data_format", "dim_ordering"} for config in configs):
            for data_format in data_formats(request.options)[1:]:
                yield replace(request, data_format=data_format), f"the image data format is {data_format}"
        is_era_open = isinstance(request.file.weights, LayerLists) and not request.era.release_is_known
        if is_era_open or not all(session.keras.fits_era for session in sessions):
            for era, name in other_eras(request.file, request.options):
                yield replace(request, era=era), f"the script is read as {name}"

    def best(self) -> Trial | None:
        mains = [Start(path) for path in self.project.main_files()]
        readings = self._read_all(mains)
        if unused := self._unused_arguments(readings):
            self.request, self.sessions = replace(self.request, everywhere=frozenset(unused)), []
            readings = self._read_all(mains)
        if not self.request.needs_model:
            self._adopt_subclass(readings)
        choice = Choice(self.request, self.trials)
        if not self.request.needs_model:
            return choice.own_config(readings) or choice.own_config(self._read_all(self._loaders(readings)))
        for sessions in self._stages(readings):
            if found := choice.among(sessions, is_own_run=sessions is readings):
                return found
        return choice.loosened()

    def _read_all(self, starts: Sequence[Start]) -> list[Session]:
        readings = []
        for start in starts:
            try:
                readings.append(read(self.request, start, Sizes()))
            except KimportError as error:
                if not self.project.given.is_dir():  # in a folder, another file may be the one
                    raise
                if isinstance(error, LimitError):
                    self.unread.append(
                        f"{self.project.name(start.main)} was not held against the weights: {error}"
                    )
        self.sessions += readings
        return readings

    def _adopt_subclass(self, readings: list[Session]) -> None:
        """A file of a subclassed model holds only the arguments of its class."""
        file = self.request.file
        entry = file.config or {}
        if "class_name" not in entry or is_model(entry):
            return
        built = entry.get("build_config")
        subclass = Subclass.of(
            entry["class_name"],
            entry.get("config"),
            built.get("input_shape") if isinstance(built, dict) else None,
        )
        if any(isinstance(session.definition(subclass.name), Class) for session in readings):
            self.request = replace(self.request, file=replace(file, config=None, subclass=subclass))

    def _loaders(self, readings: list[Session]) -> list[Start]:
        """The functions that are never called, and may define a class that the file needs."""
        names = {str(each.get("class_name")).rpartition(">")[2] for each in objects(self.request.file.config)}
        needed = {
            name
            for name in names - MODEL_WORDS
            if not any(constructors(name)) and all(session.definition(name) is EMPTY for session in readings)
        }
        return [
            start
            for start, value in definitions_in(readings).items()
            if isinstance(value, Closure) and needed & mentioned_names(value) and not self._was_called(value)
        ][:MAX_LISTED]

    def _builders(self, definitions: dict[Start, object]) -> list[Start]:
        builder = self.request.options.builder
        return [start for start in definitions if builder and builder in (start.title, start.short_name)]

    def _unused_arguments(self, readings: list[Session]) -> set[str]:
        """Those that are no globals, options or unknowns, and no parameters of the builder or its class."""
        used = {name for session in readings for name in session.used_arguments}
        definitions = definitions_in(readings)
        for start in self._builders(definitions):
            owner = replace(start, title=start.title.partition(".")[0])
            used |= {*parameters(definitions[owner]), *parameters(definitions[start])}
        return self.request.options.arguments.keys() - used

    def _stages(self, readings: list[Session]) -> Iterator[list[Session]]:
        """The readings to try, in order, given those of the script's own run."""
        definitions, subclass = definitions_in(readings), self.request.file.subclass
        if subclass:
            classes = [start for start in definitions if start.title == subclass.name.rpartition(">")[2]]
            if subclass.config.keys() - {"name", "trainable", "dtype"}:
                yield self._read_all([replace(start, takes_config=True) for start in classes])
        yield readings
        if self.request.builder:
            yield self._read_all(self._builders(definitions_in(readings)))
            return
        uncalled = {start: value for start, value in definitions.items() if not self._was_called(value)}
        makers = model_makers(uncalled, readings)
        while waiting := [start for start in makers if not self._was_called(makers[start])]:
            named = {
                name for start in waiting for name in mentioned_names(makers[start]) - {start.short_name}
            }
            outermost = [start for start in waiting if start.short_name not in named] or waiting
            yield self._read_all(outermost[:_MAX_STARTS])
            makers = {start: value for start, value in makers.items() if start not in outermost}

    def _was_called(self, value: object) -> bool:
        function = closure_of(value)
        return function is not None and any(id(function.program) in each.called for each in self.sessions)

    def explained(self, trial: Trial) -> Architecture:
        assert trial.architecture
        context, session = trial.architecture.context, trial.session
        if unused := self.request.options.arguments.keys() - session.used_arguments:
            raise InputError(f"{self.project.given.name} has no parameter or variable {min(unused)!r}.")
        files = [path for path in session.files if path in self.project.digests]
        sources = ", ".join(
            f"{self.project.name(path)} (SHA-256 {self.project.digests[path][:16]})" for path in files
        )
        subject = (
            f"the architecture is that of {trial.title}" if trial.draft else "custom code is the script's"
        )
        context.assume(
            f"{subject}, read from {sources}. Weights cannot show whether it was edited after training"
        )
        for text in trial.solved:
            context.assume(text)
        if trial.draft and session.uses_defaults:
            context.assume("the script's command-line options have their defaults; --argument gives others")
        context.assumptions += session.assumptions
        for text in dict.fromkeys(
            [*trial.remarks, *self.unread[:MAX_LISTED], *(script_doubts(context) if trial.draft else ())]
        ):
            context.assume(text, changes_numbers=True)
        return trial.architecture

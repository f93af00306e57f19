"""Which of a script's models the weights belong to.

The models that the script makes when it runs come first, then those of the functions that it never calls.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kimport.dialects.architecture import Architecture
from kimport.dialects.models.networks import is_model
from kimport.dialects.options import ReadOptions
from kimport.dialects.script_eras import data_formats, other_eras, script_doubts, script_era
from kimport.dialects.weights.layouts.object_tree import class_stem
from kimport.errors import InputError, KimportError
from kimport.formats.configs.json_config import objects
from kimport.formats.model_file import LayerLists, ModelFile, Subclass
from kimport.interpreter.frames import EMPTY, Closure
from kimport.interpreter.objects import Class, Method
from kimport.interpreter.unknowns import Place, Raised
from kimport.layers.constructors import constructors
from kimport.layers.output_names import Names
from kimport.limits import LimitError
from kimport.scripts.builders import (
    MODEL_WORDS,
    Start,
    definitions_in,
    initializer_of,
    mentioned_names,
    model_makers,
    short_name,
)
from kimport.scripts.call_sites import VARIES, CallSites
from kimport.scripts.configs import differing_layers, direct_layers
from kimport.scripts.custom_entries import EntryReader
from kimport.scripts.fingerprints import fingerprint
from kimport.scripts.keras_objects import all_layers, is_from_script, parameters, required_parameters
from kimport.scripts.misfits import title_of, why_none_fits
from kimport.scripts.project import STOCK, Project
from kimport.scripts.readings import Draft, Request, Sizes
from kimport.scripts.script_machine import Session
from kimport.scripts.trials import Target, Trial
from kimport.scripts.weight_fitting import Fitter

_MAX_STARTS = 64  # functions that are tried on their own
_MAX_LISTED = 8
_READINGS = 4  # all readings together may take as many steps as so many of the longest
_READING_STEPS = 1_000  # what it costs to start one
_UNBOUNDED = 1 << 62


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
    first = _Search(project, file, options, outputs)
    found = first.best()
    era = script_era(file, options, any(session.keras.uses_tensorflow1 for session in first.sessions))
    if era != first.target.era:
        first = _Search(project, file, options, outputs, era=era)
        found = first.best()
    for search in first.variants() if found is None else ():
        if found := search.best():
            found.remarks += search.remarks
            first = search
            break
    if found is None:
        raise first.refusal()
    return first, found


class _Search:
    def __init__(
        self, project: Project, file: ModelFile, options: ReadOptions, outputs: Names | None, **changes: Any
    ) -> None:
        self.project, self.changes = project, changes
        self.remarks: list[str] = changes.get("remarks", [])
        self.target = Target(file, changes.get("era") or script_era(file, options), options, outputs)
        self.trials: list[tuple[Fitter, Trial]] = []
        self.sessions: list[Session] = []
        self.unread: list[str] = []  # why, for the files of a folder that are past a limit
        # Stand-ins for sizes are large. What is chosen is lowered again, within the real limits.
        roomy = dataclasses.replace(options.limits, weight_bytes=_UNBOUNDED, activation_values=_UNBOUNDED)
        blank = dataclasses.replace(file, config={}, weights_are_separate=False)
        self.request = Request(
            project,
            lambda session: EntryReader(session).context(
                blank, self.target.era, dataclasses.replace(options, limits=roomy, input_shapes=None)
            ),
            options.builder or "",
            options.arguments,
            changes.get("everywhere", frozenset()),
            changes.get("data_format") or options.assume.get("data_format", "channels_last"),
            changes.get("is_patient", False),
        )

    def _changed(self, **changes: Any) -> "_Search":
        target = self.target
        return _Search(self.project, target.file, target.options, target.outputs, **self.changes | changes)

    def variants(self) -> Iterator["_Search"]:
        """Other ways to read the script, for what it does not say."""
        target, sessions = self.target, self.sessions
        if any(session.was_hasty for session in sessions):
            yield self._changed(is_patient=True)
        if not target.needs_model:
            return
        if any(
            layer.config.keys() & {"data_format", "dim_ordering"}
            for session in sessions
            for layer in session.layers
        ):
            for data_format in data_formats(target.options)[1:]:
                remark = f"the image data format is {data_format}, since only then do the weights fit"
                yield self._changed(data_format=data_format, remarks=[remark])
        if not all(session.keras.fits_era for session in sessions) or (
            isinstance(target.file.weights, LayerLists) and not target.era.release_is_known
        ):
            for era, name in other_eras(target.file, target.options):
                remark = f"the script is read as {name}, since only then do the weights fit"
                yield self._changed(era=era, remarks=[remark])

    def read(self, start: Start, sizes: Sizes) -> Session:
        project = self.project
        project.limits.check(
            "script_steps", project.steps // _READINGS, f"steps in all readings, over {_READINGS}"
        )
        session = Session(self.request, sizes, start.main)
        try:
            session.run(start.main, "__main__")
            if start.module:
                session.drafts, session.models = {}, []
                with suppress(Raised):
                    self._call(session, start)
            session.finish()
        finally:
            project.steps += session.steps + _READING_STEPS
        return session

    def _call(self, session: Session, start: Start) -> None:
        assert start.module
        module, (name, _, method) = session.run(start.module, start.module.stem), start.title.partition(".")
        found = module.own(name)
        if start.takes_config and isinstance(found, Class) and self.target.file.subclass:
            try:
                EntryReader(session).from_config(found, self.target.file.subclass.config)
            except KimportError:
                session.models.clear()
            return
        if method and isinstance(found, Class):
            made = [instance for instance, _ in session.instances if instance.kind is found]
            is_static = not isinstance(found.member(method), Closure)
            found = session.attribute(
                found if is_static else made[-1] if made else self._call_blindly(session, found), method
            )
        self._call_blindly(session, found)

    def _call_blindly(self, session: Session, callee: object) -> object:
        """With an unknown for each parameter that has no default, or that the script's text gives a value."""
        method = initializer_of(callee) if isinstance(callee, Class) else callee
        function = method.function if isinstance(method, Method) else method
        if not (isinstance(function, Closure) and (origin := function.program.origin)):
            return session.call(callee)
        session.place = Place(origin.file, origin.line)
        given: dict[str, object] = {
            name: session.unknown("it is a parameter that the script gives no value", is_harmless=False)
            for name in required_parameters(method)
        }
        if id(function.program) not in session.called:
            name = callee.name if isinstance(callee, Class) else function.program.name
            defaults = function.default_values()
            for key, value in self._call_sites.passed(name, parameters(method), defaults).items():
                reason = "the script gives it a value in a call that kimport does not follow"
                given[key] = session.unknown(reason) if value is VARIES else value
        return session.call(callee, (), given)

    @functools.cached_property
    def _call_sites(self) -> CallSites:
        return CallSites(tree for trees in self.project.trees.values() for tree in trees)

    def best(self) -> Trial | None:
        mains = [Start(path) for path in self.project.main_files()]
        readings = self._read_all(mains)
        unused = self.request.arguments.keys() - {
            name for session in self.sessions for name in session.used_arguments
        }
        unused -= {name for start in self._builders(readings) for name in self._parameters(readings, start)}
        if unused and not self.request.everywhere:
            self.request = dataclasses.replace(self.request, everywhere=frozenset(unused))
            self.sessions = []
            readings = self._read_all(mains)
        if not self.target.needs_model and not self._adopt_subclass(readings):
            return self._own_config(readings) or self._own_config(self._read_all(self._loaders(readings)))
        for starts in self._stages(readings):
            found = self._choose(
                readings if starts is None else self._read_all(starts), is_own_run=starts is None
            )
            if found:
                return found
        misfits = [
            (fitter, trial) for fitter, trial in self.trials if trial.differing and not trial.lacks_sizes
        ]
        loosened = (fitter.loosened(trial) for fitter, trial in misfits[:_MAX_LISTED])
        return self._one_of([trial for trial in loosened if trial])

    def _read_all(self, starts: Sequence[Start]) -> dict[Start, Session]:
        readings = {}
        for start in starts:
            try:
                readings[start] = self.read(start, Sizes())
            except KimportError as error:
                if not self.project.given.is_dir():  # in a folder, another file may be the one
                    raise
                if isinstance(error, LimitError):
                    self.unread.append(
                        f"{self.project.name(start.main)} was not held against the weights: {error}"
                    )
        self.sessions += readings.values()
        return readings

    def _adopt_subclass(self, readings: dict[Start, Session]) -> bool:
        """A file of a subclassed model holds only the arguments of its class."""
        file = self.target.file
        entry = file.config or {}
        if "class_name" not in entry or is_model(entry):
            return False
        built = entry.get("build_config")
        subclass = Subclass.of(
            entry["class_name"],
            entry.get("config"),
            built.get("input_shape") if isinstance(built, dict) else None,
        )
        if not any(isinstance(session.definition(subclass.name), Class) for session in readings.values()):
            return False
        self.target = dataclasses.replace(
            self.target, file=dataclasses.replace(file, config=None, subclass=subclass)
        )
        return True

    def _own_config(self, readings: dict[Start, Session]) -> Trial | None:
        """The file has the architecture. In a folder, each file is tried for its code."""
        for start, session in readings.items():
            fitter = Fitter(self.target, functools.partial(self.read, start), session, None)
            self.trials.append((fitter, fitter.fit()))
        return self._one_of([trial for _, trial in self.trials if trial.may_fit])

    def _loaders(self, readings: dict[Start, Session]) -> list[Start]:
        """The functions that are never called, and may define a class that the file needs."""
        names = {str(each.get("class_name")).rpartition(">")[2] for each in objects(self.target.file.config)}
        needed = {
            name
            for name in names - MODEL_WORDS
            if not any(constructors(name))
            and all(session.definition(name) is EMPTY for session in readings.values())
        }
        return [
            start
            for start, value in definitions_in(readings).items()
            if isinstance(value, Closure) and needed & mentioned_names(value) and not self._was_called(value)
        ][:_MAX_LISTED]

    def _builders(self, readings: dict[Start, Session]) -> list[Start]:
        builder = self.request.builder
        return (
            [
                start
                for start in definitions_in(readings)
                if builder in (start.title, start.title.partition(".")[2])
            ]
            if builder
            else []
        )

    def _parameters(self, readings: dict[Start, Session], start: Start) -> list[str]:
        definitions = definitions_in(readings)
        owner = definitions[dataclasses.replace(start, title=start.title.partition(".")[0])]
        return [*parameters(initializer_of(owner)), *parameters(definitions[start])]

    def _stages(self, readings: dict[Start, Session]) -> Iterator[list[Start] | None]:
        """What to try, in order. None stands for the script's own run."""
        definitions, subclass = definitions_in(readings), self.target.file.subclass
        if subclass:
            classes = [start for start in definitions if start.title == subclass.name.rpartition(">")[2]]
            if subclass.config.keys() - {"name", "trainable", "dtype"}:
                yield [dataclasses.replace(start, takes_config=True) for start in classes]
        yield None
        if self.request.builder:
            yield self._builders(readings)
            return
        uncalled = {start: value for start, value in definitions.items() if not self._was_called(value)}
        makers = model_makers(uncalled, list(readings.values()))
        while waiting := [start for start in makers if not self._was_called(makers[start])]:
            named = {
                name for start in waiting for name in mentioned_names(makers[start]) - {short_name(start)}
            }
            outermost = [start for start in waiting if short_name(start) not in named] or waiting
            yield outermost[:_MAX_STARTS]
            makers = {start: value for start, value in makers.items() if start not in outermost}

    def _was_called(self, value: object) -> bool:
        function = initializer_of(value).function if isinstance(value, Class) else value
        return isinstance(function, Closure) and any(
            id(function.program) in each.called for each in self.sessions
        )

    def _choose(self, readings: dict[Start, Session], is_own_run: bool) -> Trial | None:
        fitters = [
            Fitter(self.target, functools.partial(self.read, start), session, draft)
            for start, session in readings.items()
            for draft in self._wanted(list(session.drafts.values()))
            if not self._is_other_class(session, draft)
        ]
        for _, level in itertools.groupby(sorted(fitters, key=self._rank, reverse=True), self._rank):
            trials = self._fit_all(list(level))
            fits = [trial for trial in trials if trial.may_fit]
            if fits and not is_own_run and all(trial.lacks_sizes for trial in fits):
                return None  # a function that these call may know the sizes
            if found := self._one_of(fits):
                self._check_rivals(found)
                return found
        return None

    def _wanted(self, drafts: list[Draft]) -> list[Draft]:
        builder, subclass = self.request.builder, self.target.file.subclass
        if subclass:
            drafts = [draft for draft in drafts if draft.model.kind.name == subclass.name.rpartition(">")[2]]
        if not builder:
            return drafts
        named = [
            draft
            for draft in drafts
            if builder in draft.model.titles or builder.removeprefix("self.") in draft.model.titles
        ]
        within = [
            draft
            for draft in drafts
            if any(builder in _titles(function) for function, _ in draft.model.makers)
        ]
        return named or within

    def _is_other_class(self, session: Session, draft: Draft) -> bool:
        """HDF5 names a subclass's weights after it, as in `actor_network/dense/kernel:0`."""
        stored, model = self.target.file.weights, draft.model
        if self.request.builder or not isinstance(stored, LayerLists) or model.is_graph or not model.prefix:
            return False
        scopes = {
            class_stem(re.sub(r"_\d+$", "", scope))
            for _, arrays in stored.layers
            for array in arrays
            for scope in array.name.split("/")[:-2]
        }
        subclasses = {
            class_stem(value.name)
            for module in session.modules.values()
            for value in module.values().values()
            if isinstance(value, Class)
            and is_from_script(value)
            and session.keras.classes.model in value.order
        }
        inner = {class_stem(layer.kind.name) for layer in all_layers(model)}
        return class_stem(model.kind.name) not in scopes and bool(scopes & subclasses - inner)

    def _rank(self, fitter: Fitter) -> tuple[bool, int]:
        assert fitter.draft
        return any(fitter.draft.names(path.name) for path in self.target.file.paths), fitter.draft.standing

    def _fit_all(self, fitters: list[Fitter]) -> list[Trial]:
        """A model inside another has only some of its weights, so it is tried if none of those fits."""
        drafts = [fitter.draft for fitter in fitters if fitter.draft]
        inner = {layer for draft in drafts for layer in all_layers(draft.model) if layer is not draft.model}
        only_parts = {layers[0] for draft in drafts if len(layers := _with_weights(draft)) == 1}
        trials: list[Trial] = []
        for is_part in (False, True):
            for fitter in fitters:
                assert fitter.draft
                if (fitter.draft.model in inner and fitter.draft.model not in only_parts) == is_part:
                    trials.append(fitter.fit())
                    if not is_part or trials[-1].may_fit:
                        self.trials.append((fitter, trials[-1]))
            if any(trial.may_fit or trial.pairs for trial in trials):
                break
        return trials

    def _one_of(self, fits: list[Trial]) -> Trial | None:
        if not fits:
            return None
        closest = min(map(self._distance, fits))
        fits = [trial for trial in fits if self._distance(trial) == closest]
        in_order = sorted(fits, key=lambda trial: not trial.doubt)  # the last of a kind stands for it
        kinds = {fingerprint(trial) if len(fits) > 1 else "": trial for trial in in_order}
        if len(kinds) > 1 and self._is_last_meant(fits):
            fits[-1].remarks.append(
                "several of the script's models fit the weights; the last that has their name is taken"
            )
            kinds = {"": fits[-1]}
        if doubted := next((trial for trial in kinds.values() if trial.doubt), None):
            raise InputError(f"{title_of(doubted)} fits the weights, but {doubted.doubt}.")
        if len(kinds) > 1:
            listed = "".join(f"\n- {title_of(trial)}" for trial in list(kinds.values())[:_MAX_LISTED])
            raise InputError(
                f"{len(kinds)} of the script's models fit the weights, and give different numbers. Name the "
                f"function, class or variable with --builder (builder=), or give --argument:{listed}"
            )
        return next(iter(kinds.values()))

    def _distance(self, trial: Trial) -> tuple[bool, bool]:
        """Whether the file has other layers than the model, with weights and without."""
        stored = self.target.file.weights
        if not isinstance(stored, LayerLists) or trial.lowered is None or trial.draft is None:
            return False, False
        depth = 1 if trial.draft.model.is_sequential or trial.draft.model.ends else 2
        owners = {path[:depth] for path in trial.lowered.weights}
        return len(owners) != sum(bool(arrays) for _, arrays in stored.layers), any(
            "lists other" in text for text in trial.remarks
        )

    def _is_last_meant(self, fits: list[Trial]) -> bool:
        """Models that take turns with one file, or with the variable that was named, replace each other."""
        drafts = [trial.draft for trial in fits if trial.draft]
        if not drafts or not drafts[-1].is_certain or len({id(trial.session.main) for trial in fits}) > 1:
            return False
        shared = set.intersection(*(set(draft.files) for draft in drafts))
        builder = self.request.builder
        is_variable = bool(builder) and not any(
            builder in _titles(f) for draft in drafts for f, _ in draft.model.makers
        )
        variables = set.intersection(*(draft.model.variables for draft in drafts))
        return bool(variables and any("*" not in name for name in shared)) or (
            is_variable and builder in variables
        )

    def _check_rivals(self, found: Trial) -> None:
        """A model that cannot be read cannot be held against the weights either."""
        assert found.draft
        for rival in (trial for _, trial in self.trials if trial.doubt and not trial.declared):
            assert rival.draft
            is_likelier = rival.draft.standing > found.draft.standing and not found.draft.files
            if is_likelier or (
                rival.draft.standing >= found.draft.standing
                and rival.draft.model.variables & found.draft.model.variables
            ):
                raise InputError(
                    f"{title_of(found)} fits the weights, but so may {title_of(rival)}, which cannot be "
                    f"read: {rival.doubt or rival.error}. If the first is meant, name it with --builder "
                    "(builder=)."
                )
            found.remarks.append(f"{title_of(rival)} cannot be read, so it was not held against the weights")

    def refusal(self) -> KimportError:
        return why_none_fits(self.request, self.target, self.sessions, [trial for _, trial in self.trials])

    def explained(self, trial: Trial) -> Architecture:
        assert trial.architecture
        context, session = trial.architecture.context, trial.session
        if unused := self.request.arguments.keys() - session.used_arguments:
            raise InputError(f"{self.project.given.name} has no parameter or variable {min(unused)!r}.")
        files = [path for path in session.files if path in self.project.digests]
        sources = ", ".join(
            f"{self.project.name(path)} (SHA-256 {self.project.digests[path][:16]})" for path in files
        )
        subject = (
            f"the architecture is that of {title_of(trial)}" if trial.draft else "custom code is the script's"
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
            [*trial.remarks, *self.unread[:_MAX_LISTED], *(script_doubts(context) if trial.draft else ())]
        ):
            context.assume(text, changes_numbers=True)
        return trial.architecture


def _titles(function: Closure) -> set[str]:
    title = function.program.origin.title if function.program.origin else ""
    return {function.program.name, title, title.removesuffix(".__init__")}


def _with_weights(draft: Draft) -> list[Any]:
    return [
        layer
        for layer in direct_layers(draft.model)
        if layer.inner_layers() or layer.config.keys() & {"use_bias", "bias"}
    ]

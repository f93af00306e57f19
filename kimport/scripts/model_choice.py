"""Which of the models that a script has made the weights belong to."""

import itertools
import re
from typing import Any

from kimport.dialects.weights.layouts.object_tree import class_stem
from kimport.errors import InputError
from kimport.formats.model_file import LayerLists
from kimport.graph import Node, ops
from kimport.graph.passes.digests import array_digest, graph_digest
from kimport.interpreter.objects import Class
from kimport.layers.base import join_path
from kimport.scripts.keras_objects import ModelObject, all_layers, direct_layers, is_from_script
from kimport.scripts.readings import Draft, Request
from kimport.scripts.session import Session
from kimport.scripts.stored_weights import scopes
from kimport.scripts.trials import Trial
from kimport.scripts.weight_fitting import Fitter

MAX_LISTED = 8


class Choice:
    def __init__(self, request: Request, trials: dict[Trial, Fitter]) -> None:
        """Each trial that it makes is added to `trials`."""
        self.request, self.trials = request, trials

    def own_config(self, sessions: list[Session]) -> Trial | None:
        """The file has the architecture. In a folder, each file is tried for its code."""
        for session in sessions:
            fitter = Fitter(self.request, session, None)
            self.trials[fitter.fit()] = fitter
        return self._one_of([trial for trial in self.trials if trial.may_fit])

    def loosened(self) -> Trial | None:
        """Among the models that fit but for their sizes."""
        misfits = [trial for trial in self.trials if trial.differing and not trial.lacks_sizes]
        loosened = (self.trials[trial].loosened(trial) for trial in misfits[:MAX_LISTED])
        return self._one_of([trial for trial in loosened if trial])

    def among(self, sessions: list[Session], is_own_run: bool) -> Trial | None:
        drafts = [
            draft
            for session in sessions
            for draft in self._wanted(list(session.drafts.values()))
            if not self._is_other_class(draft.model)
        ]
        for _, level in itertools.groupby(sorted(drafts, key=self._rank, reverse=True), self._rank):
            fits = [trial for trial in self._fit_all(list(level)) if trial.may_fit]
            if fits and not is_own_run and all(trial.lacks_sizes for trial in fits):
                return None  # a function that these call may know the sizes
            if found := self._one_of(fits):
                self._check_rivals(found)
                return found
        return None

    def _wanted(self, drafts: list[Draft]) -> list[Draft]:
        builder, subclass = self.request.builder, self.request.file.subclass
        if subclass:
            drafts = [draft for draft in drafts if draft.model.kind.name == subclass.name.rpartition(">")[2]]
        if not builder:
            return drafts
        named = [draft for draft in drafts if draft.model.titles & {builder, builder.removeprefix("self.")}]
        return named or [draft for draft in drafts if self._is_made_in_builder(draft)]

    def _is_made_in_builder(self, draft: Draft) -> bool:
        return any(self.request.builder in function.program.titles for function, _ in draft.model.makers)

    def _is_other_class(self, model: ModelObject) -> bool:
        """HDF5 names a subclass's weights after it, as in `actor_network/dense/kernel:0`."""
        if self.request.builder or model.is_graph or not model.prefix:
            return False
        saved = {class_stem(re.sub(r"_\d+$", "", name)) for name in scopes(self.request.file, 2)}
        base = model.session.keras.classes.model
        subclasses = {
            class_stem(value.name)
            for _, value in model.session.every_global()
            if isinstance(value, Class) and is_from_script(value) and base in value.order
        }
        inner = {class_stem(layer.kind.name) for layer in all_layers(model)}
        return class_stem(model.kind.name) not in saved and bool(saved & subclasses - inner)

    def _rank(self, draft: Draft) -> tuple[bool, int]:
        return any(draft.names(path.name) for path in self.request.file.paths), draft.standing

    def _fit_all(self, drafts: list[Draft]) -> list[Trial]:
        """A model inside another has only some of its weights, so it is tried if none of those fits."""
        inner = {layer for draft in drafts for layer in all_layers(draft.model) if layer is not draft.model}
        only_parts = {layers[0] for draft in drafts if len(layers := _with_weights(draft)) == 1}
        trials: list[Trial] = []
        for is_part in (False, True):
            for draft in drafts:
                if (draft.model in inner and draft.model not in only_parts) == is_part:
                    fitter = Fitter(self.request, draft.model.session, draft)
                    trials.append(trial := fitter.fit())
                    if not is_part or trial.may_fit:
                        self.trials[trial] = fitter
            if any(trial.may_fit or trial.pairs for trial in trials):
                break
        return trials

    def _one_of(self, fits: list[Trial]) -> Trial | None:
        if not fits:
            return None
        closest = min(map(self._distance, fits))
        fits = [trial for trial in fits if self._distance(trial) == closest]
        in_order = sorted(fits, key=lambda trial: not trial.doubt)  # the last of a kind stands for it
        kinds = {_fingerprint(trial) if len(fits) > 1 else "": trial for trial in in_order}
        if len(kinds) > 1 and self._is_last_meant(fits):
            fits[-1].remarks.append(
                "several of the script's models fit the weights; the last that has their name is taken"
            )
            kinds = {"": fits[-1]}
        if doubted := next((trial for trial in kinds.values() if trial.doubt), None):
            raise InputError(f"{doubted.title} fits the weights, but {doubted.doubt}.")
        if len(kinds) > 1:
            listed = "".join(f"\n- {trial.title}" for trial in list(kinds.values())[:MAX_LISTED])
            raise InputError(
                f"{len(kinds)} of the script's models fit the weights, and give different numbers. Name the "
                f"function, class or variable with --builder (builder=), or give --argument:{listed}"
            )
        return next(iter(kinds.values()))

    def _distance(self, trial: Trial) -> tuple[bool, bool]:
        """Whether the file has other layers than the model, with weights and without."""
        stored = self.request.file.weights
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
        if not drafts or not drafts[-1].is_certain or len({trial.session.start.main for trial in fits}) > 1:
            return False
        shared = set.intersection(*(set(draft.files) for draft in drafts))
        builder = self.request.builder
        is_variable = not any(map(self._is_made_in_builder, drafts))
        variables = set.intersection(*(draft.model.variables for draft in drafts))
        return bool(variables and any("*" not in name for name in shared)) or (
            is_variable and builder in variables
        )

    def _check_rivals(self, found: Trial) -> None:
        """A model that cannot be read cannot be held against the weights either."""
        assert found.draft
        for rival in (trial for trial in self.trials if trial.doubt and not trial.declared):
            assert rival.draft
            is_likelier = rival.draft.standing > found.draft.standing and not found.draft.files
            if is_likelier or (
                rival.draft.standing >= found.draft.standing
                and rival.draft.model.variables & found.draft.model.variables
            ):
                raise InputError(
                    f"{found.title} fits the weights, but so may {rival.title}, which cannot be "
                    f"read: {rival.doubt}. If the first is meant, name it with --builder "
                    "(builder=)."
                )
            found.remarks.append(f"{rival.title} cannot be read, so it was not held against the weights")


def _with_weights(draft: Draft) -> list[Any]:
    return [
        layer
        for layer in direct_layers(draft.model)
        if layer.inner_layers() or layer.config.keys() & {"use_bias", "bias"}
    ]


def _fingerprint(trial: Trial) -> str:
    """The same for models that compute the same from the file's arrays, whatever their names and dropout."""
    if trial.lowered is None or trial.bound is None or (trial.doubt and not trial.lacks_sizes):
        return str(id(trial))
    arrays = {
        (join_path(path), name): array.name
        for path, found in trial.bound.items()
        for name, array in found.arrays.items()
    }

    def describe(node: Node) -> object:
        match op := node.op:
            case ops.Dropout():
                return None
            case ops.Weight():
                return arrays.get((op.path, op.name), op.name)
            case ops.Constant():
                return array_digest(op.value)
            case ops.Scan():
                return graph_digest(op.body, op.body.inputs, describe), op.reverse
        return op

    return graph_digest(trial.lowered.graph, trial.lowered.graph.arguments, describe)

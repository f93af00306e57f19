"""Hold one of a script's models against the weights, and solve its unknown sizes from their shapes.

A size is tried by reading the script again with it. So all that the script computes from it follows.
"""

import copy
import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from kimport.dialects.architecture import read_model
from kimport.dialects.models.carried_training import refuse_carried_training
from kimport.dialects.weights.binding import SizePairs, bind, paired_sizes
from kimport.dialects.weights.stored_fields import with_stored_fields
from kimport.errors import InputError, KimportError
from kimport.formats.model_file import LayerLists, ModelFile
from kimport.interpreter.machine import OutOfSteps
from kimport.interpreter.objects import required_parameters
from kimport.interpreter.unknowns import Unknown
from kimport.lambdas.traced import Traced
from kimport.layers.base import walk
from kimport.layers.model_graph import lower_model
from kimport.layers.nests import listed
from kimport.layers.network import Network
from kimport.scripts.builders import read
from kimport.scripts.configs import entry_of, running_layers
from kimport.scripts.custom_entries import EntryReader
from kimport.scripts.keras_objects import Demand, LayerObject, ModelObject, all_layers, direct_layers
from kimport.scripts.readings import Draft, Request, Sizes
from kimport.scripts.saved_names import differing_layers, name_as_saved, order_as_saved
from kimport.scripts.session import Session
from kimport.scripts.stored_weights import one_level_down, possible_roots, stored_shapes
from kimport.scripts.tracing import Live, finished
from kimport.scripts.trials import Trial

_ROUNDS = 16  # of solving, each of which settles at least one size
_GUESSES = 4  # stored arrays that are tried for a weight of a model that fails further on
_SHORT = 7
_LARGEST = 1 << 22
_RANKS = (1, 2, 3, 4)

Shapes = Sequence[Sequence[object]]  # None for any size, and `...` for one that is to be solved


class Fitter:
    """For one draft, or without one for the file's own model."""

    def __init__(self, request: Request, session: Session, draft: Draft | None) -> None:
        self.request, self.session, self.draft = request, session, draft
        self.shapes: Shapes | None = None  # for a model that states no input

    def fit(self, changed: dict[tuple[str, str], int] | None = None) -> Trial:
        """The first way to fill in its inputs that fits, or else the nearest."""
        trials = []
        for shapes, rank in self._inputs():
            self.shapes = shapes
            sizes = Sizes(rank=rank, changed=dict(changed or {}))
            # A layer with its own code is built only once.
            has_code = self.draft and any(x.has_own_code for x in all_layers(self.draft.model))
            is_as_read = (shapes is None or not has_code) and rank == 1 and not changed
            first = self._try(self.session, self.draft) if is_as_read else self.attempt(sizes)
            sizes.tried = first.session.sizes.tried
            trials.append(trial := self._solve(sizes, self._with_given_shapes(sizes, first)))
            has_other_layers = trial.lowered is not None and trial.pairs is None
            is_rank_open = self.shapes is not None or any(
                isinstance(x.declared_input, Unknown) for x in first.inputs
            )
            if trial.may_fit and is_rank_open and _lacks_batch(trial):
                continue  # a layer has taken the input for one image
            if trial.may_fit or has_other_layers or not is_rank_open:
                return trial
        return max(
            trials, key=lambda each: (each.pairs is not None, -len(each.differing), len(each.declared))
        )

    def _inputs(self) -> Iterator[tuple[Shapes | None, int]]:
        model, given = self.draft.model if self.draft else None, self.request.options.input_shapes
        if self.draft:
            self.session.restore(self.draft)
        if model is None or not (model.has_own_code or (model.is_sequential and model.tensors.value == ())):
            yield from ((None, rank) for rank in _RANKS[: 1 if given else None])
            return
        if given:
            yield given, 1
            return
        saved: Any = self.request.file.subclass and self.request.file.subclass.input_shapes
        for shapes, is_declared in [*([(saved, True)] if saved else []), *model.seen[:1]]:
            if not is_declared:  # an example's sizes need not be the only ones
                yield [[None, *[...] * (len(shape) - 1)] for shape in shapes], 1
            yield [[shape[0], *(size or ... for size in shape[1:])] for shape in shapes], 1
        count = len(_input_parameters(model))
        counts = [count] if count > 1 else [1] if model.is_sequential else [1, 2, 3]
        for count, rank in itertools.product(counts, _RANKS):
            yield [[None, *[...] * rank]] * count, 1

    def attempt(self, sizes: Sizes) -> Trial:
        session = read(self.request, self.session.start, copy.deepcopy(sizes))
        draft = self.draft and session.drafts.get(self.draft.key)
        if self.draft and draft is None:
            return Trial(
                session,
                self.draft,
                error=InputError("with the sizes of the weights, the script does not make it"),
            )
        trial = self._try(session, draft)
        sizes.tried = session.sizes.tried
        return trial

    def _try(self, session: Session, draft: Draft | None) -> Trial:
        trial, readers, steps = Trial(session, draft), EntryReader(session), session.steps
        ways = [self.request.options.by_name]
        if draft and draft.by_name and isinstance(self.request.file.weights, LayerLists):
            ways = list(dict.fromkeys([True, *ways]))
        if draft is None:
            session.restore_saving(self.request.file.paths)
        try:
            model = self._completed(trial, draft) if draft else None
            for by_name in ways:
                for file in self._files(trial, model, by_name):
                    for outputs in dict.fromkeys([False, self.request.outputs is not None]):
                        self._hold(trial, readers, file, by_name, outputs)
                        if trial.bound is not None:
                            return trial
        except OutOfSteps:
            raise
        except KimportError as error:
            trial.error = error
        except RecursionError:
            trial.error = InputError("its layers are nested too deeply, or contain themselves")
        finally:
            session.request.project.steps += session.steps - steps
            roots = [*readers.layers, *trial.layers]
            trial.layers = list(dict.fromkeys(layer for root in roots for layer in all_layers(root)))
            causes = (layer.doubt.value for layer in trial.layers if not _is_cut_off(trial, layer))
            trial.doubt = next((cause.explanation() for cause in causes if isinstance(cause, Unknown)), "")
        return trial

    def _completed(self, trial: Trial, draft: Draft) -> ModelObject:
        """The draft's model, or one around it that gives it inputs."""
        session, model = trial.session, draft.model
        session.restore(draft)
        session.place, trial.layers = model.place, [model]
        if model.overrides("predict_step") and not model.has_own_code:
            model.note_doubt("kimport does not follow the predict_step of a graph of layers")
        if self.shapes is not None:
            model = self._with_inputs(session, model, self.shapes)
        nodes = map(session.wiring.node_of, listed(session.wiring.inputs_of(model)))
        trial.inputs = [node.layer for node in nodes if node]
        trial.layers += [model, *trial.inputs]
        return model

    def _with_inputs(self, session: Session, model: ModelObject, shapes: Shapes) -> ModelObject:
        classes = session.keras.classes

        def unknown(*place: int) -> Unknown:
            found = session.unknown("the script does not state the model's input")
            found.key = hash((model.key, place))
            return found

        inputs = [
            session.keras.new_input(
                [unknown(index, axis) if size is ... else size for axis, size in enumerate(shape)]
            )
            for index, shape in enumerate(shapes)
        ]
        if not model.has_own_code:
            stack = running_layers(model)
            outer = session.call(
                classes.sequential, [[*inputs, *stack] if isinstance(stack, tuple) else stack, model.name]
            )
        else:
            is_spread = len(inputs) == 1 or len(_input_parameters(model)) > 1
            predict = model.find("predict_step") if model.overrides("predict_step") else model
            outputs = session.call(predict, inputs if is_spread else [inputs])
            outer = session.call(classes.model, [inputs, outputs, "model"])
        assert isinstance(outer, ModelObject)
        return outer

    def _files(self, trial: Trial, model: ModelObject | None, by_name: bool) -> Iterator[ModelFile]:
        """The file with the model's config."""
        file = self.request.file
        if model is None or trial.draft is None:
            yield file
            return
        own = trial.draft.model
        is_subclass = model is not own and not model.is_sequential
        saved = own if is_subclass else model
        name_as_saved(saved, file, by_name)
        if not order_as_saved(model, file.weights):
            trial.remarks.append(
                "the file does not name its layers, and their order depends on how Keras counted operations"
            )
        if differing := differing_layers(saved, file.weights):
            trial.remarks.append(
                f"the file lists other layers than the script makes: {', '.join(differing[:5])}"
            )
        config = entry_of(model)
        for root in possible_roots(file.weights):
            yield dataclasses.replace(
                file, format=f"{file.format} + script", config=config, weights_are_separate=True,
                weights=one_level_down(root, own.kind.name) if is_subclass else root,
            )  # fmt: skip

    def _hold(self, trial: Trial, readers: EntryReader, file: ModelFile, by_name: bool, is_cut: bool) -> None:
        try:
            context = readers.context(file, by_name=by_name)
            architecture = read_model(context, self.request.outputs if is_cut else None)
            network, limits = architecture.network, context.options.limits
            trial.lowered = lower_model(network, architecture.float_dtype, limits, trial.new_builder)
            if any(isinstance(layer, Live) for _, layer in walk(network)):
                refuse_carried_training(network, context.era)  # now that their code is read
                context.assumptions += trial.lowered.assumptions
                network = self._finished(network, trial)
                architecture = dataclasses.replace(architecture, network=with_stored_fields(context, network))
            trial.architecture = architecture
            if file.weights is None:
                trial.bound = {}
                return
            trial.pairs = paired_sizes(architecture, trial.lowered.weights) or trial.pairs
            trial.bound, trial.error = bind(architecture, trial.lowered.weights), None
        except OutOfSteps:
            raise
        except KimportError as error:
            trial.error = error

    def _finished(self, network: Network, trial: Trial) -> Network:
        layers = [finished(layer) for layer in network.layers]
        if trial.draft and trial.draft.model.has_own_code:
            layers = [replace(x, is_whole_model=True) if isinstance(x, Traced) else x for x in layers]
        return replace(network, layers=tuple(layers))

    def _with_given_shapes(self, sizes: Sizes, trial: Trial) -> Trial:
        given = self.request.options.input_shapes or ()
        for layer, shape in zip(trial.inputs, given, strict=False):
            known = [(axis, size) for axis, size in enumerate(shape[1:]) if isinstance(size, int)]
            if isinstance(whole := layer.declared_input, Unknown):
                sizes.ranks[whole.key] = len(shape) - 1
                sizes.solved |= {hash((whole.key, axis)): size for axis, size in known}
            else:
                demands = ((layer.axes[axis], size) for axis, size in known if axis < len(layer.axes))
                sizes.solved |= {each.unknown.key: each.value(size) for each, size in demands if each}
        return self.attempt(sizes) if sizes.solved or sizes.ranks else trial

    def _solve(self, sizes: Sizes, trial: Trial, depth: int = 0) -> Trial:
        notes = []
        for _ in range(_ROUNDS):
            if not trial.demands:
                break
            if trial.lowered is None and (shorter := self._with_short_inputs(sizes, trial)):
                trial = shorter
            if trial.lowered is None:
                return self._guess(sizes, trial, depth)
            if trial.pairs is None:
                return trial
            found = _by_equality(trial, sizes) or self._by_search(sizes, trial)
            if not found:
                break
            sizes.solved |= found
            notes += [_in_words(trial.demands[key], value) for key, value in found.items()]
            trial = self.attempt(sizes)
        if trial.demands and trial.may_fit:
            trial = self._left_open(sizes, trial)
        trial.solved += notes
        return trial

    def _with_short_inputs(self, sizes: Sizes, trial: Trial) -> Trial | None:
        """A table of positions is shorter than a stand-in for the length of a sequence."""
        firsts = [layer.axes[0] for layer in trial.inputs if layer.axes]
        tried = sizes.tried | {each.unknown.key: _SHORT for each in firsts if each}
        if tried == sizes.tried:
            return None
        shorter = self.attempt(dataclasses.replace(sizes, tried=tried))
        if len(shorter.declared) <= len(trial.declared) and shorter.lowered is None:
            return None
        sizes.tried = shorter.session.sizes.tried
        return shorter

    def _left_open(self, sizes: Sizes, trial: Trial) -> Trial:
        """The weights tell nothing of the remaining sizes. That does for an input that may have any."""
        final = self.attempt(dataclasses.replace(sizes, is_final=True))
        if final.bound is not None and not final.doubt:
            return final
        demands = [each for layer in trial.layers if layer not in trial.inputs for each in layer.demands]
        if not trial.doubt:
            trial.lacks_sizes = True
            trial.doubt = (
                f"the weights do not tell {demands[0].what}: {demands[0].unknown.explanation()}"
                if demands
                else "nothing tells the sizes of its input. Give them with --input-shapes (input_shapes=)"
            )
        return trial

    def _by_search(self, sizes: Sizes, trial: Trial) -> dict[int, int]:
        """Sizes that some weight's shape grows with. Where several fit, the trial lacks sizes."""
        assert trial.pairs is not None
        wanted, demands = {pair[0] for pair in trial.pairs.values()}, trial.demands
        if not trial.differing and not any(d.size(sizes.tried[key]) in wanted for key, d in demands.items()):
            return {}

        def pairs_with(key: int, value: int) -> SizePairs:
            return self.attempt(dataclasses.replace(sizes, tried=sizes.tried | {key: value})).pairs or {}

        moved = {}
        for key in demands:
            doubled = pairs_with(key, 2 * sizes.tried[key])
            moved[key] = [place for place, pair in trial.pairs.items() if doubled.get(place, pair) != pair]
        readers = Counter(place for places in moved.values() for place in places)
        for key, places in moved.items():
            for place in [place for place in places if readers[place] == 1][:1]:
                size_at = functools.cache(
                    lambda value, key=key, place=place: pairs_with(key, value).get(place, (0, 0))[0]
                )
                value = _inverse(size_at, sizes.tried[key], trial.pairs[place][1])
                if value is None:
                    return {}
                if size_at(value) not in (size_at(value - 1), size_at(value + 1)):
                    return {key: value}
        trial.lacks_sizes = bool(trial.differing) and all(place in readers for place in trial.differing)
        return {}

    def _guess(self, sizes: Sizes, trial: Trial, depth: int) -> Trial:
        """A stand-in does not suit the layers after it. Like stored arrays suggest its value."""
        standing = {
            each.size(sizes.tried[key]): each for key, each in trial.demands.items() if key in sizes.tried
        }
        shape = next((shape for shape in trial.declared if standing.keys() & set(shape)), None)
        if shape is None or depth > _GUESSES:
            return trial
        options = [
            other
            for other in dict.fromkeys(stored_shapes(self.request.file.weights))
            if len(other) == len(shape)
            and all(a in standing or a == b for a, b in zip(shape, other, strict=True))
        ]
        for other in options[: _GUESSES if depth < 2 else 1]:
            found = {
                standing[a]: standing[a].value(b) for a, b in zip(shape, other, strict=True) if a in standing
            }
            further = dataclasses.replace(
                sizes, solved=sizes.solved | {each.unknown.key: n for each, n in found.items()}
            )
            if (result := self._solve(further, self.attempt(further), depth + 1)).may_fit:
                result.solved += itertools.starmap(_in_words, found.items())
                return result
        return trial

    def loosened(self, trial: Trial) -> Trial | None:
        """With other values for the whole-number parameters of the functions that made the model."""
        changed: dict[tuple[str, str], int] = {}
        given = self.request.options.arguments
        for _ in range(_GUESSES):
            if trial.draft is None or not trial.differing:
                break
            place, (wanted, stored) = next(iter(trial.differing.items()))
            options = [
                (function.program.origin.title, name)
                for function, values in trial.draft.model.makers
                for name, value in values.items()
                if function.program.is_source and type(value) is int and value == wanted and name not in given
            ]
            for option in (option for option in options[:_GUESSES] if option not in changed):
                trial = self.fit(changed | {option: stored})
                if trial.pairs is not None and place not in trial.differing:
                    changed[option] = stored
                    break
            else:
                return None
        if not (changed and trial.may_fit):
            return None
        others = ", ".join(f"{name}={value} in {title}" for (title, name), value in changed.items())
        trial.remarks.append(
            f"the script's own sizes do not fit the weights, which have {others}. "
            "Its other settings may have differed too"
        )
        return trial


def _lacks_batch(trial: Trial) -> bool:
    results = trial.lowered.graph.results if trial.lowered else ()
    return bool(results) and all(y.rank and isinstance(y.shape[0], int) for y in results)


def _is_cut_off(trial: Trial, layer: LayerObject) -> bool:
    """Whether it lies past `outputs=`, at the top level of the model."""
    if trial.architecture is None or trial.draft is None or layer not in direct_layers(trial.draft.model):
        return False
    network = trial.architecture.network
    return layer.saved_name in {each.name for each in network.layers} - {call.layer for call in network.calls}


def _input_parameters(model: ModelObject) -> list[str]:
    return [name for name in required_parameters(model.find("call")) if name not in ("training", "mask")]


def _by_equality(trial: Trial, sizes: Sizes) -> dict[int, int]:
    """Sizes that are a size of some weight."""
    stored = dict(reversed(trial.differing.values()))
    found = {}
    for layer in trial.layers:
        for each in layer.demands:
            tried = sizes.tried.get(each.unknown.key, 0)
            size = stored.get(each.size(tried))
            if size is not None and tried > 100 and (size - each.offset) % each.factor == 0:
                found[each.unknown.key] = each.value(size)
    return found


def _inverse(size_at: Callable[[int], int], start: int, wanted: int) -> int | None:
    """Where a growing function has this value. Nearly all are close to linear, so that is tried first."""
    slope = (size_at(2 * start) - size_at(start)) / start
    guess = max(1, round(start + (wanted - size_at(start)) / slope)) if slope > 0 else start
    if size_at(guess) == wanted:
        return guess
    low, high = (guess, min(4 * max(guess, start), _LARGEST)) if size_at(guess) < wanted else (0, guess)
    while high - low > 1:
        middle = max(low + 1, math.isqrt(low * high)) if high > 4 * low else (low + high) // 2
        low, high = (middle, high) if size_at(middle) < wanted else (low, middle)
    return high if size_at(high) == wanted else None


def _in_words(demand: Demand, value: int) -> str:
    unknown = demand.unknown
    named = (
        f"{unknown.name!r}, "
        if unknown.name and (demand.factor, demand.offset) == (1, 0) and unknown.keeps_name
        else ""
    )
    return f"{demand.what} ({named}{demand.place}) is {demand.size(value)}, as the weights have it"

"""A script's own layers: build them as Keras would, and take down what their `call` does to tensors.

While a config is read, such a layer is a `Live` record, which is traced when it is lowered. `finished` then
puts a `Traced` in its place, which needs the script no more.
"""

import itertools
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from kimport.dialects.context import Context as Dialect
from kimport.dialects.era_detection import listed_names
from kimport.dialects.models.carried_training import TrainingFlow
from kimport.errors import UnsupportedError
from kimport.graph import Tensor
from kimport.interpreter.actions import contents
from kimport.interpreter.frames import EMPTY, Closure
from kimport.interpreter.modules import Module
from kimport.interpreter.objects import (
    Method,
    Namespace,
    closure_of,
    parameters,
    required_parameters,
)
from kimport.interpreter.unknowns import PLAIN, Raised, Unknown
from kimport.lambdas.traced import (
    Replay,
    Stepping,
    Traced,
    TracedBody,
    TracedCall,
    TracedCell,
    TracedWeight,
    describe_call,
)  # fmt: skip
from kimport.layers.base import Layer, Path, transform
from kimport.layers.functions.context import Callee
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves, refill
from kimport.scripts.configs import base_entry, entry_of
from kimport.scripts.keras_objects import WEIGHT_LISTS, LayerObject, ModelObject, Variable
from kimport.scripts.keras_variables import adopt
from kimport.scripts.tape import Tape

_STATE_DEPTH = 3  # of the lists, dicts and objects in which a change is seen
_BASE = "base"  # the name of the built-in that a layer extends


class Live(Traced, frozen=True, kw_only=True):
    tracer: Any

    @property
    def training_flow(self) -> object:
        return self.tracer.training_flow

    def follow(self, graph: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.tracer.trace(graph, args, kwargs)


class LiveCell(Live, Stepping, frozen=True, kw_only=True):
    pass


def finished(layer: Layer) -> Layer:
    return transform(
        layer, lambda _, inner: inner.tracer.finished(inner) if isinstance(inner, Live) else inner
    )


class Tracer:
    """Of one layer, at one place in a model."""

    def __init__(self, dialect: Dialect, layer: LayerObject, path: Path) -> None:
        self.session, self.dialect, self.layer, self.path = layer.session, dialect, layer, path
        self.names: dict[LayerObject, str] = {}
        self.records: dict[str, Layer] = {}
        self.calls: list[TracedCall] = []
        self.weights: dict[Variable, TracedWeight] = {}
        self.training_flow = TrainingFlow()
        self._before: dict[tuple[Namespace, str], object] = {}  # the settings that a call may change

    def child(self, layer: LayerObject) -> str:
        """The name of a sublayer's record, which is read on first use. The layer stands for its base."""
        if layer not in self.names:
            name = _BASE if layer is self.layer else layer.saved_name
            while name in self.records:
                name += "_"
            entry = base_entry(layer) if layer is self.layer else entry_of(layer, name)
            if self._was_never_saved(layer):
                entry["config"] |= {"center": False, "scale": False}
            self.records[name], self.names[layer] = self.dialect.read(entry, (*self.path, name)), name
        return self.names[layer]

    def _was_never_saved(self, layer: LayerObject) -> bool:
        """Keras 3 saves no sublayer that a cell has left unbuilt, and so loads it with its first values."""
        file = self.dialect.file
        is_skipped = self.session.rules.skips_unbuilt_in_cells and self.layer.find("state_size") is not EMPTY
        if not (is_skipped and layer.class_name == "LayerNormalization" and file.layer_lists):
            return False
        is_default = (layer.config["gamma_initializer"], layer.config["beta_initializer"]) == (
            "ones",
            "zeros",
        )
        if not is_default or any((layer.prefix or layer.name) in name for name in listed_names(file)):
            return False
        self.dialect.assume(
            f"the file has no weights for {layer.name!r} in a cell; they keep their first values",
            changes_numbers=True,
        )
        return True

    @contextmanager
    def _working(self, graph: Lowering, tape: Tape | None) -> Iterator[None]:
        session = self.session
        outer = session.graph, session.tape, session.branches
        session.graph, session.tape, session.branches = graph, tape, []
        later = {
            cell: cell.value for cell, value in self.layer.globals_then.items() if cell.value is not value
        }
        for cell in later:
            cell.value = self.layer.globals_then[cell]
        try:
            yield
        except Raised as error:
            raise UnsupportedError(f"for these inputs its code does `{error}`") from None
        finally:
            session.graph, session.tape, session.branches = outer
            for cell, value in later.items():
                cell.value = value

    def trace(self, graph: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._build(args, kwargs)
        self.declare_weights(graph)
        call = describe_call(graph, args, kwargs)
        if known := next((each for each in self.calls if replace(each, body=call.body) == call), None):
            return Replay(graph, self.session.semantics, self.records).body(known.body, [args, kwargs])
        tape, body, changed = self._taped(graph, args, kwargs)
        counters = [name for name, before in changed.items() if type(before) in (int, float)]
        # A flag or a cache does no harm if the next call takes the same steps.
        if counters or (changed and self._taped(graph, args, kwargs)[1] != body):
            self.layer.call_problem = (
                f"its call changes {[*counters, *changed][0]!r}, so one call depends on those before it "
                f"({self.layer.place})"
            )
        if self.layer.call_problem:
            raise UnsupportedError(self.layer.call_problem)
        self.calls.append(replace(call, body=body))
        self.training_flow = tape.training_flow
        return tape.replay.thawed(body.result)

    def _taped(
        self, graph: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Tape, TracedBody, dict[str, object]]:
        """Also the settings that the call has changed, as they were before."""
        tape, self._before = Tape(self, graph), {}
        self._watch(self.layer, (name for name in self.layer.settings() if name not in WEIGHT_LISTS))
        with self._working(graph, tape):
            slot = tape.register([args, kwargs])
            result = self._with_masks(tape, *self._call(graph, args, kwargs))
            self._build_idle_layers(tape)
            self._check(tape, result)
            frozen = tape.frozen(result)
            changed = {
                name: before
                for (owner, name), before in self._before.items()
                if owner.find(name) is not None and self._outline(owner.find(name)) != before
            }
        return tape, TracedBody(slot, tuple(tape.steps), frozen), changed

    def watch_globals(self, function: Closure) -> None:
        """Of a function that the layer's call is about to enter."""
        origin, module = function.program.origin, function.world
        if isinstance(module, Module):
            self.session.spend(len(origin.mentions) // 16)
            self._watch(module, sorted((origin.mentions | origin.stored_globals) & module.cells.keys()))

    def _watch(self, owner: Namespace, names: Iterable[str]) -> None:
        for name in names:
            if (owner, name) not in self._before and owner.find(name) is not None:
                self._before[owner, name] = self._outline(owner.find(name))

    def _outline(self, value: object, depth: int = 0) -> object:
        """What shows a change to a setting, in place or not. Tensors of a call and layers are no settings."""
        if isinstance(value, PLAIN):
            return value
        if isinstance(value, Namespace) and not isinstance(value, LayerObject):
            value = value.settings()
        self.session.spend(1 + len(contents(value)) // 16)
        array = value.value if isinstance(value, Tensor) else value
        if isinstance(array, np.ndarray):
            return zlib.crc32(array.tobytes()), array.shape
        if isinstance(value, list | tuple | dict) and depth < _STATE_DEPTH:
            items = value.values() if isinstance(value, dict) else value
            return [self._outline(item, depth + 1) for item in items]
        return None

    def _check(self, tape: Tape, result: object) -> None:
        if (cause := self.session.first_unknown(result)) is not None:
            raise UnsupportedError(cause.explanation())
        if self.layer.own("stateful") is True and not self.layer.class_name:
            tape.refuse("it keeps a state of its own")
        if tape.problem:
            raise UnsupportedError(tape.problem)

    def _build(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        session, layer = self.session, self.layer
        if layer.is_built or layer.function is not None:
            return
        layer.is_built = True
        given = dict(zip(parameters(layer.find("call")), args, strict=False)) | kwargs
        shapes = {
            f"{name}_shape": session.wiring.shapes(value)
            for name, value in given.items()
            if leaves(value, Tensor)
        }
        first = session.wiring.shapes(args[0] if args else next(iter(given.values()), None))
        layer.built_for = first if layer.built_for is None else layer.built_for
        wanted = parameters(layer.find("build"))
        if layer.overrides("build") and layer.own("built") is not True:
            with self._working(session.wiring.graph, None):
                by_name = len(wanted) > 1 and session.rules.build_takes_named_shapes
                session.call(
                    session.attribute(layer, "build"),
                    [] if by_name or not wanted else [first],
                    {key: shapes[key] for key in wanted if key in shapes} if by_name else {},
                )
        layer.cells["built"].value = True

    def declare_weights(self, graph: Lowering) -> None:
        layer = self.layer
        for name, value in layer.values().items():
            adopt(layer, name, value)
        if (cause := self.session.first_unknown([layer.own(name) for name in WEIGHT_LISTS])) is not None:
            raise UnsupportedError(f"its weights are not known: {cause.explanation()}")
        trainable = leaves(layer.own(WEIGHT_LISTS[0]), Variable)
        for variable in layer.listed_weights():
            if variable.owner is layer and variable.path is None and variable not in self.weights:
                name = variable.name or "weight"
                while any(name == other.name for other in self.weights.values()):
                    name = f"{name}_{len(self.weights)}"
                self.weights[variable] = TracedWeight(name, variable.shape, variable in trainable)
        for weight in self.weights.values():
            graph.weight(weight.name, weight.shape, trainable=weight.trainable)

    def _call(self, graph: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
        """Its result, and its first input with the mask that Keras hands over."""
        session, layer, rules = self.session, self.layer, self.session.rules
        method = layer.function if layer.function is not None else session.attribute(layer, "call")
        names = self.call_parameters(method)
        inputs = args[0] if args else kwargs.get(names[0]) if names else None
        given, keywords = dict(zip(names, args, strict=False)) | kwargs, {**layer.arguments, **kwargs}
        mask = given.get("mask")
        if "mask" not in given or (mask is None and rules.passes_masks_by_argument):
            mask = self._masks(inputs)
            tensor_arguments = sum(bool(leaves(x, Tensor)) for x in given.values())
            is_ambiguous = rules.passes_masks_by_argument and tensor_arguments > 1
            if "mask" in names[len(args) :] and (
                mask is not None or layer.function is not None or "mask" in required_parameters(method)
            ):
                keywords["mask"] = None if is_ambiguous else mask
        if "mask" not in names and (layer.function is not None or not leaves(mask, Tensor)):
            keywords.pop("mask", None)  # Keras saves the one that it has filled in
        for name, value in given.items() if rules.passes_masks_by_argument else ():
            if f"{name}_mask" in names[len(args) :] and given.get(f"{name}_mask") is None:
                keywords[f"{name}_mask"] = self._masks(value)
        if "training" in names[len(args) :] and (
            rules.always_passes_training or graph.training or graph.never_trains
        ):
            keywords["training"] = graph.training
        return session.call(method, args, keywords), inputs, mask

    def call_parameters(self, method: object) -> tuple[str, ...]:
        """TensorFlow 2 also hands `training` and `mask` to a `call` that takes any keywords."""
        function = closure_of(method) if isinstance(method, Method) else None
        takes_any = function and function.program.double_star and not function.program.star
        if takes_any and self.session.rules.fills_any_keywords:
            return tuple(dict.fromkeys([*parameters(method), "training", "mask"]))
        return parameters(method)

    def _masks(self, inputs: Any) -> Any:
        if all(x.mask is None for x in leaves(inputs, Tensor)):
            return None
        return map_leaves(inputs, Tensor, lambda x: self.session.attribute(x, "_keras_mask"))

    def _with_masks(self, tape: Tape, result: Any, inputs: Any, mask: Any) -> Any:
        session, layer = self.session, self.layer
        result = session.resolved(result)
        if session.first_unknown(result) is not None:
            return result
        result = tape.local(result)
        outputs, replaces = leaves(result, Tensor), session.rules.replaces_output_masks
        if not replaces and outputs and all(y.mask is not None for y in outputs):
            return result
        if layer.mask_function is not None:
            is_function = isinstance(layer.mask_function, Callee)
            mask = session.call(layer.mask_function, [inputs, mask]) if is_function else layer.mask_function
        elif layer.overrides("compute_mask"):
            mask = session.call(session.attribute(layer, "compute_mask"), [inputs, mask])
        elif layer.class_name and layer.function is None and layer.own("supports_masking") is EMPTY:
            keeps = tape.base_output is None and layer.class_name in ("Dense", "Activation", "Dropout")
            mask = mask if keeps else self._masks(tape.base_output)
        elif mask is not None and session.attribute(layer, "supports_masking") is not True:
            mask = None
        if (cause := session.first_unknown(mask)) is not None:
            return cause
        if mask is None and not replaces:
            return result
        masks = list(mask) if isinstance(mask, list | tuple) else [mask] * (len(outputs) if replaces else 1)
        pairs = itertools.zip_longest(outputs, masks[: len(outputs)])
        return refill(
            result,
            Tensor,
            [y if own is None and y.mask is None else tape.do("mask", "", (y, own)) for y, own in pairs],
        )

    def _build_idle_layers(self, tape: Tape) -> None:
        """Keras saves the weights of a sublayer that is built, also if predictions do not use it."""
        for inner in self.layer.attribute_layers():
            if (
                isinstance(inner, ModelObject)
                and inner.built_for is None
                and (inputs := self.session.wiring.inputs_of(inner)) is not None
                and self.session.first_unknown(inputs) is None
            ):
                inner.built_for = self.session.wiring.shapes(inputs)
            if inner.built_for is not None and inner not in self.names:
                tape.build(inner)

    def finished(self, live: Live) -> Traced:
        layer, places = self.layer, self._attributes()
        order = {inner: (-1, 0) if inner is layer else (len(places), 0) for inner in self.names}
        by_time = self.session.rules.lists_sublayers_by_time
        for position, (inner, path) in enumerate(places.items()):
            order[inner] = (max(layer.assigned_at.get(path[0], 0), inner.born) if by_time else 0, position)
        listed = [variable.owner for variable in layer.listed_weights()]
        owners = list(dict.fromkeys(listed))
        layers = sorted(
            self.names, key=lambda x: (owners.index(x) if x in owners and x is not layer else -1, order[x])
        )
        is_last = isinstance(layer, ModelObject) and self.session.rules.lists_model_weights_last
        trainable = [variable.owner is layer for variable in leaves(layer.own(WEIGHT_LISTS[0]), Variable)]
        if trainable not in (sorted(trainable), sorted(trainable, reverse=True)):
            raise UnsupportedError(f"{layer.kind.name} lists its own weights among those of its sublayers")
        fields: dict[str, Any] = asdict(live) | {
            "layers": tuple(finished(self.records[self.names[inner]]) for inner in layers),
            "attributes": tuple(() if inner is layer else places.get(inner) for inner in layers),
            "other_attributes": tuple(
                name for name, value in layer.values().items() if isinstance(value, Unknown)
            ),
            "lists_own_weights_last": is_last or layer in self.names or trainable[:1] == [False],
            "weights": tuple(self.weights.values()),
            "calls": tuple(self.calls),
        }
        del fields["tracer"]
        return (TracedCell if isinstance(live, LiveCell) else Traced)(**fields)

    def _attributes(self) -> dict[LayerObject, Path]:
        """The way to each sublayer. It may lead through one that is not called, but for its methods."""
        found: dict[LayerObject, Path] = {}

        def visit(owner: LayerObject, start: Path) -> None:
            for inner, path in owner.attribute_layers(self.session.rules.sorts_dicts_of_layers).items():
                if inner not in found and inner is not self.layer:
                    found[inner] = (*start, *path)
                    if inner not in self.names and not inner.is_graph:
                        visit(inner, found[inner])

        visit(self.layer, ())
        return found

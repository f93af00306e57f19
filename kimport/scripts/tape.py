"""The steps that one call of a script's layer takes on tensors."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from kimport.dialects.models.calls import as_meant
from kimport.dialects.models.carried_training import TrainingFlow, training_flow
from kimport.graph import Tensor
from kimport.interpreter.actions import Action
from kimport.interpreter.frames import Closure
from kimport.interpreter.objects import Instance, Method
from kimport.interpreter.unknowns import PLAIN, Unknown
from kimport.lambdas.traced import (
    Replay,
    TracedArray,
    TracedBody,
    TracedFunction,
    TracedStep,
    parts,
)  # fmt: skip
from kimport.layers.functions.context import Callee, Complex, Context, Fields, OpenSize, Untranslatable
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.names import Partial
from kimport.layers.lowering import Lowering
from kimport.layers.nests import map_leaves
from kimport.layers.network import Call, Ref
from kimport.scripts.keras_objects import Deferred, LayerObject, Variable, as_shapes
from kimport.scripts.wiring import SYMBOLIC, is_constant

if TYPE_CHECKING:
    from kimport.scripts.tracing import Tracer

_VALUES: Any = Tensor | Complex | OpenSize
_FUNCTIONS: Any = Closure | Method | Instance | Partial


class Tape:
    """Notes each step that makes a new tensor. Tensors are known by their ids."""

    def __init__(self, tracer: "Tracer", graph: Lowering) -> None:
        self.tracer, self.session, self.layer = tracer, tracer.session, tracer.layer
        self.replay = Replay(graph, self.session.semantics, tracer.records)
        self.steps: list[TracedStep] = []
        self.problem = ""
        self.base_output: object = None
        self.training_flow = TrainingFlow()
        self._refs: dict[int, Ref] = {}
        self._slots = itertools.count()
        self._lowered: set[LayerObject] = set()

    def refuse(self, problem: str) -> None:
        self.problem = self.problem or f"{problem} ({self.session.place})"

    def register(self, value: object, slot: int | None = None) -> int:
        slot = next(self._slots) if slot is None else slot
        self.replay.slots[slot] = parts(value)
        for place, part in enumerate(self.replay.slots[slot]):
            if isinstance(part, _VALUES):
                self._refs.setdefault(id(part), Ref(slot, place))
        return slot

    def do(self, kind: str, name: str, args: Sequence[object] = ()) -> Any:
        return self._do(TracedStep(next(self._slots), kind, name, self.frozen(tuple(args))))

    def _do(self, step: TracedStep) -> Any:
        result = self.replay.step(step)
        self.steps.append(step)
        self.register(result, step.slot)
        return result

    def frozen(self, value: Any) -> Any:
        """As a step holds it."""
        match value:
            case list() | range():
                return [self.frozen(item) for item in value]
            case tuple():
                return tuple(map(self.frozen, value))
            case Fields(values):
                return tuple(map(self.frozen, values.values()))
            case dict():
                return {key: self.frozen(item) for key, item in value.items()}
            case slice():
                return slice(*self.frozen([value.start, value.stop, value.step]))
            case str():
                return "".join(value)  # a dtype is its name
            case Variable() | Deferred():
                return self.frozen(self.local(value))
            case Tensor() if is_constant(value):
                return _array(np.asarray(value.value), is_tensor=True)
            case np.ndarray() | complex():
                return _array(np.asarray(value))
            case np.generic():
                return value.item()
            case Symbol(path):
                return TracedFunction(path)
            case _Callback():
                return TracedFunction(bodies=tuple(value.bodies))
            case Unknown():
                raise Untranslatable(value.explanation())
        if isinstance(value, PLAIN) or value is Ellipsis:
            return value
        if id(value) not in self._refs:
            raise Untranslatable(
                "it uses a tensor that is none of its inputs"
                if isinstance(value, _VALUES)
                else "it hands an object to a layer or a function"
            )
        return self._refs[id(value)]

    def local(self, nest: Any) -> Any:
        """With a tensor of this graph for each variable and constant."""

        def local(value: Any) -> object:
            if isinstance(value, Deferred):
                return parts(self.session.apply(value.action))[value.place]
            if isinstance(value, Variable):
                return self._weight(value)
            return self.replay.graph.constant(value.value) if is_constant(value) else value

        return map_leaves(nest, SYMBOLIC, local)

    def _weight(self, variable: Variable) -> object:
        tracer, owner = self.tracer, variable.owner
        if owner is None:
            if variable.initial is None:
                raise Untranslatable(
                    "it uses a variable that Keras does not save, and whose value is not known"
                )
            return self.replay.graph.constant(variable.initial)
        if owner is self.layer and variable.path is None:
            tracer.declare_weights(self.replay.graph)  # `call` may have added it just now
            if variable not in tracer.weights:
                raise Untranslatable("it uses a variable that it does not list among its weights")
            return self.do("weight", tracer.weights[variable].name)
        if self.session.rules.stores_flipped_kernels and len(variable.shape) > 2:
            raise Untranslatable("it reads a kernel that Theano keeps flipped")
        if owner not in self._lowered:
            self.build(owner)
        name = tracer.child(owner)
        if variable.path is not None:
            return self.do("weight", variable.name, (name, *variable.path))
        record: Any = tracer.records[name]  # it is still being traced
        return self.do("weight", record.tracer.weights[variable].name, (name,))

    def build(self, layer: LayerObject) -> None:
        if layer.built_for is None:
            raise Untranslatable(f"the weights of {layer.name!r} are used before it is called")
        self.do("build", self.tracer.child(layer), as_shapes(layer.built_for))
        self._lowered.add(layer)

    def call_layer(self, layer: LayerObject, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        session, tracer = self.session, self.tracer
        if (cause := session.first_unknown(args, kwargs)) is not None:
            return session.derived(cause).in_model()
        as_tensor = session.symbol("tensorflow.convert_to_tensor")
        args, kwargs = map_leaves((args, kwargs), OpenSize, lambda size: session.call(as_tensor, [size]))
        name, training = tracer.child(layer), kwargs.pop("training", None)
        call = as_meant(
            tracer.dialect, tracer.records[name], Call(name, self.frozen(args), self.frozen(kwargs))
        )
        # What only hands the caller's flag on leaves a sublayer free to train.
        is_handed_on = training == self.replay.graph.training and "training" in tracer.call_parameters(
            self.layer.find("call")
        )
        flag = {} if training is None or is_handed_on else {"training": self.frozen(training)}
        result = self._do(TracedStep(next(self._slots), "layer", name, call.args, call.kwargs | flag))
        self._lowered.add(layer)
        if layer is self.layer:
            self.base_output = result
        if session.rules.carries_training:
            self._note_training(layer, training, is_handed_on)
        return session.made(session.resolved(result))

    def _note_training(self, layer: LayerObject, given: object, is_handed_on: bool) -> None:
        flow = self.training_flow
        inner = training_flow(self.tracer.records[self.tracer.child(layer)], self.session.era)
        flow.reads_flag |= inner.reads_flag and is_handed_on
        if given is not None and (layer is self.layer or (is_handed_on and flow.left is None)):
            # Neither changes the flag: `super().call` passes Keras's bookkeeping by.
            given, inner = None, dataclasses.replace(inner, reads_flag=False)
        if problem := flow.add(layer.name, given, inner, self.replay.graph.training):
            self.refuse(problem)

    def compute(self, context: Context, action: Action, read: Sequence[object]) -> object:
        for value in read:
            if isinstance(value, _VALUES) and not is_constant(value):
                self.frozen(value)  # refuses a tensor of another call
        if any(isinstance(value, SYMBOLIC) for value in read):
            action = action.mapped(self.local)
        callbacks: list[_Callback] = []
        if "." in action.name and action.name.partition(".")[0] not in ("functools", "itertools", "operator"):

            def watched(function: object) -> _Callback:
                callbacks.append(_Callback(self, function))
                return callbacks[-1]

            action = action.mapped(lambda nest: map_leaves(nest, _FUNCTIONS, watched))
        result = action.perform(context)
        is_new = any(
            isinstance(x, _VALUES) and not is_constant(x) and id(x) not in self._refs for x in parts(result)
        )
        if is_new or any(callback.bodies for callback in callbacks):
            named = {key: value for key, value in action.keywords.items() if key != "name"}
            operands = self.frozen((tuple(action.arguments), named))
            self.steps.append(TracedStep(next(self._slots), action.kind, action.name, *operands))
            self.register(result, self.steps[-1].slot)
        return result


@dataclass(frozen=True)
class _Callback(Callee):
    """A script's function in the hands of a library's, such as `tf.map_fn`."""

    tape: Tape
    function: object
    bodies: list[TracedBody] = field(default_factory=list)

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        tape = self.tape
        outer, tape.steps = tape.steps, []
        try:
            slot = tape.register([arguments, keywords])
            result = tape.session.resolved(tape.session.call(self.function, arguments, keywords))
            frozen = tape.frozen(result)
            self.bodies.append(TracedBody(slot, tuple(tape.steps), frozen))
        finally:
            tape.steps = outer
        return tape.replay.thawed(frozen)


def _array(array: np.ndarray, is_tensor: bool = False) -> TracedArray:
    if array.dtype.kind not in "biufc":
        raise Untranslatable("it uses an array that does not hold numbers")
    return TracedArray(
        array.dtype.name, array.shape, array.astype(array.dtype.newbyteorder("<")).tobytes(), is_tensor
    )

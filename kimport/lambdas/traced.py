"""The record of a script's layer: what its `call` did to tensors, step by step, and nothing else.

Python's own work, such as loops and attributes, was done once, when `scripts/tracing.py` took the steps down.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kimport.errors import UnsupportedError, format_shape
from kimport.graph import DTYPES, FLOATS, Frame, Shape, ShapeError, Tensor, fits
from kimport.interpreter.actions import Action, Kind, contents
from kimport.interpreter.builtins import resolve
from kimport.layers.base import Count, Layer, Path, Record
from kimport.layers.cells import Cell, States
from kimport.layers.composite import Composite
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Callee, Complex, Context, Fields, Semantics
from kimport.layers.functions.layer import as_outputs, explained, with_spectra
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.network import Ref


class TracedArray(Record, frozen=True):
    dtype: str
    shape: tuple[Count, ...]
    data: bytes
    is_tensor: bool = False

    def value(self, graph: Lowering) -> object:
        if self.dtype == "complex128":
            return np.frombuffer(self.data, "<c16").item()
        dtype = np.dtype(DTYPES[DTYPES.index(self.dtype)]).newbyteorder("<")
        array = np.frombuffer(self.data, dtype).reshape(self.shape).astype(self.dtype)
        is_widened = self.dtype in FLOATS and graph.float_dtype == "float64"
        return graph.constant(array, "float64" if is_widened else None) if self.is_tensor else array


class TracedStep(Record, frozen=True):
    """An Action, or "layer", "build", "weight" or "mask". A Ref names a slot and one of its `parts`."""

    slot: int
    kind: str
    name: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}


class TracedBody(Record, frozen=True):
    slot: int  # of its arguments
    steps: tuple[TracedStep, ...]
    result: Any


class TracedFunction(Record, frozen=True):
    """A function among the arguments: a library's by name, or else what it did in each call."""

    name: str = ""
    bodies: tuple[TracedBody, ...] = ()


class TracedCall(Record, frozen=True):
    """A body, and the calls that it holds for."""

    form: str  # all about the arguments but their tensors
    shapes: tuple[tuple[Count | None, ...], ...]
    constants: tuple[str, ...]  # for each tensor, the digest of a value that the steps rely on
    body: TracedBody

    def fits(self, other: "TracedCall") -> bool:
        return (
            self.form == other.form
            and len(self.shapes) == len(other.shapes)
            and all(map(fits, other.shapes, self.shapes))
            and all(mine in ("", given) for mine, given in zip(self.constants, other.constants, strict=True))
        )


class TracedWeight(Record, frozen=True):
    name: str
    shape: tuple[Count, ...]
    trainable: bool = True


class Traced(Composite, frozen=True, kw_only=True):
    semantics: Semantics
    weights: tuple[TracedWeight, ...] = ()
    calls: tuple[TracedCall, ...] = ()
    state_sizes: tuple[tuple[Count, ...], ...] = ()  # of a cell: its output's, then its states'
    shows_state_if_masked: bool = False  # whether a cell's masked step outputs its first state

    masks = "own"
    casts_inputs = False
    takes_raw_call = True
    takes_spectra = True

    def lower(self, graph: Lowering, *args: Any, **kwargs: Any) -> Any:
        with graph.with_training(kwargs.pop("training", None)):
            args, kwargs = with_spectra(graph, (args, kwargs))
            if graph.float_dtype in ("float32", "float64"):  # 16 bits would round token numbers
                args = map_leaves(args, Tensor, lambda x: graph.to_float(x) if x.dtype in FLOATS else x)
            result = self.follow(graph, args, dict(sorted(kwargs.items())))
        if not all(frame.is_model for frame in graph.scope[:-1]):
            return result
        return map_leaves(result, Complex, lambda z: as_outputs(Context(graph, self.semantics), z))

    def follow(self, graph: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for weight in self.weights:
            graph.weight(weight.name, weight.shape, trainable=weight.trainable)
        given = describe_call(graph, args, kwargs)
        call = next((call for call in self.calls if call.fits(given)), None)
        if call is None:
            shapes = " or ".join(", ".join(map(format_shape, call.shapes)) for call in self.calls)
            raise UnsupportedError(
                f"its code was read for inputs of {shapes}, and holds for no other sizes or masks. Load the "
                "model from its script again, with input_shapes= (--input-shapes)"
            )
        with explained(lambda _: ""):
            layers = {layer.name: layer for layer in self.layers}
            return Replay(graph, self.semantics, layers).body(call.body, [args, kwargs])


class Stepping(Cell, frozen=True):
    """Runs a Traced as a recurrent cell."""

    @property
    def _sizes(self) -> tuple[tuple[int, ...], ...]:
        return cast(Traced, self).state_sizes

    @property
    def state_count(self) -> int:
        return len(self._sizes) - 1

    def state_shapes(self, step: Shape) -> list[Shape]:
        return [(step[0], *sizes) for sizes in self._sizes[1:]]

    def run(self, graph: Lowering, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        def step(before: Sequence[Tensor], now: Sequence[Tensor]) -> list[Tensor]:
            after = [y.with_mask(None) for y in leaves(self.lower(graph, now[0], list(before[1:])), Tensor)]
            if [y.shape[1:] for y in after] != list(self._sizes):
                raise ShapeError(f"returns {after}, which are not its output_size and state_size")
            if x.mask is not None:
                kept = [before[cast(Traced, self).shows_state_if_masked], *before[1:]]
                pairs = zip(after, kept, strict=True)
                after = [graph.where(graph.extend(now[1], new.rank), new, old) for new, old in pairs]
            return [*after, after[0]]

        first = [
            graph.full([graph.size(x, 0), *sizes], 0, x.dtype) if state is None else state
            for state, sizes in zip([None, *states], self._sizes, strict=True)
        ]
        _, *last, sequence = graph.scan(step, first, [x] if x.mask is None else [x, x.mask], reverse=reverse)
        return [sequence, *last]


class TracedCell(Traced, Stepping, frozen=True, kw_only=True):
    pass


def parts(value: object) -> list[object]:
    """All that a nest holds, in a fixed order."""
    is_nest = isinstance(value, list | tuple | dict | Fields | slice)
    return [part for item in contents(value) for part in parts(item)] if is_nest else [value]


def describe_call(graph: Lowering, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedCall:
    def digest(array: np.ndarray) -> str:
        return hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()[:16]

    def form(value: object) -> object:
        match value:
            case list() | tuple():
                return list(map(form, value))
            case dict():
                return {key: form(item) for key, item in value.items()}
            case Tensor():
                return "tensor" if value.mask is None else f"tensor with a mask of rank {value.mask.rank}"
            case Complex():
                return "complex tensor"
        return [value.shape, digest(value)] if isinstance(value, np.ndarray) else value

    given = [x.real if isinstance(x, Complex) else x for x in parts([args, kwargs])]
    tensors = [x for x in given if isinstance(x, Tensor)]
    constants = tuple("" if x.value is None else digest(x.value) for x in tensors)
    shown = repr(form([args, kwargs, graph.training]))
    return TracedCall(shown, tuple(x.shape for x in tensors), constants, TracedBody(0, (), None))


class Replay:
    def __init__(self, graph: Lowering, semantics: Semantics, layers: Mapping[str, Layer]) -> None:
        self.graph, self.semantics, self.layers = graph, semantics, layers
        self.slots: dict[int, list[object]] = {}

    def body(self, body: TracedBody, arguments: object) -> Any:
        self.slots[body.slot] = parts(arguments)
        for step in body.steps:
            self.step(step)
        return self.thawed(body.result)

    def thawed(self, value: Any) -> Any:
        return map_leaves(value, Record, self._thawed)

    def _thawed(self, value: Record) -> object:
        match value:
            case Ref(slot, place):
                return self.slots[slot][place]
            case TracedArray():
                return value.value(self.graph)
            case TracedFunction(name, bodies):
                context = Context(self.graph, self.semantics)
                return resolve(context, name) if name else _Repeated(self, iter(bodies))
        raise UnsupportedError("its steps are damaged")

    def step(self, step: TracedStep) -> object:
        graph, context = self.graph, Context(self.graph, self.semantics)
        args, kwargs = self.thawed(step.args), self.thawed(step.kwargs)
        match step.kind:
            case "layer":
                result = _call(graph, self.layers[step.name], args, kwargs)
            case "build":
                declare(graph, self.layers[step.name], *args)
                result = None
            case "weight":
                result = _weight(graph, args, step.name)
            case "mask":
                mask = None if args[1] is None else graph.cast(to.tensor(context, args[1]), "bool")
                result = args[0].with_mask(mask)
            case kind:
                result = Action(cast(Kind, kind), step.name, args, kwargs).perform(context)
        self.slots[step.slot] = parts(result)
        return result


@dataclass(frozen=True)
class _Repeated(Callee):
    replay: Replay
    bodies: Iterator[TracedBody]

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        if (body := next(self.bodies, None)) is None:
            raise UnsupportedError("a function in its code is called more often than when it was read")
        return self.replay.body(body, [arguments, keywords])


def _call(graph: Lowering, layer: Layer, args: Any, kwargs: Any) -> Any:
    if graph.erased_masks:
        args, kwargs = map_leaves(
            (args, kwargs), Tensor, lambda x: x.with_mask(None) if x in graph.erased_masks else x
        )
    if isinstance(layer, Traced) or not isinstance(layer, Cell):
        return graph.call(layer, *args, **kwargs)
    x, *states = leaves([args, kwargs.get("states")], Tensor)
    with graph.enter(layer):
        sequence, *after = layer.run(graph, graph.expand_dims(x, 1).with_mask(None), states, False)
    return [graph.squeeze(sequence, [1]), after]


def declare(graph: Lowering, layer: Layer, *shapes: Shape) -> None:
    """Have a layer declare its weights, by a call that leaves no trace."""
    calls, states = len(graph.calls), len(graph.states)
    inputs = [graph.input("unused", tuple(shape), graph.float_dtype) for shape in shapes]
    if isinstance(layer, Cell) and not isinstance(layer, Traced):
        before = [graph.input("unused", x, graph.float_dtype) for x in layer.state_shapes(inputs[0].shape)]
        _call(graph, layer, [inputs[0], before], {})
    else:
        graph.call(layer, inputs[0] if len(inputs) == 1 else inputs)
    del graph.calls[calls:], graph.states[states:]


def _weight(graph: Lowering, path: Path, name: str) -> Tensor:
    """A weight that this layer, or the one at `path` in it, has declared. It is laid out as in Keras."""
    spec = graph.weights[(*graph.path, *path)][name]
    with graph.within((*graph.scope, *(Frame(part, "", 0) for part in path))):
        weight = graph.weight(
            name,
            spec.keras_shape,
            spec.initial,
            layout=spec.layout,
            trainable=spec.trainable,
            dtype=spec.dtype,
        )
    if spec.layout == "plain":
        return weight
    return graph.reshape(graph.transpose(weight, [*range(2, weight.rank), 1, 0]), spec.keras_shape)

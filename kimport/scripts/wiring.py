"""Keras's functional API: calls of layers and functions on symbolic tensors, and the models between them.

Each call is lowered into a scratch graph at once, so that the script sees the shapes that Keras showed it.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kimport.dialects.models.nodes import unwrapped
from kimport.dialects.models.run_order import call_depths, parents_first
from kimport.graph import Tensor
from kimport.interpreter.actions import Action
from kimport.interpreter.objects import Native
from kimport.interpreter.unknowns import Unknown
from kimport.lambdas.traced import parts
from kimport.layers.base import Layer
from kimport.layers.functions.context import Complex, Context, OpenSize, StaticShape, Untranslatable
from kimport.layers.nests import leaves, listed, map_leaves, refill
from kimport.scripts.configs import entry_of
from kimport.scripts.data_shapes import shape_of, with_shape
from kimport.scripts.keras_objects import (
    Deferred,
    LayerObject,
    ModelObject,
    Node,
    Variable,
    all_layers,
    known_sizes,
)

if TYPE_CHECKING:
    from kimport.scripts.session import Session

SYMBOLIC: Any = Tensor | Complex | OpenSize | Variable | Deferred
_OUTPUTS: Any = Tensor | Complex
_CALL_STEPS = 50  # what a layer's call counts as


class Wiring:
    def __init__(self, session: "Session") -> None:
        self.session, self.graph = session, session.graph
        # By a tensor's id: the tensor, its call, and its place among the outputs. A call that cannot be
        # lowered gives an unknown in its place, so that the model can still be put together and explained.
        self.origins: dict[int, tuple[object, Node, int]] = {}
        self._records: dict[tuple[LayerObject, int], Layer] = {}

    def node_of(self, value: object) -> Node | None:
        return self.origins[id(value)][1] if id(value) in self.origins else None

    def record(self, layer: LayerObject) -> Layer:
        key = layer, id(layer.stack.value) if isinstance(layer, ModelObject) else 0
        if key not in self._records:
            path = (f"{layer.name}#{len(self._records)}",)
            self._records[key] = self.session.dialect.read(entry_of(layer), path)
        return self._records[key]

    def add_input(self, layer: LayerObject) -> None:
        shape, dtype = tuple(layer.config["batch_input_shape"]), layer.config["dtype"]
        self._finish(Node(layer), self.session.attempt(lambda _: self.graph.input(layer.name, shape, dtype)))

    def call_layer(self, layer: LayerObject, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        session = self.session
        session.spend(_CALL_STEPS)
        given = session.flattened([args, kwargs])
        unknowns = [value for value in given if isinstance(value, Unknown)]
        lost = next((value for value in unknowns if id(value) not in self.origins), None)
        is_symbolic = any(id(value) in self.origins for value in given)
        if isinstance(layer, ModelObject):
            self.note_inputs(layer, args, is_declared=is_symbolic)
        if lost is not None:
            return session.derived(lost).in_model()
        if not is_symbolic:
            return session.unknown("it is a layer's result on data").in_model()
        cause: object = next(iter(unknowns), None)
        if cause is None and session.sizes.is_final and layer.demands and layer.doubt.value is not None:
            cause = layer.doubt.value
        if isinstance(cause, Unknown):
            return self._finish(Node(layer, args, kwargs), session.derived(cause))
        if session.keras.builds_graphs:
            self._note_globals(layer)
        local = self._local((args, kwargs))
        outputs = session.attempt(lambda _: self.graph.call(self.record(layer), *local[0], **local[1]))
        return self._finish(Node(layer, args, kwargs), outputs)

    def _note_globals(self, layer: LayerObject) -> None:
        """A Keras that builds a graph runs a layer's code now, so later values of globals do not count."""
        for each in [] if layer.nodes else all_layers(layer):
            if each.has_own_code and not each.globals_then:
                each.globals_then = self.session.global_values()

    def note_inputs(self, model: ModelObject, args: Sequence[object], is_declared: bool = False) -> None:
        shapes = [shape_of(value) for value in listed(list(args)) if not isinstance(value, bool | None)]
        if shapes and all(shapes) and self.session.library_call is None:
            known = [(None, *known_sizes(shape[1:])) for shape in shapes if shape]
            model.seen.append((known, is_declared))

    def _finish(self, node: Node, outputs: Any) -> Any:
        if isinstance(outputs, Unknown):
            outputs.is_in_model = True
        else:
            outputs = map_leaves(outputs, _OUTPUTS, dataclasses.replace)  # a layer may return its very input
        for place, output in enumerate(leaves(outputs, _OUTPUTS | Unknown)):
            self.origins[id(output)] = output, node, place
        node.outputs = outputs
        node.layer.nodes.append(node)
        return self.session.made(self.session.resolved(outputs))

    def note_output(self, outputs: Unknown, place: object, output: Unknown) -> None:
        node = self.node_of(outputs)
        if node and node.outputs is outputs and isinstance(place, int) and place >= 0:
            inner = node.layer.config.get("layer", node.layer)
            if isinstance(inner, LayerObject) and inner.config.get("return_state"):
                self.origins[id(output)] = output, node, place

    def _local(self, nest: Any) -> Any:
        """With a tensor of the scratch graph for each variable and constant."""

        def local(value: Any) -> object:
            if isinstance(value, Variable) and value.owner is None and value.initial is not None:
                return self.graph.constant(value.initial)
            if isinstance(value, Variable | Deferred):
                return value.sample
            return self.graph.constant(value.value) if is_constant(value) else value

        return map_leaves(nest, SYMBOLIC, local)

    def compute(self, context: Context, action: Action, read: Sequence[object]) -> object:
        sources = [value for value in read if isinstance(value, _OUTPUTS) and not is_constant(value)]
        if any(id(value) not in self.origins for value in sources):
            raise Untranslatable("it uses a tensor from inside a layer's call")
        has_symbols = any(isinstance(value, SYMBOLIC) for value in read)
        result = (action.mapped(self._local) if has_symbols else action).perform(context)
        new = [
            x
            for x in parts(result)
            if isinstance(x, _OUTPUTS) and not is_constant(x) and id(x) not in self.origins
        ]
        if not new:
            return self.with_plain_sizes(result)
        if sources:
            return self._operation(action, sources, result)
        made: list[object]
        if any(isinstance(value, Variable | Deferred) for value in read) and self.session.keras.builds_graphs:
            made = [
                Deferred(action, place, x) if isinstance(x, Tensor) else x
                for place, x in enumerate(parts(result))
            ]
            return made if isinstance(result, list | tuple) else made[0]
        unknown = self.session.unknown(
            "it is drawn at random, or computed from weights that are not yet loaded"
        )
        return with_shape(self.session, unknown, shape_of(result))

    def _operation(self, action: Action, sources: list[object], result: object) -> object:
        """Keras makes a layer of a function that is called on symbolic tensors."""
        session = self.session
        template = action.mapped(session.resolved)

        def repeat(*tensors: object) -> object:
            given = dict(zip(map(id, sources), tensors, strict=True))
            fed = template.mapped(lambda nest: map_leaves(nest, _OUTPUTS, lambda x: given.get(id(x), x)))
            return session.apply(fed)

        name = action.word if action.word.isidentifier() else "operator"
        layer = session.keras.function_layer(Native(repeat), name)
        layer.is_operation = True
        return self._finish(Node(layer, tuple(sources)), result)

    def with_plain_sizes(self, result: Any) -> Any:
        """Outside a layer's call, an open size is None. It is unknown if only kimport has left it open."""
        session = self.session

        def plain(axis: int, size: object) -> object:
            if size is not None and not isinstance(size, OpenSize):
                return size
            return (
                session.unknown(
                    "it is a size of the input. Give its shape with --input-shapes (input_shapes=)"
                )
                if axis and session.has_open_input
                else None
            )

        if (
            isinstance(result, tuple | list) and any(isinstance(size, OpenSize) for size in result)
        ) or isinstance(result, StaticShape):
            return type(result)(plain(axis, size) for axis, size in enumerate(result))
        return result

    def shapes(self, nest: Any) -> Any:
        return map_leaves(
            nest, _OUTPUTS, lambda x: self.with_plain_sizes(StaticShape(getattr(x, "real", x).shape))
        )

    def connect(self, model: ModelObject, inputs: Any, outputs: Any) -> None:
        """Make `model` the functional model between these tensors."""
        session = self.session
        inputs, outputs = (unwrapped(session.resolved(nest)) for nest in (inputs, outputs))
        model.ends = inputs, outputs
        for value in listed([inputs, outputs]):
            if id(value) not in self.origins:
                cause = session.cause_in(value, "a model's input or output is no symbolic tensor")
                session.write(model.doubt, cause)
                return
        starts, ends = self._nodes_of(inputs), self._nodes_of(outputs)
        nodes, first_visits = self._between(ends)
        sources = [node for node in nodes if not node.args and not node.kwargs]
        if any(node.layer.class_name != "InputLayer" for node in starts) or set(sources) - set(starts):
            cause = session.unknown("the model's inputs are not the Input layers that its outputs come from")
            session.write(model.doubt, cause)
            return
        nodes = [*(node for node in starts if node not in sources), *nodes]
        depths = dict.fromkeys((node.layer for node in nodes), 0)
        for node, depth in call_depths(ends, self._parents, lambda node: node.layer).items():
            depths[node.layer] = max(depth, depths[node.layer])
        model.graph_nodes = nodes
        model.graph_layers = sorted(depths, key=lambda layer: (-depths[layer], first_visits.get(layer, -1)))

    def source_inputs(self, tensor: object) -> object:
        """The inputs that a tensor is computed from."""
        if (last := self.node_of(tensor)) is None:
            return self.session.made([tensor])
        nodes, _ = self._between([last])
        return self.session.made([node.outputs for node in nodes if not node.args and not node.kwargs])

    def _nodes_of(self, nest: Any) -> list[Node]:
        return [node for value in listed(nest) if (node := self.node_of(value))]

    def _parents(self, node: Node) -> list[Node]:
        return self._nodes_of([node.args, node.kwargs])

    def _between(self, ends: list[Node]) -> tuple[list[Node], dict[LayerObject, int]]:
        """Each call after those that it needs, and the order in which the search meets the layers."""
        first_visits: dict[LayerObject, int] = {}

        def visit(node: Node) -> list[Node]:
            first_visits.setdefault(node.layer, len(first_visits))
            parents = self._parents(node)
            self.session.spend(1 + len(parents))
            return parents

        return list(parents_first(ends, visit)), first_visits

    def append(self, model: ModelObject, layer: LayerObject) -> None:
        """`Sequential.add`."""
        session, stack, tensors = self.session, model.stack.value, model.tensors.value
        if not isinstance(stack, tuple) or not isinstance(tensors, tuple):
            return  # it is unknown already
        if not stack:
            tensors = () if (first := self._start(layer)) is None else (first,)
        if tensors and layer.class_name != "InputLayer":
            tensors = (*tensors, self.call_layer(layer, (tensors[-1],), {}))
        session.write(model.stack, (*stack, layer))
        session.write(model.tensors, tensors)

    def _start(self, first: LayerObject) -> object:
        """The input that a Sequential model's first layer declares, if any."""
        keras = self.session.keras
        if first.class_name == "InputLayer":
            return first.nodes[0].outputs
        if first.class_name == "Merge":
            return [self.session.attribute(branch, "output") for branch in first.config.get("layers") or ()]
        if first.declared_input is not None:
            return keras.new_input(
                first.declared_input, f"{first.name}_input", first.config.get("input_dtype")
            )
        if isinstance(first, ModelObject) and (inner := self.inputs_of(first)) is not None:
            copies = [keras.input_like(node.layer) for node in self._nodes_of(inner)]
            return refill(inner, _OUTPUTS | Unknown, copies)
        return None

    def inputs_of(self, model: ModelObject) -> Any:
        stack, tensors = leaves(model.stack.value, LayerObject), model.tensors.value
        if model.ends:
            inputs = model.ends[0]
        elif stack and stack[0].class_name == "Merge":
            inputs = listed([self.inputs_of(branch) for branch in stack[0].config.get("layers") or ()])
        else:
            inputs = tensors[0] if isinstance(tensors, tuple) and tensors else None
        return inputs if all(id(x) in self.origins for x in listed(inputs)) else None


def is_constant(value: object) -> bool:
    return isinstance(value, Tensor) and value.value is not None and value.mask is None

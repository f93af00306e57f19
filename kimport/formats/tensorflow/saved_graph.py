"""saved_model.pb, for the little that kimport needs of it: old metadata, tables, and the order of calls."""

import math
import re
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kimport.formats.accounting import Reading, damage_reported, damaged
from kimport.formats.containers.blobs import Blob
from kimport.formats.containers.folders import Folder
from kimport.formats.signatures import check_arrived
from kimport.formats.tensorflow.messages import DTYPES, Message, parse, shape_of
from kimport.graph.values import numpy_dtype

GRAPH = "saved_model.pb"
_LAYER_CALL = re.compile(r"(.+)/(?:Stateful)?PartitionedCall(?:_\d+)?")
_SECOND_CALLS = (b"/PartitionedCall_1", b"/StatefulPartitionedCall_1")


class SavedGraph:
    """Objects have the numbers that they have in the checkpoint. The file is read at first need."""

    def __init__(self, folder: Folder, reading: Reading) -> None:
        self.sources: list[Blob] = []
        self.name = f"{folder.name}/{GRAPH}"
        self._folder = folder
        self._reading = reading

    def source(self, path: str) -> Blob:
        self.sources.append(self._folder.file(path))
        return self.sources[-1]

    def read(self, message: str, path: str) -> Message:
        source, limits = self.source(path), self._reading.limits
        check_arrived(source)
        return parse(message, source.read(limits), source.name, limits)

    @cached_property
    def _meta_graph(self) -> Message:
        graphs = self.read("SavedModel", GRAPH).meta_graphs
        if not graphs:
            raise damaged(self.name, "it holds no graph")
        graph = graphs[0]
        for entries in (graph.objects.nodes, graph.objects.traces):
            self._reading.count_members(len(entries), self.name)
        return graph

    @cached_property
    def _operations(self) -> dict[str, Message]:
        operations = parse("Graph", self._meta_graph.graph, self.name, self._reading.limits).operations
        self._reading.count_members(len(operations), self.name)
        return {operation.name: operation for operation in operations}

    @cached_property
    def _traces(self) -> dict[str, bytes]:
        return {entry.name: entry.trace for entry in self._meta_graph.objects.traces}

    @cached_property
    def _calls(self) -> dict[str, list[str]]:
        """The layers that each function calls. Few files call any twice, and the others are not parsed."""
        source, limits = self._folder.file(GRAPH), self._reading.limits
        data = source.start(min(source.size, limits.config_bytes))
        if not any(name in data for name in _SECOND_CALLS):
            return {}
        functions = parse("GraphCode", self._meta_graph.graph, self.name, limits).library.functions
        return {
            function.signature.name: [
                call[1] for step in function.operations if (call := _LAYER_CALL.fullmatch(step.name))
            ]
            for function in functions
        }

    def traced_calls(self, model: int) -> list[list[str]]:
        """For each trace of a model, the names of the layers that it calls, if any model repeats one."""
        function = self.child(model, "call_and_return_all_conditional_losses") if self._calls else None
        traces = () if function is None else set(self._node(function).function.traces)
        found = [self._calls.get(trace, []) for trace in sorted(traces)]
        self._reading.count_members(len(found) + sum(map(len, found)), self.name)
        return found

    def keras_metadata(self) -> dict[int, bytes]:
        """TensorFlow 2.0 to 2.4 keep it here."""
        owners = enumerate(node.user_object for node in self._meta_graph.objects.nodes)
        return {
            n: owner.metadata
            for n, owner in owners
            if owner.identifier.startswith("_tf_keras") and owner.metadata
        }

    def _node(self, number: int) -> Message:
        nodes = self._meta_graph.objects.nodes
        if not 0 <= number < len(nodes):
            raise damaged(self.name, "an edge of its object graph leads nowhere")
        node = nodes[number]
        self._reading.count_members(len(node.children), self.name)  # many layers may lead to one node
        return node

    def _parse(self, message: str, data: bytes) -> Message:
        self._reading.count_bytes(len(data), f"the constants read from {self.name}")
        return parse(message, data, self.name, self._reading.limits)

    def child(self, number: int, *names: str) -> int | None:
        """The child under any of these names."""
        return next((int(edge.node) for edge in self._node(number).children if edge.name in names), None)

    def asset(self, number: int) -> bytes:
        with damage_reported(self.name):
            name = self._meta_graph.assets[self._node(number).asset.index].name
        source = self.source(f"assets/{name}")
        self._reading.count_bytes(source.size, "all assets")
        return source.read(self._reading.limits)

    def captured_constants(self, function: int) -> list[NDArray[Any]]:
        """The constants that a function closes over, in the order in which it uses them."""
        node = self._node(function)
        traces = node.function.traces or node.bare_function.traces
        if not traces or traces[0] not in self._traces:
            return []
        numbers = self._parse("Trace", self._traces[traces[0]]).captured_nodes[:8]
        captured = [self._node(number).constant.operation for number in numbers]
        return [self._constant(name) for name in captured if name]

    def _constant(self, operation: str) -> NDArray[Any]:
        with damage_reported(f"the constant {operation!r} in {self.name}"):
            attributes = self._operations[operation].attributes
            self._reading.count_members(len(attributes), self.name)
            (tensor,) = (self._parse("Tensor", a.value.tensor) for a in attributes if a.name == "value")
            dtype = numpy_dtype(DTYPES[tensor.dtype])
            if tensor.content:
                return np.frombuffer(tensor.content, dtype)
            values = np.array([*tensor.strings, *tensor.int64s, *tensor.int32s, *tensor.floats], dtype)
            if len(values) != math.prod(shape_of(tensor.shape)):
                # TensorFlow leaves out values that repeat the last, and a lone zero.
                if math.prod(shape_of(tensor.shape)) != 1:
                    raise ValueError("it repeats a value")
                return np.array([b"" if dtype.hasobject else 0], dtype)
            return values

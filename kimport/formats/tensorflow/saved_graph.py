"""saved_model.pb, for the little that kimport needs of it: old metadata, and the contents of tables."""

import math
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

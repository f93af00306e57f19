"""Name the parts of a program, and write it as an ONNX file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kimport.backends.common.names import Names
from kimport.backends.onnx.program import MOVES, Operator, Program, Value
from kimport.backends.onnx.schema import Chunk, element_type, load_messages, long_field
from kimport.backends.onnx.translation import translate
from kimport.backends.targets import Exported
from kimport.errors import printable
from kimport.graph import Array, Graph, Params
from kimport.version import __version__
from kimport.writing.marks import blank_mark, seal

if TYPE_CHECKING:
    from onnx import GraphProto, TensorProto, ValueInfoProto

OPSET = 20  # the first with Gelu
INLINE_BYTES = 2_000_000_000  # a protobuf message holds less than 2 GiB
_IR_VERSION = 9
_MARK = blank_mark("onnx")
_PRINCIPAL = frozenset({"Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})
_SMALL_BYTES = 1024  # shape inference reads small tensors, so they stay in the model
_ALIGNMENT = 1 << 16  # lets a runtime map external weights into memory on every system


def export(exported: Exported, path: Path) -> None:
    write(exported.graph, exported.params, path)


def write(graph: Graph, params: Params, path: Path) -> None:
    """Write the ONNX file. Weights past 2 GB go beside it, under the same name plus `.data`."""
    Serializer(translate(graph, params)).save(path)


def _memory(array: Array) -> memoryview:
    return array.ravel().view(np.uint8).data


class Serializer:
    def __init__(self, program: Program) -> None:
        self.onnx = load_messages()
        self.program = program
        self.node_names, self.value_names = Names([""]), Names([""])
        self.names: dict[Value | None, str] = {None: ""}
        self.arrays: dict[str, Array] = {}
        ranked = sorted(
            program.walk(), key=lambda operator: (operator.kind in _PRINCIPAL, operator.kind not in MOVES)
        )
        self.main_operators = {operator.layer: operator for operator in ranked}
        for value in (*program.inputs, *program.outputs):
            self._name(value)
        self.graph = self._graph(program, "model")

    @property
    def is_large(self) -> bool:
        return sum(array.nbytes for array in self.arrays.values()) + self.graph.ByteSize() > INLINE_BYTES

    def to_bytes(self) -> bytes:
        return b"".join(self._encode())

    def save(self, path: Path) -> None:
        if self.is_large:
            self._move_arrays_out(path.with_name(f"{path.name}.data"))
        # Messages in a row are read as one, which lets the mark stand at the end.
        mark = self.onnx.ModelProto(metadata_props=[{"key": "checksum", "value": _MARK}])
        with path.open("wb") as file:
            file.writelines([*self._encode(), mark.SerializeToString()])
        seal(path)

    def _encode(self) -> list[Chunk]:
        """The model's bytes, in pieces. The weights bypass protobuf, which would copy them three times."""
        onnx = self.onnx
        model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="kimport", producer_version=__version__)
        model.opset_import.add(domain="", version=OPSET)
        graph: list[Chunk] = [self.graph.SerializeToString()]
        for name, array in self.arrays.items():
            values = long_field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [_memory(array)])
            tensor = [self._tensor(name, array).SerializeToString(), *values]
            graph += long_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
        return [model.SerializeToString(), *long_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]

    def _move_arrays_out(self, path: Path) -> None:
        with path.open("wb") as file:
            for name in [name for name, array in self.arrays.items() if array.nbytes > _SMALL_BYTES]:
                array = self.arrays.pop(name)
                offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                file.write(_memory(array))
                tensor = self._tensor(name, array)
                tensor.data_location = self.onnx.TensorProto.EXTERNAL
                for key, value in {"location": path.name, "offset": offset, "length": array.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(value))
                self.graph.initializer.append(tensor)
            file.write(_MARK.encode())
        seal(path)

    def _tensor(self, name: str, array: Array) -> TensorProto:
        tensor: TensorProto = self.onnx.TensorProto(
            name=name, dims=array.shape, data_type=element_type(self.onnx, array.dtype.name)
        )
        return tensor

    def _graph(self, program: Program, name: str) -> GraphProto:
        graph: GraphProto = self.onnx.GraphProto(name=name)
        graph.input.extend(map(self._declaration, program.inputs))
        for operator in program.operators:
            label = self._label(operator)
            inputs = [self._name(x) for x in operator.inputs]
            while not inputs[-1]:
                inputs.pop()
            outputs = [self._name(y, f"{label}:{index}") for index, y in enumerate(operator.outputs)]
            node = graph.node.add(op_type=operator.kind, name=label, input=inputs, output=outputs)
            for key, value in operator.attributes.items():
                node.attribute.add(name=key, **self._attribute(value, label))
        graph.output.extend(map(self._declaration, program.outputs))
        return graph

    def _label(self, operator: Operator) -> str:
        """A layer's main operator has the layer's name; the others add their kind to it."""
        layer = printable(operator.layer)
        is_main = layer and self.main_operators[operator.layer] is operator
        return self.node_names.claim(layer if is_main else f"{layer}/{operator.kind}".removeprefix("/"))

    def _name(self, value: Value | None, wish: str = "value") -> str:
        if value is not None and value not in self.names:
            name = self.names[value] = self.value_names.claim(printable(value.name) or wish)
            if value.array is not None:
                self.arrays[name] = value.array
        return self.names[value]

    def _declaration(self, value: Value) -> ValueInfoProto:
        sizes = [
            {"dim_param": printable(size)} if isinstance(size, str) else {"dim_value": size}
            for size in value.shape
        ]
        tensor = {"elem_type": element_type(self.onnx, value.dtype), "shape": {"dim": sizes}}
        info: ValueInfoProto = self.onnx.ValueInfoProto(name=self._name(value), type={"tensor_type": tensor})
        return info

    def _attribute(self, value: Any, label: str) -> dict[str, Any]:
        if isinstance(value, Program):
            return {"type": "GRAPH", "g": self._graph(value, f"{label}/body")}
        if isinstance(value, np.dtype):
            value = element_type(self.onnx, value.name)
        is_list = isinstance(value, list | tuple)
        items = [item.encode() if isinstance(item, str) else item for item in (value if is_list else [value])]
        kind = "string" if isinstance(items[0], bytes) else "float" if isinstance(items[0], float) else "int"
        return (
            {"type": f"{kind.upper()}S", f"{kind}s": items}
            if is_list
            else {"type": kind.upper(), kind[0]: items[0]}
        )

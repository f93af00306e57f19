"""Name the parts of a program, and write it as an ONNX file."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kimport.backends.exported import Exported
from kimport.backends.onnx.program import MOVES, Operator, Program, Value
from kimport.backends.onnx.translation import translate
from kimport.backends.unique_names import Names
from kimport.errors import import_extra, printable
from kimport.graph import Array
from kimport.version import __version__
from kimport.writing.marks import blank_mark, seal

if TYPE_CHECKING:
    from onnx import GraphProto, TensorProto, ValueInfoProto

Chunk = bytes | Array

OPSET = 20  # the first with Gelu
INLINE_BYTES = 2_000_000_000  # a protobuf message holds less than 2 GiB
_IR_VERSION = 9
_MARK = blank_mark("onnx")
_PRINCIPAL = frozenset({"Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})
_ELEMENT_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}
_SMALL_BYTES = 1024  # shape inference reads small tensors, so they stay in the model
_ALIGNMENT = 1 << 16  # lets a runtime map external weights into memory on every system


def export(exported: Exported, path: Path) -> None:
    """Write the ONNX file. Weights past 2 GB go beside it, under the same name plus `.data`."""
    Serializer(translate(exported.graph, exported.params)).save(path)


def _memory(chunk: Chunk) -> bytes | memoryview:
    """This copies an array that is not contiguous, so it is called only when the chunk's turn has come."""
    return chunk if isinstance(chunk, bytes) else chunk.ravel().view(np.uint8).data


def _long_field(number: int, content: Sequence[Chunk]) -> list[Chunk]:
    """A protobuf field of variable length: its tag, the length in groups of seven bits, and the content."""
    header = [number << 3 | 2]
    length = sum(len(chunk) if isinstance(chunk, bytes) else chunk.nbytes for chunk in content)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *content]


class Serializer:
    def __init__(self, program: Program) -> None:
        self.onnx = import_extra("onnx", "onnx")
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
        file = io.BytesIO()
        file.writelines(map(_memory, self._encode()))
        return file.getvalue()

    def save(self, path: Path) -> None:
        if self.is_large:
            self._move_arrays_out(path.with_name(f"{path.name}.data"))
        # Messages in a row are read as one, which lets the mark stand at the end.
        mark = self.onnx.ModelProto(metadata_props=[{"key": "checksum", "value": _MARK}])
        with path.open("wb") as file:
            file.writelines(map(_memory, [*self._encode(), mark.SerializeToString()]))
        seal(path)

    def _encode(self) -> list[Chunk]:
        """The model's bytes, in pieces. The weights bypass protobuf, which would copy them three times."""
        onnx = self.onnx
        model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="kimport", producer_version=__version__)
        model.opset_import.add(domain="", version=OPSET)
        graph: list[Chunk] = [self.graph.SerializeToString()]
        for name, array in self.arrays.items():
            values = _long_field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [array])
            tensor = [self._tensor(name, array).SerializeToString(), *values]
            graph += _long_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
        return [model.SerializeToString(), *_long_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]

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
            name=name, dims=array.shape, data_type=self._element_type(array.dtype.name)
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
                node.attribute.append(self.onnx.helper.make_attribute(key, self._attribute(value, label)))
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
        name, kind = self._name(value), self._element_type(value.dtype)
        sizes = [printable(size) if isinstance(size, str) else size for size in value.shape]
        info: ValueInfoProto = self.onnx.helper.make_tensor_value_info(name, kind, sizes)
        return info

    def _attribute(self, value: Any, label: str) -> Any:
        if isinstance(value, Program):
            return self._graph(value, f"{label}/body")
        return self._element_type(value.name) if isinstance(value, np.dtype) else value

    def _element_type(self, dtype: str) -> int:
        return int(self.onnx.TensorProto.DataType.Value(_ELEMENT_TYPES.get(dtype, dtype.upper())))

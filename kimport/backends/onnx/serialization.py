"""Name the parts of a program, and write it as an ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kimport.backends.common.names import Names
from kimport.backends.onnx.program import MOVES, Operator, Program, Value
from kimport.backends.onnx.translation import translate
from kimport.errors import import_extra, printable
from kimport.graph import Array, Graph, Params
from kimport.version import __version__

if TYPE_CHECKING:
    from onnx import GraphProto, TensorProto, ValueInfoProto

OPSET = 20  # the first with Gelu
INLINE_BYTES = 2_000_000_000  # a protobuf message holds less than 2 GiB
_IR_VERSION = 9
_PRINCIPAL = frozenset({"Conv", "ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul", "RNN"})
_SMALL_BYTES = 1024  # shape inference reads small tensors, so they stay in the model
_ALIGNMENT = 1 << 16  # lets a runtime map external weights into memory on every system


def write(graph: Graph, params: Params, path: Path) -> None:
    """Write the ONNX file. Weights past 2 GB go beside it, under the same name plus `.data`."""
    Serializer(translate(graph, params)).save(path)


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
        self.model = self.onnx.ModelProto(
            ir_version=_IR_VERSION, producer_name="kimport", producer_version=__version__
        )
        self.model.opset_import.add(domain="", version=OPSET)
        self.model.graph.CopyFrom(self._graph(program, "model"))

    @property
    def is_large(self) -> bool:
        return sum(array.nbytes for array in self.arrays.values()) + self.model.ByteSize() > INLINE_BYTES

    def to_bytes(self) -> bytes:
        for name, array in self.arrays.items():
            self._initializer(name, array).raw_data = array.tobytes()
        self.arrays = {}
        return bytes(self.model.SerializeToString())

    def save(self, path: Path) -> None:
        if self.is_large:
            self._move_arrays_out(path.with_name(f"{path.name}.data"))
        path.write_bytes(self.to_bytes())

    def _move_arrays_out(self, path: Path) -> None:
        with path.open("wb") as file:
            for name in [name for name, array in self.arrays.items() if array.nbytes > _SMALL_BYTES]:
                array = self.arrays.pop(name)
                offset = file.seek(-file.tell() % _ALIGNMENT, 1)
                file.write(np.ascontiguousarray(array).view(np.uint8).data)
                tensor = self._initializer(name, array)
                tensor.data_location = self.onnx.TensorProto.EXTERNAL
                for key, value in {"location": path.name, "offset": offset, "length": array.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(value))

    def _initializer(self, name: str, array: Array) -> TensorProto:
        tensor: TensorProto = self.model.graph.initializer.add(
            name=name, dims=array.shape, data_type=self._type(array.dtype)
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
            attributes = {key: self._attribute(value, label) for key, value in operator.attributes.items()}
            graph.node.append(self.onnx.helper.make_node(operator.kind, inputs, outputs, label, **attributes))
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
        shape = [printable(size) if isinstance(size, str) else size for size in value.shape]
        info: ValueInfoProto = self.onnx.helper.make_tensor_value_info(
            self._name(value), self._type(np.dtype(value.dtype)), shape
        )
        return info

    def _attribute(self, value: Any, label: str) -> Any:
        if isinstance(value, Program):
            return self._graph(value, f"{label}/body")
        return self._type(value) if isinstance(value, np.dtype) else value

    def _type(self, dtype: np.dtype[Any]) -> int:
        if dtype.name == "bfloat16":  # older releases of onnx do not know ml_dtypes
            return int(self.onnx.TensorProto.BFLOAT16)
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(dtype))

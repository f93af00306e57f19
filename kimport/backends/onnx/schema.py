"""The protobuf messages of the onnx library, and the few encodings that fill them."""

import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from kimport.errors import import_extra

Chunk = bytes | memoryview
_ELEMENT_TYPES = {"float32": "FLOAT", "float64": "DOUBLE"}


def load_messages() -> ModuleType:
    """Importing the onnx package loads ml_dtypes, which takes longer than converting a ResNet50.

    The generated module in it needs only protobuf, so that one is loaded alone where it can be.
    """
    package = None if "onnx" in sys.modules else find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        return import_extra("onnx", "onnx")
    messages = module_from_spec(spec)
    spec.loader.exec_module(messages)
    return messages


def element_type(messages: ModuleType, dtype: str) -> int:
    return int(messages.TensorProto.DataType.Value(_ELEMENT_TYPES.get(dtype, dtype.upper())))


def long_field(number: int, content: Sequence[Chunk]) -> list[Chunk]:
    """A protobuf field of variable length: its tag, the length in groups of seven bits, and the content."""
    header, length = [number << 3 | 2], sum(map(len, content))
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *content]

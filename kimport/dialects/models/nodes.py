"""The calls in a functional model's config, in every era's notation."""

import base64
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from kimport.errors import InvalidFileError, UnsupportedError
from kimport.graph.values import DTYPES, numpy_dtype
from kimport.limits import Limits

# These keep the nesting of their first argument; for all others Keras wraps a lone tensor in a list.
_UNWRAPPED = {"TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty", "ClassMethod"}
# A TensorProto's types, each with the field that lists its values where they are not packed.
_TENSOR_TYPES = {
    "DT_FLOAT": ("float32", "floatVal"),
    "DT_DOUBLE": ("float64", "doubleVal"),
    "DT_INT32": ("int32", "intVal"),
    "DT_INT64": ("int64", "int64Val"),
    "DT_BOOL": ("bool", "boolVal"),
}


class Link(NamedTuple):
    """A tensor, as a config names it."""

    layer: str
    node: int
    output: int


def input_entry(name: str, shape: list[Any], dtype: Any) -> dict[str, Any]:
    """An InputLayer, for a config that only implies one."""
    return {"class_name": "InputLayer", "config": {"name": name, "batch_input_shape": shape, "dtype": dtype}}


def parse_links(data: Any, names: Collection[str]) -> Any:
    """Replace each `[layer, node, tensor]` and each tagged constant in a nest by what it stands for."""
    if isinstance(data, list):
        return (
            Link(*data[:3])
            if _is_link(data) and data[0] in names
            else [parse_links(item, names) for item in data]
        )
    if not isinstance(data, dict):
        return data
    if decode := _TAGGED.get(str(data.get("class_name"))):
        return decode(parse_links(data.get("config"), names))
    return {key: parse_links(value, names) for key, value in data.items()}


def unwrapped(nest: Any) -> Any:
    """A model's list of one input or output stands for that tensor."""
    return nest[0] if isinstance(nest, list | tuple) and len(nest) == 1 else nest


def parse_node(node: Any, class_name: str, names: Collection[str]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keywords of one call, with a Link for each tensor."""
    if isinstance(node, dict) and isinstance(node.get("args"), list) and "kwargs" in node:
        return tuple(parse_links(node["args"], names)), parse_links(node["kwargs"], names)
    keywords: dict[str, Any] = {}

    def first_argument(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: first_argument(value) for key, value in data.items()}
        if not data or not isinstance(data[0], str):
            return [first_argument(item) for item in data]
        if len(data) > 3 and data[3] and not keywords:  # each tensor repeats the call's keywords
            keywords.update(parse_links(data[3], names))
        return parse_links(data[2], names) if data[0] == "_CONSTANT_VALUE" else _link(data, names)

    argument = first_argument(node)
    keeps_list = class_name in _UNWRAPPED and isinstance(argument, list) and len(node[0]) > 3
    if isinstance(argument, list) and len(argument) == 1 and not keeps_list:
        (argument,) = argument
    return (argument,), keywords


def stored_constant(entry: dict[str, Any], limits: Limits) -> np.ndarray | None:
    """Up to TensorFlow 2.3 a constant in a call could be a layer of its own, which is never called."""
    node = entry["config"].get("node_def") if entry["class_name"] == "TensorFlowOpLayer" else None
    if not isinstance(node, dict) or node.get("op") != "Const":
        return None
    tensor = node["attr"]["value"]["tensor"]
    if tensor["dtype"] not in _TENSOR_TYPES:
        raise UnsupportedError(f"it holds a constant of type {tensor['dtype']}")
    dtype, listed_under = _TENSOR_TYPES[tensor["dtype"]]
    shape = [int(axis.get("size", 0)) for axis in tensor.get("tensorShape", {}).get("dim", [])]
    limits.check("config_values", math.prod(shape), "values in a constant")
    if "tensorContent" in tensor:
        return np.frombuffer(base64.b64decode(tensor["tensorContent"]), dtype).reshape(shape)
    values = np.array(tensor.get(listed_under, [0])).astype(dtype)  # the last one fills the rest
    return np.pad(values, (0, math.prod(shape) - len(values)), "edge").reshape(shape)


def _is_link(data: list[Any]) -> bool:
    return len(data) in (3, 4) and isinstance(data[0], str) and all(type(part) is int for part in data[1:3])


def _link(data: Any, names: Collection[str]) -> Link:
    if isinstance(data, Link):
        return data
    if not _is_link(data) or data[0] not in names:
        raise InvalidFileError(f"it uses a tensor that no layer makes: {str(data)[:100]}")
    return Link(*data[:3])


def _array(config: dict[str, Any]) -> Any:
    return np.array(config["value"], numpy_dtype(config["dtype"]) if config.get("dtype") in DTYPES else None)


_TAGGED: dict[str, Callable[[Any], Any]] = {
    "__keras_tensor__": lambda config: _link(config["keras_history"], ()),
    "__slice__": lambda config: slice(config["start"], config["stop"], config["step"]),
    "__ellipsis__": lambda _: Ellipsis,
    "__tensor__": _array,
    "__numpy__": _array,
}

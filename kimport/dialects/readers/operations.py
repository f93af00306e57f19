"""Readers of operation nodes: a function applied to symbolic tensors, which Keras saved as a layer."""

import base64
import functools
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from kimport.dialects.context import Context, SavedLayer, is_keras_own
from kimport.dialects.custom.well_known import usual_data_format
from kimport.dialects.models.nodes import parse_links
from kimport.dialects.semantics import semantics_of
from kimport.errors import UnsupportedError
from kimport.layers.base import Layer
from kimport.layers.functions.layer import Member, Operation
from kimport.layers.functions.table import FUNCTIONS

# Attributes that only restate the operands' types or number.
_TYPE_ATTRIBUTES = {"T", "N", "SrcT", "Index", "index_type", "S", "Ta", "Tb", "Tout"}
_TENSORFLOW_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
_KERAS3_SPACES = {"image": "ops.image", "activations": "activations"}
_KERAS3_NAMES = {
    "batchnorm": "batchnormalization",
    "layernorm": "layernormalization",
    "rmsnorm": "rmsnormalization",
}


def read_operation(context: Context, source: SavedLayer) -> Layer | None:
    """None if the entry is no Lambda, operation node or Merge with a function."""
    name, module = source.class_name, str(source.entry.get("module"))
    if not is_keras_own(source.entry) and name not in READERS:
        return None
    if name == "Merge" and source.config.get("mode_type") in ("lambda", "function"):
        return read_lambda(context, source, "mode", "output_mask")
    if {"ops", "activations"} & set(module.split(".")[:3]) and ".layers" not in module:
        return _read_keras3_node(context, source, module)
    if name not in READERS and context.era.lineage == "keras3" and "module" not in source.entry:
        return _read_unmarked_node(context, source)
    return READERS[name](context, source) if name in READERS else None


def read_lambda(context: Context, source: SavedLayer, *keys: str) -> Layer:
    from kimport.dialects.readers import lambda_layers  # slow to import, and most files hold no code

    return lambda_layers.read_lambda(context, source, *keys)


def _operation(context: Context, source: SavedLayer, function: str, **fields: Any) -> Layer:
    semantics = semantics_of(context)
    if "data_format" in source.config:
        semantics = replace(semantics, data_format=usual_data_format(context))
    return context.record(Operation, source, {}, function=function, semantics=semantics, **fields)


def _read_tensorflow_function(context: Context, source: SavedLayer) -> Layer:
    # Keras stores the canonical name, which says which version's function it is.
    name = str(source.config["function"])
    prefix = "tf" if name.startswith(("compat.", "keras.")) else "tf.compat.v2"
    return _operation(context, source, f"{prefix}.{name}")


def _read_class_method(context: Context, source: SavedLayer) -> Layer:
    return _operation(context, source, f"tf.{source.config['cls_symbol']}.{source.config['method_name']}")


def _read_member(context: Context, source: SavedLayer) -> Layer:
    called = source.class_name == "InstanceMethod"
    return context.record(Member, source, {}, attribute=source.config["attr_name"], called=called)


def _read_raw_operation(context: Context, source: SavedLayer) -> Layer:
    node = source.config["node_def"]
    if not isinstance(node, dict):
        raise UnsupportedError("its operation is stored as a protocol buffer, as only TensorFlow 1.13 did")
    keywords = {
        name: _attribute(value)
        for name, value in node.get("attr", {}).items()
        if name not in _TYPE_ATTRIBUTES
        and not name.startswith("_")
        and not (name[0] == "T" and "type" in value)
    }
    inserted = {int(place): value for place, value in (source.config.get("constants") or {}).items()}
    return _operation(context, source, f"tf.raw_ops.{node['op']}", keywords=keywords, inserted=inserted)


def _attribute(value: dict[str, Any]) -> Any:
    """An AttrValue in the JSON form of protocol buffers."""
    for kind, given in value.items():
        if kind == "list":
            return [_attribute({inner: item}) for inner, items in given.items() for item in items]
        if kind in _ATTRIBUTE_KINDS:
            return _ATTRIBUTE_KINDS[kind](given)
    return None


def _dtype(name: str) -> str:
    return _TENSORFLOW_DTYPES.get(name.removeprefix("DT_"), name.removeprefix("DT_").lower())


_ATTRIBUTE_KINDS: dict[str, Callable[[Any], Any]] = {
    "i": int,
    "f": float,
    "b": bool,
    "s": lambda text: base64.b64decode(text).decode(),
    "type": _dtype,
}


@functools.cache
def _keras3_functions() -> dict[str, str]:
    """The table's names by their letters alone, which is how a class's name and a function's agree."""
    return {name.replace("_", ""): name for name in FUNCTIONS if name.startswith(("ops.", "activations."))}


def _keras3_function(space: str, class_name: str) -> str | None:
    return _keras3_functions().get(f"{space}.{_KERAS3_NAMES.get(class_name.lower(), class_name.lower())}")


def _read_keras3_node(context: Context, source: SavedLayer, module: str) -> Layer:
    space = _KERAS3_SPACES.get(module.rpartition(".")[2], "ops")
    function = _keras3_function(space, source.class_name) or f"{space}.{source.class_name}"
    keywords = {
        key: parse_links(value, ())
        for key, value in source.config.items()
        if key != "name" and not (key == "dtype" and (value is None or isinstance(value, dict)))
    }
    return _operation(context, source, f"keras.{function}", keywords=keywords)


def _read_unmarked_node(context: Context, source: SavedLayer) -> Layer | None:
    """Keras 3's HDF5 files name no modules. A layer has the key `trainable`, and an operation lacks it."""
    if "trainable" in source.config or "layers" in source.config or source.class_name == "InputLayer":
        return None
    spaces = [
        space for space in ("ops", "ops.image", "activations") if _keras3_function(space, source.class_name)
    ]
    if source.class_name == "ReLU":  # the operation of keras.ops is spelled Relu
        spaces = ["activations"]
    return (
        _read_keras3_node(context, source, spaces[0])
        if spaces and source.entry.get("inbound_nodes")
        else None
    )


READERS: dict[str, Callable[[Context, SavedLayer], Layer]] = {
    "Lambda": read_lambda,
    "TFOpLambda": _read_tensorflow_function,
    "SlicingOpLambda": _read_tensorflow_function,
    "TensorFlowOpLayer": _read_raw_operation,
    "ClassMethod": _read_class_method,
    "InstanceMethod": _read_member,
    "InstanceProperty": _read_member,
}

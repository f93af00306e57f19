"""The few protobuf fields that kimport reads, by their numbers on the wire. All others are skipped."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from kimport.formats.accounting import damage_reported
from kimport.limits import Limits

# These classes are made at run time, so their fields are unknown to a type checker.
Message = Any

_HAS_LENGTH = 2  # the wire type of messages and strings
_NUMBER_WIRE_TYPES = {"int32": 0, "int64": 0, "float": 5}
_CONTINUING_BYTES = bytes(range(0x80, 0x100))  # all bytes of an integer but its last

# A type in a list is repeated. On the wire, a map is a repeated message of key and value.
# A message with a list of numbers is "bytes" in its parent, so that `parse` sees it and can count them.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    # variables.index
    "BundleHeader": {"shard_count": (1, "int32"), "is_big_endian": (2, "bool")},
    "BundleEntry": {
        "dtype": (1, "int32"),
        "shape": (2, "Shape"),
        "shard": (3, "int32"),
        "offset": (4, "int64"),
        "size": (5, "int64"),
        "checksum": (6, "fixed32"),
        "slices": (7, ["Slice"]),
    },
    "Shape": {"dimensions": (2, ["Dimension"])},
    "Dimension": {"size": (1, "int64")},
    "Slice": {"extents": (1, ["Extent"])},
    "Extent": {"start": (1, "int64"), "length": (2, "int64")},
    # A checkpoint's object graph
    "TrackedGraph": {"nodes": (1, ["TrackedObject"])},
    "TrackedObject": {"children": (1, ["Edge"]), "values": (2, ["TrackedValue"])},
    "Edge": {"node": (1, "int32"), "name": (2, "string")},
    "TrackedValue": {"attribute": (1, "string"), "variable_name": (2, "string"), "key": (3, "string")},
    # keras_metadata.pb
    "KerasMetadata": {"nodes": (1, ["KerasObject"])},
    "KerasObject": {"node": (2, "int32"), "metadata": (5, "bytes")},
    # saved_model.pb
    "SavedModel": {"meta_graphs": (2, ["MetaGraph"])},
    "MetaGraph": {"graph": (2, "bytes"), "assets": (6, ["AssetFile"]), "objects": (7, "SavedGraph")},
    "AssetFile": {"name": (2, "string")},
    "SavedGraph": {"nodes": (1, ["SavedObject"]), "traces": (2, ["NamedTrace"])},
    "SavedObject": {
        "children": (1, ["Edge"]),
        "user_object": (4, "UserObject"),
        "asset": (5, "Asset"),
        "function": (6, "Function"),
        "bare_function": (8, "Function"),
        "constant": (9, "Constant"),
    },
    "UserObject": {"identifier": (1, "string"), "metadata": (3, "bytes")},
    "Asset": {"index": (1, "int32")},
    "Function": {"traces": (1, ["string"])},
    "Constant": {"operation": (1, "string")},
    "NamedTrace": {"name": (1, "string"), "trace": (2, "bytes")},
    "Trace": {"captured_nodes": (2, ["int32"])},
    # The graph, for the constants that hold a vocabulary
    "Graph": {"operations": (1, ["Operation"])},
    "Operation": {"name": (1, "string"), "attributes": (5, ["Attribute"])},
    "Attribute": {"name": (1, "string"), "value": (2, "AttributeValue")},
    "AttributeValue": {"tensor": (8, "bytes")},
    "Tensor": {
        "dtype": (1, "int32"),
        "shape": (2, "Shape"),
        "content": (4, "bytes"),
        "floats": (5, ["float"]),
        "int32s": (7, ["int32"]),
        "strings": (8, ["bytes"]),
        "int64s": (10, ["int64"]),
    },
    # The same message, for the names of the operations in its functions
    "GraphCode": {"library": (2, "Library")},
    "Library": {"functions": (1, ["Definition"])},
    "Definition": {"signature": (1, "Named"), "operations": (3, ["Named"])},
    "Named": {"name": (1, "string")},
}

DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "object",  # strings, as bytes
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    19: "float16",
    22: "uint32",
    23: "uint64",
}


def parse(message: str, data: bytes, what: str, limits: Limits) -> Message:
    # Two bytes can take eighty once parsed. Each item of a list starts with its tag, so these bound them.
    if len(data) > limits.config_values:
        tags = sum(map(data.count, _list_tags(message)))
        limits.check("config_values", tags, f"the number of values in {what}")
        limits.check(
            "config_values", tags + _packed_count(message, data, what), f"the number of values in {what}"
        )
    with damage_reported(what):
        return _classes()[message].FromString(data)


def shape_of(shape: Message) -> tuple[int, ...]:
    return tuple(dimension.size for dimension in shape.dimensions)


def _number_lists(message: str) -> dict[str, tuple[int, str]]:
    return {
        name: (number, declared[0])
        for name, (number, declared) in _MESSAGES[message].items()
        if isinstance(declared, list) and declared[0] in _NUMBER_WIRE_TYPES
    }


def _packed_count(message: str, data: bytes, what: str) -> int:
    """Numbers are usually packed into runs, under one tag each. They are counted without being decoded."""
    if not (lists := _number_lists(message)):
        return 0
    with damage_reported(what):
        runs = _classes()[f"{message}Runs"].FromString(data)
    return sum(
        len(run) // 4 if kind == "float" else len(run.translate(None, _CONTINUING_BYTES))
        for name, (_, kind) in lists.items()
        for run in getattr(runs, name)
    )


def _list_tags(message: str) -> set[int]:
    """The first byte of an item in any list of the message, also in the longer spelling of a tag."""
    tags = set()
    for number, declared in _MESSAGES[message].values():
        kind = declared[0] if isinstance(declared, list) else declared
        if isinstance(declared, list):
            for wire_type in (_HAS_LENGTH, _NUMBER_WIRE_TYPES.get(kind, _HAS_LENGTH)):
                tags |= {number << 3 | wire_type, number << 3 | wire_type | 0x80}
        if kind in _MESSAGES:
            tags |= _list_tags(kind)
    return tags


@cache
def _classes() -> dict[str, Message]:
    """They get a pool of their own, so that nothing clashes with a TensorFlow in the same process."""
    file = descriptor_pb2.FileDescriptorProto(name="kimport.proto", syntax="proto3")
    messages = dict(_MESSAGES)
    for name in filter(_number_lists, _MESSAGES):
        messages[f"{name}Runs"] = {
            key: (number, ["bytes"]) for key, (number, _) in _number_lists(name).items()
        }
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, (number, declared) in fields.items():
            kind = declared[0] if isinstance(declared, list) else declared
            label = "LABEL_REPEATED" if isinstance(declared, list) else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field_name, number=number, label=label, **typed)
    return dict(message_factory.GetMessages([file]))

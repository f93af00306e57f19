"""A checkpoint as the graph of the objects that were saved."""

import re
from collections.abc import Iterator

from kimport.formats.accounting import Reading, damaged
from kimport.formats.containers.blobs import digest_of
from kimport.formats.containers.folders import Folder
from kimport.formats.model_file import Checkpoint, ModelFile, NamedArrays, StoredArray, Writer
from kimport.formats.tensorflow.bundle import Bundle
from kimport.formats.tensorflow.messages import Message, parse

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_TRAINING_SCOPE = re.compile(r"(training|metrics)(_\d+)?/")
_SEARCHES = 16  # how often binding a sound model may pass along each edge
WRITER = Writer(backend="tensorflow")


def read_checkpoint(folder: Folder, prefix: str, reading: Reading) -> ModelFile:
    bundle = Bundle(folder, prefix, reading)
    weights = read_objects(bundle, reading)[0] if _OBJECT_GRAPH in bundle else _named_variables(bundle)
    return ModelFile(
        "TensorFlow checkpoint", None, weights, WRITER, WRITER, digest_of(bundle.index, *bundle.shards)
    )


def _named_variables(bundle: Bundle) -> NamedArrays:
    """TensorFlow 1's Saver keeps every variable of a session by its name, an optimizer's among them."""

    def is_slot(key: str) -> bool:
        return key.rpartition("/")[0] in bundle  # as `dense/kernel/Adam` is

    arrays = (bundle.array(key, key) for key in bundle if not (is_slot(key) or _TRAINING_SCOPE.match(key)))
    # Steps, rates and the totals of metrics are scalars.
    return NamedArrays({array.name: array for array in arrays if array and array.shape})


def read_objects(bundle: Bundle, reading: Reading) -> list[Checkpoint]:
    """By their numbers in the file. The first is the root."""
    name = bundle.index.name
    if _OBJECT_GRAPH not in bundle:
        raise damaged(name, "it has no object graph")
    serialized = bundle.array(_OBJECT_GRAPH, _OBJECT_GRAPH)
    if serialized is None or serialized.shape != () or not serialized.dtype.hasobject:
        raise damaged(name, "its object graph is not a string")
    what = f"the object graph of {name}"
    nodes = parse("TrackedGraph", serialized.read().item(), what, reading.limits).nodes
    if not nodes:
        raise damaged(name, "its object graph is empty")
    reading.count_members(len(nodes), name)
    edge_count = sum(len(node.children) + len(node.values) for node in nodes)
    reading.count_members(edge_count, name)
    repeats = -_SEARCHES * edge_count

    def spend(steps: int) -> None:
        nonlocal repeats
        repeats += steps
        reading.limits.check("members", repeats, f"the number of repeated visits to objects in {name}")

    objects = [Checkpoint(dict(_values(node, bundle)), spend=spend) for node in nodes]
    for node, owner in zip(nodes, objects, strict=True):
        for edge in node.children:
            if not 0 <= edge.node < len(objects):
                raise damaged(name, f"the edge {edge.name!r} of its object graph leads nowhere")
            owner.children[edge.name] = objects[edge.node]
    return objects


def _values(node: Message, bundle: Bundle) -> Iterator[tuple[str, StoredArray]]:
    for value in node.values:
        for part in ("", "-keys", "-values"):  # a lookup table is one attribute stored as two tensors
            key = value.key + part
            if key in bundle and (array := bundle.array(key, value.variable_name or key)):
                yield value.attribute + part, array

"""A checkpoint as the graph of the objects that were saved."""

from collections.abc import Iterator

from kimport.errors import UnsupportedError
from kimport.formats.blobs import digest_of
from kimport.formats.folders import Folder
from kimport.formats.model_file import Checkpoint, ModelFile, StoredArray, Writer
from kimport.formats.reading import Reading, damaged
from kimport.formats.tensorflow.bundle import Bundle
from kimport.formats.tensorflow.messages import Message, parse

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
WRITER = Writer(backend="tensorflow")


def read_checkpoint(folder: Folder, prefix: str, reading: Reading) -> ModelFile:
    bundle = Bundle(folder, prefix, reading)
    root = read_objects(bundle, reading)[0]
    return ModelFile(
        "TensorFlow checkpoint", None, root, WRITER, WRITER, digest_of(bundle.index, *bundle.shards)
    )


def read_objects(bundle: Bundle, reading: Reading) -> list[Checkpoint]:
    """By their numbers in the file. The first is the root."""
    name = bundle.index.name
    if _OBJECT_GRAPH not in bundle:
        raise UnsupportedError(
            f"{name} is a checkpoint of TensorFlow 1 variables, with no record of the layer that each "
            "belongs to. Restore it in TensorFlow and call model.save_weights('weights.h5')."
        )
    serialized = bundle.array(_OBJECT_GRAPH, _OBJECT_GRAPH)
    if serialized is None or serialized.shape != () or not serialized.dtype.hasobject:
        raise damaged(name, "its object graph is not a string")
    nodes = parse("TrackedGraph", serialized.read().item(), f"the object graph of {name}").nodes
    if not nodes:
        raise damaged(name, "its object graph is empty")
    reading.count_members(len(nodes), name)
    objects = [Checkpoint(dict(_values(node, bundle))) for node in nodes]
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

"""Find the arrays of a custom layer, whose weights only the file can tell."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kimport.dialects.context import Context
from kimport.dialects.weights.layouts import named_arrays as named
from kimport.dialects.weights.layouts import object_graph as checkpoint
from kimport.dialects.weights.layouts import object_tree as tree
from kimport.formats.model_file import Checkpoint, LayerLists, NamedArrays, ObjectTree, StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.network import Network

Arrays = dict[str, StoredArray]


def stored_arrays(context: Context, network: Network, wanted: Mapping[Path, Layer]) -> dict[Path, Arrays]:
    """Each wanted layer's arrays by name, in the file's order. A layer that cannot be found is left out."""
    match context.file.weights:
        case LayerLists() as stored:
            return _in_lists(network, wanted, stored)
        case ObjectTree() as root:
            return _in_tree(context, network, wanted, root)
        case Checkpoint() as root:
            found = checkpoint.own_variables(network, checkpoint.locate(network, root))
        case NamedArrays() as stored:
            found = named.own_arrays(context, network, stored)
        case _:
            found = {}
    return {path: dict(found.get(path, {})) for path in wanted}


def _in_lists(network: Network, wanted: Mapping[Path, Layer], stored: LayerLists) -> dict[Path, Arrays]:
    groups = dict(stored.layers)
    if len(stored.layers) == len(network.layers) and not all(
        layer.name in groups for layer in network.layers
    ):
        groups = {
            layer.name: arrays for layer, (_, arrays) in zip(network.layers, stored.layers, strict=True)
        }
    models = {path for path, layer in walk(network) if layer.is_model and path}
    found = {}
    for path in (path for path in wanted if path[0] in groups):
        owner = next((name for name in reversed(path) if name), "")
        arrays = groups[path[0]]
        if any(path[:length] in models for length in range(len(path))):  # the group is a nested model's
            arrays = [
                a for a in arrays if re.search(rf"(^|/){re.escape(owner)}(/|_[A-Za-z]+(:\d+)?$)", a.name)
            ]
        found[path] = _by_short_names(arrays, owner)
    return found


def _by_short_names(arrays: Sequence[StoredArray], owner: str) -> Arrays:
    """`block_1/dense/kernel:0` becomes `dense/kernel`; a name that repeats gets its position."""
    found: Arrays = {}
    for position, array in enumerate(arrays):
        name = re.sub(rf"^(.*?/)??{re.escape(owner)}(_\d+)?[/_]|:\d+$", "", array.name[-500:])
        found[f"{name}_{position}" if name in found or not name else name] = array
    return found


def _in_tree(
    context: Context, network: Network, wanted: Mapping[Path, Layer], root: ObjectTree
) -> dict[Path, Arrays]:
    """Groups are named after classes, so those of the wanted classes are matched on their own."""
    stems = {tree.class_stem(layer.kind) for layer in wanted.values()} | {"layer", "cell"}
    groups = {
        id(child): tree.class_stem(re.sub(r"_\d+$", "", key))
        for node in _descendants(root)
        for key, child in node.children.items()
        if tree.class_stem(re.sub(r"_\d+$", "", key)) in stems and next(_variables(child), None)
    }
    with_weights = [
        path
        for path, layer in wanted.items()
        if not layer.name or tree.class_stem(layer.kind) in groups.values()
    ]
    nodes = tree.locate(context, network, root, with_weights, lambda node: id(node) in groups)
    return {path: dict(_variables(nodes.get(path, ObjectTree()))) for path in wanted}


def _descendants(node: ObjectTree) -> Iterator[ObjectTree]:
    yield node
    for child in node.children.values():
        yield from _descendants(child)


def _variables(node: ObjectTree, prefix: str = "") -> Iterator[tuple[str, StoredArray]]:
    """These files keep no names: `0`, `1` ... and for a sublayer, `attribute/0`."""
    yield from ((f"{prefix}{number}", array) for number, array in enumerate(node.variables))
    for name, child in node.children.items():
        yield from _variables(child, f"{prefix}{name}/")

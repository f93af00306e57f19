"""Bind the arrays of a `.weights.h5` file, whose groups follow Keras's objects and their attributes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

from kimport.dialects.context import Context
from kimport.dialects.weights.storage import Bound, Holders, Storage, leave_out_own, uncalled, unused
from kimport.formats.model_file import ObjectTree, StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.network import Network
from kimport.layers.recurrent import Bidirectional

# Where a model's list of layers went in one release or another.
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies", "_layers", "_operations", "_functional")
_TRAINING_STATE = re.compile(r"optimizer|.*metric.*|_*loss.*|_*compile.*")


def bind_object_tree(
    context: Context, network: Network, holders: Holders, root: ObjectTree
) -> dict[Path, Bound]:
    nodes = locate(context, network, root, holders, lambda node: bool(node.variables))
    bound = {
        path: holder.bind(partial(_pick, nodes.get(path, ObjectTree()))) for path, holder in holders.items()
    }
    used = {array for found in bound.values() for array in found.arrays.values()}
    leave_out_own(context, root.variables)
    used.update(root.variables)
    left = [array for node in _subtrees(root) for array in node.variables if array not in used]
    if left and not uncalled(network):
        raise unused(left)
    return bound


def locate(
    context: Context,
    network: Network,
    root: ObjectTree,
    wanted: Collection[Path],
    has_content: Callable[[ObjectTree], bool],
) -> dict[Path, ObjectTree]:
    """The group of each `wanted` layer, given that just their groups, or groups in those, have content.

    Releases number a list's groups in different ways, but all count up within a class. So the groups with
    content are matched, in that order, to the wanted layers of their class.
    """
    found: dict[Path, ObjectTree] = {}
    seen: dict[Hashable, ObjectTree] = {}  # a layer that models share is stored at its first visit only
    inside = defaultdict(list)
    for path in wanted:
        for length in range(len(path) + 1):
            inside[path[:length]].append(path)

    layers = dict(walk(network))
    marks_repeats = context.era.lineage == "keras3" and any(
        "shared_object_id" in source.entry for source in context.sources.values()
    )

    def first_visit(path: Path) -> ObjectTree | None:
        for identity, number in identities(context, layers, path):
            if number is None and marks_repeats:
                continue  # it only has another layer's name
            # The first entry was written before Keras knew the layer to be shared.
            if node := seen.get((identity, number)) or seen.get((identity, None)):
                return node
        return None

    def first_visits(path: Path) -> dict[Path, ObjectTree]:
        """Those of all that is wanted at or below the path, or none."""
        earlier = {inner: node for inner in inside[path] if (node := first_visit(inner)) is not None}
        return earlier if len(earlier) == len(inside[path]) else {}

    def visit(layer: Layer, path: Path, node: ObjectTree) -> None:
        if path in wanted:
            found[path] = node
            seen.update(dict.fromkeys(identities(context, layers, path), node))
        lists = defaultdict(list)
        for field, child in layer.sublayers():
            inner, group = (*path, child.name), _child(node, field)
            if inner not in inside:
                continue
            if isinstance(getattr(layer, field), tuple):
                lists[field].append(child)
            elif not any(map(has_content, _subtrees(group))) and (earlier := first_visits(inner)):
                found.update(earlier)
            else:
                visit(child, inner, group)
        for field, children in lists.items():
            visit_list(children, path, _numbered(node, field, has_content))

    def visit_list(children: list[Layer], path: Path, groups: dict[str, list[ObjectTree]]) -> None:
        counts = Counter(class_stem(child.kind) for child in children)
        lacking = {stem: count - len(groups[stem]) for stem, count in counts.items()}
        for child in children:
            stem = class_stem(child.kind)
            if lacking[stem] > 0 and (earlier := first_visits((*path, child.name))):
                lacking[stem] -= 1
                found.update(earlier)
            elif groups[stem]:
                visit(child, (*path, child.name), groups[stem].pop())

    visit(network, (), root)
    return found


def identities(context: Context, layers: Mapping[Path, Layer], path: Path) -> Iterator[tuple[Hashable, Any]]:
    """Keras may have shared the layer at `path`, or any wrapper around it. Each comes with its id."""
    start = next((length for length in reversed(range(len(path))) if layers[path[:length]].is_model), 0)
    for length in range(start + 1, len(path) + 1):
        source, outer = context.sources.get(path[:length]), context.sources.get(path[: length - 1])
        if source is None or (outer and source.entry is outer.entry):
            return  # a part that its owner makes itself, such as an LSTM's cell
        name = source.config.get("name") or source.name
        yield (source.class_name, str(name), path[length:]), source.entry.get("shared_object_id")
        if isinstance(layers[path[:length]], Bidirectional):
            return  # its halves are copies


def class_stem(name: str) -> str:
    return re.sub(r"[\W_]", "", name.rpartition(">")[2]).lower()


def _numbered(
    node: ObjectTree, field: str, has_content: Callable[[ObjectTree], bool]
) -> dict[str, list[ObjectTree]]:
    """A list's groups with content, by class, the last first."""
    numbered = []
    for name in _LAYER_LISTS if field == "layers" else (field, f"_{field}", f"_pipeline_{field}"):
        for key, child in node.children.get(name, ObjectTree()).children.items():
            stem, _, number = key.rpartition("_")
            if any(map(has_content, _subtrees(child))):
                numbered.append((int(number), stem, child) if number.isdecimal() else (0, key, child))
    groups = defaultdict(list)
    for _, stem, child in sorted(numbered, key=lambda item: -item[0]):
        groups[class_stem(stem)].append(child)
    return groups


def _subtrees(node: ObjectTree) -> Iterator[ObjectTree]:
    yield node
    is_model = any(name in node.children for name in _LAYER_LISTS)
    for name, child in node.children.items():
        if not (is_model and _TRAINING_STATE.fullmatch(name)):
            yield from _subtrees(child)


def attribute_names(name: str) -> tuple[str, ...]:
    """The attributes under which Keras may keep the sublayer `name`."""
    return name, f"_{name}", f"{name}_dense", f"_{name}_dense"


def _child(node: ObjectTree, name: str) -> ObjectTree:
    return next((node.children[key] for key in attribute_names(name) if key in node.children), ObjectTree())


def _pick(node: ObjectTree, storage: Storage) -> list[StoredArray]:
    remaining: dict[str, Iterator[StoredArray]] = {}
    picked = []
    for slot in storage.in_keras_order():
        owner = slot.name.rpartition("/")[0]
        if slot.name.endswith("/embedding_weights"):  # a feature column is no sublayer
            owner = ""
        if owner not in remaining:
            remaining[owner] = iter((reduce(_child, owner.split("/"), node) if owner else node).variables)
        if (array := next(remaining[owner], None)) is None:
            break
        picked.append(array)
    return picked + [array for arrays in remaining.values() for array in arrays]

"""Bind the arrays of a `.weights.h5` file, whose groups follow Keras's objects and their attributes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

from kimport.dialects.context import Context, SavedLayer
from kimport.dialects.weights.layouts.weight_layout import (
    Layers,
    Taken,
    WeightLayout,
    around_uncalled,
    cannot_tell_idle,
    check_all_used,
    uncalled,
    without_idle,
)
from kimport.dialects.weights.optimization_wrappers import Roles, Wrapper
from kimport.dialects.weights.slots import Bound, Holders, Named, Slot, Storage
from kimport.formats.model_file import ObjectTree, StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.composite import Composite
from kimport.layers.lookups import IntegerLookup, Lookup, Token
from kimport.layers.quantization import Quantizable
from kimport.layers.recurrent import Bidirectional
from kimport.layers.rescaling import SpectralNormalization

_LISTS_WEIGHTED_TWICE = "_layer_checkpoint_dependencies"
# Where a model's list of layers went in one release or another.
_LAYER_LISTS = ("layers", _LISTS_WEIGHTED_TWICE, "_layers", "_operations", "_functional")
_VOCABULARY = "vocabulary.txt"
_TRAINING_STATE = re.compile(r"optimizer|.*metric.*|_*loss.*|_*compile.*")


class ObjectTreeLayout(WeightLayout[ObjectTree]):
    def bind(self, holders: Holders, taken: Taken) -> dict[Path, Bound]:
        nodes = _locate(self, dict.fromkeys([*holders, *taken.paths]))
        bound = {
            path: holder.bind(partial(_pick, nodes.get(path, ObjectTree())))
            for path, holder in holders.items()
        }
        self.leave_out(self.stored.variables)
        if not uncalled(self.network):
            others = {self.stored, *self._under_other_attributes()}
            below = (node for node in _subtrees(self.stored) if node not in others)
            check_all_used((array for node in below for array in node.variables), bound, taken)
        return bound

    def _under_other_attributes(self) -> Iterator[ObjectTree]:
        layers = (layer for _, layer in walk(self.network) if isinstance(layer, Composite))
        names = {name for layer in layers for name in layer.other_attributes}
        for node in _subtrees(self.stored) if names else ():
            for name in names & node.children.keys():
                yield from _subtrees(node.children[name])

    def own_arrays(self, layers: Collection[Path]) -> dict[Path, Named]:
        """Which layers have arrays is not known yet. So whole classes are paired."""
        stems = {path: class_stem(layer.kind) for path, layer in walk(self.network)}
        on_the_way = {stems[path[:length]] for path in layers for length in range(1, len(path) + 1)}
        alike = {path for path, stem in stems.items() if stem in on_the_way}
        places = {} if self.stored.has_empty_groups else dict(_places(self.stored))
        nodes = _locate(self, alike, set(_subtrees(self.stored)).__contains__, places)
        return {path: dict(_variables(nodes.get(path, ObjectTree()))) for path in layers}

    def wrapper_roles(self, holders: Holders, wrappers: Sequence[Wrapper]) -> dict[Path, Roles]:
        nodes = _locate(self, {*holders, *(wrapper.path for wrapper in wrappers if wrapper.has_arrays)})
        return {
            wrapper.path: wrapper.roles_in_order(node.variables, _child(node, "layer").variables)
            for wrapper in wrappers
            if (node := nodes.get(wrapper.path))
        }

    def special_forms(self, source: SavedLayer, layer: Layer, slots: Sequence[Slot]) -> list[Storage]:
        if isinstance(layer, Lookup) and layer.output_mode == "tf_idf":
            own = Slot("idf_weights", (None,), trainable=False)
            twice = Storage([own, own._replace(name="_lookup_layer/idf_weights")])
            return [twice, Storage([own])] if layer.kind == "TextVectorization" else [Storage([own])]
        if slots and isinstance(layer, SpectralNormalization):  # it stores the wrapped kernel once more
            repeating = [Storage([Slot("kernel", (None,) * rank), *slots]) for rank in (2, 3, 4, 5)]
            return [*repeating, Storage(slots)]
        if slots and isinstance(layer, Quantizable) and layer.quantization:
            return [Storage([slot._replace(trainable=True) for slot in slots])]  # in one list, as declared
        return []

    def vocabularies(self, lookups: Layers) -> dict[Path, Any]:
        return {
            path: _tokens(node.assets[_VOCABULARY], lookups[path])
            for path, node in _locate(self, lookups, lambda node: _VOCABULARY in node.assets).items()
            if _VOCABULARY in node.assets
        }

    def first_arrays(self, names: Mapping[Path, str]) -> dict[Path, StoredArray]:
        """There is no name to tell them by."""
        return {path: arrays["0"] for path, arrays in self.own_arrays(names).items() if "0" in arrays}


def _variables(node: ObjectTree) -> Iterator[tuple[str, StoredArray]]:
    """These files keep no names: `0`, `1` ... and for a sublayer, `attribute/0`."""
    for path, inner in node.walk():
        yield from (("/".join([*path, str(number)]), array) for number, array in enumerate(inner.variables))


def _places(root: ObjectTree) -> Iterator[tuple[ObjectTree, int]]:
    """How many layers of its class come before each group, if only those with arrays have one."""
    for node in _subtrees(root):
        for name in node.children.keys() & _LAYER_LISTS:
            groups = {stem_and_number(key): group for key, group in node.children[name].children.items()}
            counted_twice: Counter[str] = Counter()
            for stem, number in sorted(groups):
                yield groups[stem, number], number - counted_twice[stem]
                counted_twice[stem] += name == _LISTS_WEIGHTED_TWICE


def _tokens(text: bytes, layer: Layer) -> list[Token]:
    """Keras writes one token a line, in text mode: on Windows, with carriage returns."""
    lines = text.decode(errors="surrogateescape").replace("\r\n", "\n").split("\n")
    return [int(line) for line in lines if line] if isinstance(layer, IntegerLookup) else list(lines)


def _locate(
    layout: ObjectTreeLayout,
    wanted: Collection[Path],
    has_content: Callable[[ObjectTree], object] = lambda node: node.variables,
    places: Mapping[ObjectTree, int] | None = None,
) -> dict[Path, ObjectTree]:
    """The group of each `wanted` layer, given that just their groups, or groups in those, have content.

    Releases number a list's groups in different ways, but all count up within a class. So the groups with
    content are matched, in that order, to the wanted layers of their class. `places` tells which of those
    have no group.
    """
    context, network = layout.context, layout.network
    found: dict[Path, ObjectTree] = {}
    seen: dict[Hashable, ObjectTree] = {}  # a layer that models share is stored at its first visit only
    inside = defaultdict(list)
    for path in wanted:
        for length in range(len(path) + 1):
            inside[path[:length]].append(path)

    layers, idle = dict(walk(network)), around_uncalled(network) - inside.keys()
    has_shared = bool(idle) and _is_any_shared(context, layers, wanted, idle)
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
        if isinstance(layer, Composite):
            visit_attributes(layer, path, node)
            return
        lists = defaultdict(list)
        for field, child in layer.sublayers():
            inner, group = (*path, child.name), _child(node, field)
            if isinstance(getattr(layer, field), tuple) and (inner in inside or inner in idle):
                lists[field].append(child)
            elif inner not in inside:
                continue
            elif not any(map(has_content, _subtrees(group))) and (earlier := first_visits(inner)):
                found.update(earlier)
            else:
                visit(child, inner, group)
        for field, children in lists.items():
            visit_list(children, path, _numbered(node, field, has_content))

    def visit_attributes(layer: Composite, path: Path, node: ObjectTree) -> None:
        """A sublayer is stored where Keras first met it: in its attribute, or in a model's `layers`."""
        lists: dict[Path, list[tuple[int, Layer]]] = defaultdict(list)
        for way, child in layer.placed_layers():
            if (*path, child.name) not in inside:
                continue
            if any(map(has_content, _subtrees(group := reduce(_child, way, node)))):
                visit(child, (*path, child.name), group)
            else:
                is_listed = len(way) > 1 and any(map(has_content, _subtrees(reduce(_child, way[:-1], node))))
                index = int(way[-1]) if is_listed and way[-1].isdecimal() else 0
                lists[way[:-1] if is_listed else ("layers",)].append((index, child))
        for way, numbered in lists.items():
            children = [child for _, child in sorted(numbered, key=lambda pair: pair[0])]
            visit_list(children, path, _numbered(reduce(_child, way[:-1], node), way[-1], has_content))

    def visit_list(children: list[Layer], path: Path, groups: dict[str, list[ObjectTree]]) -> None:
        is_idle = defaultdict(list)
        for child in children:
            is_idle[class_stem(child.kind)].append((*path, child.name) in idle)
        for stem, flags in is_idle.items():
            if has_shared and any(flags) and not all(flags):  # a shared layer may have no group either
                raise cannot_tell_idle()
            groups[stem] = without_idle(groups[stem][::-1], flags)[::-1]
        children = [child for child in children if (*path, child.name) not in idle]
        counts = Counter(class_stem(child.kind) for child in children)
        lacking = {stem: count - len(groups[stem]) for stem, count in counts.items()}
        passed: Counter[str] = Counter()
        for child in children:
            stem = class_stem(child.kind)
            is_absent = places and (not groups[stem] or places.get(groups[stem][-1], 0) > passed[stem])
            if lacking[stem] > 0 and (earlier := first_visits((*path, child.name))):
                lacking[stem] -= 1
                found.update(earlier)
            elif lacking[stem] > 0 and is_absent:
                lacking[stem] -= 1
                visit(child, (*path, child.name), ObjectTree())  # it may hold a shared layer
            elif groups[stem]:
                visit(child, (*path, child.name), groups[stem].pop())
            passed[stem] += 1

    visit(network, (), layout.stored)
    return found


def _is_any_shared(
    context: Context, layers: Layers, wanted: Collection[Path], idle: Collection[Path]
) -> bool:
    uses = Counter(key for path in (*wanted, *idle) for key, _ in identities(context, layers, path))
    return any(uses[key] > 1 for path in wanted for key, _ in identities(context, layers, path))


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


def stem_and_number(key: str) -> tuple[str, int]:
    """A list's groups are named after their classes: `dense`, `dense_1` and so on."""
    stem, _, number = key.rpartition("_")
    return (class_stem(stem), int(number)) if number.isdecimal() else (class_stem(key), 0)


def _numbered(
    node: ObjectTree, field: str, has_content: Callable[[ObjectTree], object]
) -> dict[str, list[ObjectTree]]:
    """A list's groups with content, by class, the last first."""
    names = _LAYER_LISTS if field == "layers" else (field, f"_{field}", f"_pipeline_{field}")
    listed = [
        item for name in names if name in node.children for item in node.children[name].children.items()
    ]
    groups = defaultdict(list)
    for key, child in sorted(listed, key=lambda item: -stem_and_number(item[0])[1]):
        if any(map(has_content, _subtrees(child))):
            groups[stem_and_number(key)[0]].append(child)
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

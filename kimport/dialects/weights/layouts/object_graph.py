"""Bind the variables of a TensorFlow checkpoint by following its object graph beside the layer graph."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

from kimport.dialects.weights.layouts.object_tree import attribute_names
from kimport.dialects.weights.layouts.weight_layout import (
    Layers,
    Taken,
    WeightLayout,
    check_all_used,
    uncalled,
)
from kimport.dialects.weights.optimization_wrappers import Roles, Wrapper
from kimport.dialects.weights.slots import (
    Bound,
    Holders,
    Named,
    bind_by_role,
)
from kimport.formats.model_file import Checkpoint, StoredArray
from kimport.formats.tensorflow.vocabularies import checkpointed_vocabulary
from kimport.layers.base import Layer, Path, walk
from kimport.layers.composite import Composite
from kimport.layers.network import Input, Network

_FIRST_LAYER = "layer-0"


class CheckpointLayout(WeightLayout[Checkpoint]):
    lists_summaries = False

    @cached_property
    def _nodes(self) -> dict[Path, Checkpoint]:
        return self._located(())

    def _located(self, wanted: Collection[Path]) -> dict[Path, Checkpoint]:
        """The node of each layer. `wanted` names those with weights, which helps if the others differ."""
        # Names count only with the file's own config: Keras numbers the layers of another one anew.
        has_own_config = not self.context.file.weights_are_separate
        around_wanted = {path[:length] for path in wanted for length in range(len(path) + 1)}
        found: dict[Path, Checkpoint] = {}

        def visit(layer: Layer, path: Path, node: Checkpoint) -> None:
            found[path] = node
            if isinstance(layer, Network):
                with_weights = [child for child in layer.layers if (*path, child.name) in around_wanted]
                pairs = _pair_layers(layer, node, with_weights, has_own_config)
            else:
                pairs = _pair_attributes(layer, node)
            for child, child_node in pairs:
                visit(child, (*path, child.name), child_node)

        visit(self.network, (), _model_in(self.stored))
        return found

    def bind(self, holders: Holders, taken: Taken) -> dict[Path, Bound]:
        nodes = self._located({*holders, *taken.paths})
        owned = _own_variables(self.network, nodes)
        bound = bind_by_role(holders, owned)
        idle = uncalled(self.network)
        present = [array for path, arrays in owned.items() if path not in idle for array in arrays.values()]
        claimed = set(nodes.values())
        for path, layer in walk(self.network):
            if isinstance(layer, Network) and path in nodes:
                strays = [node for node in nodes[path].numbered("layer") if node not in claimed]
                present += [array for node in strays for array in node.variables().values()]
        check_all_used(present, bound, taken)
        return bound

    def own_arrays(self, layers: Collection[Path]) -> dict[Path, Named]:
        owned = _own_variables(self.network, self._nodes)
        return {path: owned.get(path, {}) for path in layers}

    def wrapper_roles(self, holders: Holders, wrappers: Sequence[Wrapper]) -> dict[Path, Roles]:
        nodes = self._located(holders)
        return {each.path: _roles(each, nodes[each.path]) for each in wrappers if each.path in nodes}

    def vocabularies(self, lookups: Layers) -> dict[Path, Any]:
        return {
            path: checkpointed_vocabulary(self._nodes[path], self.context.sources[path].config)
            for path in lookups.keys() & self._nodes.keys()
        }

    def first_arrays(self, names: Mapping[Path, str]) -> dict[Path, StoredArray]:
        return {
            path: node.children[names[path]].values["VARIABLE_VALUE"]
            for path, node in self._nodes.items()
            if names.get(path) in node.children
        }

    def states(self, layers: Layers) -> dict[Path, list[StoredArray]]:
        nodes, weights_only = self._located(layers), self.context.file.weights_are_separate
        return {path: _states(nodes[path], weights_only) for path in layers.keys() & nodes.keys()}


def _roles(wrapper: Wrapper, node: Checkpoint) -> Roles:
    arrays = node.variables()
    if not wrapper.is_pruned:
        return wrapper.roles_by_attribute(arrays)
    triples = node.children.get("pruning_vars", Checkpoint()).children.values()
    masks = [triple.variables()["1"] for triple in triples if "1" in triple.children]
    masks = masks or [arrays[name] for name in arrays if name == "mask"]
    inner = set(node.children.get("layer", Checkpoint()).variables().values())
    own = [("", array) for array in arrays.values() if array not in inner]
    return [*(("mask", mask) for mask in masks), *own]


def _own_variables(network: Network, nodes: dict[Path, Checkpoint]) -> dict[Path, Named]:
    """Each layer's variables by attribute, in the order of their creation, less those of its sublayers."""
    owned = {}
    for path, layer in walk(network):
        if path in nodes and not isinstance(layer, Network):
            inner = [nodes[key] for key, _ in walk(layer, path) if key != path and key in nodes]
            if isinstance(layer, Composite):
                inner += filter(None, map(nodes[path].children.get, layer.other_attributes))
            taken = {array for node in inner for array in node.variables().values()}
            owned[path] = {
                name: array for name, array in nodes[path].variables().items() if array not in taken
            }
    return owned


def _states(layer: Checkpoint, weights_only: bool) -> list[StoredArray]:
    """A recurrent layer's states, in order. `load_weights` does not reach those under `keras_api`."""
    owners = [layer] if weights_only else [layer, layer.children.get("keras_api", layer)]
    pending = [owner.children["states"] for owner in owners if "states" in owner.children][:1]
    found, seen = [], set()
    while pending:  # stacked cells nest their lists
        node = pending.pop()
        if "VARIABLE_VALUE" in node.values:
            found.append(node.values["VARIABLE_VALUE"])
        elif node not in seen:
            seen.add(node)
            places = sorted(filter(str.isdecimal, node.children), key=int, reverse=True)
            pending += [node.children[place] for place in places]
    return found


def _model_in(root: Checkpoint) -> Checkpoint:
    """`tf.train.Checkpoint(model=model, ...)` keeps the model one level down."""
    models = [child for child in root.children.values() if _FIRST_LAYER in child.children]
    return models[0] if _FIRST_LAYER not in root.children and len(models) == 1 else root


def _pair_layers(
    network: Network, model: Checkpoint, with_weights: list[Layer], has_own_config: bool
) -> Iterator[tuple[Layer, Checkpoint]]:
    nodes = model.numbered("layer")
    if has_own_config and nodes and all(node.name for node in nodes):
        by_name = {node.name: node for node in nodes}
        return ((layer, by_name[layer.name]) for layer in network.layers if layer.name in by_name)
    weighted = {layer.name for layer in with_weights}

    def fits(layer: Layer, node: Checkpoint) -> bool:
        return not isinstance(layer, Input) if node.variables() else layer.name not in weighted

    # Releases differ on whether a Sequential model's input counts as one of its layers.
    for layers in (network.layers, [layer for layer in network.layers if not isinstance(layer, Input)]):
        if len(layers) == len(nodes) and all(map(fits, layers, nodes)):
            return zip(layers, nodes, strict=True)
    # Keras lets layers without weights come and go between saving and loading.
    return zip(with_weights, filter(Checkpoint.variables, model.numbered("layer_with_weights")), strict=False)


def _pair_attributes(layer: Layer, node: Checkpoint) -> Iterator[tuple[Layer, Checkpoint]]:
    if isinstance(layer, Composite):
        for way, child in layer.placed_layers():
            yield child, reduce(lambda owner, name: owner.children.get(name, Checkpoint()), way, node)
        return
    positions: dict[str, Iterator[int]] = {}
    for field, child in layer.sublayers():
        found = next((node.children[name] for name in attribute_names(field) if name in node.children), None)
        if found and isinstance(getattr(layer, field), tuple):
            found = found.children.get(str(next(positions.setdefault(field, itertools.count()))))
        if found:
            yield child, found

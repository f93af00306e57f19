"""The order in which Keras 3 runs a model's calls. It counts where a layer erases its inputs' masks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from kimport.layers.attention import MultiHeadAttention
from kimport.layers.base import Layer, Path, walk
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.network import Call, Network, Ref, transform_network

Key = TypeVar("Key")


def in_run_order(network: Network) -> Network:
    if not any(isinstance(layer, MultiHeadAttention) and layer.erases_masks for _, layer in walk(network)):
        return network
    return transform_network(network, _reordered)


def _reordered(path: Path, layer: Layer) -> Layer:
    if not isinstance(layer, Network):
        return layer
    outputs = [ref.call for ref in leaves(layer.outputs, Ref)]
    depths = call_depths(outputs, parent_calls(layer).__getitem__, lambda call: layer.calls[call].layer)
    order = sorted(depths, key=lambda call: -depths[call])
    return with_calls(layer, [*order, *(call for call in range(len(layer.calls)) if call not in depths)])


def with_calls(network: Network, order: Sequence[int]) -> Network:
    """It makes only these calls, in this order. An output of any other becomes the first input."""
    places = {call: place for place, call in enumerate(order)}

    def moved(ref: Ref) -> Ref:
        ref = ref if ref.call in places else leaves(network.inputs, Ref)[0]
        return Ref(places[ref.call], ref.output)

    calls = (network.calls[index] for index in order)
    return replace(
        network,
        calls=tuple(Call(call.layer, *map_leaves([call.args, call.kwargs], Ref, moved)) for call in calls),
        inputs=map_leaves(network.inputs, Ref, moved),
        outputs=map_leaves(network.outputs, Ref, moved),
    )


def parent_calls(network: Network) -> list[list[int]]:
    """For each call, those whose results it takes."""
    return [[ref.call for ref in leaves([call.args, call.kwargs], Ref)] for call in network.calls]


def call_depths(
    outputs: Sequence[Key], parents_of: Callable[[Key], Sequence[Key]], layer_of: Callable[[Key], object]
) -> dict[Key, int]:
    """Each call's distance from the outputs. Equally distant calls run in the order of this dict."""
    depths: dict[Key, int] = {}
    of_layers: dict[object, int] = {}  # a shared layer's call is never nearer than its later ones
    for call in reversed(list(parents_first(outputs, parents_of))):
        layer = layer_of(call)
        depth = depths[call] = of_layers[layer] = max(depths.get(call, 0), of_layers.get(layer, 0))
        for parent in parents_of(call):
            depths[parent] = max(depth + 1, depths.get(parent, 0))
    return depths


def parents_first(
    roots: Sequence[Key], parents_of: Callable[[Key], Sequence[Key]], done: Iterable[Key] = ()
) -> Iterator[Key]:
    """Each call after those that it needs. No recursion: a chain may be 100,000 layers long."""
    finished = set(done)
    pending = [(key, False) for key in reversed(roots)]
    while pending:
        key, is_ready = pending.pop()
        if is_ready:
            finished.add(key)
            yield key
        elif key not in finished:
            pending += [(key, True), *((parent, False) for parent in reversed(parents_of(key)))]

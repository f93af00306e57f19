"""For `outputs=`: drop the calls past the cut, so that their layers need not run nor their weights fit.

The layers stay where they are, because a file finds its arrays by their order. `surgery` makes the cut.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from kimport.dialects.models.run_order import parent_calls, parents_first, with_calls
from kimport.layers.base import Layer, Path, join_path, walk
from kimport.layers.nests import leaves
from kimport.layers.network import Network, Ref
from kimport.layers.output_names import Names, listed, parse_name, unknown_layer
from kimport.layers.wrappers import TimeDistributed


def trimmed(network: Network, outputs: Names) -> Network:
    """Only the calls that these layers need. An output that is no longer computed becomes the input."""
    paths: dict[str, Path] = {}
    for path, _ in walk(network):
        if path:
            paths.setdefault(join_path(path), path)
    last_calls: dict[Path, float] = {}
    for name in listed(outputs):
        joined, call, _ = parse_name(name, paths)
        if joined not in paths:
            raise unknown_layer(joined, paths)
        path = paths[joined]
        # Inside a nested model, the calls of the models around it count too.
        last = int(call) if call and len(path) == 1 else float("inf")
        last_calls[path] = max(last, last_calls.get(path, 0))
    return _trim(network, last_calls)


def _trim(network: Network, last_calls: Mapping[Path, float]) -> Network:
    whole, entered = _named_calls(network, last_calls)
    parents, inputs = parent_calls(network), [ref.call for ref in leaves(network.inputs, Ref)]
    kept = set(parents_first([*whole, *entered, *inputs], parents.__getitem__))
    whole_names = {network.calls[index].layer for index in whole.union(*(parents[index] for index in kept))}
    layers = (
        layer if layer.name in whole_names else _trim_inside(layer, last_calls.keys())
        for layer in network.layers
    )
    return with_calls(replace(network, layers=tuple(layers)), sorted(kept))


def _named_calls(network: Network, last_calls: Mapping[Path, float]) -> tuple[set[int], set[int]]:
    """The calls that are named, and those of the layers that hold a named one."""
    holders = {path[0] for path in last_calls if len(path) > 1}
    numbers: dict[str, int] = {}
    named, entered = set(), set()
    for index, call in enumerate(network.calls):
        number = numbers[call.layer] = numbers.get(call.layer, -1) + 1
        if number <= last_calls.get((call.layer,), -1):
            named.add(index)
        elif call.layer in holders:
            entered.add(index)
    return named, entered


def _trim_inside(layer: Layer, paths: Collection[Path]) -> Layer:
    inner = [path[1:] for path in paths if path[0] == layer.name and len(path) > 1]
    if inner and isinstance(layer, Network):
        return _trim(layer, dict.fromkeys(inner, float("inf")))
    if inner and isinstance(layer, TimeDistributed):
        return replace(layer, layer=_trim_inside(layer.layer, inner))
    return layer

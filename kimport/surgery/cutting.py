"""Cut a layer graph at any of its layers."""

from collections.abc import Mapping, Sequence
from typing import Any

from kimport.errors import InputError, KimportError, UnsupportedError
from kimport.graph import FLOATS, Tensor
from kimport.layers.base import Layer, join_path, walk
from kimport.layers.model_graph import lower_model
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.network import Call, Input, Network, Ref
from kimport.layers.output_names import Names, Point, listed, parse_name, points, unknown_layer
from kimport.layers.parts import MaskedInput, Part
from kimport.provenance import Settings
from kimport.surgery.unnesting import Flattened


def cut(network: Network, settings: Settings, inputs: Names | None, outputs: Names | None) -> Part:
    """The calls between the outputs of the `inputs` layers and those of the `outputs` layers.

    None stands for the network's own. Weights keep their paths.
    """
    starts, ends = ([] if names is None else listed(names) for names in (inputs, outputs))
    known = {join_path(path) for path, _ in walk(network) if path}
    paths = [parse_name(name, known)[0] for name in (*starts, *ends)]
    if unknown := [path for path in paths if path not in known]:
        raise unknown_layer(unknown[0], known)
    flat = Flattened(network, paths)
    tensors = _tensors(flat, settings)
    calls = _outputs_by_layer(flat, tensors)
    if hidden := [path for path in paths if path not in calls]:
        outer = max((path for path in calls if hidden[0].startswith(path)), key=len, default=network.name)
        raise InputError(
            f"layer {hidden[0]!r} has no output of its own in the layer graph. Cut at {outer!r}."
        )
    fed = {point.value: point for name in starts for point in points(calls, name)}
    taken = [point.value for name in ends for point in points(calls, name)]
    whole = flat.network
    return _between(
        whole,
        _unwrapped(list(fed)) if fed else whole.inputs,
        _unwrapped(taken) if taken else whole.outputs,
        fed,
        tensors,
    )


def _unwrapped(refs: list[Ref]) -> Ref | list[Ref]:
    return refs[0] if len(refs) == 1 else refs


def _tensors(flat: Flattened, settings: Settings) -> dict[Ref, Tensor]:
    network = flat.network
    try:
        lowered = lower_model(network, settings.dtype, settings.limits)
    except KimportError as error:
        raise UnsupportedError(f"cannot cut inside this nested model: {error}") from error
    first = [ref.call for ref in leaves(network.inputs, Ref)]
    order = [*first, *(index for index in range(len(network.calls)) if index not in first)]
    tensors = {}
    for index, call in zip(order, (call for call in lowered.calls if len(call.scope) == 1), strict=True):
        for output, y in enumerate(leaves(call.outputs, Tensor)):
            tensors[Ref(index, output)] = y
            if call.layer.name in flat.stepwise and y.mask is not None and y.mask.rank > 2:
                raise UnsupportedError(
                    f"cannot cut around layer {call.layer.name!r}: it has a mask of its own inside "
                    "TimeDistributed. Cut before or after that, or use activations()."
                )
    return tensors


def _outputs_by_layer(flat: Flattened, tensors: Mapping[Ref, Tensor]) -> dict[str, list[list[Ref]]]:
    by_call: dict[int, list[Ref]] = {}
    for ref in tensors:
        by_call.setdefault(ref.call, []).append(ref)
    calls = dict(flat.opened)
    for index, refs in sorted(by_call.items()):
        calls.setdefault(flat.network.calls[index].layer, []).append(refs)
    return calls


def _between(
    whole: Network, inputs: Any, outputs: Any, fed: Mapping[Ref, Point[Ref]], tensors: Mapping[Ref, Tensor]
) -> Part:
    by_name = {layer.name: layer for layer in whole.layers}
    given = leaves(inputs, Ref)
    needed = _needed_calls(whole, given, leaves(outputs, Ref))
    kept = {whole.calls[index].layer for index in needed}
    if missing := sorted(name for name in kept if isinstance(by_name[name], Input)):
        raise InputError(
            f"the outputs also depend on {', '.join(map(repr, missing))} by a path that goes around "
            f"{', '.join(repr(point.name) for point in fed.values())}. Add a layer on that path to inputs=."
        )
    entries: list[Layer] = [by_name[whole.calls[ref.call].layer] for ref in given]
    for position, (ref, point) in enumerate(fed.items()):
        if not isinstance(entries[position], Input):
            name = f"{point.path}@{point.call}:{point.output}" if point.name in kept else point.name
            entries[position] = _input_for(name, tensors[ref], whole.input_layers[0].shape[0])
    starts = {ref: Ref(position) for position, ref in enumerate(given)}
    places = {index: place for place, index in enumerate(needed, len(given))}

    def moved(nest: Any) -> Any:
        return map_leaves(nest, Ref, lambda ref: starts.get(ref) or Ref(places[ref.call], ref.output))

    calls = [Call(call.layer, *moved([call.args, call.kwargs])) for call in (whole.calls[i] for i in needed)]
    return Part(
        (*entries, *(layer for layer in whole.layers if layer.name in kept)),
        (*(Call(layer.name) for layer in entries), *calls),
        moved(inputs),
        moved(outputs),
        name=whole.name,
        keras_class="Functional",
        trainable=whole.trainable,
    )


def _needed_calls(network: Network, given: Sequence[Ref], outputs: Sequence[Ref]) -> list[int]:
    needed = {ref.call for ref in outputs if ref not in given}
    for index, call in reversed(list(enumerate(network.calls))):
        if index in needed:
            needed.update(ref.call for ref in leaves([call.args, call.kwargs], Ref) if ref not in given)
    return sorted(needed)


def _input_for(name: str, x: Tensor, declared_batch: int | None) -> Input:
    shape = (x.shape[0] or declared_batch, *x.shape[1:]) if x.shape else ()
    dtype = "float32" if x.dtype in FLOATS else x.dtype
    if x.mask is None:
        return Input(shape, dtype, name=name, keras_class="InputLayer")
    return MaskedInput(shape, dtype, mask_rank=x.mask.rank, name=name, keras_class="InputLayer")

"""Open nested models, so that the layers inside them become calls of the outer network."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec.structs import replace

from kimport.errors import UnsupportedError
from kimport.layers.base import Layer, join_path, walk
from kimport.layers.nests import leaves, listed, map_leaves
from kimport.layers.network import Call, Input, Network, Ref
from kimport.layers.wrappers import TimeDistributed

Wrap = Callable[[Layer], Layer]


class Flattened:
    """The same function and the same weight paths, with each model that holds one of `names` opened.

    An opened model's layers are named by their paths; `opened` has the outputs of each of its calls.
    """

    def __init__(self, network: Network, names: Collection[str]) -> None:
        self.opened: dict[str, list[list[Ref]]] = {}
        self.stepwise: set[str] = set()  # layers that came out of a TimeDistributed model
        self._names = names
        self._layers: dict[str, Layer] = {}
        self._calls: list[Call] = []
        made = self._copy_calls(network, {}, lambda layer: layer, {})
        inputs, outputs = map_leaves([network.inputs, network.outputs], Ref, made)
        self.network = replace(
            network,
            layers=tuple(self._layers.values()),
            calls=tuple(self._calls),
            inputs=inputs,
            outputs=outputs,
        )

    def _copy_calls(
        self, network: Network, given: dict[int, Ref], wrap: Wrap, inherited: dict[str, Any]
    ) -> Callable[[Ref], Ref]:
        """Returns what each of the network's tensors has become."""
        layers = {layer.name: layer for layer in network.layers}
        made: dict[int, int | Sequence[Ref]] = {index: [ref] for index, ref in given.items()}

        def moved(ref: Ref) -> Ref:
            target = made[ref.call]
            return Ref(target, ref.output) if isinstance(target, int) else target[ref.output]

        for index, call in enumerate(network.calls):
            if index not in made:
                layer = wrap(layers[call.layer])
                args, kwargs = map_leaves([call.args, call.kwargs], Ref, moved)
                made[index] = self._add(layer, args, _with_training(layer, kwargs, inherited))
        return moved

    def _add(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | list[Ref]:
        inner = _model_in(layer)
        if inner is None or not self._holds_a_name(layer):
            self._layers[layer.name] = layer
            self._calls.append(Call(layer.name, args, kwargs))
            return len(self._calls) - 1
        wrap = self._wrapping(layer, inner, bool(kwargs.get("training")))
        slots = zip(
            leaves(inner.inputs, Ref), inner.input_layers, _arguments(inner, args, kwargs), strict=True
        )
        given = {}
        for slot, declared, (x, keywords) in slots:
            entry = self._add(wrap(_entrance(inner, declared)), (x,), keywords)
            given[slot.call] = Ref(entry) if isinstance(entry, int) else entry[0]
        outputs = [*map(self._copy_calls(inner, given, wrap, kwargs), leaves(inner.outputs, Ref))]
        self.opened.setdefault(layer.name, []).append(outputs)
        return outputs

    def _holds_a_name(self, layer: Layer) -> bool:
        paths = {join_path(path) for path, _ in walk(layer, (layer.name,))} - {layer.name}
        return not paths.isdisjoint(self._names)

    def _wrapping(self, outer: Layer, inner: Network, is_training: bool) -> Wrap:
        """How a layer of `inner` stands in the place of `outer`."""
        prefix = (outer.name,) if outer is inner else (outer.name, inner.name)
        # With training=True, the flag decides BatchNormalization's numbers.
        is_trainable = is_training or (outer.trainable and inner.trainable)

        def wrap(layer: Layer) -> Layer:
            name = join_path((*prefix, layer.name))
            layer = replace(layer, name=name, trainable=layer.trainable and is_trainable)
            if outer is inner:
                return layer
            self.stepwise.add(name)
            return replace(outer, name=name, layer=replace(layer, name=""), takes_mask=True, penalties={})

        return wrap


def _model_in(layer: Layer) -> Network | None:
    inner = layer.layer if isinstance(layer, TimeDistributed) else layer
    return inner if isinstance(inner, Network) else None


def _entrance(model: Network, declared: Input) -> Network:
    """A layer that does to a tensor what entering a nested model by this input does."""
    return Network(
        (declared,),
        (Call(declared.name),),
        Ref(0),
        Ref(0),
        model.fits_ranks,
        model.input_cast,
        name=declared.name,
        keras_class="InputLayer",
        integer_dtype=model.integer_dtype,
    )


def _arguments(
    inner: Network, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[Ref, dict[str, Any]]]:
    """The tensor for each input of a nested model, with its share of the call's `mask=`."""
    given, mask = leaves(inner.picked_from(args[0]), Ref), kwargs.get("mask")
    if len(given) != len(inner.input_layers):
        raise UnsupportedError(f"cannot cut inside the model {inner.name!r}: it is called with a constant")
    masks = [mask] * len(given) if len(given) == 1 or mask is False else listed(mask)
    pairs = zip(given, itertools.chain(masks, itertools.repeat(None)), strict=False)
    return [(x, {} if own is None else {"mask": own}) for x, own in pairs]


def _with_training(layer: Layer, kwargs: dict[str, Any], inherited: dict[str, Any]) -> dict[str, Any]:
    training = inherited.get("training")
    if training is None or kwargs.get("training") is not None:
        return kwargs
    if not layer.takes_raw_call:
        return {**kwargs, "training": training}
    if training:
        raise UnsupportedError(
            f"cannot cut around layer {layer.name!r} ({layer.kind}): its model is called with training=True"
        )
    return kwargs

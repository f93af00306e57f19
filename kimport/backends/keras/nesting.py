"""Put a layer's nodes in a model of their own: under the layer's name, or inside a TimeDistributed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from kimport.backends.keras.loops import written_out
from kimport.backends.keras.masks import Carried, Unknown
from kimport.backends.keras.models import as_model, wire
from kimport.backends.keras.stage import Stage
from kimport.backends.keras.wiring import KerasLayer, Link
from kimport.graph import Tensor, TensorType, ops, passes
from kimport.graph.passes.size_origins import BATCH, SizeOrigins
from kimport.layers.arguments import operands
from kimport.layers.base import Layer
from kimport.layers.composite import Composite
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves, refill
from kimport.layers.network import Network, Ref
from kimport.layers.wrappers import TimeDistributed


class SharedUnlike(Exception):
    """A layer with weights is called in ways that need different nested models."""


class Box(NamedTuple):
    """A nested model, or the one layer that it would hold."""

    layer: KerasLayer
    takes: list[int]  # the places of its inputs among the call's tensors and then their masks
    structure: Any  # of its argument, with a Link for each
    carried: list[Carried | bool]  # by each output; True for the mask that the original gives it
    keeps_rows: bool


def as_nested(
    stage: Stage, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any], wanted: Sequence[Tensor]
) -> Sequence[Tensor] | None:
    inputs = leaves([args, kwargs], Tensor)
    is_node = layer.takes_raw_call and layer.source_text() is not None
    if stage.path in stage.job.dissolved or not (layer.is_model or (stage.is_listed and not is_node)):
        return None
    if stage.job.is_whole_model(stage.path):
        return None
    if any(x in stage.spectra or not x.rank or _follows_from_sizes(x) for x in (*inputs, *wanted)):
        return None
    if isinstance(layer, Network):
        args = (operands([layer.picked_from(each) for each in args]),)
        inputs = args[0]
    box = _box(stage, layer, args, kwargs)
    given = [x if stage.masks.is_chain or stage.masks.arrives(x) else stage.masks.shed(x) for x in inputs]
    pool = [*given, *(x.mask for x in inputs)]
    if any(place >= len(inputs) for place in box.takes):
        stage.note("it takes its mask as a further input, which Keras 3 might not bring")
    argument = refill(box.structure, Link, (pool[place] for place in box.takes))
    made = stage.call_keras(box.layer, [argument], {}, wanted, box.keeps_rows)
    for y, old, carried in zip(made, wanted, box.carried, strict=True):
        stage.masks.known[y] = old.mask if isinstance(carried, bool) else carried
    return made


def _box(stage: Stage, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Box:
    inputs = leaves([args, kwargs], Tensor)
    arriving = [_arriving(stage, x) for x in inputs]
    plain = map_leaves([args, kwargs], Tensor, _typed)
    key = (repr(plain), tuple(arriving), stage.training)
    boxes: dict[Hashable, Box] = stage.boxes.setdefault(stage.path, {})
    if key not in boxes:
        if any(box.layer.arrays for box in boxes.values()):
            stage.job.dissolved.add(stage.path)
            raise SharedUnlike
        boxes[key] = _new_box(stage, layer, args, kwargs, arriving)
    return boxes[key]


def _arriving(stage: Stage, x: Tensor) -> bool | Unknown:
    """Whether a nested model finds the mask of x on it."""
    if stage.masks.arrives(x):
        return True
    return Unknown.MASK if stage.masks.is_chain and stage.masks.on(x) is not None else False


def _new_box(
    stage: Stage,
    layer: Layer,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    arriving: Sequence[bool | Unknown],
) -> Box:
    inner = stage.nested(is_chain(layer))
    given = leaves([args, kwargs], Tensor)
    names = (
        [each.name for each in layer.input_layers] if isinstance(layer, Network) else ["input"] * len(given)
    )
    inputs = []
    for name, x, arrives in zip(names, given, arriving, strict=True):
        mask = None if x.mask is None else inner.input(f"{name}_mask", *x.mask.type)
        inputs.append(inner.input(name, *x.type).with_mask(mask))
        inner.masks.known[inputs[-1]] = mask if arrives is True else arrives or None
    args, kwargs = refill([args, kwargs], Tensor, inputs)
    nest = written_out(layer, inner, *args, **kwargs)
    outputs = leaves(nest, Tensor)
    slots = [*inputs, *(x.mask for x in inputs)]
    graph = inner.finish([x for x in slots if x is not None], outputs)
    read = {x for node in graph.nodes for x in node.operands} | set(outputs)
    takes = [i for i, x in enumerate(slots) if x in read or (layer.is_model and i < len(inputs))] or [0]
    taken = leaves([slots[place] for place in takes], Tensor)
    keeps_structure = isinstance(layer, Network) and len(takes) == len(inputs)
    shape = layer.inputs if isinstance(layer, Network) and keeps_structure else None
    wiring = wire(inner, taken, nest, shape, layer)
    only = None if layer.is_model else wiring.only_layer
    if only is not None:
        only.name, only.is_added = stage.keras_name(), False
    origins = SizeOrigins(graph)
    return Box(
        only or as_model(inner, wiring, layer, stage.keras_name()),
        takes,
        wiring.inputs,
        [_seen_outside(inner.masks.on(y), y) for y in outputs],
        all(y.rank and origins.of_axis(y, 0) == BATCH for y in outputs),
    )


def as_distributed(
    stage: Stage,
    layer: TimeDistributed,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    wanted: Sequence[Tensor],
) -> Sequence[Tensor] | None:
    x = args[0]
    inner = None
    if isinstance(x, Tensor) and x.rank > 2 and len(wanted) == 1 and not kwargs:
        inner = _for_one_step(stage, layer, x)
    if inner is None:
        stage.note_rewriting(layer, "Keras 3's TimeDistributed cannot apply its layer in this way")
        return None
    config = {**stage.layer_settings(), "layer": inner}
    stock = KerasLayer("TimeDistributed", config, stage.keras_name(), inner.arrays_under("layer"))
    stock = stage.shared(stock)
    is_blind = inner.class_name in ("Dense", "Activation", "Dropout") and stage.masks.is_chain
    given = x if is_blind else stage.masks.shed(x)
    made = stage.call_keras(stock, [given], {}, wanted)
    stage.masks.follow(stock.class_name, [given], made)
    return made


def _for_one_step(stage: Stage, layer: TimeDistributed, x: Tensor) -> KerasLayer | None:
    """Keras 3 applies a layer to each step alone, so its rows must not meet. It is given no mask."""
    plain = Lowering(stage.float_dtype, stage.limits)
    plain.training = stage.training
    step = plain.input("input", (None, *x.shape[2:]), x.dtype)
    if layer.gives_mask and x.mask is not None and x.mask.rank > 1:
        step = step.with_mask(plain.input("mask", (None, *x.mask.shape[2:]), "bool"))
    y = plain.call(layer.layer, step)
    if not isinstance(y, Tensor) or plain.states:
        return None
    graph = plain.finish([step], [y])
    if step.mask in [node.outputs[0] for node in graph.nodes]:
        return None
    sizes = TensorType(tuple(size or 64 for size in step.shape), step.dtype)
    if not passes.rows_are_independent(graph, [sizes], noise_is_harmless=True):
        return None
    inner = stage.nested()
    step = inner.input("input", *step.type)
    wiring = wire(inner, [step], inner.call(layer.layer, step))
    name = f"{stage.keras_name()}_layer"
    only = wiring.only_layer or wiring.as_functional(name, stage.model_settings())
    only.name = name
    return only


def _typed(x: Tensor) -> Hashable:
    return x.type, None if x.mask is None else x.mask.type


def _follows_from_sizes(x: Tensor) -> bool:
    """Whether it is a constant or a shape, whose meaning a nested model would hide."""
    if x.value is not None or isinstance(x.node.op, ops.Size):
        return True
    operands = x.node.operands
    return "int" in x.dtype and x.rank <= 1 and bool(operands) and all(map(_follows_from_sizes, operands))


def _seen_outside(carried: Carried, y: Tensor) -> Carried | bool:
    if not isinstance(carried, Tensor):
        return carried
    return True if carried == y.mask else Unknown.MASK


def is_chain(layer: Layer) -> bool:
    """Whether it is a model in which each layer takes the one before it, and nothing else."""
    if not isinstance(layer, Network):
        return False
    if any(isinstance(inner, Composite) and inner.is_whole_model for inner in layer.layers):
        return False  # its layers take its place
    taken = [leaves([call.args, call.kwargs], Ref) for call in layer.calls]
    is_linear = all(refs == [Ref(index)] for index, refs in enumerate(taken[1:]))
    return is_linear and len({call.layer for call in layer.calls}) == len(layer.calls)

"""Call a stock layer in a record's place, once that is proved to compute the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from kimport.backends.keras.compensation import Candidate, compensate, pad_first
from kimport.backends.keras.forms import TENSORFLOW_ONLY, Stocking
from kimport.backends.keras.models import wire
from kimport.backends.keras.sameness import BACKENDS, Probe, differences, readings
from kimport.backends.keras.stage import Stage
from kimport.backends.keras.training import lost_settings
from kimport.backends.keras.wiring import KerasLayer
from kimport.graph import Array, Tensor, TensorType, ops
from kimport.layers.activations import COMPOSED, NATIVE, Activation, ActivationField, activate
from kimport.layers.attention import Attention, MultiHeadAttention
from kimport.layers.base import Layer, Path, join_path, transform, walk
from kimport.layers.cells import Cell, StackedCells
from kimport.layers.merging import Concatenate, Merge
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.recurrent import RNN, Bidirectional

_STOCK_ACTIVATIONS = {
    **{name: name for name in (*NATIVE, *COMPOSED)},
    "hard_sigmoid_sixth": "hard_sigmoid",
    **dict.fromkeys(["hard_sigmoid_fifth", "gelu_tanh", "crelu", "early_sparsemax", "glu"]),
}
_ACTIVATION_FIELDS = ("activation", "recurrent_activation")
_TAKE_INTEGERS = ("Dense", "Rescaling")


class _NoActivation(Exception):
    pass


def as_stock(
    stage: Stage,
    layer: Layer,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    wanted: Sequence[Tensor],
    backends: Sequence[str] = BACKENDS,
) -> Sequence[Tensor] | None:
    """The outputs of a stock layer that gives the `wanted` ones on these back ends, if there is one."""
    if not leaves(args, Tensor) and not kwargs:
        return None
    call = Candidate(layer, list(args), dict(kwargs), _keras_weights(stage, layer))
    compensate(stage, call)
    found = _proved(stage, call, wanted, backends)
    if isinstance(found, str) and pad_first(stage, call):
        found = _proved(stage, call, wanted, backends) or found
    if isinstance(found, str):
        stage.note_rewriting(layer, found or f"Keras 3 has no {layer.kind} like it")
        return None
    stock, uses_masks = found
    for text in [*call.changes, *lost_settings(layer)]:
        stage.note(text)
    if stock.class_name in TENSORFLOW_ONLY:
        stage.note("it runs on Keras's TensorFlow back end only")
    first, *others = _call_stock(stage, stock, call, uses_masks, wanted)
    return [first if call.afterwards is None else call.afterwards(first), *others]


def _keras_weights(stage: Stage, layer: Layer) -> dict[Path, dict[str, Array]]:
    found = {}
    for path, _ in walk(layer):
        whole = (*stage.path, *path)
        specs, params = stage.weights.get(whole, {}), stage.job.params.get(join_path(whole), {})
        found[path] = {name: spec.to_keras(params[name]) for name, spec in specs.items()}
    return found


def _proved(
    stage: Stage, call: Candidate, wanted: Sequence[Tensor], backends: Sequence[str]
) -> tuple[KerasLayer, bool] | str:
    """The stock layer and whether it needs the inputs' masks, or else what stands in the way."""
    stocking, name = Stocking(call.inputs, call.weights, stage.layer_settings()), stage.keras_name()
    record = _with_activations(call.layer, lambda *_: "tanh", keep=True)
    stock = stocking.layer(_with_activations(record, lambda *_: "tanh"), name)
    if stock is None or not _is_callable(call):
        return ""
    if stock.class_name in TENSORFLOW_ONLY and not stage.job.has_tensorflow:
        return f"Keras 3's {stock.class_name} runs on TensorFlow only"
    probe, others = Probe(stage), readings(stock, backends)
    original = probe.fingerprint(record, call.args, call.kwargs)
    bare = map_leaves(call.args, Tensor, lambda x: x.with_mask(None))
    has_masks = any(x.mask is not None for x in leaves(call.args, Tensor))
    for uses_masks in (False, True) if has_masks and _takes_mask(stock, call) else (False,):
        args = call.args if uses_masks else bare
        if original and all(probe.fingerprint(other, args, call.kwargs) == original for other in others):
            break
    else:
        fields = ", ".join(differences(record, others)[:4])
        return f"Keras 3's {stock.class_name} computes otherwise" + (f" ({fields})" if fields else "")
    try:
        record = _with_activations(call.layer, partial(_activation, stage, call, wanted[0]))
    except _NoActivation:
        return "Keras 3 has no such activation"
    stock = stocking.layer(record, name)
    assert stock is not None
    return stock, uses_masks


def _is_callable(call: Candidate) -> bool:
    """Whether Keras's layer takes these arguments."""
    if isinstance(call.layer, Activation):
        return isinstance(call.layer.activation, str) and bool(_STOCK_ACTIVATIONS.get(call.layer.activation))
    if not isinstance(call.layer, RNN | Bidirectional):
        return len(call.args) == 1 + isinstance(call.layer, MultiHeadAttention)
    x, states = call.args[0], call.kwargs.get("initial_state", [])
    if call.kwargs.keys() - {"initial_state"}:
        return False
    if x.mask is not None and x.mask.rank > 2:  # on JAX, Keras cannot mask a part of a frame
        return False
    if any(isinstance(inner, StackedCells) for _, inner in walk(call.layer)):  # Keras nests their states
        has_states = any(getattr(inner, "return_state", False) for _, inner in walk(call.layer))
        return not (states or has_states or x.mask is not None)
    return all(state.rank == x.rank - 1 and state.shape[0] == x.shape[0] for state in states)


def _with_activations(layer: Layer, stand_in: Callable[..., Any], keep: bool = False) -> Layer:
    """A copy with Keras's names for its activations, unless `keep`, and a stand-in for those it lacks."""

    def change(path: Path, owner: Layer) -> Layer:
        fields = {}
        for name in _ACTIVATION_FIELDS:
            activation = getattr(owner, name, None)
            known = _STOCK_ACTIVATIONS.get(activation) if isinstance(activation, str) else None
            if activation is not None and not (known and keep):
                fields[name] = known or stand_in(path, owner, activation)
        return replace(owner, **fields)

    return transform(layer, change, skipped=_ACTIVATION_FIELDS)


def _takes_mask(stock: KerasLayer, call: Candidate) -> bool:
    """Whether Keras's layer has a `mask` argument that counts."""
    names = ("BatchNormalization", "GlobalAveragePooling1D", "Softmax")
    return stock.class_name in names or isinstance(call.layer, Attention | Bidirectional | RNN)


def _activation(
    stage: Stage, call: Candidate, output: Tensor, path: Path, owner: Layer, activation: ActivationField
) -> KerasLayer:
    """Keras takes a layer or a model for an activation."""
    kind = output.type
    if isinstance(owner, Cell):
        x = call.inputs[0]
        kind = TensorType(owner.state_shapes((None, *x.shape[2:]))[0], x.dtype)
    elif path or not isinstance(call.layer, owner.__class__):
        raise _NoActivation
    scope = (*stage.scope, *(stage.scope[-1]._replace(name=name) for name in path))
    inner = type(stage)(stage.job, scope)
    x = inner.input("input", (None, *kind.shape[1:]), kind.dtype)
    try:
        y = activate(inner, activation, x)
    except Exception as error:
        raise _NoActivation from error
    if y.type != x.type or (isinstance(owner, Cell) and inner.weights):
        raise _NoActivation
    wiring = wire(inner, [x], [y])
    layer = None if inner.weights else wiring.only_layer
    if layer is None:
        call.changes.append("Keras 3 has no such activation, so a small model stands for it")
    return layer or wiring.as_functional(f"{stage.keras_name()}_activation", stage.model_settings())


def _call_stock(
    stage: Stage, stock: KerasLayer, call: Candidate, uses_masks: bool, wanted: Sequence[Tensor]
) -> Sequence[Tensor]:
    stock = stage.shared(stock)
    args, kwargs, masks = call.args, dict(call.kwargs), stage.masks
    if stock.class_name in _TAKE_INTEGERS and _is_widened(args[0]):
        args = [args[0].node.operands[0].with_mask(args[0].mask)]
    # Whether its values, or its call, depend on the masks of its inputs.
    reads = _takes_mask(stock, call) or isinstance(call.layer, Concatenate | Merge | MultiHeadAttention)
    if stock.class_name == "BatchNormalization":
        reads = stage.training or not masks.is_chain
    is_alone = len(call.inputs) == 1
    if reads and not (uses_masks and is_alone and masks.arrives(args[0])):
        if uses_masks:
            given = map_leaves(args[0], Tensor, lambda x: x.mask)
            kwargs["mask"] = given[:2] if isinstance(given, list) else given
            stage.note("it is given its mask, which Keras 3 might not bring")
        if not (uses_masks and is_alone):
            args = map_leaves(args, Tensor, masks.shed)
            kwargs |= {key: masks.shed(kwargs[key]) for key in ("key",) if key in kwargs}
    made = stage.call_keras(stock, args, kwargs, wanted)
    outputs = [y.with_mask(old.mask) for y, old in zip(made, wanted, strict=True)]
    masks.follow(stock.class_name, leaves([args, kwargs], Tensor), outputs)
    return made


def _is_widened(x: Tensor) -> bool:
    return isinstance(x.node.op, ops.Cast) and "int" in x.node.operands[0].dtype and x.dtype == "float32"

"""What Keras's layers accept: which arguments, masks and activations."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from kimport.backends.keras.compensation import Candidate
from kimport.backends.keras.wiring import KerasLayer
from kimport.layers.activations import COMPOSED, NATIVE, Activation
from kimport.layers.attention import MultiHeadAttention
from kimport.layers.base import Layer, Path, walk
from kimport.layers.cells import StackedCells
from kimport.layers.recurrent import RNN, Bidirectional

STOCK_ACTIVATIONS = {
    **{name: name for name in (*NATIVE, *COMPOSED)},
    "hard_sigmoid_sixth": "hard_sigmoid",
    **dict.fromkeys(["hard_sigmoid_fifth", "gelu_tanh", "crelu", "early_sparsemax", "glu"]),
}
_ACTIVATION_FIELDS = ("activation", "recurrent_activation")


def is_callable(call: Candidate) -> bool:
    """Whether Keras's layer takes these arguments."""
    if isinstance(call.layer, Activation):
        return isinstance(call.layer.activation, str) and bool(STOCK_ACTIVATIONS.get(call.layer.activation))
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


def takes_masks(stock: KerasLayer, call: Candidate) -> bool:
    names = ("Attention", "AdditiveAttention", "BatchNormalization", "GlobalAveragePooling1D", "Softmax")
    return stock.class_name in names or isinstance(call.layer, RNN | Bidirectional)


def with_activations(layer: Layer, stand_in: Callable[..., Any], keep: bool = False) -> Layer:
    """A copy with Keras's names for its activations, unless `keep`, and a stand-in for those it lacks."""

    def change(path: Path, owner: Layer) -> Layer:
        fields = {}
        for name in _ACTIVATION_FIELDS:
            activation = getattr(owner, name, None)
            known = STOCK_ACTIVATIONS.get(activation) if isinstance(activation, str) else None
            if activation is not None and not (known and keep):
                fields[name] = known or stand_in(path, owner, activation)
        return replace(owner, **fields)

    return _outside_activations(layer, change)


def _outside_activations(layer: Layer, change: Callable[[Path, Layer], Layer], path: Path = ()) -> Layer:
    inner: dict[str, Any] = {}
    for name, child in layer.sublayers():
        if name not in _ACTIVATION_FIELDS:
            changed = _outside_activations(child, change, (*path, child.name))
            is_listed = isinstance(getattr(layer, name), tuple)
            inner[name] = (*inner.get(name, ()), changed) if is_listed else changed
    return change(path, replace(layer, **inner))

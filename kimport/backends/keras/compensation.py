"""Exact changes to a record, its weights and its call, after which a stock layer can stand for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.backends.keras.nodes import Sorted
from kimport.graph import Array, Tensor, ops
from kimport.layers.arguments import operands
from kimport.layers.attention import Attention, MultiHeadAttention
from kimport.layers.base import Layer, Path, transform
from kimport.layers.categories import Encoder
from kimport.layers.cells import ConvLSTMCell, DenseCell
from kimport.layers.convolution import Conv, ConvTranspose, DepthwiseConv
from kimport.layers.core import Dense
from kimport.layers.lookups import Lookup
from kimport.layers.lowering import Lowering
from kimport.layers.merging import Dot
from kimport.layers.nests import leaves
from kimport.layers.normalization import BatchNormalization
from kimport.layers.recurrent import RNN, Bidirectional, mask_to_use
from kimport.layers.reshaping import ZeroPadding
from kimport.layers.windows import window_margins

_OLD_SLOPE, _NEW_SLOPE = "hard_sigmoid_fifth", "hard_sigmoid_sixth"
_STEEPER = 1.2  # 0.2 x = 1.2 x / 6
_NO_STEP = 1 << 30
_GATES = {"simple": (), "gru": (1, 1, 0), "lstm": (1, 1, 0, 1)}  # which blocks are gates


@dataclass
class Candidate:
    """A call of a record, on its way to Keras's form."""

    layer: Layer
    args: list[Any]
    kwargs: dict[str, Any]
    weights: dict[Path, dict[str, Array]]
    changes: list[str] = field(default_factory=list)  # for the user
    afterwards: Callable[[Tensor], Tensor] | None = None  # what is left to do to the first output

    @property
    def inputs(self) -> list[Tensor]:
        return leaves([self.args, self.kwargs], Tensor)


def compensate(graph: Lowering, call: Candidate) -> None:
    call.layer = transform(call.layer, lambda path, layer: _with_new_weights(graph, call, path, layer))
    match layer := call.layer:
        case RNN():
            _name_states(graph, call)
        case Bidirectional():
            _name_states(graph, call)
            _restate_bidirectional(graph, call, layer)
        case MultiHeadAttention():
            _join_masks(graph, call, layer)
        case Attention():
            _restate_attention(call, layer)
        case Dot() if layer.by_matmul and max(x.rank for x in call.inputs) <= 3:
            if layer.resolves_axes or isinstance(layer.axes, int) or min(layer.axes) >= 0:
                call.layer = replace(layer, by_matmul=False)  # such ranks hide the difference
        case Encoder():
            _restate_encoder(graph, call, layer)


def pad_first(graph: Lowering, call: Candidate) -> bool:
    """Give a convolution's padding to a layer of its own, if it is of a kind that Keras lacks."""
    layer, x = call.layer, call.args[0]
    if not isinstance(layer, Conv | DepthwiseConv) or layer.padding in ("same", "valid"):
        return False
    if isinstance(layer.kernel_size, tuple) and len(layer.kernel_size) != x.rank - 2:
        return False
    margins = tuple(window_margins(layer.padding, span) for span in layer.spans(x))
    call.args[0] = graph.call(ZeroPadding(margins, layer.data_format, name="padding"), x)
    call.layer = replace(layer, padding="valid")
    call.changes.append("a layer before it pads as its back end did")
    return True


def _with_new_weights(graph: Lowering, call: Candidate, path: Path, layer: Layer) -> Layer:
    weights = call.weights.get(path, {})
    if isinstance(layer, DenseCell) and layer.cell == "simple":
        return replace(layer, recurrent_activation="sigmoid")  # it has no gates
    if isinstance(layer, DenseCell | ConvLSTMCell) and layer.recurrent_activation == _OLD_SLOPE:
        gates = np.array(_GATES[getattr(layer, "cell", "lstm")], bool)
        for name, array in weights.items():
            is_gate = np.repeat(gates, array.shape[-1] // len(gates))
            weights[name] = np.where(is_gate, array * _STEEPER, array)
        call.changes.append("its gates' weights are scaled by 1.2, since Keras 3's hard_sigmoid is flatter")
        return replace(layer, recurrent_activation=_NEW_SLOPE)
    if isinstance(layer, Dense | Conv | ConvTranspose | DepthwiseConv) and layer.activation == _OLD_SLOPE:
        last_kernel = [name for name in weights if name != "bias"][-1]
        weights |= {name: weights[name] * _STEEPER for name in (last_kernel, "bias") if name in weights}
        call.changes.append("its weights are scaled by 1.2, since Keras 3's hard_sigmoid is flatter")
        return replace(layer, activation=_NEW_SLOPE)
    if isinstance(layer, BatchNormalization) and (layer.divides_by_deviation or layer.adds_epsilon_last):
        if layer.mode or layer.uses_batch(graph.training):
            return layer
        stored = weights["moving_variance"].astype(np.float64)
        divisor = (stored if layer.divides_by_deviation else np.sqrt(stored)) + layer.epsilon
        weights["moving_variance"] = (divisor**2 - layer.epsilon**2).astype(weights["moving_mean"].dtype)
        call.changes.append(
            "its variance and epsilon are restated, since early Keras added epsilon to the root"
        )
        return replace(layer, epsilon=layer.epsilon**2, divides_by_deviation=False, adds_epsilon_last=False)
    return layer


def _name_states(graph: Lowering, call: Candidate) -> None:
    """One way to call a recurrent layer: the sequence with the mask that counts, and `initial_state`."""
    x, *states = operands(call.args)
    states = states or operands(call.kwargs.pop("initial_state", None))
    mask = mask_to_use(graph, x, call.kwargs.pop("uses_mask", True), call.kwargs.pop("private_mask", None))
    call.args = [x.with_mask(mask)]
    if states:
        call.kwargs["initial_state"] = [state.with_mask(None) for state in states]


def _restate_bidirectional(graph: Lowering, call: Candidate, layer: Bidirectional) -> None:
    """At a masked step Keras 3 gives zeros, where each half of older ones repeated its last output."""
    forward, backward, mask = layer.forward_layer, layer.backward_layer, call.args[0].mask
    if mask is None or mask.rank != 2 or layer.merge_mode != "concat" or "initial_state" in call.kwargs:
        return
    if forward.go_backwards or not backward.go_backwards or not isinstance(forward.cell, DenseCell):
        return
    if not all(_repeats_outputs(half) for half in (forward, backward)):
        return
    call.afterwards = partial(_repeated_at_masked_steps, graph, mask, forward.cell.units)
    forward, backward = (replace(half, masked_output="zeros") for half in (forward, backward))
    call.layer = replace(layer, forward_layer=forward, backward_layer=backward)
    call.changes.append("nodes after it repeat its outputs at masked steps, where Keras 3 gives zeros")


def _repeats_outputs(half: RNN) -> bool:
    is_plain = isinstance(half.cell, DenseCell) and not (half.stateful or half.zeroes_mirrored_steps)
    return is_plain and half.return_sequences and half.masked_output != "zeros"


def _repeated_at_masked_steps(graph: Lowering, mask: Tensor, units: int, y: Tensor) -> Tensor:
    """Each half reads the valid step that it saw last. Where it saw none, the step's own zeros stay."""
    steps, flags = graph.expand_dims(graph.range(graph.size(mask, 1)), 0), graph.cast(mask, "int64")
    valid_first = graph.apply(Sorted(), graph.where(mask, steps, _NO_STEP))
    count = graph.apply(ops.CumSum(1), flags)
    before = graph.apply(ops.TakeAlong(1), valid_first, graph.math("maximum", count - 1, 0))
    after = graph.apply(ops.TakeAlong(1), valid_first, count - flags)
    sources = graph.where(count > 0, before, steps), graph.where(after < _NO_STEP, after, steps)
    halves = graph.slice(y, 2, 0, units), graph.slice(y, 2, units)
    repeated = [
        graph.apply(
            ops.TakeAlong(1), half, graph.expand_dims(source, 2) + np.zeros(half.shape[2] or 0, np.int64)
        )
        for half, source in zip(halves, sources, strict=True)
    ]
    return graph.concat(repeated, 2)


def _join_masks(graph: Lowering, call: Candidate, layer: MultiHeadAttention) -> None:
    """`attention_mask` is the one mask that every release reads alike."""
    given = dict(zip(("query", "value", "key"), call.args, strict=False)) | call.kwargs
    joined = given.pop("attention_mask", None)
    joined = None if joined is None else graph.cast(joined, "bool")
    for name, axis in (("query", -1), ("value", -2), ("key", -2)):
        x, mask = given.get(name), given.pop(f"{name}_mask", None)
        if x is not None and (mask is None or (name == "query" and layer.erases_masks)):
            mask = x.mask if layer.uses_masks else None
        if mask is not None:
            spread = graph.cast(graph.expand_dims(mask, axis), "bool")
            joined = spread if joined is None else joined & spread
        if x is not None:
            given[name] = x.with_mask(None)
    call.args, call.kwargs = [given.pop("query"), given.pop("value")], given
    if joined is not None:
        query, value = call.args
        if query.rank == joined.rank == 3:  # Keras's fused attention wants it whole
            joined = graph.broadcast_to(joined, [*graph.sizes(query)[:2], graph.size(value, 1)])
        call.kwargs["attention_mask"] = joined
    elif call.args[0].rank == 3 and layer.attention_axes in (None, 1, (1,)):
        # Every query has a valid key then, so it does not matter what becomes of the others.
        call.layer = replace(layer, masked_scores="replaced", zeroes_masked=True, fuses=True)


def _restate_attention(call: Candidate, layer: Attention) -> None:
    inputs = call.args[0] = list(call.args[0])
    if layer.causal:
        call.kwargs["use_causal_mask"] = True
    if call.kwargs.get("use_causal_mask") and layer.causal_hides_mask:
        inputs[1] = inputs[1].with_mask(None)
    layer = replace(layer, causal=False, causal_hides_mask=False)
    call.layer = (
        layer if inputs[1].mask is not None else replace(layer, masked_scores="replaced", zeroes_masked=True)
    )


def _restate_encoder(graph: Lowering, call: Candidate, layer: Encoder) -> None:
    x = call.args[0]
    if layer.expands_vectors and layer.output_mode != "int" and isinstance(x, Tensor) and x.rank == 1:
        call.args[0], layer = graph.expand_dims(x, 1), replace(layer, expands_vectors=False)
    if isinstance(layer, Lookup) and layer.num_oov_indices == 1:
        layer = replace(layer, knows_oov_token=False)  # it has that number either way
    call.layer = layer

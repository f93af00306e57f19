"""Readers of recurrent layers and wrappers, which hold other layers."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from kimport.dialects.context import Context, Reader, SavedLayer
from kimport.errors import UnsupportedError
from kimport.layers.base import Layer, Path
from kimport.layers.cells import Cell, ConvLSTMCell, DenseCell, StackedCells, WrappedCell
from kimport.layers.network import Call, Ref
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.layers.rescaling import SpectralNormalization
from kimport.layers.wrappers import TimeDistributed

_LOOP_KEYS = (
    "return_sequences",
    "return_state",
    "go_backwards",
    "stateful",
    "time_major",
    "unroll",
    "zero_output_for_mask",
)
_DENSE_CELLS = {"SimpleRNN": "simple", "GRU": "gru", "LSTM": "lstm", "CuDNNGRU": "gru", "CuDNNLSTM": "lstm"}
_LEADING_STEPS = "masked steps at the start of a sequence output the initial state instead of zeros"
_CELL_WRAPPERS = ("DropoutWrapper", "DeviceWrapper", "ResidualWrapper")


def _read_with_own_cell(context: Context, source: SavedLayer) -> Layer:
    """LSTM and its like: one config holds the keys of the loop and of the cell."""
    config = {key: value for key, value in source.config.items() if key not in _LOOP_KEYS}
    if _penalizes_alike(context, source):
        source = replace(source, config={**source.config, "U_regularizer": config.get("W_regularizer")})
    inner = replace(source, path=(*source.path, ""))
    context.sources[inner.path] = inner
    if source.class_name.startswith("CuDNN"):
        config["reset_after"] = source.class_name == "CuDNNGRU"
    elif context.era.predates(keras2=(2, 3)):
        config.setdefault("recurrent_activation", "hard_sigmoid")
    if source.class_name in _DENSE_CELLS:
        cell = context.record(DenseCell, inner, config, cell=_DENSE_CELLS[source.class_name])
    else:
        cell = context.record(ConvLSTMCell, inner, config)
    return _loop(
        context, source, {key: source.config[key] for key in _LOOP_KEYS if key in source.config}, cell
    )


def _penalizes_alike(context: Context, source: SavedLayer) -> bool:
    """Keras 1.2's gate-by-gate layers weigh their recurrent kernels with the kernel's regularizer."""
    is_gated = source.class_name in ("GRU", "LSTM") and source.config.get("implementation") != "gpu"
    return is_gated and context.era.since("keras1", 1, 2)


def _read_rnn(context: Context, source: SavedLayer) -> Layer:
    config = dict(source.config)
    if config.pop("num_constants", None):
        raise UnsupportedError("it gives constants to its cell, which only custom cells take")
    return _loop(context, source, config, _read_cell(context, config.pop("cell"), (*source.path, "")))


def _loop(context: Context, source: SavedLayer, config: dict[str, Any], cell: Layer) -> Layer:
    era = context.era
    # Only Keras 3 hands the setting to a convolutional cell's loop.
    zeroes = config.pop("zero_output_for_mask", False) and (
        era.lineage == "keras3" or not isinstance(cell, ConvLSTMCell)
    )
    masked_output = _masked_output(context, config, zeroes)
    if isinstance(cell, StackedCells) and masked_output == "state" and era.since("keras2", 2, 2, 3):
        cell = msgspec.structs.replace(cell, masked_from_first=True)
    fields = {"masked_output": masked_output, "prefers_carried_state": era.since("tf.keras", 2, 1)}
    if masked_output == "zeros" and all(map(config.get, ("unroll", "go_backwards", "return_sequences"))):
        fields |= {"masked_output": "previous", "zeroes_mirrored_steps": True}
    return context.record(RNN, source, config, cell=cell, **fields)


def _masked_output(context: Context, config: dict[str, Any], zeroes: bool) -> str:
    era, shows = context.era, context.has_masks and config.get("return_sequences")
    if config.get("unroll"):
        doubt = "an unrolled recurrent layer repeats its output at masked steps instead of giving zeros"
        return "zeros" if zeroes and not context.on_jax(doubt if shows else None) else "previous"
    if zeroes:
        return "zeros"
    if era.is_standalone:
        return "previous" if era.backend == "theano" or era.since("keras2", 2, 2, 5) else "state"
    return (
        "state"
        if context.on_jax(_LEADING_STEPS if shows and config.get("stateful") else None)
        else "previous"
    )


def call_keywords(context: Context, layer: Layer, call: Call) -> dict[str, Any]:
    if context.era.lineage != "keras3" or not isinstance(layer, RNN | Bidirectional):
        return call.kwargs
    keywords = _beside_state(context, layer, call)
    if context.era.before("keras3", 3, 11) and isinstance(keywords.get("mask"), Ref | np.ndarray):
        # These releases pass on the input's own mask, not the one that the call is given.
        return {"private_mask" if key == "mask" else key: value for key, value in keywords.items()}
    return keywords


def _beside_state(context: Context, layer: Layer, call: Call) -> dict[str, Any]:
    """Keras 3 fills in `mask` only where a call has one tensor argument, so not beside an initial state."""
    if not any(state is not None for state in (*call.args[1:2], call.kwargs.get("initial_state"))):
        return call.kwargs
    if call.kwargs.get("mask") is not None:
        context.on_jax(_LEADING_STEPS if isinstance(layer, RNN) and layer.return_sequences else None)
        return call.kwargs
    if context.has_masks:
        context.assume(f"layer {layer.name!r} ignores masks, as Keras 3 does in a call with an initial state")
    return {**call.kwargs, "uses_mask": False}


def _read_cell(context: Context, entry: Any, path: Path) -> Layer:
    cell = context.read(entry, path)
    if not isinstance(cell, Cell):
        raise UnsupportedError(
            f"its cell {cell.kind} cannot run: {cell.problem() or 'it is no recurrent cell'}"
        )
    return cell


def _read_stack(context: Context, source: SavedLayer) -> Layer:
    entries = enumerate(source.config["cells"])
    cells = tuple(_read_cell(context, entry, (*source.path, f"cell_{i}")) for i, entry in entries)
    # Until 2.2.3 the states came last cell first; the switch that brings that back is not saved.
    is_reversed = source.config.get("reverse_state_order", context.era.before("keras2", 2, 2, 3))
    return context.record(StackedCells, source, cells=cells, reverse_state_order=is_reversed)


def _read_cell_wrapper(context: Context, source: SavedLayer) -> Layer:
    config = source.config
    is_dropping = any(value != 1 for key, value in config.items() if key.endswith("_keep_prob"))
    if is_dropping or any(config.get(key) for key in ("residual_fn", "dropout_fn")):
        raise UnsupportedError("it has a function of its own, or dropout that stays on at inference")
    cell = _read_cell(context, config["cell"], (*source.path, ""))
    return context.record(WrappedCell, source, {}, cell=cell, residual=source.class_name == "ResidualWrapper")


def _read_bidirectional(context: Context, source: SavedLayer) -> Layer:
    config, era = dict(source.config), context.era
    forward = config.pop("layer")
    if isinstance(forward, RNN):  # a new layer, which mirrors itself
        given = {key: value for key, value in config.items() if key != "backward_layer" or value}
        return context.record(Bidirectional, source, given, forward_layer=forward)
    mirrored = {
        **forward["config"],
        "go_backwards": era.lineage == "keras3" or not forward["config"].get("go_backwards"),
    }
    backward = config.pop("backward_layer", None) or {**forward, "config": mirrored}
    halves, is_stateless = {}, forward["config"].get("stateful") and _forgets_state(context, source)
    for name, entry in (("forward", forward), ("backward", backward)):
        if era.lineage == "keras3" or era.since("tf.keras", 1, 14):
            zeroes = entry["config"].get("return_sequences", False)
            entry = {**entry, "config": {**entry["config"], "zero_output_for_mask": zeroes}}
        if is_stateless:
            entry = {**entry, "config": {**entry["config"], "stateful": False}}
        half = halves[f"{name}_layer"] = context.read(entry, (*source.path, name))
        if not isinstance(half, RNN):
            raise UnsupportedError(
                f"its {half.kind} cannot run: {half.problem() or 'it is no recurrent layer'}"
            )
    return context.record(Bidirectional, source, config, **halves)


def _forgets_state(context: Context, source: SavedLayer) -> bool:
    """In these releases Bidirectional lost its `stateful` flag, so `predict` never updated its state."""
    forgets = context.era.since("keras2", 2, 1, 4) or context.era.before("tf.keras", 2)
    if forgets:
        context.assume(f"layer {source.name!r} carries no state, as in the Keras that wrote the file")
    return forgets


def _read_time_distributed(context: Context, source: SavedLayer) -> Layer:
    return context.record(
        TimeDistributed, source, layer=context.read(source.config["layer"], (*source.path, ""))
    )


def _read_spectral(context: Context, source: SavedLayer) -> Layer:
    inner = context.read(source.config["layer"], (*source.path, "layer"))
    return context.record(
        SpectralNormalization, source, layer=inner, keeps_dtype=context.era.lineage == "keras3"
    )


READERS: dict[str, Reader] = {
    **dict.fromkeys([*_DENSE_CELLS, "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"], _read_with_own_cell),
    **dict.fromkeys(_CELL_WRAPPERS, _read_cell_wrapper),
    "RNN": _read_rnn,
    "ConvRNN2D": _read_rnn,
    "StackedRNNCells": _read_stack,
    "Bidirectional": _read_bidirectional,
    "SpectralNormalization": _read_spectral,
    "TimeDistributed": _read_time_distributed,
}

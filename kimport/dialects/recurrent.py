"""Readers of recurrent layers and wrappers, which hold other layers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kimport.dialects.context import Context, Source
from kimport.dialects.maths import sequence_mask
from kimport.errors import UnsupportedError
from kimport.layers.base import Layer, Path
from kimport.layers.cells import Cell, ConvLSTMCell, DenseCell, StackedCells, WrappedCell
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.layers.wrappers import TimeDistributed

Reader = Callable[[Context, Source], Layer]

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
_CELL_WRAPPERS = ("DropoutWrapper", "DeviceWrapper", "ResidualWrapper")


def _read_with_own_cell(context: Context, source: Source) -> Layer:
    """LSTM and its like: one config holds the keys of the loop and of the cell."""
    config = {key: value for key, value in source.config.items() if key not in _LOOP_KEYS}
    inner = replace(source, path=(*source.path, ""))
    context.sources[inner.path] = inner
    if source.class_name.startswith("CuDNN"):
        config["reset_after"] = source.class_name == "CuDNNGRU"
    elif context.era.is_standalone and not context.era.since("keras2", 2, 3):
        config.setdefault("recurrent_activation", "hard_sigmoid")
    if source.class_name in _DENSE_CELLS:
        cell = context.record(DenseCell, inner, config, cell=_DENSE_CELLS[source.class_name])
    else:
        cell = context.record(ConvLSTMCell, inner, config)
    return _loop(
        context, source, {key: source.config[key] for key in _LOOP_KEYS if key in source.config}, cell
    )


def _read_rnn(context: Context, source: Source) -> Layer:
    config = dict(source.config)
    if config.pop("num_constants", None):
        raise UnsupportedError("it gives constants to its cell, which only custom cells take")
    return _loop(context, source, config, _read_cell(context, config.pop("cell"), (*source.path, "")))


def _loop(context: Context, source: Source, config: dict[str, Any], cell: Layer) -> Layer:
    era, zeroes = context.era, config.pop("zero_output_for_mask", False)
    is_unrolled = bool(config.get("unroll"))
    repeats_state = era.backend == "jax" or (
        era.backend != "theano" and era.is_standalone and not era.since("keras2", 2, 2, 5)
    )
    masked_output = "state" if repeats_state and not is_unrolled else "previous"
    if zeroes and not (is_unrolled and era.backend == "jax"):
        masked_output = "zeros"
    fields = {"masked_output": masked_output, "prefers_carried_state": era.since("tf.keras", 2, 1)}
    return context.record(RNN, source, config, cell=cell, **fields, **sequence_mask(context, {}))


def _read_cell(context: Context, entry: Any, path: Path) -> Layer:
    cell = context.read(entry, path)
    if not isinstance(cell, Cell):
        raise UnsupportedError(
            f"its cell {cell.kind} cannot run: {cell.problem() or 'it is no recurrent cell'}"
        )
    return cell


def _read_stack(context: Context, source: Source) -> Layer:
    entries = enumerate(source.config["cells"])
    cells = tuple(_read_cell(context, entry, (*source.path, f"cell_{i}")) for i, entry in entries)
    # Until 2.2.3 the states came last cell first; the switch that brings that back is not saved.
    is_reversed = source.config.get("reverse_state_order", context.era.before("keras2", 2, 2, 3))
    return context.record(StackedCells, source, cells=cells, reverse_state_order=is_reversed)


def _read_cell_wrapper(context: Context, source: Source) -> Layer:
    config = source.config
    is_dropping = any(value != 1 for key, value in config.items() if key.endswith("_keep_prob"))
    if is_dropping or any(config.get(key) for key in ("residual_fn", "dropout_fn")):
        raise UnsupportedError("it has a function of its own, or dropout that stays on at inference")
    cell = _read_cell(context, config["cell"], (*source.path, ""))
    return context.record(WrappedCell, source, {}, cell=cell, residual=source.class_name == "ResidualWrapper")


def _read_bidirectional(context: Context, source: Source) -> Layer:
    config, era = dict(source.config), context.era
    forward = config.pop("layer")
    mirrored = {
        **forward["config"],
        "go_backwards": era.lineage == "keras3" or not forward["config"].get("go_backwards"),
    }
    backward = config.pop("backward_layer", None) or {**forward, "config": mirrored}
    halves = {}
    for name, entry in (("forward", forward), ("backward", backward)):
        if era.lineage == "keras3" or era.since("tf.keras", 1, 14):
            zeroes = entry["config"].get("return_sequences", False)
            entry = {**entry, "config": {**entry["config"], "zero_output_for_mask": zeroes}}
        half = halves[f"{name}_layer"] = context.read(entry, (*source.path, name))
        if not isinstance(half, RNN):
            raise UnsupportedError(
                f"its {half.kind} cannot run: {half.problem() or 'it is no recurrent layer'}"
            )
    return context.record(Bidirectional, source, config, **halves)


def _read_time_distributed(context: Context, source: Source) -> Layer:
    return context.record(
        TimeDistributed, source, layer=context.read(source.config["layer"], (*source.path, ""))
    )


READERS: dict[str, Reader] = {
    **dict.fromkeys([*_DENSE_CELLS, "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"], _read_with_own_cell),
    **dict.fromkeys(_CELL_WRAPPERS, _read_cell_wrapper),
    "RNN": _read_rnn,
    "ConvRNN2D": _read_rnn,
    "StackedRNNCells": _read_stack,
    "Bidirectional": _read_bidirectional,
    "TimeDistributed": _read_time_distributed,
}

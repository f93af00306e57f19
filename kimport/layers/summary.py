"""A model's layers as rows of plain data, and as a text table."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kimport.errors import format_shape, printable
from kimport.graph import Shape, Tensor
from kimport.layers.base import Layer, Path, join_path
from kimport.layers.lowering import LoweredCall
from kimport.layers.nests import leaves
from kimport.layers.network import Network, Ref
from kimport.layers.records import field_defaults
from kimport.layers.weights import WeightSpec

# The fields that tell most about a layer, in the order in which they are shown.
_TELLING = """
    units filters num_heads key_dim input_dim output_dim kernel_size pool_size size strides dilation_rate
    depth_multiplier groups padding cropping height width interpolation data_format activation negative_slope
    max_value use_bias rate scale offset mask_zero return_sequences go_backwards stateful merge_mode
    output_mode
""".split()  # noqa: SIM905
_WRAPPED = ("layer", "forward_layer", "cell")  # the fields that hold a layer with no row of its own


@dataclass(frozen=True)
class LayerInfo:
    name: str  # its path, inside nested models
    kind: str  # its Keras class
    depth: int
    output_shapes: list[Shape]  # of its first call; empty if it could not be worked out
    parameters: int  # with those of the layers inside it
    inputs: list[str]  # the layers that feed it
    source: str | None  # a Lambda's code
    settings: dict[str, Any] = field(default_factory=dict)  # the telling ones, by Keras's names
    frozen: bool = False  # it has weights, and it or a model around it is not trainable

    @property
    def settings_text(self) -> str:
        """As in `filters=8, kernel_size=3x3, activation=relu, frozen`."""
        parts = [f"{name}={_setting_text(value)}" for name, value in self.settings.items()]
        return ", ".join([*parts, "frozen"] if self.frozen else parts)


def _setting_text(value: object) -> str:
    if isinstance(value, tuple) and all(isinstance(size, int) for size in value):
        return "x".join(map(str, value))
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 32 else f"{text[:28]} ..."


def _settings(layer: Layer) -> dict[str, Any]:
    """The activation, and those that are not the default. A wrapper has those of the layer in it."""
    settings: dict[str, Any] = {}
    for name, inner in layer.sublayers():
        if name in _WRAPPED and not inner.is_model:
            settings |= {} if name == "cell" and layer.kind != "RNN" else {"layer": inner.kind}
            settings |= _settings(inner)
    defaults = field_defaults(type(layer))
    for name in _TELLING:
        if name not in defaults:
            continue
        value = getattr(layer, name)
        is_default = value == defaults[name] or (isinstance(value, tuple) and set(value) == {defaults[name]})
        if name in ("activation", "pool_size", "size") or not is_default:
            settings[name] = value.kind if isinstance(value, Layer) else value
    return settings


def layer_rows(
    network: Network, calls: Sequence[LoweredCall], weights: Mapping[Path, Mapping[str, WeightSpec]]
) -> list[LayerInfo]:
    shapes = {
        tuple(frame.name for frame in call.scope): [y.shape for y in leaves(call.outputs, Tensor)]
        for call in reversed(calls)
    }
    counts: Counter[Path] = Counter()
    for path, specs in weights.items():
        count = sum(math.prod(spec.keras_shape) for spec in specs.values())
        counts.update({path[:length]: count for length in range(1, len(path) + 1)})
    rows: list[LayerInfo] = []

    def add(holder: Layer, path: Path, depth: int, trainable: bool) -> None:
        trainable = trainable and holder.trainable
        if not isinstance(holder, Network):
            for _, inner in holder.sublayers():
                add(inner, (*path, inner.name), depth, trainable)
            return
        feeders: dict[str, list[str]] = defaultdict(list)
        for call in holder.calls:
            feeders[call.layer] += [
                join_path((*path, holder.calls[ref.call].layer))
                for ref in leaves([call.args, call.kwargs], Ref)
            ]
        for layer in holder.layers:
            own = (*path, layer.name)
            inputs = list(dict.fromkeys(feeders[layer.name]))
            wrapped = (inner.source_text() for _, inner in layer.sublayers() if not layer.is_model)
            source = layer.source_text() or next(filter(None, wrapped), None)
            row = LayerInfo(
                join_path(own),
                layer.kind,
                depth,
                shapes.get(own, []),
                counts[own],
                inputs,
                source,
                _settings(layer),
                frozen=counts[own] > 0 and not (trainable and layer.trainable),
            )
            rows.append(row)
            add(layer, own, depth + 1, trainable)

    add(network, (), 0, True)
    return rows


def layer_table(name: str, rows: Sequence[LayerInfo]) -> str:
    cells = [("Layer", "Class", "Output shape", "Parameters")]
    for row in rows:
        shapes = ", ".join(map(format_shape, row.output_shapes))
        cells.append(
            ("  " * row.depth + printable(row.name), printable(row.kind), shapes, f"{row.parameters:,}")
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    head, *body = ("  ".join([*map(str.ljust, line[:3], widths), line[3].rjust(widths[3])]) for line in cells)
    head += "  Settings"
    lines = [f"Model {name!r}", head, "-" * len(head)]
    for row, line in zip(rows, body, strict=True):
        lines += [
            f"{line}  {printable(row.settings_text)}".rstrip(),
            *("  " * (row.depth + 2) + printable(code) for code in (row.source or "").splitlines()),
        ]
    total = sum(row.parameters for row in rows if row.depth == 0)
    return "\n".join([*lines, "-" * len(head), f"Parameters: {total:,}"])

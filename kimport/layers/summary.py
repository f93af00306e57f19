"""A model's layers as rows of plain data, and as a text table."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kimport.errors import format_shape, printable
from kimport.graph import Shape, Tensor
from kimport.layers.base import Layer, Path, join_path
from kimport.layers.lowering import LoweredCall
from kimport.layers.model_graph import count_values
from kimport.layers.nests import leaves
from kimport.layers.network import Network, Ref
from kimport.layers.weights import WeightSpec


@dataclass(frozen=True)
class LayerInfo:
    name: str  # its path, inside nested models
    kind: str  # its Keras class
    depth: int
    output_shapes: list[Shape]  # of its first call; empty if it could not be worked out
    parameters: int  # with those of the layers inside it
    inputs: list[str]  # the layers that feed it
    source: str | None  # a Lambda's code


def layer_rows(
    network: Network, calls: Sequence[LoweredCall], weights: Mapping[Path, Mapping[str, WeightSpec]]
) -> list[LayerInfo]:
    shapes = {
        tuple(frame.name for frame in call.scope): [y.shape for y in leaves(call.outputs, Tensor)]
        for call in reversed(calls)
    }
    counts: Counter[Path] = Counter()
    for path, specs in weights.items():
        counts.update({path[:length]: count_values(specs) for length in range(1, len(path) + 1)})
    rows: list[LayerInfo] = []

    def add(holder: Layer, path: Path, depth: int) -> None:
        if not isinstance(holder, Network):
            for _, inner in holder.sublayers():
                add(inner, (*path, inner.name), depth)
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
            rows.append(
                LayerInfo(join_path(own), layer.kind, depth, shapes.get(own, []), counts[own], inputs, source)
            )
            add(layer, own, depth + 1)

    add(network, (), 0)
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
    lines = [f"Model {name!r}", head, "-" * len(head)]
    for row, line in zip(rows, body, strict=True):
        lines += [
            line,
            *("  " * (row.depth + 2) + printable(code) for code in (row.source or "").splitlines()),
        ]
    total = sum(row.parameters for row in rows if row.depth == 0)
    return "\n".join([*lines, "-" * len(head), f"Parameters: {total:,}"])

"""Whether the scale of an input's pixels is known: from an image mode, or from the model's own layers."""

from collections.abc import Sequence
from dataclasses import replace

from kimport.data.dataset import Array, Dataset
from kimport.data.options import Slot
from kimport.errors import InputError
from kimport.graph import Graph, Node, Params, Tensor, ops
from kimport.graph.ops.base import fold
from kimport.layers.pixel_scalings import SCALINGS

_PIXEL_SIZED = 32  # a mean or a divisor this large suits values up to 255, and none up to 1
_DEEPEST_CONSTANT = 8
_LEARNED = (ops.Conv, ops.ConvTranspose, ops.Linear, ops.MatMul, ops.Recurrent, ops.Scan, ops.Embedding)


def with_known_scale(datasets: Sequence[Dataset], slots: Sequence[Slot]) -> list[Dataset]:
    """The datasets, with a note on who scales them. Image files are refused unless that is known."""
    results = []
    for dataset, slot in zip(datasets, slots, strict=True):
        if slot.preprocess in SCALINGS and slot.preprocess != "none":
            note = f"preprocessing: {slot.preprocess} for {slot.name!r} ({SCALINGS[slot.preprocess].text})"
            dataset = replace(dataset, notes=(*dataset.notes, note))
        elif dataset.is_pictures and not slot.preprocess:
            if not slot.scales_pixels:
                choices = (
                    f"\n  --preprocess {name:<6} {it.text} ({it.used_by})" for name, it in SCALINGS.items()
                )
                raise InputError(
                    f"the model does not scale its input {slot.name!r}, and its file does not record how "
                    f"images were scaled in training. Say how:{''.join(choices)}"
                )
            dataset = replace(dataset, notes=(*dataset.notes, f"the model scales {slot.name!r} itself"))
        results.append(dataset)
    return results


def scales_pixels(graph: Graph, params: Params, x: Tensor) -> bool:
    """Whether an input takes bytes, or is brought down from 0 to 255 on every way to a learned layer."""
    if x.dtype == "uint8":
        return True
    consumers = graph.consumers()
    raw, seen = [x], {x}
    for tensor in raw:
        if tensor in graph.outputs:
            return False
        for node in consumers.get(tensor, ()):
            if isinstance(node.op, _LEARNED):
                return False
            if not isinstance(node.op, ops.Size) and not _shrinks(node, params):
                raw += [y for y in node.outputs if y not in seen]
                seen.update(node.outputs)
    return True


def _shrinks(node: Node, params: Params) -> bool:
    """Whether the operation takes off a mean, or divides by a range, that only raw pixels have."""
    function = node.op.function if isinstance(node.op, ops.Elementwise) else None
    if function not in ("add", "subtract", "multiply", "divide") and not isinstance(node.op, ops.BatchNorm):
        return False
    operands = node.operands if function in ("add", "multiply") else node.operands[1:2]
    values = [value for x in operands if (value := _constant(x, params, _DEEPEST_CONSTANT)) is not None]
    if not values or not values[0].size:
        return False
    typical = float(values[0].astype(float).mean())
    if function == "multiply":
        return 0 < abs(typical) <= 1 / _PIXEL_SIZED
    return (-typical if function == "add" else typical) >= _PIXEL_SIZED


def _constant(x: Tensor, params: Params, depth: int) -> Array | None:
    """The value of a tensor that a few operations make of constants and weights."""
    if isinstance(x.node.op, ops.Weight):
        return params[x.node.op.path][x.node.op.name]
    if x.value is not None or not depth or not x.node.operands:
        return x.value
    values = [_constant(operand, params, depth - 1) for operand in x.node.operands]
    return None if any(value is None for value in values) else fold(x.node.op, values, x.type)

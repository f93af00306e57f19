"""Keras's modes of scaling pixels: which inputs get one, and whether a model has its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kimport.data.dataset import Array, Dataset
from kimport.data.images import geometry
from kimport.data.options import Preprocess, Slot, shown
from kimport.errors import InputError, format_shape
from kimport.graph import Graph, Node, Params, Tensor, ops
from kimport.graph.ops.base import fold
from kimport.layers.pixel_scalings import SCALINGS

_PIXEL_SIZED = 32  # a mean or a divisor this large suits values up to 255, and none up to 1
_DEEPEST_CONSTANT = 8
_LEAST_SIDE = 16  # of an image that has no channel axis to tell it from features
_LEARNED = (ops.Conv, ops.ConvTranspose, ops.Linear, ops.MatMul, ops.Recurrent, ops.Scan, ops.Embedding)


def preprocessed(
    datasets: Sequence[Dataset], slots: Sequence[Slot], mode: Preprocess | None
) -> list[Dataset]:
    """The datasets, with the mode applied to those that hold images. Image files need one."""
    results = []
    for dataset, slot in zip(datasets, slots, strict=True):
        if mode is None and dataset.is_pictures and not slot.scales_pixels:
            choices = (
                f"\n  --preprocess {name:<6} {it.text} ({it.used_by})" for name, it in SCALINGS.items()
            )
            raise InputError(
                f"the model does not scale its input {slot.name!r}, and its file does not record how images "
                f"were scaled in training. Say how:{''.join(choices)}"
            )
        if mode not in (None, "none") and _holds_images(dataset, slot, is_alone=len(slots) == 1):
            dataset = _scaled(dataset, slot, mode or "none")
        elif mode is None and dataset.is_pictures:
            dataset = replace(dataset, notes=(*dataset.notes, f"the model scales {slot.name!r} itself"))
        results.append(dataset)
    if mode not in (None, "none") and results == list(datasets):
        raise InputError(
            f"--preprocess {mode} is for images, but the model takes {shown(slots)}. Leave it out."
        )
    return results


def _holds_images(dataset: Dataset, slot: Slot, is_alone: bool) -> bool:
    """Image files do, and arrays that have the axes of images or of a video."""
    picture = geometry(slot)
    if dataset.is_pictures or dataset.dtype.kind not in "iuf":
        return dataset.is_pictures
    if len(slot.shape) > 3:
        return picture is not None or slot.shape[-1] == 3
    return is_alone and picture is not None and _LEAST_SIDE <= (picture.height or 0) == picture.width


def _scaled(dataset: Dataset, slot: Slot, mode: Preprocess) -> Dataset:
    scaling, picture = SCALINGS[mode], geometry(slot)
    if len(scaling.mean) == 3 and ((picture and picture.channels != 3) or not slot.fits(dataset.shape)):
        raise InputError(
            f"--preprocess {mode} is for three colour channels, but {dataset.origin} is {dataset.shape} and "
            f"{slot.name!r} takes {format_shape(slot.shape)}"
        )
    axis, shape = (1, (-1, 1, 1)) if picture and picture.channels_first else (-1, (-1,))
    mean, divisor = (np.array(values, "float32").reshape(shape) for values in (scaling.mean, scaling.divisor))

    def blocks(size: int) -> Iterator[Array]:
        for block in dataset.blocks(size):
            yield ((np.flip(block, axis) if scaling.to_bgr else block).astype("float32") - mean) / divisor

    note = f"preprocessing: {mode} for {slot.name!r} ({scaling.text})"
    return replace(dataset, blocks=blocks, notes=(*dataset.notes, note))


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

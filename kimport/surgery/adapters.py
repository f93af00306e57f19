"""The layers that fit an image mode, a scaler or a Tokenizer to one input or output."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kimport.errors import InputError, KimportWarning, format_shape, printable
from kimport.execution.inputs import TokenRanges
from kimport.formats.companions import Companion, Unread
from kimport.formats.pickles.estimators import Transformer
from kimport.graph import FLOATS, Graph, Shape, Tensor
from kimport.layers.base import Layer
from kimport.layers.network import Input
from kimport.layers.pixel_scalings import SCALINGS, ScalePixels
from kimport.layers.tabular import MapColumns, ReadCells, ScaleColumns, ShapeColumns
from kimport.layers.tokenizing import Side, Tokenize


class Prepared(NamedTuple):
    input: Input  # which takes the raw values
    layers: Sequence[Layer]


class Misfit(InputError):
    """The step is not for this input or output. It may be for another."""


def takes_tokens(graph: Graph, x: Tensor) -> bool:
    return any(graph.inputs[position] == x for position, _, _ in TokenRanges(graph).checks)


def suits(companion: Companion | Unread, shape: Shape, is_embedded: bool) -> bool:
    """Whether it may be meant for an input of this shape, which `is_embedded` if it takes tokens."""
    if isinstance(companion, Tokenize):
        return is_embedded or shape[1:] == (companion.vocabulary_size,)
    # What an unread one gives is unknown. Raw values can pass unnoticed only if they fit the model.
    width = companion.columns if isinstance(companion, Unread) else companion.width
    return is_embedded == (companion.kind == "Tokenizer") and column_axes(shape, width) > 0


def tokenized(slot: Input, tokenizer: Tokenize, is_embedded: bool, padding: Side | None) -> Prepared:
    shape = slot.shape[1:]
    if not shape or set(shape[1:]) - {1}:
        raise Misfit(f"is {format_shape(slot.shape)}, and a Tokenizer gives (batch, length)")
    if tokenizer.matrix or (not is_embedded and shape[0] == tokenizer.vocabulary_size):
        if not tokenizer.matrix:
            raise InputError(
                f"the input {slot.name!r} has a column for each of the Tokenizer's words. Give the "
                "mode of texts_to_matrix: --assume text_matrix=binary, count, freq or tfidf."
            )
        if shape[0] != tokenizer.vocabulary_size:
            raise Misfit(f"has {shape[0]} columns, and the Tokenizer's matrix {tokenizer.vocabulary_size}")
    elif shape[0] is None:
        raise InputError(
            f"the input {slot.name!r} takes any number of words, and the padding changes the result. "
            "Give the maxlen of training, as in --input-shapes None,100 (input_shapes=[(None, 100)])."
        )
    elif padding is None:
        raise InputError(
            "neither the model nor its Tokenizer records on which side texts were padded. Say which, as "
            "pad_sequences had it in training: --padding (padding=) pre, which is its default, or post."
        )
    else:
        tokenizer = replace(tokenizer, length=shape[0], documents={}, padding=padding)
    raw = replace(slot, shape=slot.shape[:1], dtype="string", preprocess="Tokenizer", columns=())
    return Prepared(raw, [tokenizer, _as_input(slot, shape)])


def scaled_pixels(slot: Input, mode: str, is_channels_first: bool) -> Prepared:
    if slot.dtype not in FLOATS:
        raise Misfit(f"takes {slot.dtype}, which cannot hold scaled pixels")
    axis = -1
    if len(SCALINGS[mode].mean) > 1:
        axis = 1 if slot.shape[-1] != 3 or (is_channels_first and slot.shape[1] == 3) else -1
        if len(slot.shape) < 4 or slot.shape[axis] != 3:
            raise Misfit(f"is {format_shape(slot.shape)}, and this mode is for three colour channels")
    return Prepared(replace(slot, preprocess=mode), [ScalePixels(mode=mode, axis=axis)])


def column_axes(shape: Shape, width: int | None) -> int:
    """How many of the last axes hold a row of `width` values together; 0 if none do."""
    if len(shape) > 1 and (width is None or shape[-1] is None):
        return 1
    sizes = [size or 0 for size in shape]
    return next((count for count in range(1, len(shape)) if math.prod(sizes[-count:]) == width), 0)


def _is_for_any_width(transformer: Transformer) -> bool:
    """A scaler of one column also serves the windows that were cut from that series."""
    return transformer.width == 1 and all(
        isinstance(it, ScaleColumns | MapColumns) for it in transformer.layers
    )


def _as_input(slot: Input, shape: Shape) -> Layer:
    sizes = tuple(size or 0 for size in shape)
    return ShapeColumns(name=f"{slot.name}_prepared", shape=sizes, axes=1 if sizes else 0, dtype=slot.dtype)


def transformed(slot: Input, transformer: Transformer) -> Prepared:
    width, columns = transformer.width, transformer.columns
    axes = column_axes(slot.shape, width)
    if width is None or (not axes and _is_for_any_width(transformer)):
        if width:
            warnings.warn(
                printable(f"the {transformer.kind} has one column, and scales all of {slot.name!r} alike"),
                KimportWarning,
                stacklevel=2,
            )
        raw = replace(slot, dtype="float64", preprocess=transformer.kind)
        return Prepared(raw, [*transformer.layers, _as_input(slot, ())])
    if not axes:
        raise Misfit(f"is {format_shape(slot.shape)}, and the {transformer.kind} gives {width} columns")
    raw = replace(
        slot,
        shape=(*slot.shape[:-axes], len(columns)),
        dtype="string" if any(isinstance(it, ReadCells) for it in transformer.layers) else "float64",
        preprocess=transformer.kind,
        columns=columns,
    )
    row = slot.shape[-axes:] if axes > 1 else (width,)
    return Prepared(raw, [*transformer.layers, _as_input(slot, row)])


def restored(name: str, shape: Shape, transformer: Transformer) -> tuple[list[Layer], Shape]:
    """The layers, and the shape that they give."""
    count = len(transformer.columns) or None
    axes = column_axes(shape, count)
    last = ShapeColumns(name=f"{name}_restored", shape=(), axes=0)
    if count is None or transformer.width is None or (not axes and _is_for_any_width(transformer)):
        return [*transformer.layers, last], shape
    if not axes:
        raise Misfit(f"is {format_shape(shape)}, and the {transformer.kind} restores {count} columns")
    rows = [ShapeColumns(shape=(count,), axes=axes)] if axes > 1 else []
    if axes > 1 and transformer.width == count:
        last = replace(last, shape=tuple(size or 0 for size in shape[-axes:]), axes=1)
    return [*rows, *transformer.layers, last], (*shape[:-axes], *(last.shape or [transformer.width]))

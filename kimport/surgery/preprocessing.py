"""Put an image mode, a scaler or a Tokenizer before an input, and a scaler's inverse after an output."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, get_args

from msgspec.structs import replace

from kimport.errors import InputError, KimportWarning, format_shape, nearest, printable
from kimport.execution.inputs import TokenRanges, input_names
from kimport.formats.companions import Companion, read_companion, split_key
from kimport.formats.pickles.estimators import Transformer
from kimport.graph import FLOATS, Graph, Params, Shape, Tensor
from kimport.graph.passes.channels import channels_last_ends
from kimport.graph.passes.pixel_range import scales_pixels
from kimport.layers.base import Layer
from kimport.layers.nests import leaves, map_leaves, refill
from kimport.layers.network import Call, Input, Network, Ref
from kimport.layers.pixel_scalings import SCALINGS, ScalePixels
from kimport.layers.tabular import MapColumns, ReadCells, ScaleColumns, ShapeColumns
from kimport.layers.tokenizing import Side, Tokenize
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.surgery.extending import free_name

Step = str | os.PathLike[str]  # an image mode or a file
Steps = Step | Sequence[Step] | Mapping[str, Step | Sequence[Step]]

_CHANNELS = (1, 3, 4)


class _Prepared(NamedTuple):
    input: Input  # which takes the raw values
    layers: Sequence[Layer]


class _Misfit(InputError):
    """The step is not for this input or output. It may be for another."""


@dataclass(frozen=True)
class Processing:
    """The arguments of `load` that add layers."""

    preprocess: Steps | None = None
    postprocess: Steps | None = None
    padding: Any = None
    truncating: Any = None
    text_matrix: Any = None
    limits: Limits = DEFAULT_LIMITS

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From any keywords of `load`."""
        return cls(
            keywords.get("preprocess"),
            keywords.get("postprocess"),
            keywords.get("padding"),
            keywords.get("truncating"),
            (keywords.get("assume") or {}).get("text_matrix"),
            keywords.get("limits") or DEFAULT_LIMITS,
        )

    def __post_init__(self) -> None:
        for name, side in (("padding", self.padding), ("truncating", self.truncating)):
            if side not in (None, *get_args(Side)):
                raise InputError(f"{name} must be 'pre' or 'post', not {side!r}")

    @property
    def paths(self) -> list[Path]:
        steps = named_steps("preprocess", self.preprocess) + named_steps("postprocess", self.postprocess)
        return [split_key(step)[0] for _, step in steps if step not in SCALINGS]

    def applied(self, network: Network, graph: Graph) -> Network:
        """`graph` is the network's own, in Keras's layout."""
        network = self._after_outputs(network, graph)
        prepared = self._prepared(network, graph)
        is_padded = any(isinstance(it, Tokenize) and not it.matrix for each in prepared for it in each.layers)
        if (self.padding or self.truncating) and not is_padded:
            raise InputError(
                "padding and truncating are for a Tokenizer's sequences. Give it with preprocess."
            )
        for each in prepared:
            network = _with_input(network, each)
        return network

    def _prepared(self, network: Network, graph: Graph) -> list[_Prepared]:
        """The steps are given in the order in which they run, so the last is fitted to the model first."""
        names = input_names(network)
        prepared: dict[int, _Prepared] = {}
        for name, step in reversed(named_steps("preprocess", self.preprocess)):
            source = step if step in SCALINGS else read_companion(step, self.limits)
            options, misfits = {}, []
            for place in _places(name, names, "input") or _unnamed_places(source, graph):
                declared = network.input_layers[place]
                if declared.preprocess not in ("", "none") and source != "none":
                    raise InputError(
                        f"the input {names[place]!r} has {declared.preprocess} in the model already, so "
                        f"{step} would come on top of it. Leave it out."
                    )
                so_far = prepared.get(place, _Prepared(declared, []))
                try:
                    options[place] = self._before(so_far, source, graph, graph.inputs[place])
                except _Misfit as misfit:
                    misfits.append(f"{names[place]!r} {misfit}")
            if not options or (misfits and isinstance(source, str)):
                raise InputError(f"{step} does not fit: the input {'; '.join(misfits)}")
            if len(options) > 1 and not isinstance(source, str):
                raise _ambiguous("preprocess", step, [names[place] for place in options])
            prepared.update(options)
        return list(prepared.values())

    def _before(self, so_far: _Prepared, source: Companion | str, graph: Graph, x: Tensor) -> _Prepared:
        slot, later = so_far
        if source == "none":
            return _Prepared(replace(slot, preprocess=slot.preprocess or "none"), later)
        if slot.dtype == "string" or slot.ragged:
            raise _Misfit(f"takes {'ragged rows' if slot.ragged else 'text'}")
        if isinstance(source, str):
            first = _scaled_pixels(slot, source, x not in channels_last_ends(graph))
        elif isinstance(source, Tokenize):
            first = self._tokenized(slot, source, takes_tokens(graph, x))
        else:
            first = _transformed(slot, source)
        return _Prepared(first.input, [*first.layers, *later])

    def _tokenized(self, slot: Input, tokenizer: Tokenize, is_embedded: bool) -> _Prepared:
        shape = slot.shape[1:]
        if not shape or set(shape[1:]) - {1}:
            raise _Misfit(f"is {format_shape(slot.shape)}, and a Tokenizer gives (batch, length)")
        if self.text_matrix or (not is_embedded and shape[0] == tokenizer.vocabulary_size):
            if not self.text_matrix:
                raise InputError(
                    f"the input {slot.name!r} has a column for each of the Tokenizer's words. Give the "
                    "mode of texts_to_matrix: --assume text_matrix=binary, count, freq or tfidf."
                )
            if shape[0] != tokenizer.vocabulary_size:
                raise _Misfit(
                    f"has {shape[0]} columns, and the Tokenizer's matrix {tokenizer.vocabulary_size}"
                )
            tokenizer = replace(tokenizer, matrix=self.text_matrix)
        elif shape[0] is None:
            raise InputError(
                f"the input {slot.name!r} takes any number of words, and the padding changes the result. "
                "Give the maxlen of training, as in --input-shapes None,100 (input_shapes=[(None, 100)])."
            )
        elif self.padding is None:
            raise InputError(
                "neither the model nor its Tokenizer records on which side texts were padded. Say which, as "
                "pad_sequences had it in training: --padding (padding=) pre, which is its default, or post."
            )
        else:
            sides = {"padding": self.padding, "truncating": self.truncating}
            tokenizer = replace(tokenizer, length=shape[0], documents={}, **sides)
        raw = replace(slot, shape=slot.shape[:1], dtype="string", preprocess="Tokenizer", columns=())
        return _Prepared(raw, [tokenizer, _as_input(slot, shape)])

    def _after_outputs(self, network: Network, graph: Graph) -> Network:
        names, ends = graph.output_names, leaves(network.outputs, Ref)
        shapes = [y.shape for y in graph.outputs]
        known = {layer.name: layer for layer in network.layers}
        restored = [isinstance(known[network.calls[end.call].layer], ShapeColumns) for end in ends]
        for name, step in named_steps("postprocess", self.postprocess):
            source = read_companion(step, self.limits, inverse=True)
            if isinstance(source, Tokenize):
                raise InputError(f"{step} holds a Tokenizer, which is for preprocess")
            options, misfits = {}, []
            for place in _places(name, names, "output") or range(len(names)):
                if restored[place]:
                    raise InputError(
                        f"the output {names[place]!r} is restored in the model already. Leave out {step}."
                    )
                try:
                    options[place] = _restored(names[place], shapes[place], source)
                except _Misfit as misfit:
                    misfits.append(f"{names[place]!r} {misfit}")
            if not options:
                advice = f" If the target is one of the scaler's columns, name or number it: {step}:COLUMN"
                raise InputError(f"{step} does not fit: the output {'; '.join(misfits)}.{advice}")
            if len(options) > 1:
                raise _ambiguous("postprocess", step, [names[place] for place in options])
            ((place, (layers, shapes[place])),) = options.items()
            added, calls = _chain(network, layers, ends[place], len(network.calls))
            network = replace(network, layers=(*network.layers, *added), calls=(*network.calls, *calls))
            ends[place] = Ref(len(network.calls) - 1)
            network = replace(network, outputs=refill(network.outputs, Ref, ends))
        return network


def warn_of_double_scaling(before: Network, after: Network, graph: Graph, params: Params) -> None:
    """No refusal, since authors do train on pixels that are scaled twice. `graph` is that of `before`."""
    for old, new, x in zip(before.input_layers, after.input_layers, graph.inputs, strict=True):
        is_added = new.preprocess in SCALINGS.keys() - {"none", old.preprocess}
        if is_added and scales_pixels(graph, params, x):
            text = (
                f"the model scales the pixels of {new.name!r} itself, so with {new.preprocess} they are "
                "scaled twice. Leave it out, unless the model was trained that way."
            )
            warnings.warn(printable(text), KimportWarning, stacklevel=4)


def raw_inputs(network: Network) -> list[str]:
    """For people: what each input takes that does not take what Keras did."""
    pairs = zip(input_names(network), network.input_layers, strict=True)
    return [f"{name!r}: {layer.raw_values}" for name, layer in pairs if layer.raw_values]


def named_steps(argument: str, steps: Steps | None) -> list[tuple[str, str]]:
    """Each step with the name of its input or output, which may be empty."""
    named = steps.items() if isinstance(steps, Mapping) else [("", steps)] if steps else []
    pairs: list[tuple[str, Any]] = [
        (name, step) for name, it in named for step in (it if isinstance(it, list | tuple) else [it])
    ]
    for _, step in pairs:
        if not isinstance(step, str | os.PathLike):
            raise InputError(
                f"{argument} takes the path of a file, not a {type(step).__name__}. Pickle it first."
            )
    return [(name, os.fspath(step)) for name, step in pairs]


def _places(name: str, names: Sequence[str], what: str) -> list[int]:
    if name and name not in names:
        raise InputError(f"the model has no {what} {name!r}. {nearest(str(name), names)}")
    return [names.index(name)] if name else []


def _ambiguous(argument: str, step: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"{step} fits {' and '.join(map(repr, names))}. Say which it is for: --{argument} {names[0]}={step}, "
        f"or {argument}={{{names[0]!r}: ...}}."
    )


def takes_tokens(graph: Graph, x: Tensor) -> bool:
    return any(graph.inputs[position] == x for position, _, _ in TokenRanges(graph).checks)


def _unnamed_places(source: Companion | str, graph: Graph) -> list[int]:
    """The inputs that a step without a name may be meant for."""
    places = list(range(len(graph.inputs)))
    if not isinstance(source, str):
        alike = [i for i in places if takes_tokens(graph, graph.inputs[i]) == isinstance(source, Tokenize)]
        return alike or places
    if source == "none":
        return places
    shapes = [x.shape[1:] for x in graph.inputs]
    with_channels = [
        i for i in places if len(shapes[i]) > 2 and {shapes[i][0], shapes[i][-1]} & set(_CHANNELS)
    ]
    if with_channels or all(map(_may_be_grey, shapes)):
        return with_channels or places
    found = ", ".join(format_shape(x.shape) for x in graph.inputs)
    raise InputError(f"{source} is for images, but the model takes {found}. Leave it out, or name the input.")


def _may_be_grey(shape: Shape) -> bool:
    """Rows and columns, or a square that was flattened."""
    pixels = (shape[0] or 0) if len(shape) == 1 else 0
    return len(shape) == 2 or (pixels > 16 and math.isqrt(pixels) ** 2 == pixels)


def _scaled_pixels(slot: Input, mode: str, is_channels_first: bool) -> _Prepared:
    if slot.dtype not in FLOATS:
        raise _Misfit(f"takes {slot.dtype}, which cannot hold scaled pixels")
    axis = -1
    if len(SCALINGS[mode].mean) > 1:
        axis = 1 if slot.shape[-1] != 3 or (is_channels_first and slot.shape[1] == 3) else -1
        if len(slot.shape) < 4 or slot.shape[axis] != 3:
            raise _Misfit(f"is {format_shape(slot.shape)}, and this mode is for three colour channels")
    return _Prepared(replace(slot, preprocess=mode), [ScalePixels(mode=mode, axis=axis)])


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


def _transformed(slot: Input, transformer: Transformer) -> _Prepared:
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
        return _Prepared(raw, [*transformer.layers, _as_input(slot, ())])
    if not axes:
        raise _Misfit(f"is {format_shape(slot.shape)}, and the {transformer.kind} gives {width} columns")
    raw = replace(
        slot,
        shape=(*slot.shape[:-axes], len(columns)),
        dtype="string" if any(isinstance(it, ReadCells) for it in transformer.layers) else "float64",
        preprocess=transformer.kind,
        columns=columns,
    )
    row = slot.shape[-axes:] if axes > 1 else (width,)
    return _Prepared(raw, [*transformer.layers, _as_input(slot, row)])


def _restored(name: str, shape: Shape, transformer: Transformer) -> tuple[list[Layer], Shape]:
    """The layers, and the shape that they give."""
    count = len(transformer.columns) or None
    axes = column_axes(shape, count)
    last = ShapeColumns(name=f"{name}_restored", shape=(), axes=0)
    if count is None or transformer.width is None or (not axes and _is_for_any_width(transformer)):
        return [*transformer.layers, last], shape
    if not axes:
        raise _Misfit(f"is {format_shape(shape)}, and the {transformer.kind} restores {count} columns")
    rows = [ShapeColumns(shape=(count,), axes=axes)] if axes > 1 else []
    if axes > 1 and transformer.width == count:
        last = replace(last, shape=tuple(size or 0 for size in shape[-axes:]), axes=1)
    return [*rows, *transformer.layers, last], (*shape[:-axes], *(last.shape or [transformer.width]))


def _chain(network: Network, layers: Sequence[Layer], x: Ref, first: int) -> tuple[list[Layer], list[Call]]:
    """The layers under names of their own, and their calls from number `first` on."""
    taken, named, calls = {layer.name for layer in network.layers}, [], []
    for number, layer in enumerate(layers, first):
        named.append(replace(layer, name=free_name(layer, taken)))
        taken.add(named[-1].name)
        calls.append(Call(named[-1].name, (x,)))
        x = Ref(number)
    return named, calls


def _with_input(network: Network, prepared: _Prepared) -> Network:
    name = prepared.input.name
    at = next(index for index, call in enumerate(network.calls) if call.layer == name)
    added, inserted = _chain(network, prepared.layers, Ref(at), at + 1)

    def moved(nest: Any, start: int) -> Any:
        return map_leaves(
            nest, Ref, lambda ref: Ref(ref.call + len(added), ref.output) if ref.call >= start else ref
        )

    later = [
        Call(call.layer, moved(call.args, at), moved(call.kwargs, at)) for call in network.calls[at + 1 :]
    ]
    layers = [
        new for old in network.layers for new in ([prepared.input, *added] if old.name == name else [old])
    ]
    return replace(
        network,
        layers=tuple(layers),
        calls=(*network.calls[: at + 1], *inserted, *later),
        inputs=moved(network.inputs, at + 1),
        outputs=moved(network.outputs, at),
    )

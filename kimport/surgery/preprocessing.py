"""Put an image mode, a scaler or a Tokenizer before an input, and a scaler's inverse after an output."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from msgspec.structs import replace

from kimport.errors import InputError, KimportWarning, format_shape, nearest, printable
from kimport.execution.inputs import input_names
from kimport.formats.companions import Companion, read_companion, split_key
from kimport.graph import Graph, Params, Tensor
from kimport.graph.passes.channels import channels_last_ends
from kimport.graph.passes.pixel_range import scales_pixels
from kimport.layers.base import Layer
from kimport.layers.nests import leaves, map_leaves, refill
from kimport.layers.network import Call, Network, Ref
from kimport.layers.pixel_scalings import SCALINGS, flattened_side
from kimport.layers.tabular import ShapeColumns
from kimport.layers.tokenizing import Side, Tokenize
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.surgery.adapters import (
    Misfit,
    Prepared,
    restored,
    scaled_pixels,
    takes_tokens,
    tokenized,
    transformed,
)
from kimport.surgery.extending import free_name

Step = str | os.PathLike[str]  # an image mode or a file
Steps = Step | Sequence[Step] | Mapping[str, Step | Sequence[Step]]

_CHANNELS = (1, 3, 4)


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

    def _prepared(self, network: Network, graph: Graph) -> list[Prepared]:
        """The steps are given in the order in which they run, so the last is fitted to the model first."""
        names = input_names(network)
        prepared: dict[int, Prepared] = {}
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
                so_far = prepared.get(place, Prepared(declared, []))
                try:
                    options[place] = self._before(so_far, source, graph, graph.inputs[place])
                except Misfit as misfit:
                    misfits.append(f"{names[place]!r} {misfit}")
            if not options or (misfits and isinstance(source, str)):
                raise InputError(f"{step} does not fit: the input {'; '.join(misfits)}")
            if len(options) > 1 and not isinstance(source, str):
                raise _ambiguous("preprocess", step, [names[place] for place in options])
            prepared.update(options)
        return list(prepared.values())

    def _before(self, so_far: Prepared, source: Companion | str, graph: Graph, x: Tensor) -> Prepared:
        slot, later = so_far
        if source == "none":
            return Prepared(replace(slot, preprocess=slot.preprocess or "none"), later)
        if slot.dtype == "string" or slot.ragged:
            raise Misfit(f"takes {'ragged rows' if slot.ragged else 'text'}")
        if isinstance(source, str):
            first = scaled_pixels(slot, source, x not in channels_last_ends(graph))
        elif isinstance(source, Tokenize):
            tokenizer = replace(source, matrix=self.text_matrix or None, truncating=self.truncating)
            first = tokenized(slot, tokenizer, takes_tokens(graph, x), self.padding)
        else:
            first = transformed(slot, source)
        return Prepared(first.input, [*first.layers, *later])

    def _after_outputs(self, network: Network, graph: Graph) -> Network:
        names, ends = graph.output_names, leaves(network.outputs, Ref)
        shapes = [y.shape for y in graph.outputs]
        known = {layer.name: layer for layer in network.layers}
        is_restored = [isinstance(known[network.calls[end.call].layer], ShapeColumns) for end in ends]
        for name, step in named_steps("postprocess", self.postprocess):
            source = read_companion(step, self.limits, inverse=True)
            if isinstance(source, Tokenize):
                raise InputError(f"{step} holds a Tokenizer, which is for preprocess")
            options, misfits = {}, []
            for place in _places(name, names, "output") or range(len(names)):
                if is_restored[place]:
                    raise InputError(
                        f"the output {names[place]!r} is restored in the model already. Leave out {step}."
                    )
                try:
                    options[place] = restored(names[place], shapes[place], source)
                except Misfit as misfit:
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
    may_be_grey = all(len(shape) == 2 or flattened_side(shape) for shape in shapes)
    if with_channels or may_be_grey:
        return with_channels or places
    found = ", ".join(format_shape(x.shape) for x in graph.inputs)
    raise InputError(f"{source} is for images, but the model takes {found}. Leave it out, or name the input.")


def _chain(network: Network, layers: Sequence[Layer], x: Ref, first: int) -> tuple[list[Layer], list[Call]]:
    """The layers under names of their own, and their calls from number `first` on."""
    taken, named, calls = {layer.name for layer in network.layers}, [], []
    for number, layer in enumerate(layers, first):
        named.append(replace(layer, name=free_name(layer, taken)))
        taken.add(named[-1].name)
        calls.append(Call(named[-1].name, (x,)))
        x = Ref(number)
    return named, calls


def _with_input(network: Network, prepared: Prepared) -> Network:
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

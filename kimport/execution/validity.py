"""Make validity of the caller's `mask=`, and hand it from one part of a cut model to the next.

A mask is Keras's: its layers make it and treat it as their era did. Validity is the caller's word on which
positions are padding, and holds for every operation. Only at a cut that a mask crossed does `mask=` give one.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from kimport.errors import InputError, KimportWarning, format_shape, nearest
from kimport.execution.executor import Executor
from kimport.execution.inputs import arrange, conform, fitted_shape
from kimport.execution.runnable import Runnable
from kimport.graph import Array, Graph, Tensor, ops
from kimport.graph.passes.validity import with_validity
from kimport.layers.base import walk
from kimport.layers.lowering import Lowering
from kimport.layers.model_graph import Lowered, add_input, lower_on
from kimport.layers.nests import leaves
from kimport.layers.parts import MaskedInput, Part
from kimport.layers.wrappers import TimeDistributed

Extras = Callable[[Lowered], Sequence[Tensor]]

_KEPT_VARIANTS = 8  # each holds a re-laid copy of the weights


class Marked(NamedTuple):
    """An input or an output in Keras's layout, with its mask and its validity."""

    values: Any
    keras_mask: Any = None  # over the leading axes; layers treat it as the Keras that wrote the file did
    valid: Any = None  # from the caller; of the values' rank, with size 1 where it does not vary


class Signature(NamedTuple):
    """Which inputs have a mask, and along which axes each has validity."""

    keras_masks: tuple[int, ...]
    valid_axes: tuple[tuple[int, tuple[int, ...]], ...]


class Variant:
    """The model's graph for one signature. `extras` chooses more tensors to return after the outputs."""

    def __init__(self, model: Runnable, signature: Signature, extras: Extras | None = None) -> None:
        self._model = model
        builder = Lowering(model.settings.dtype, model.settings.limits)
        layers, shapes = model.network.input_layers, [x.shape for x in model.lowered.graph.inputs]
        inputs = [add_input(builder, *pair) for pair in zip(layers, shapes, strict=True)]
        arguments = list(inputs)
        for position in signature.keras_masks:
            layer, x = layers[position], inputs[position]
            assert isinstance(layer, MaskedInput)
            arguments.append(builder.input(f"{layer.name}_mask", x.shape[: layer.mask_rank], "bool"))
            inputs[position] = x.with_mask(arguments[-1])
        self.lowered = lower_on(builder, model.network, inputs, arguments)
        outputs = [*leaves(self.lowered.outputs, Tensor), *(extras(self.lowered) if extras else ())]
        masks = {index: y.mask for index, y in enumerate(outputs) if y.mask is not None}
        names = self.lowered.graph.output_names
        self.graph = builder.finish(
            arguments,
            [y.with_mask(None) for y in (*outputs, *masks.values())],
            [] if extras else [*names, *(f"{names[index]}_mask" for index in masks)],
        )
        self._count, self._keras_masked, self._with_validity = len(outputs), list(masks), list[int]()
        self.is_exact = True  # whether an example padded at its end gives what it gives alone
        if signature.valid_axes:
            self.graph, self._with_validity, self.is_exact = with_validity(
                self.graph, dict(signature.valid_axes), model.settings.dtype
            )

    @cached_property
    def executor(self) -> Executor:
        return self._model.executor_for(self.graph)

    def outputs(self, results: Sequence[Any]) -> list[Marked]:
        rest = iter(results[self._count :])
        keras_masks, valid = (
            dict(zip(found, rest, strict=False)) for found in (self._keras_masked, self._with_validity)
        )
        return [
            Marked(results[index], keras_masks.get(index), valid.get(index)) for index in range(self._count)
        ]


def signature_of(inputs: Sequence[Marked]) -> Signature:
    def axes(x: Marked) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(x.valid.shape) if size > 1 or axis == 0)

    return Signature(
        tuple(position for position, x in enumerate(inputs) if x.keras_mask is not None),
        tuple((position, axes(x)) for position, x in enumerate(inputs) if x.valid is not None),
    )


def arguments_of(inputs: Sequence[Marked]) -> list[Any]:
    """The inputs of the variant for their signature."""
    return [array for field in zip(*inputs, strict=True) for array in field if array is not None]


class Prediction(np.ndarray[Any, Any]):
    """An output of a cut model. It brings its mask and validity to the part that goes on from it."""

    keras_mask: Array | None = None
    valid: Array | None = None


class Validity:
    """A model's variants, and the masks and validity that its inputs bring."""

    def __init__(self, model: Runnable) -> None:
        self._model = model
        self._is_part = isinstance(model.network, Part)
        self.variant = lru_cache(_KEPT_VARIANTS)(partial(Variant, model))

    def warn_of_lost_masks(self, advice: str = "Only predict, evaluate and fit can take it.") -> None:
        for layer in self._model.network.input_layers:
            if isinstance(layer, MaskedInput):
                _warn_of_lost_mask(layer.name, advice)

    def is_needed(self, x: Any, mask: Any) -> bool:
        """Whether a prediction has a mask or validity to take in or to hand on."""
        return mask is not None or (self._is_part and (self._has_cut_masks or bool(leaves(x, Prediction))))

    @cached_property
    def _has_cut_masks(self) -> bool:
        takes = any(isinstance(layer, MaskedInput) for layer in self._model.network.input_layers)
        return takes or any(y.mask is not None for y in leaves(self._model.lowered.outputs, Tensor))

    def exposed_graph(self) -> Graph:
        """The graph with the masks that a cut has crossed as further inputs and outputs."""
        layers = self._model.network.input_layers
        positions = tuple(index for index, layer in enumerate(layers) if isinstance(layer, MaskedInput))
        graph: Graph = self.variant(Signature(positions, ())).graph
        return self._model.ends.for_caller(graph) if self._model.ends.moved else graph

    def inputs(self, x: Any, mask: Any) -> list[Marked]:
        model = self._model
        given = zip(arrange(model.network, x), self.one_for_each(mask), strict=True)
        marked = [self._marked(position, *pair) for position, pair in enumerate(given)]
        arrays = model.prepare([item.values for item in marked] if len(marked) > 1 else marked[0].values)
        pairs = zip(marked, model.ends.inputs_for_keras(arrays), strict=True)
        return [item._replace(values=array) for item, array in pairs]

    def predictions(self, outputs: Sequence[Marked]) -> list[Array]:
        arrays = self._model.ends.outputs_for_caller([y.values for y in outputs])
        for index, y in enumerate(outputs):
            has_positions = y.valid is not None and max(y.valid.shape[1:], default=1) > 1
            if self._is_part and (y.keras_mask is not None or has_positions):
                arrays[index] = carrier = arrays[index].view(Prediction)
                carrier.keras_mask, carrier.valid = y.keras_mask, y.valid
        return arrays

    def one_for_each(self, mask: Any) -> list[Any]:
        names = self._model.input_names
        if isinstance(mask, Mapping):
            if unknown := [key for key in mask if key not in names]:
                raise InputError(f"the model has no input {unknown[0]!r}. {nearest(str(unknown[0]), names)}")
            return [mask.get(name) for name in names]
        is_list = isinstance(mask, list | tuple)
        if len(names) == 1:
            is_wrapped = is_list and len(mask) == 1 and (mask[0] is None or getattr(mask[0], "ndim", 0) > 1)
            return [mask[0] if is_wrapped else mask]
        if mask is not None and not (is_list and len(mask) == len(names)):
            raise InputError(
                f"the model takes {len(names)} inputs, but got masks for {len(mask) if is_list else 1}. "
                "Pass a list, with None for an input that has no mask."
            )
        return list(mask or [None] * len(names))

    def _marked(self, position: int, value: Any, mask: Any) -> Marked:
        """The values are still in the caller's layout."""
        model = self._model
        layer, name = model.network.input_layers[position], model.input_names[position]
        slot, keras_slot = model.graph.inputs[position], model.lowered.graph.inputs[position]
        brought = (
            Marked(value, value.keras_mask, value.valid) if isinstance(value, Prediction) else Marked(value)
        )
        if not isinstance(layer, MaskedInput):
            brought = brought._replace(keras_mask=None)
        elif mask is None and brought.keras_mask is None:
            _warn_of_lost_mask(name, "Pass mask=, or the very array that the part before it predicted.")
        if mask is None:
            return brought
        layout = model.settings.layout
        array = np.asarray(value) if isinstance(value, np.ndarray) else conform(value, slot, name, layout)
        array = array.reshape(fitted_shape(array.shape, slot.shape, name, layout))
        valid = self._fitted(as_mask(mask, f"the mask of input {name!r}"), array.shape, keras_slot, name)
        in_keras_layout = self._model.ends.to_keras(valid, keras_slot)
        if isinstance(layer, MaskedInput) and _stays_within(in_keras_layout, layer.mask_rank):
            return Marked(
                array, in_keras_layout.reshape(in_keras_layout.shape[: layer.mask_rank]), brought.valid
            )
        blank = np.zeros((), array.dtype) if slot.dtype != "string" else np.array("")
        return Marked(np.where(valid, array, blank), brought.keras_mask, in_keras_layout)

    def _fitted(self, mask: Array, shape: tuple[int, ...], slot: Tensor, name: str) -> Array:
        """The caller's mask as validity, which has the input's rank."""
        rank, channel = len(shape), self._model.ends.channel_axis(slot)
        choices = [[0, 1]] if rank == 2 else []
        for skipped in [channel, *self._other_channels(rank)] if rank > 2 else []:
            positions = [axis for axis in range(rank) if axis != skipped]
            choices += [positions, positions[:2]] if self._has_time else [positions]
        for axes in choices:
            full = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
            if mask.shape in (tuple(shape[axis] for axis in axes), full):
                return mask.reshape(full)
        wanted = format_shape([shape[axis] for axis in choices[0]]) if choices else "None"
        raise InputError(
            f"input {name!r} has shape {shape} and needs a mask of {wanted}, but got {mask.shape}"
        )

    @cached_property
    def _has_time(self) -> bool:
        lowered = self._model.lowered
        return any(isinstance(call.layer, TimeDistributed) for call in lowered.calls) or any(
            isinstance(node.op, ops.Recurrent | ops.Scan) for node in lowered.graph.nodes
        )

    def _other_channels(self, rank: int) -> list[int]:
        """Channels-first layers may put the channels where the graph does not show them: after time, too."""
        formats = (getattr(layer, "data_format", "") for _, layer in walk(self._model.network))
        return [axis for axis in (1, 2) if axis < rank - 1] if "channels_first" in formats else []


def _warn_of_lost_mask(name: str, advice: str) -> None:
    message = f"input {name!r} had a mask in the model that this one was cut from, and now has none. {advice}"
    warnings.warn(message, KimportWarning, stacklevel=5)


def _stays_within(mask: Array, rank: int) -> bool:
    return all(size == 1 for size in mask.shape[rank:])


def as_mask(mask: Any, what: str) -> Array:
    try:
        array = np.asarray(mask)
        if array.dtype.kind in "OSUT":
            raise ValueError(f"it holds {array.dtype}")
    except ValueError as error:
        raise InputError(f"{what} must be an array of numbers or booleans: {error}") from None
    return array.astype(bool)

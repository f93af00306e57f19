"""A model's graph with Keras's masks and the caller's validity as further inputs and outputs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from kimport.execution.executor import Executor
from kimport.execution.runnable import Runnable
from kimport.graph import Tensor
from kimport.graph.passes.validity import with_validity
from kimport.layers.lowering import Lowering
from kimport.layers.model_graph import Lowered, add_input, lower_on
from kimport.layers.nests import leaves
from kimport.layers.parts import MaskedInput

Extras = Callable[[Lowered], Sequence[Tensor]]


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

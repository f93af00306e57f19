"""What a model takes and gives, as the readers need to know it; and made-up inputs that fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kimport.data.dataset import Array, Dataset
from kimport.data.inputs import open_given
from kimport.data.options import ReadOptions, Slot
from kimport.errors import InputError
from kimport.execution.inputs import TokenRanges
from kimport.graph import TensorType, ops, passes
from kimport.graph.passes.channels import channels_last_ends
from kimport.graph.passes.pixel_range import scales_pixels
from kimport.layers.nests import leaves
from kimport.layers.pixel_scalings import SCALINGS
from kimport.model import Model

_OPEN_SIZES = (32, 64, 128, 224, 256, 512)  # tried in turn for a size that the model leaves open
_WORDS = ("the", "a", "of", "and", "model", "text")


def input_slots(model: Model) -> list[Slot]:
    last = channels_last_ends(model.lowered.graph) if model.settings.layout == "keras" else set()
    return [
        Slot(
            name,
            (None, *x.shape[1:]),
            x.dtype,
            channels_first=x not in last,
            scales_pixels=scales_pixels(model.graph, model.held_params, x),
            preprocess=layer.preprocess,
            columns=layer.columns,
        )
        for name, x, layer in zip(
            model.input_names, model.graph.inputs, model.network.input_layers, strict=True
        )
    ]


def output_slots(model: Model) -> list[Slot]:
    return [
        Slot(name, y.shape, y.dtype, preprocess="none")
        for name, y in zip(model.output_names, model.graph.outputs, strict=True)
    ]


def open_inputs(model: Model, given: object, options: ReadOptions) -> list[Dataset]:
    """A dataset with rows for each of the model's inputs, from files or arrays."""
    datasets = open_given(given, input_slots(model), options)
    if empty := [dataset for dataset in datasets if not dataset.rows]:
        raise InputError(f"{empty[0].origin} has no rows")
    return datasets


def as_argument(arrays: Sequence[Array]) -> Array | list[Array]:
    """One array for each input, as `predict` takes them."""
    return list(arrays) if len(arrays) > 1 else arrays[0]


def as_list(outputs: object) -> list[Array]:
    """What `predict` returned, in the order of the model's outputs."""
    return leaves(outputs, np.ndarray)


def with_settings(model: Model, **changes: Any) -> Model:
    """A copy with the same weights, in the state that loading gives."""
    lowered = None if "dtype" in changes else model.lowered
    return Model(
        model.network, model.held_params, replace(model.settings, **changes), model.source, None, lowered
    )


def in_keras_layout(model: Model, inputs: Sequence[Array]) -> list[Array]:
    """The model's inputs, checked, with their axes as Keras had them."""
    return model.ends.inputs_for_keras(model.prepare(as_argument(inputs)))


def seeded_inputs(model: Model, rows: int, *, varied: bool = False) -> list[Array]:
    """Random inputs, with tokens in range and open sizes large enough for the model's windows.

    Floats lie between 0 and 1, which suits any model. To a trained one such rows all look alike, so `varied`
    makes some of them signed and some sparse.
    """
    # Floats may be token numbers that reach an embedding by a longer way.
    varied = varied and not any(isinstance(node.op, ops.Embedding) for node in model.graph.walk())
    failure = None
    for size in _OPEN_SIZES:
        shapes = [(x.shape[0] or rows, *(n or size for n in x.shape[1:])) for x in model.graph.inputs]
        inputs = _draw(model, shapes, varied)
        states = [TensorType((shapes[0][0], *x.shape[1:]), x.dtype) for x, _ in model.graph.states]
        try:
            passes.specialize(model.graph, [*map(TensorType.of, inputs), *states])
        except InputError as error:
            failure = error
        else:
            return inputs
    raise InputError(f"kimport found no size of input that fits; give an input of your own. {failure}")


def _draw(model: Model, shapes: list[tuple[int, ...]], varied: bool) -> list[Array]:
    generator = np.random.default_rng(0)
    counts = sorted(TokenRanges(model.graph).checks, key=lambda check: -check[1])
    tokens = {position: count for position, count, _ in counts}  # the smallest vocabulary stays
    arrays = []
    for position, (shape, dtype) in enumerate(zip(shapes, model.input_dtypes, strict=True)):
        if dtype == "string":
            arrays.append(generator.choice(_WORDS, shape))
        elif position in tokens or "float" not in dtype:
            high = tokens.get(position, 256 if dtype == "uint8" else 2)
            arrays.append(generator.integers(high, size=shape).astype(dtype))
        else:
            values = generator.uniform(size=shape)
            if varied:
                values[1::3] = generator.normal(size=values[1::3].shape)
                values[2::3] *= generator.uniform(size=values[2::3].shape) < 0.2
            if model.network.input_layers[position].preprocess in SCALINGS.keys() - {"none"}:
                values *= 255
            arrays.append(values.astype(dtype))
    return arrays

"""Turn what a caller passes into the arrays that a graph takes, or say why it does not fit."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from kimport.errors import InputError, format_shape, nearest, plain_cause
from kimport.graph import Array, Graph, Node, Shape, Tensor, describe_scope, fits, ops
from kimport.layers.nests import leaves
from kimport.layers.network import Input, Network, Ref
from kimport.layers.reshaping import Flatten


def input_names(network: Network) -> list[str]:
    """The keys of dict inputs, else the names of the input layers."""
    names = [layer.name for layer in network.input_layers]
    is_keyed = isinstance(network.inputs, dict) and len(network.inputs) == len(names)
    return sorted(network.inputs) if is_keyed else names


def arrange(network: Network, given: Any) -> list[Any]:
    """One value for each input, in the model's order, from an array, a list or a dict."""
    if isinstance(network.inputs, Ref) and isinstance(given, np.ndarray):
        name = network.calls[network.inputs.call].layer  # the usual call, which all the names would slow down
        return [_as_raw(given, next(layer for layer in network.layers if layer.name == name))]
    return list(map(_as_raw, _in_order(network, given), network.input_layers))


def _as_raw(value: Any, layer: Any) -> Any:
    """A table for a scaler: a data frame goes by its headings, and an array may be shaped as for Keras."""
    if not layer.columns:
        return value
    if hasattr(value, "columns") and all(column.name for column in layer.columns):
        value = _by_heading(value, layer)
    if layer.dtype == "string":
        value = np.asarray(np.frompyfunc(_cell, 1, 1)(np.asarray(value, object)))
    shape, wanted = list(getattr(value, "shape", ())), list(layer.shape[1:])
    is_flat = len(shape) > 1 and (len(shape) == 2 or len(wanted) == 1)
    if is_flat and set(wanted[:-1]) <= {1} and math.prod(shape[1:]) == wanted[-1] and shape[1:] != wanted:
        value = (value if hasattr(value, "reshape") else np.asarray(value)).reshape(shape[0], *wanted)
    return value


def _by_heading(frame: Any, layer: Input) -> Array:
    headings = list(frame.columns)
    if not any(isinstance(heading, str) for heading in headings):
        return np.asarray(frame)
    if missing := [column.name for column in layer.columns if column.is_used and column.name not in headings]:
        raise InputError(
            f"input {layer.name!r} lacks the column {missing[0]!r}. {nearest(missing[0], map(str, headings))}"
        )
    table = np.zeros((len(frame), len(layer.columns)), object)
    for index, column in enumerate(layer.columns):
        if column.is_used:
            table[:, index] = np.asarray(frame[column.name], object)
    return table


def _cell(value: Any) -> Any:
    return value if isinstance(value, bytes) else str(value)


def _in_order(network: Network, given: Any) -> list[Any]:
    names = input_names(network)
    if len(names) > 1 and (flat := _along(network.inputs, given)) is not None:
        return flat
    if isinstance(given, Mapping):
        layer_names = [layer.name for layer in network.input_layers]
        keys = layer_names if set(given) == set(layer_names) != set(names) else names
        if missing := [key for key in keys if key not in given]:
            raise InputError(
                f"the input {missing[0]!r} is missing; the model takes {names}. "
                f"{nearest(missing[0], map(str, given))}"
            )
        return [given[key] for key in keys]
    is_list = isinstance(given, list | tuple)
    if len(names) == 1:
        is_wrapped = (
            is_list
            and len(given) == 1
            and getattr(given[0], "ndim", -1) == len(network.input_layers[0].shape)
        )
        return [given[0] if is_wrapped else given]
    if not is_list or len(given) != len(leaves(network.inputs, Ref)):
        raise InputError(
            f"the model takes {len(names)} inputs {names}, but got {len(given) if is_list else 1}"
        )
    return list(given)


def _along(slots: Any, given: Any) -> list[Any] | None:
    """The values in the order of `leaves`, if they are nested as the model's inputs are."""
    if isinstance(slots, Ref):
        return [given]
    if isinstance(slots, dict) and isinstance(given, Mapping) and given.keys() == slots.keys():
        parts = [_along(slots[key], given[key]) for key in sorted(slots)]
    elif isinstance(slots, list) and isinstance(given, list | tuple) and len(given) == len(slots):
        parts = list(map(_along, slots, given))
    else:
        return None
    return None if any(part is None for part in parts) else [x for part in parts for x in part or ()]


def flatten_early(network: Network, values: list[Any], layout: str) -> list[Any]:
    """An input of flat rows that only Flatten reads takes any shape with as many values, as in Keras."""
    if layout != "keras" or all(getattr(value, "ndim", 0) == 2 for value in values):
        return values  # with another layout, flat rows do not tell where Keras had the channels
    slots = zip(values, leaves(network.inputs, Ref), network.input_layers, strict=True)
    return [_flat_rows(network, value, ref, layer.shape) for value, ref, layer in slots]


def _flat_rows(network: Network, value: Any, ref: Ref, wanted: Shape) -> Any:
    shape = list(getattr(value, "shape", ()))
    if len(wanted) != 2 or len(shape) < 3 or math.prod(shape[1:]) != wanted[1]:
        return value
    orders = _flattening_orders(network, ref)
    if len(orders) != 1 or None in orders:
        return value
    array = value if hasattr(value, "__array_namespace__") else np.asarray(value)  # JAX's may be traced
    if orders == {"channels_first"}:
        array = array.transpose(0, *range(2, len(shape)), 1)
    return array.reshape(shape[0], math.prod(shape[1:]))


def _flattening_orders(network: Network, ref: Ref) -> set[str | None]:
    """The data format of each Flatten that reads this tensor, and None for any other use of it."""
    layers = {layer.name: layer for layer in network.layers}
    readers = [layers[call.layer] for call in network.calls if ref in leaves([call.args, call.kwargs], Ref)]
    orders: set[str | None] = {x.data_format if isinstance(x, Flatten) else None for x in readers}
    return orders | {None} if ref in leaves(network.outputs, Ref) else orders


def conform(value: Any, slot: Tensor, name: str, layout: str) -> Array:
    """The value as an array of the slot's dtype, whose shape fits it."""
    try:
        array = np.asarray(value)
        if slot.dtype == "string":
            array = _strings(array)
        elif array.dtype.kind in "SUTc":
            raise ValueError(f"it holds {'complex numbers' if array.dtype.kind == 'c' else 'text'}")
        else:
            array = _numbers(array, slot.dtype)
    except (TypeError, ValueError, RuntimeError) as error:  # the last from a tensor that needs gradients
        raise InputError(f"input {name!r} must be an array of {slot.dtype}: {plain_cause(error)}") from None
    shape = fitted_shape(array.shape, slot.shape, name, layout)
    return array if shape == array.shape else array.reshape(shape)


def _strings(array: Array) -> Array:
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise ValueError("it holds other values")
    text = [
        item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item) for item in array.flat
    ]
    return np.array(text, object).reshape(array.shape)


def _numbers(array: Array, dtype: str) -> Array:
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "O":
        array = array.astype(float)
    if (
        "int" in dtype
        and array.size
        and not np.iinfo(dtype).min <= array.min() <= array.max() <= np.iinfo(dtype).max
    ):
        raise ValueError(f"its values run from {array.min()} to {array.max()}")
    return array.astype(dtype)


def require_same_rows(inputs: Iterable[Sized]) -> None:
    if len(set(counts := list(map(len, inputs)))) > 1:
        raise InputError(f"the inputs differ in their number of rows: {counts}")


def positive(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def generator(seed: object) -> np.random.Generator:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be an integer from 0 up, not {seed!r}")
    return np.random.default_rng(seed)


def fitted_shape(shape: tuple[int, ...], wanted: Shape, name: str, layout: str) -> tuple[int, ...]:
    """The shape itself, or with a last axis of size 1 added, as Keras allows."""
    if fits(shape, wanted):
        return shape
    if shape and wanted[-1:] == (1,) and fits((*shape, 1), wanted):
        return (*shape, 1)
    advice = ""
    if len(shape) > 2 and fits((shape[0], *shape[2:], shape[1]), wanted) and layout == "keras":
        advice = (
            ' It would fit with its channels last: transpose it, or use layout="channels_first" (--layout).'
        )
    elif len(shape) > 2 and fits((shape[0], shape[-1], *shape[1:-1]), wanted):
        fix = "" if layout == "keras" else ', or leave out layout="channels_first" (--layout)'
        advice = f" It would fit with its channels first: transpose it{fix}."
    elif fits((1, *shape), wanted):
        advice = " For a single example, add a batch axis: x[None]."
    raise InputError(
        f"input {name!r} has shape {shape}, but the model was built for {format_shape(wanted)}.{advice}"
    )


class TokenRanges:
    """The tokens and indices that come straight from an input. Engines check all, but cannot quote them."""

    def __init__(self, graph: Graph) -> None:
        self.checks: list[tuple[int, int, Node]] = []  # the input's position, the range's size, its check
        for node in graph.nodes:
            if isinstance(node.op, ops.InRange):
                tokens, count = _token_source(node.operands[0]), node.operands[1].static
                if tokens in graph.inputs and count is not None:
                    self.checks.append((graph.inputs.index(tokens), count, node))

    def check(self, arrays: Sequence[Array]) -> None:
        for position, count, node in self.checks:
            assert isinstance(node.op, ops.InRange)
            tokens = arrays[position]
            if not node.op.holds(tokens, count):
                raise InputError(
                    f"{describe_scope(node.scope)} has the tokens 0 to {count - 1}, but the input runs from "
                    f"{tokens.min()} to {tokens.max()}"
                )


def _token_source(tokens: Tensor) -> Tensor:
    """The tensor of which `tokens` is only a cast or a rearrangement."""
    moves = ops.Cast | ops.Reshape | ops.Transpose | ops.ExpandDims | ops.Squeeze
    while isinstance(tokens.node.op, moves) and tokens.dtype != "bool":
        tokens = tokens.node.operands[0]
    return tokens

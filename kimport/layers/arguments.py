"""The arguments of a layer's call. As with a config's keys, each is used or refused."""

import functools
import inspect
import itertools
from collections.abc import Collection
from typing import Any

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import Builder, Tensor
from kimport.layers.base import Layer
from kimport.layers.nests import leaves, listed, map_leaves, refill

_FIRST_ARGUMENTS = ("inputs", "sequences", "x", "query")  # what Keras's layers call theirs
# tf.keras saves a constant tensor as plain lists. In a first argument and in these, lists are tensors.
_TENSOR_KEYWORDS = frozenset(
    {"initial_state", "value", "key", "count_weights"}
    | {"mask", "private_mask", "attention_mask", "query_mask", "value_mask", "key_mask"}
)

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def resolve_arguments(graph: Builder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Constants become tensors, and the masks of `mask=` go onto their inputs. False stands for no mask."""
    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    if not args and (first := next((key for key in _FIRST_ARGUMENTS if key in kwargs), None)):
        args = (kwargs.pop(first),)
    args, kwargs = map_leaves((args, kwargs), np.ndarray, functools.partial(_constant, graph))
    args = (*(_with_constants(graph, first) for first in args[:1]), *args[1:])
    for key in kwargs:
        if key in _TENSOR_KEYWORDS and isinstance(kwargs[key], list | tuple):
            kwargs[key] = _with_constants(graph, kwargs[key], scalars=False)
    if "mask" in kwargs:
        args = _with_masks(graph, args, kwargs.pop("mask"))
    return args, kwargs


def _constant(graph: Builder, array: np.ndarray) -> Tensor:
    return graph.constant(array, graph.float_dtype if array.dtype == np.float64 else None)


def _with_constants(graph: Builder, nest: Any, scalars: bool = True) -> Any:
    """A copy in which each largest block of numbers is a tensor."""
    if _block_shape(nest) is not None and (scalars or isinstance(nest, list | tuple)):
        return _constant(graph, np.array(nest))
    if isinstance(nest, dict):
        return {key: _with_constants(graph, item, scalars) for key, item in nest.items()}
    return (
        [_with_constants(graph, item, scalars) for item in nest] if isinstance(nest, list | tuple) else nest
    )


def _block_shape(nest: Any) -> tuple[int, ...] | None:
    """The shape of nested lists of numbers, or None if they make no array."""
    if not isinstance(nest, list | tuple):
        return () if isinstance(nest, int | float) else None
    shapes = set(map(_block_shape, nest))
    shape = shapes.pop() if len(shapes) == 1 else None
    return None if shape is None else (len(nest), *shape)


def unstacked(graph: Builder, x: Tensor, rank: int) -> list[Tensor]:
    """A list of constants of one shape reads as one constant. Its items of `rank` axes, again."""
    if x.rank <= rank or x.shape[0] is None:
        return [x]
    rows = (graph.gather(x, index, 0) for index in range(x.shape[0]))
    return [item for row in rows for item in unstacked(graph, row, rank)]


def _with_masks(graph: Builder, args: tuple[Any, ...], given: Any) -> tuple[Any, ...]:
    inputs = leaves(args, Tensor)
    masks = [False] * len(inputs) if given is False else listed(given)
    if isinstance(given, Tensor) and len(inputs) > 1 and given.rank == inputs[0].rank:
        masks = unstacked(graph, given, given.rank - 1)

    def masked(x: Tensor, mask: Any) -> Tensor:
        if mask is None:
            return x
        return x.with_mask(None if mask is False else graph.cast(graph.tensor(mask), "bool"))

    changed: tuple[Any, ...] = refill(
        args, Tensor, map(masked, inputs, itertools.chain(masks, itertools.repeat(None)))
    )
    return changed


def operands(nest: Any) -> list[Tensor]:
    """The tensors in an argument that may hold nothing else."""
    found = [item for item in listed(nest) if item is not None]
    for item in found:
        if not isinstance(item, Tensor):
            raise UnsupportedError(f"it is called with {item!r:.80} where it takes a tensor")
    return found


def masks_of(inputs: Any) -> Any:
    """As Keras passes them: None unless some input has one."""
    has_mask = any(x.mask is not None for x in leaves(inputs, Tensor))
    return map_leaves(inputs, Tensor, lambda x: x.mask) if has_mask else None


def asked_for(parameters: Collection[str], inputs: Any, training: bool) -> dict[str, Any]:
    """`mask` and `training`, for the user's code that has a parameter of that name."""
    offered = {"mask": masks_of(inputs), "training": training}
    return {name: value for name, value in offered.items() if name in parameters}


@functools.lru_cache(maxsize=1024)
def _signature(kind: type[Layer]) -> inspect.Signature:
    return inspect.signature(kind.lower)


def keywords_for(
    layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any], training: bool
) -> dict[str, Any]:
    """The call's keywords and those that `lower` asks for. An argument that it lacks is refused."""
    signature = _signature(type(layer))
    names = list(signature.parameters)[2:]
    kwargs = asked_for(names[len(args) :], args[0] if args else None, training) | kwargs
    if kwargs or len(args) != 1:
        try:
            signature.bind(layer, None, *args, **kwargs)
        except TypeError:
            given = " and ".join([f"{len(args)} by position", *(repr(key[:40]) for key in kwargs)])
            raise UnsupportedError(
                f"kimport does not know this way to call it. It takes the arguments {', '.join(names)}, "
                f"but is given {given}"
            ) from None
    return kwargs

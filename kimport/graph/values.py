"""The operation graph as plain data: tensors, the nodes that make them, and whole graphs."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kimport.errors import InvalidFileError, format_shape

if TYPE_CHECKING:
    from kimport.graph.builder import Builder
    from kimport.graph.ops.base import Op

Array = NDArray[Any]
Dim = int | None
Shape = tuple[Dim, ...]
Params = dict[str, dict[str, Array]]  # {layer path: {weight name: array}}

FLOATS = ("bfloat16", "float16", "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
DTYPES = ("bool", *INTEGERS, *FLOATS, "string")


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  (slow to import; it teaches NumPy the name)
    return np.dtype(object if name == "string" else name)


def fits(shape: Shape, wanted: Shape) -> bool:
    """Whether it has the rank of `wanted`, and each size that is known there."""
    return len(shape) == len(wanted) and all(
        size in (None, got) for size, got in zip(wanted, shape, strict=True)
    )


class ShapeError(InvalidFileError):
    """Tensors do not fit an operation. At run time the caller's arrays are to blame, not the file."""


class TensorType(NamedTuple):
    shape: Shape
    dtype: str  # one of DTYPES

    @classmethod
    def of(cls, array: Array) -> TensorType:
        return cls(array.shape, "string" if array.dtype.kind in "OSUT" else array.dtype.name)


class Frame(NamedTuple):
    """One call of one layer. An empty name marks a layer that shares the path of its wrapper."""

    name: str
    kind: str  # the Keras class
    call: int  # unique in a graph, so that two calls of a shared layer differ
    is_model: bool = False
    channels_first: bool = False  # the layer's data format
    is_frozen: bool = False  # Keras's trainable=False, which holds for all inside it


Scope = tuple[Frame, ...]


def scope_path(scope: Scope) -> str:
    return "/".join(frame.name for frame in scope if frame.name)


def describe_scope(scope: Scope) -> str:
    """Name the innermost layer for a message: `layer 'encoder/conv_1' (Conv2D)`."""
    named = [frame for frame in scope if frame.name]
    return f"layer {scope_path(scope)!r} ({named[-1].kind})" if named else "the model"


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: Op
    inputs: tuple[Tensor | None, ...]  # None leaves out an optional operand
    types: tuple[TensorType, ...]
    scope: Scope
    builder: Builder
    value: Array | None = None  # set for constants
    outputs: tuple[Tensor, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.outputs = tuple(Tensor(self, index) for index in range(len(self.types)))

    @property
    def operands(self) -> list[Tensor]:
        return [x for x in self.inputs if x is not None]

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} in {describe_scope(self.scope)}>"


def _operator(function: str, *, mirrored: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(x: Tensor, other: Operand) -> Tensor:
        return x.node.builder.math(function, *((other, x) if mirrored else (x, other)))

    return method


@dataclass(frozen=True, slots=True, repr=False)
class Tensor:
    """One output of a node. `==` asks whether two are the same output, whatever their masks or validity."""

    node: Node
    index: int = 0
    mask: Tensor | None = field(default=None, compare=False)  # Keras's mask; only layers look at it
    valid: Tensor | None = field(default=None, compare=False)  # the caller's; only in `passes.validity`

    __array_ufunc__ = None  # makes `array * tensor` come here

    @property
    def type(self) -> TensorType:
        return self.node.types[self.index]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def known_shape(self) -> tuple[int, ...]:
        """With 0 for each unknown size."""
        return tuple(size or 0 for size in self.shape)

    @property
    def known_size(self) -> int:
        """The number of values, or 0 if that is unknown."""
        return math.prod(self.known_shape)

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def value(self) -> Array | None:
        return self.node.value

    @property
    def static(self) -> int | None:
        """A size operand's value, if it is known."""
        return None if self.value is None else int(self.value)

    def with_mask(self, mask: Tensor | None) -> Tensor:
        return self if mask is self.mask else replace(self, mask=mask)

    def with_valid(self, valid: Tensor | None) -> Tensor:
        return self if valid is self.valid else replace(self, valid=valid)

    @property
    def bare(self) -> Tensor:
        """Without mask or validity."""
        return self if self.mask is None and self.valid is None else Tensor(self.node, self.index)

    def behind(self, kind: builtins.type[Op]) -> Tensor:
        """The tensor that operations of this kind alone have made it from, or else itself."""
        x = self
        while isinstance(x.node.op, kind):
            x = x.node.operands[0]
        return x

    def __repr__(self) -> str:
        return f"<{self.dtype} tensor {format_shape(self.shape)}>"

    def __bool__(self) -> bool:
        raise ValueError("a tensor's value is not known while the graph is built")

    def __neg__(self) -> Tensor:
        return self.node.builder.math("negative", self)

    def __invert__(self) -> Tensor:
        return self.node.builder.math("logical_not", self)

    __add__ = _operator("add")
    __radd__ = _operator("add", mirrored=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", mirrored=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", mirrored=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", mirrored=True)
    __floordiv__ = _operator("floor_divide")
    __rfloordiv__ = _operator("floor_divide", mirrored=True)
    __mod__ = _operator("mod")
    __rmod__ = _operator("mod", mirrored=True)
    __pow__ = _operator("power")
    __rpow__ = _operator("power", mirrored=True)
    __and__ = _operator("logical_and")
    __or__ = _operator("logical_or")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")


Operand = Tensor | float | np.generic | Array
Extent = int | Tensor  # a size along one axis: a scalar int64 tensor where it is not known yet


def product(sizes: Sequence[Extent]) -> Extent:
    """An integer if all the sizes are."""
    known = math.prod(size for size in sizes if isinstance(size, int))
    unknown: list[Extent] = [size for size in sizes if isinstance(size, Tensor)]
    return functools.reduce(operator.mul, unknown if unknown and known == 1 else [*unknown, known])


def all_of(masks: Iterable[Tensor | None]) -> Tensor | None:
    """True where all masks that are given are. None if none is given."""
    given = list(dict.fromkeys(mask for mask in masks if mask is not None))
    return functools.reduce(operator.and_, given) if given else None


class Carried(NamedTuple):
    """State that a graph takes and returns. A fresh one is zeros, with 1 for each unknown size."""

    before: Tensor  # made by a State node
    after: Tensor


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in running order. They leave out whatever makes `inputs` and each state's `before`."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    states: tuple[Carried, ...] = ()
    output_names: tuple[str, ...] = ()

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return (*self.inputs, *(state.before for state in self.states))

    @property
    def results(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *(state.after for state in self.states))

    def walk(self) -> Iterator[Node]:
        """Every node, those in loop bodies too."""
        for node in self.nodes:
            yield node
            if body := node.op.subgraph:
                yield from body.walk()

    def holds(self, *kinds: type[Op]) -> bool:
        """Whether any node, in a loop body too, is an operation of one of these kinds."""
        return any(isinstance(node.op, kinds) for node in self.walk())

    def consumers(self) -> dict[Tensor, list[Node]]:
        """The nodes that read each tensor, once for each time that they do."""
        readers: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for x in node.operands:
                readers.setdefault(x, []).append(node)
        return readers


def needed_nodes(
    nodes: Sequence[Node], results: Iterable[Tensor], known: Container[Tensor] = ()
) -> list[Node]:
    """Those of the nodes that the results depend on, other than through a `known` tensor."""
    needed = {y.node for y in results if y not in known}
    for node in reversed(nodes):
        if node in needed:
            needed.update(x.node for x in node.operands if x not in known)
    return [node for node in nodes if node in needed]

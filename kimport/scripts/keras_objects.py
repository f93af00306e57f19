"""The layers, models and variables that a script makes, before they become a config."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kimport.graph import Shape, Tensor
from kimport.interpreter.actions import Action
from kimport.interpreter.frames import EMPTY, Cell, Closure
from kimport.interpreter.objects import Class, Instance, Method
from kimport.interpreter.source import FIELDS
from kimport.interpreter.unknowns import Place, Unknown
from kimport.layers.base import Path
from kimport.layers.nests import leaves

WEIGHT_LISTS = ("_trainable_weights", "_non_trainable_weights")
_MAX_DEPTH = 8  # of lists, dicts and layers on the way to a sublayer


class Demand(NamedTuple):
    """A size that is `unknown * factor + offset`."""

    unknown: Unknown
    factor: int
    offset: int
    what: str
    place: Place  # where it is asked for


@dataclass(eq=False)
class Variable:
    name: str
    shape: tuple[int, ...]
    sample: Tensor  # stands for it outside a layer's `call`
    trainable: bool = True
    owner: "LayerObject | None" = None
    path: Path | None = None  # for one that a built-in layer declares: where in that layer
    initial: object = None  # its value, as long as no layer saves it
    is_tracked: bool = True  # whether it becomes a layer's weight by being an attribute


@dataclass(eq=False)
class Deferred:
    """A tensor that `build` computes from variables. It is computed again in each call."""

    action: Action
    arguments: Sequence[object]
    keywords: Mapping[str, object]
    place: int  # among the parts of the result
    sample: Tensor


@dataclass(eq=False)
class Node:
    """One call of a layer on symbolic tensors."""

    layer: "LayerObject"
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    outputs: Any = None


class LayerObject(Instance):
    def __init__(self, kind: Class) -> None:
        super().__init__(kind)
        self.place = self.journal.place
        self.name = self.saved_name = self.prefix = ""  # it has a prefix if Keras made its name up
        self.named_at = self.born
        self.class_name = ""  # of the built-in that it is or extends
        self.config: dict[str, Any] = {}  # that built-in's, or else the keys that every layer has
        self.function: object = None  # of a Lambda, an activation or an operation
        self.arguments: dict[str, object] = {}
        self.mask_function: object = None
        self.is_operation = False
        self.entry: dict[str, Any] | None = None  # of a layer that comes out of a file's config as it is
        self.declared_input: object = None  # a shape with its batch size, or an unknown one without
        self.built_for: Any = None  # the shape, or the nest of them, that it was built for
        self.is_built = False
        self.base_doubt: Unknown | None = None  # why its built-in's own `call` cannot be used
        self.has_unknown_rate = False
        self.call_problem = ""  # found in an earlier call, and not to be seen in later ones
        self.globals_then: dict[Cell, object] = {}  # as they were when a Keras that builds a graph called it
        self.demands: list[Demand] = []
        self.axes: list[Demand | None] = []  # of an input, after the batch
        self.nodes: list[Node] = []
        self.assigned_at: dict[str, int] = {}
        for name in WEIGHT_LISTS:
            self.cells[name] = Cell(self.journal.made([]), self.born)

    def overrides(self, method: str) -> bool:
        found = self.find(method)
        return isinstance(found, Unknown) or isinstance(
            found.function if isinstance(found, Method) else found, Closure
        )

    @property
    def has_own_code(self) -> bool:
        """Whether it is more than a built-in with some arguments."""
        has_base = bool(self.class_name or self.entry)
        return (
            self.function is not None
            or not has_base
            or any(map(self.overrides, ("call", "compute_mask", "__call__")))
        )

    def lose(self, cause: Unknown, held: Mapping[str, object] | None = None) -> list[object]:
        doubt = self.journal.derived(cause)
        doubt.is_in_model = True
        self.journal.write(self.doubt, doubt)
        return self.inner_layers()

    def listed_weights(self) -> list[Variable]:
        return leaves([self.own(name) for name in WEIGHT_LISTS], Variable)

    def attribute_layers(self, sorts_keys: bool = False) -> "dict[LayerObject, Path]":
        """The layers in its attributes, each with the first way to it."""
        found: dict[LayerObject, Path] = {}

        def visit(value: object, path: Path) -> None:
            if isinstance(value, LayerObject):
                found.setdefault(value, path)
            elif isinstance(value, list | tuple | dict) and len(path) < _MAX_DEPTH:
                self.journal.spend(len(value) // 4)
                items = list(value.items() if isinstance(value, dict) else enumerate(value))
                if sorts_keys:
                    items.sort(
                        key=lambda pair: (0, pair[0]) if isinstance(pair[0], int) else (1, str(pair[0]))
                    )
                for key, item in items:
                    visit(item, (*path, str(key)))

        for name, value in self.values().items():
            visit(value, (name,))
        found.pop(self, None)
        return found

    def inner_layers(self) -> list[Any]:
        return [*leaves(list(self.config.values()), LayerObject), *self.attribute_layers()]


class ModelObject(LayerObject):
    """Sequential if it has a stack, functional if it has ends, and otherwise a subclass."""

    def __init__(self, kind: Class) -> None:
        super().__init__(kind)
        self.key = 0  # the same in each reading of the script
        self.is_sequential = False
        self.is_certain = True  # False if it was made under an unknown condition
        self.stack = Cell((), self.born)  # its layers
        self.tensors = Cell((), self.born)  # its input and each layer's output, once it has an input
        self.ends: tuple[Any, Any] | None = None
        self.graph_layers: list[LayerObject] = []  # of a functional model, in Keras's order
        self.graph_nodes: list[Node] = []  # each after those that it needs
        self.seen: list[tuple[list[Shape], bool]] = []  # inputs' shapes, and whether the script declared them
        self.titles: set[str] = set()  # the variables, functions and classes that stand for it
        self.variables: set[str] = set()  # the globals and attributes among them
        self.makers: list[tuple[Closure, dict[str, object]]] = []  # the calls that it was made in

    @property
    def is_graph(self) -> bool:
        return self.is_sequential or self.ends is not None

    @property
    def has_own_code(self) -> bool:
        return not self.is_graph or self.overrides("call")

    def inner_layers(self) -> list[Any]:
        stack = leaves(self.stack.value, LayerObject)
        return [*stack, *self.graph_layers, *super().inner_layers()]


def is_from_script(value: object) -> bool:
    return isinstance(value, Closure) or (isinstance(value, Class) and value.own(FIELDS) is not EMPTY)


def all_layers(root: LayerObject) -> Iterator[LayerObject]:
    seen, pending = {root}, [root]
    while pending:
        yield (layer := pending.pop())
        for inner in itertools.filterfalse(seen.__contains__, layer.inner_layers()):
            seen.add(inner)
            pending.append(inner)


def parameters(method: object) -> tuple[str, ...]:
    """The names that a script's function takes, less the one that is bound."""
    function = method.function if isinstance(method, Method) else method
    if not isinstance(function, Closure):
        return ()
    return function.program.positional[function is not method :] + function.program.keyword_only


def required_parameters(method: object) -> tuple[str, ...]:
    function = method.function if isinstance(method, Method) else method
    if not isinstance(function, Closure):
        return ()
    return tuple(name for name in parameters(method) if name not in function.default_values())

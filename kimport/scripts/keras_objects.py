"""The layers, models and variables that a script makes, before they become a config."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from kimport.dialects.script_eras import name_prefix
from kimport.graph import Shape, Tensor
from kimport.interpreter.actions import Action
from kimport.interpreter.frames import EMPTY, Cell, Closure
from kimport.interpreter.objects import Class, Instance, closure_of
from kimport.interpreter.program import Place
from kimport.interpreter.source import FIELDS
from kimport.interpreter.unknowns import Unknown
from kimport.layers.activations import COMPOSED, NATIVE
from kimport.layers.base import Path
from kimport.layers.functions.context import StaticShape
from kimport.layers.nests import leaves

if TYPE_CHECKING:
    from kimport.scripts.session import Session

ACTIVATION_NAMES = (*NATIVE, *COMPOSED, "hard_sigmoid")  # Keras's own
WEIGHT_LISTS = ("_trainable_weights", "_non_trainable_weights")
_MAX_DEPTH = 8  # of lists, dicts and layers on the way to a sublayer


class Demand(NamedTuple):
    """A size that is `unknown * factor + offset`."""

    unknown: Unknown
    factor: int
    offset: int
    what: str
    place: Place  # where it is asked for

    def size(self, value: int) -> int:
        return value * self.factor + self.offset

    def value(self, size: int) -> int:
        return (size - self.offset) // self.factor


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
        self.session = cast("Session", self.journal)
        self.place = self.journal.place
        self.class_prefix = name_prefix(self.session.era, kind.name, isinstance(self, ModelObject))
        self.name = self.saved_name = self.class_prefix
        self.prefix = ""  # it has one if Keras made its name up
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
        self.cells |= {"trainable": Cell(True, self.born), "built": Cell(False, self.born)}
        if kind.unknown_base is not None:
            self.doubt.value = self.session.derived(kind.unknown_base).used_as_code()
        self.session.layers.append(self)
        self.session.spend(20)

    def overrides(self, method: str) -> bool:
        found = self.find(method)
        return isinstance(found, Unknown) or closure_of(found) is not None

    @property
    def is_graph(self) -> bool:
        """Whether it is a Sequential or a functional model."""
        return False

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
        self.journal.write(self.doubt, self.journal.derived(cause).in_model())
        return self.inner_layers()

    def note_doubt(self, what: str, cause: Unknown | None = None) -> Unknown:
        """Say why its numbers are not known. The first reason stays."""
        found = self.journal.unknown(what if cause is None else f"{what}: {cause.explanation()}").in_model()
        if self.doubt.value is None:
            self.journal.write(self.doubt, found)
        return found

    def give_name(self, given: object, prefix: str, counts_first: bool = False) -> None:
        """The given one, or else the next that Keras makes up."""
        session = self.session
        if not (isinstance(given, str) and given):
            number = session.keras.name_counts[prefix] + (counts_first or session.rules.numbers_first_layer)
            session.keras.name_counts[prefix] += 1
            given, self.prefix = f"{prefix}_{number}" if number else prefix, prefix
        self.name = self.saved_name = given
        self.named_at = session.tick()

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
        self.key = self.session.note_model(self)  # the same in each reading of the script
        self.is_sequential = False
        self.is_certain = not self.session.branches  # False if it was made under an unknown condition
        self.stack = Cell((), self.born)  # its layers
        self.tensors = Cell((), self.born)  # its input and each layer's output, once it has an input
        self.ends: tuple[Any, Any] | None = None
        self.graph_layers: list[LayerObject] = []  # of a functional model, in Keras's order
        self.graph_nodes: list[Node] = []  # each after those that it needs
        self.seen: list[tuple[list[Shape], bool]] = []  # inputs' shapes, and whether the script declared them
        self.titles = {kind.name}  # the variables, functions and classes that stand for it
        self.variables: set[str] = set()  # the globals and attributes among them
        # The calls that it was made in.
        self.makers = [(f, values) for f, values, _ in self.session.calls if f.program.name != "<module>"]

    @property
    def is_graph(self) -> bool:
        return self.is_sequential or self.ends is not None

    @property
    def has_own_code(self) -> bool:
        return not self.is_graph or self.overrides("call")

    def inner_layers(self) -> list[Any]:
        stack = leaves(self.stack.value, LayerObject)
        return [*stack, *self.graph_layers, *super().inner_layers()]


def known_sizes(shape: Sequence[object]) -> Shape:
    return tuple(size if isinstance(size, int) else None for size in shape)


def as_shapes(given: Any) -> list[Shape]:
    """From one shape, or several."""
    is_one = isinstance(given, StaticShape) or not all(isinstance(shape, list | tuple) for shape in given)
    return [known_sizes(shape) for shape in ([given] if is_one else given)]


def is_from_script(value: object) -> bool:
    return isinstance(value, Closure) or (isinstance(value, Class) and value.own(FIELDS) is not EMPTY)


def direct_layers(layer: LayerObject) -> list[LayerObject]:
    """Those that Keras lists as a model's or a custom layer's own. Wrapped layers are not among them."""
    if isinstance(layer, ModelObject) and layer.is_graph:
        return [*leaves(layer.stack.value, LayerObject), *layer.graph_layers]
    return list(layer.attribute_layers()) if layer.has_own_code else []


def all_layers(
    root: LayerObject, inner_of: Callable[[LayerObject], list[LayerObject]] = lambda x: x.inner_layers()
) -> Iterator[LayerObject]:
    seen, pending = {root}, [root]
    while pending:
        yield (layer := pending.pop())
        for inner in itertools.filterfalse(seen.__contains__, inner_of(layer)):
            seen.add(inner)
            pending.append(inner)

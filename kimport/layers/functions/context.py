"""What a function of the table works with: the graph, the era's semantics, and a budget of steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from kimport.errors import UnsupportedError
from kimport.graph import Tensor
from kimport.layers.base import DataFormat, Record
from kimport.layers.functions.conventions import CONVENTIONS, Conventions, Library
from kimport.layers.functions.doubts import ASSUMED, REFUSED, Doubt
from kimport.layers.lowering import Lowering
from kimport.layers.resampling import Library as Resizer

GRAPH_STEP = 10  # what a step that adds to the graph counts as, being that much slower
_NODE_STEPS = 4
_VALUES_A_STEP = 64
_LARGEST_CALL = 10_000  # so that a function with a few large resizing matrices still fits


class Semantics(Record, frozen=True):
    """Where one name meant different maths in different eras."""

    library: Library = "tensorflow2"  # read through `conventions` alone
    l2_floor: float = 1e-12  # of the squared norm in K.l2_normalize
    batch_dot: Literal["matmul", "outer"] = "outer"  # what becomes of further axes
    upsampling_grid: Literal["asymmetric", "half_pixel"] = "half_pixel"  # of K.resize_images
    resizing: Resizer = "tensorflow"  # whose keras.ops.image.resize
    data_format: DataFormat = "channels_last"  # the global default
    losses: Literal["output_first", "clipped", "traced"] = "traced"  # see losses.py
    aligns_nearest: bool = True  # TensorFlow 1.0 rounded down with align_corners, and 1.4 to the nearest
    early_sparsemax: bool = False
    on_jax: bool = False
    marks_shapes: bool = False  # whether a layer's inputs have `_keras_shape`
    doubts: tuple[Doubt, ...] = ()  # what the file leaves open; see `Context.depend_on`
    flatten_transposes: bool = False  # under the global channels_first, as from Keras 2.2 on
    softmax_spans_rows: bool = False  # of a matrix in `activations.softmax`, whatever the axis
    softmax_layer_spans_rows: bool = False  # the same of the layer, where it calls that function
    counts_padding: bool = False  # in Theano's `same` average over one or two axes
    cuts_volumes: bool = True  # whether Theano's `same` pool over three axes is cut to size

    @property
    def conventions(self) -> Conventions:
        return CONVENTIONS[self.library]


class Untranslatable(UnsupportedError):
    """Code that kimport cannot translate. The layer adds its source and the way out."""


class MissingGlobal(Untranslatable):
    def __init__(self, name: str) -> None:
        super().__init__(f"the global {name!r} is not stored in the file")
        self.name = name


@dataclass
class Budget:
    spent: int = 0


@dataclass(frozen=True)
class Context:
    graph: Lowering
    semantics: Semantics
    budget: Budget = field(default_factory=Budget)
    array_values: int = Lowering.folded_values  # the most in a NumPy array that code computes

    @property
    def conventions(self) -> Conventions:
        return self.semantics.conventions

    def depend_on(self, *doubts: Doubt) -> None:
        """Say that what is being lowered depends on these. Those that the file leaves open are reported."""
        for doubt in doubts:
            if doubt not in self.semantics.doubts:
                continue
            if doubt in REFUSED:
                raise Untranslatable(REFUSED[doubt])
            template, changes_numbers = ASSUMED[doubt]
            text = template.format(backend=self.conventions.backend, tensorflow=self.conventions.bare_tf)
            self.graph.assume(text, changes_numbers=changes_numbers)

    def backend_conventions(self) -> Conventions:
        """For a fact that depends on the back end. Ask only where the answer changes the numbers."""
        self.depend_on("inferred_backend", "guessed_backend")
        return self.conventions

    def spend(self, steps: int) -> None:
        """Count work before doing it."""
        self.budget.spent += max(steps, 0)
        if self.budget.spent > self.graph.limits.lambda_steps:
            self.graph.limits.check("lambda_steps", min(self.budget.spent, 1 << 62), "steps of its code")

    @contextmanager
    def metered(self) -> Iterator[None]:
        """Count the operations that a call turns out to add, and the constants that it computes."""
        before = self.graph.node_count
        yield
        added = self.graph.nodes_since(before)
        values = sum(node.value.size for node in added if node.value is not None)
        self.spend(min(_NODE_STEPS * len(added) + values // _VALUES_A_STEP, _LARGEST_CALL))

    def repeat(self, count: int) -> range:
        """A loop that adds to the graph in each round."""
        self.spend(count * GRAPH_STEP)
        return range(count)

    def for_constants(self) -> Context:
        """A context for NumPy's arithmetic: in double precision, and apart from the model's graph."""
        graph = Lowering("float64", self.graph.limits)
        graph.folded_values = self.array_values
        return Context(graph, Semantics("keras3"), self.budget, self.array_values)


class Callee:
    """A value that code can call."""

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        raise NotImplementedError


class DType(str):
    """A dtype such as `tf.float32`. It is its own name."""

    __slots__ = ()


class StaticShape(tuple[object, ...]):
    """A tensor's `shape`: integers and `OpenSize`s."""

    __slots__ = ()


class Stored(list[object]):
    """A list from the file, where JSON may have made it of a tuple or a NumPy array."""

    __slots__ = ()


class Stream(list[object]):
    """What a generator or an iterator has left. Reading it uses it up."""

    __slots__ = ()


@dataclass(frozen=True)
class OpenSize:
    """A size that TensorFlow shows as None. It passes tests for None, and otherwise has its real value."""

    size: Tensor


@dataclass(frozen=True)
class Fields:
    """A named tuple."""

    values: dict[str, object]


@dataclass(frozen=True)
class Complex:
    """A spectrum, on its way from a Fourier transform to its size, angle or parts."""

    real: Tensor
    imaginary: Tensor

    def each(self, change: Callable[[Tensor], object]) -> Complex:
        real, imaginary = change(self.real), change(self.imaginary)
        if not isinstance(real, Tensor) or not isinstance(imaginary, Tensor):
            raise Untranslatable("it does something to complex numbers that is not supported")
        return Complex(real, imaginary)


class Scope:
    """What `with tf.name_scope(...)` enters. It changes no number."""


def describe(value: object) -> str:
    """Name a value's kind for a message."""
    if value is None or isinstance(value, bool | float | Tensor):
        return repr(value)
    if isinstance(value, int | str):
        return repr(value)[:40]
    return "a function" if isinstance(value, Callee) else f"a {type(value).__name__}"

"""The Lambda layer. It stores the file's code as data, and translates it each time that it is lowered."""

import contextlib
from typing import Any

from kimport.errors import InvalidFileError, KimportError, UnsupportedError
from kimport.graph import FLOATS, Tensor
from kimport.interpreter.frames import Cell, Closure, World, is_known
from kimport.interpreter.program import Program
from kimport.lambdas.python_versions import read_function
from kimport.lambdas.rendering import render
from kimport.layers.arguments import masks_of
from kimport.layers.base import Layer, Record
from kimport.layers.custom import as_callee
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, MissingGlobal, Semantics
from kimport.layers.functions.layer import as_outputs, explained, fresh, supply_whole, with_spectra
from kimport.layers.functions.names import invoke
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves, refill

# A batch size, and a size for the other unknown axes, to try code with.
_TRIALS = [(2, 4), (3, 96)]
_TENSORFLOW_WRAPPER = "op_dispatch_handler"  # all that is left of `Lambda(tf.abs)` in later tf.keras


class StoredFunction(Record, frozen=True):
    """Marshalled `code` as Keras stored it, or else the `name` of a function."""

    code: str = ""
    name: str = ""
    defaults: tuple[Any, ...] = ()
    closure: tuple[Any, ...] = ()

    @property
    def program(self) -> Program | None:
        return read_function(self.code).program if self.code else None

    @property
    def is_library_function(self) -> bool:
        return self.name.startswith(("keras.", "tf."))

    def global_names(self) -> list[str]:
        return self.program.global_names() if self.program else [self.name] * (not self.is_library_function)

    def takes(self, parameter: str) -> bool:
        return self.program is not None and parameter in self.program.positional

    def source(self) -> str:
        """The function as Python, as far as it can be read."""
        try:
            if self.program is None:
                return self.name
        except KimportError as error:
            return f"...  # {error}".partition("\n")[0]
        captured = zip(self.program.free, self.closure, strict=False)
        return "\n".join(
            [*(f"{name} = {value!r:.200}" for name, value in captured), render(self.program, self.defaults)]
        )

    def callee(self, world: World) -> object:
        if self.program is None:
            if not self.is_library_function and self.name not in world.globals:
                raise MissingGlobal(self.name)
            return world.globals.get(self.name, self.name)
        if len(self.closure) != len(self.program.free):
            raise InvalidFileError("its closure does not fit its code")
        cells = dict(zip(self.program.free, map(Cell, fresh(self.closure)), strict=True))
        return Closure(self.program, world, cells, fresh(self.defaults))


class Lambda(Layer, frozen=True):
    function: StoredFunction
    semantics: Semantics
    arguments: dict[str, Any] = {}
    supplied: dict[str, Any] = {}  # globals, from custom_objects
    mask: StoredFunction | None = None  # of (inputs, mask); in a Merge, of the masks alone
    gets_training: bool = False  # whether a `training` parameter is filled in
    identity_keeps_mask: bool = False  # where the mask is an attribute of the tensor that is handed back
    has_one_output: bool = False  # a Sequential model is wired before the code is read

    masks = "own"
    casts_inputs = False
    takes_spectra = True

    def source_text(self) -> str:
        return self.function.source()

    def global_names(self) -> list[str]:
        names = (name for f in (self.function, self.mask) if f for name in f.global_names())
        return list(dict.fromkeys(names))

    def missing_globals(self) -> list[str]:
        return [name for name in self.global_names() if name not in self.supplied and not is_known(name)]

    def problem(self) -> str | None:
        try:
            missing = self.missing_globals()
        except KimportError as error:
            return f"{error}. {supply_whole(self)}"
        if not missing:
            return None
        lacking = MissingGlobal(missing[0])
        return f"{lacking}.{self._advice(lacking)}"

    def lower(self, graph: Lowering, inputs: Any) -> Any:
        if graph.float_dtype in ("float32", "float64"):  # 16 bits would round token numbers
            inputs = map_leaves(inputs, Tensor, lambda x: graph.to_float(x) if x.dtype in FLOATS else x)
        with explained(self._advice):
            context = Context(graph, self.semantics)
            outputs = self._with_masks(context, inputs, self._translate(context, inputs))
        if self.has_one_output and len(leaves(outputs, Tensor)) > 1:
            raise UnsupportedError("it returns several tensors inside a Sequential model")
        return self._with_known_sizes(graph, inputs, outputs)

    def world(self) -> World:
        return World({name: as_callee(fresh(value)) for name, value in self.supplied.items()})

    def _translate(self, context: Context, inputs: Any) -> Any:
        world = self.world()
        offered = {"mask": masks_of(inputs)} | (
            {"training": context.graph.training} if self.gets_training else {}
        )
        keywords = fresh(self.arguments) | {k: v for k, v in offered.items() if self.function.takes(k)}
        return as_outputs(
            context,
            invoke(context, self.function.callee(world), [with_spectra(context.graph, inputs)], keywords),
        )

    def _with_masks(self, context: Context, inputs: Any, outputs: Any) -> Any:
        if self.mask is None and self.identity_keeps_mask:
            return outputs
        if self.mask is None:
            if masks_of(inputs) is not None:
                context.graph.assume(
                    "it ends the mask that reaches it; Keras up to 2.3 did not save a mask= function"
                )
            return map_leaves(outputs, Tensor, lambda y: y.with_mask(None))
        arguments = (
            [masks_of(inputs)]
            if self.kind == "Merge"
            else [with_spectra(context.graph, inputs), masks_of(inputs)]
        )
        given = invoke(context, self.mask.callee(self.world()), arguments, {})
        tensors = leaves(outputs, Tensor)
        masks = to.items(context, given) if isinstance(given, list | tuple) else [given] * len(tensors)
        masked = (
            y.with_mask(mask if mask is None else context.graph.cast(to.tensor(context, mask), "bool"))
            for y, mask in zip(tensors, masks, strict=False)
        )
        return refill(outputs, Tensor, [*masked, *tensors[len(masks) :]])

    def _with_known_sizes(self, graph: Lowering, inputs: Any, outputs: Any) -> Any:
        """A `-1` beside the batch size leaves a size unknown that the next layer's weights need.

        Keras took it from `output_shape`, which may be wrong. Two trials with known sizes tell the truth.
        """
        tensors = leaves(outputs, Tensor)
        only_batch = all(None not in x.shape[1:] for x in leaves(inputs, Tensor))
        doubtful = slice(1, None) if only_batch else slice(-1, None)
        if not any(y.rank > 1 and None in y.shape[doubtful] for y in tensors):
            return outputs
        if any(x in graph.spectra for x in leaves([inputs, outputs], Tensor)):
            return outputs
        with contextlib.suppress(KimportError):
            first, second = (self._trial(graph, inputs, *sizes) for sizes in _TRIALS)
            for index, (y, a, b) in enumerate(zip(tensors, first, second, strict=False)):
                sizes = graph.sizes(y)
                for axis in range(y.rank)[doubtful] if y.rank == a.rank == b.rank > 1 else ():
                    if (size := a.shape[axis]) and size == b.shape[axis]:
                        sizes[axis] = size
                tensors[index] = graph.reshape(y, sizes).with_mask(y.mask)
        return refill(outputs, Tensor, tensors)

    def _trial(self, graph: Lowering, inputs: Any, batch: int, size: int) -> list[Tensor]:
        scratch = Lowering(graph.float_dtype, graph.limits)

        def stand_in(x: Tensor) -> Tensor:
            shape = tuple(n if n is not None else size if axis else batch for axis, n in enumerate(x.shape))
            return scratch.input("trial", shape, x.dtype).with_mask(
                None if x.mask is None else stand_in(x.mask)
            )

        with explained(self._advice):
            return leaves(
                self._translate(Context(scratch, self.semantics), map_leaves(inputs, Tensor, stand_in)),
                Tensor,
            )

    def _advice(self, error: Exception) -> str:
        lines = ["", *(f"    {line}" for line in self.source_text().split("\n"))]
        if self.function.closure == (_TENSORFLOW_WRAPPER,):
            lines = [" This is TensorFlow's wrapper of a function whose name Keras did not save."]
        if isinstance(error, MissingGlobal):
            names = dict.fromkeys([error.name, *self.missing_globals()])
            entries = ", ".join(f"{name!r}: ..." for name in names)
            lines.append(
                f"Supply {'it' if len(names) == 1 else 'the globals'} with custom_objects={{{entries}}}."
            )
        return "\n".join([*lines, supply_whole(self)])

"""Read a config with a script at hand: its classes, its functions, and its values of a Lambda's globals."""

import dataclasses
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from kimport.dialects.activations import read_activation
from kimport.dialects.context import Context, SavedLayer, common_fields, is_keras_own
from kimport.dialects.custom import user_code
from kimport.dialects.custom.namesakes import sign_of_custom_class
from kimport.dialects.entries import read_entry
from kimport.errors import KimportError, UnsupportedError
from kimport.formats.model_file import ModelFile
from kimport.graph import Tensor
from kimport.interpreter.frames import EMPTY, Cell, Closure
from kimport.interpreter.modules import Module
from kimport.interpreter.objects import Class, closure_of, parameters, required_parameters
from kimport.interpreter.unknowns import PLAIN, Raised, Unknown, is_same
from kimport.lambdas.layer import Lambda, StoredFunction
from kimport.layers.activations import ActivationField
from kimport.layers.base import Layer, Path, Unsupported
from kimport.layers.constructors import constructors
from kimport.layers.functions.context import StaticShape
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.layer import fresh
from kimport.layers.functions.names import aliases, candidates
from kimport.layers.nests import leaves, listed
from kimport.layers.recurrent import RNN
from kimport.scripts.configs import OBJECT, SUBCLASS, entry_of
from kimport.scripts.keras_objects import ACTIVATION_NAMES, LayerObject
from kimport.scripts.tracing import Live, LiveCell, Tracer

if TYPE_CHECKING:
    from kimport.scripts.session import Session

_EVERY_LAYER = ("name", "trainable", "dtype", "batch_input_shape")
_UNBOUNDED = 1 << 62


class EntryReader:
    def __init__(self, session: "Session") -> None:
        self.session = session
        self.layers: list[LayerObject] = []  # that it has made from a file's entries

    def context(self, file: ModelFile, **changes: Any) -> Context:
        """Stand-ins for sizes are large. What is chosen is lowered again, within the real limits."""
        request = self.session.request
        roomy = dataclasses.replace(
            request.options.limits, weight_bytes=_UNBOUNDED, activation_values=_UNBOUNDED
        )
        options = dataclasses.replace(request.options, limits=roomy, **changes)
        return Context(file, request.era, options, self.read_entry, self.read_activation)

    def read_entry(self, context: Context, entry: Any, path: Path) -> Layer:
        if not (isinstance(entry, dict) and isinstance(entry.get("config"), dict) and path):
            return read_entry(context, entry, path)
        source = SavedLayer(str(entry.get("class_name")), entry["config"], path, entry)
        try:
            layer = entry.get(OBJECT) or self._of_own_class(context, source)
            if isinstance(layer, LayerObject):
                context.sources[path] = source
                return user_code.read_given(context, source) or self._record(context, source, layer)
            record = read_entry(context, entry, path)
            if isinstance(record, Lambda) and (layer := self._with_own_globals(record, source)):
                return self._record(context, source, layer)
        except UnsupportedError as error:
            return Unsupported(str(error), **common_fields(source))
        if isinstance(record, RNN) and isinstance(record.cell, LiveCell):
            shows_state = self.session.rules.masked_cells_show_state and record.masked_output == "state"
            record = replace(record, cell=replace(record.cell, shows_state_if_masked=shows_state))
        return replace(record, keras_class=entry[SUBCLASS]) if SUBCLASS in entry else record

    def read_activation(self, context: Context, given: Any, path: Path) -> ActivationField:
        keras = self.session.keras
        is_function = isinstance(given, dict) and given.get("class_name") == "function"
        name = given.get("config") if is_function else given
        if (context.file.weights_are_separate and context.file.format.endswith("script")) or not isinstance(
            name, str
        ):
            return read_activation(context, given, path)
        function = EMPTY if name in context.options.custom_objects else self.session.definition(name)
        is_foreign = is_function and not is_keras_own(given)
        if function is not EMPTY and not is_foreign and name in ACTIVATION_NAMES:
            if is_function or name not in (*keras.activations, *keras.custom_objects):
                function = EMPTY
            else:
                context.assume(
                    f"the activation {name!r} is the script's function of that name, not Keras's",
                    changes_numbers=True,
                )
        if function is EMPTY or isinstance(function, Class):
            return read_activation(context, given, path)
        layer = (
            function if isinstance(function, LayerObject) else keras.function_layer(function, "activation")
        )
        return context.read(entry_of(layer), path)

    def _record(self, context: Context, source: SavedLayer, layer: LayerObject) -> Layer:
        session = self.session
        if OBJECT not in source.entry and not layer.has_own_code:
            return context.read(entry_of(layer), source.path)
        fields: dict[str, Any] = {
            "tracer": Tracer(context, layer, source.path),
            "semantics": session.semantics,
        }
        outer = context.sources.get(source.path[:-1])
        if not (outer and ("cell" in outer.config or "cells" in outer.config)):
            return Live(**fields, **common_fields(source))
        return LiveCell(state_sizes=self._state_sizes(layer), **fields, **common_fields(source))

    def _state_sizes(self, cell: LayerObject) -> tuple[tuple[int, ...], ...]:
        session = self.session

        def sizes(given: Any) -> list[tuple[int, ...]]:
            if isinstance(given, StaticShape):
                return [tuple(session.size(size, cell, "the size of a state") for size in given)]
            if isinstance(given, list | tuple):
                return [shape for item in given for shape in sizes(item)]
            return sizes(StaticShape([given]))

        states = sizes(session.attribute(cell, "state_size"))
        output = (
            states[:1] if cell.find("output_size") is EMPTY else sizes(session.attribute(cell, "output_size"))
        )
        if len(output) != 1 or not all(
            isinstance(size, int) for shape in [*output, *states] for size in shape
        ):
            raise UnsupportedError("its state_size and output_size are not known")
        if cell.overrides("get_initial_state"):
            first = session.call(
                session.attribute(cell, "get_initial_state"),
                (),
                {"batch_size": 1}
                | ({"dtype": "float32"} if "dtype" in parameters(cell.find("get_initial_state")) else {}),
            )
            if not all(
                isinstance(x, Tensor) and x.value is not None and not x.value.any() for x in listed(first)
            ):
                raise UnsupportedError("its get_initial_state gives other states than zeros")
        return (*output, *states)

    def _of_own_class(self, context: Context, source: SavedLayer) -> LayerObject | None:
        """A file's layer, made by the script's class of its name."""
        entry, name = source.entry, source.class_name
        if (entry.get("module") and is_keras_own(entry)) or name in context.options.custom_objects:
            return None
        kind = self.session.definition(name)
        if not isinstance(kind, Class) or (kind.make is None and kind.unknown_base is None):
            return None
        is_graph = "layers" in source.config and (
            "input_layers" in source.config or self.session.keras.classes.sequential in kind.order
        )
        if is_graph and "call" not in dict(kind.functions()):
            return None
        may_be_built_in = next(constructors(name), None) and not sign_of_custom_class(context, source)
        try:
            layer = self.from_config(kind, source.config)
        except UnsupportedError:
            if may_be_built_in:
                return None
            raise
        self.layers.append(layer)
        return layer

    def from_config(self, kind: Class, config: dict[str, Any]) -> LayerObject:
        session, start, given = self.session, closure_of(kind), fresh(config)
        if "from_config" not in dict(kind.functions()):
            if start and not start.program.double_star:
                unwanted = set(_EVERY_LAYER) - set(parameters(kind))
                given = {key: value for key, value in given.items() if key not in unwanted}
            given |= self._unsaved(kind, given)
        try:
            layer = session.call(session.attribute(kind, "from_config"), [given])
        except Raised as error:
            raise UnsupportedError(f"for the file's config, its class does `{error}`") from None
        if not isinstance(layer, LayerObject):
            cause = layer if isinstance(layer, Unknown) else kind.unknown_base
            raise UnsupportedError(
                "the script's from_config returns no layer" if cause is None else cause.explanation()
            )
        if isinstance(layer.doubt.value, Unknown) and not layer.demands:
            raise UnsupportedError(layer.doubt.value.explanation())
        if "trainable" in config:
            layer.assign("trainable", config["trainable"] is not False)
        return layer

    def _unsaved(self, kind: Class, config: dict[str, Any]) -> dict[str, object]:
        """Arguments that the class leaves out of its config: as the script gives them, or else unknown."""
        session, found = self.session, {}
        calls = [
            values
            for instance, values in session.instances
            if instance.kind is kind and instance not in self.layers
        ]
        for name in (name for name in parameters(kind) if name not in config and name not in _EVERY_LAYER):
            values = [call[name] for call in calls if name in call]
            is_plain = all(isinstance(value, (*PLAIN, Unknown)) for value in values)
            if values and is_plain and all(is_same(values[0], value) for value in values):
                found[name] = values[0]
            elif name in required_parameters(kind) or (values and is_plain):
                found[name] = session.unknown(f"the file does not hold this argument of {kind.name}")
        return found

    def _with_own_globals(self, record: Lambda, source: SavedLayer) -> LayerObject | None:
        """A Lambda whose code needs the script. One that only names libraries as usual does not."""
        try:
            needed = record.global_names()
        except KimportError:
            return None
        needed += leaves([record.function.closure, record.function.defaults], str)
        given = source.config.get("function")
        function = record.function
        if (
            isinstance(given, str)
            and isinstance(self.session.definition(given), Closure)
            and not str(source.config.get("module")).startswith(("keras", "tensorflow"))
        ):
            function, needed = StoredFunction(name=given), [given]
        needed = [name for name in needed if name not in record.supplied]
        module = self._home(function, needed)
        values = {name: module.own(name) for name in needed}
        if not function.code and needed:
            values = {function.name: self.session.definition(function.name)}
        if all(value is EMPTY or _is_usual(name, value) for name, value in values.items()):
            return None
        if record.supplied:
            module = module.snapshot()
            module.cells |= {name: Cell(value) for name, value in record.world().globals.items()}
        layer = self.session.keras.function_layer(self._callee(function, module), "lambda")
        layer.arguments = fresh(record.arguments)
        layer.mask_function = record.mask and self._callee(record.mask, module)
        return layer

    def _home(self, function: StoredFunction, names: list[str]) -> Module:
        """The module that defines the function, or else the first with most of its globals."""
        own = function.program.name if function.program else function.name

        def claim(module: Module) -> tuple[bool, int]:
            defined = module.own(own)
            return isinstance(defined, Closure) and defined.world is module, sum(
                module.own(name) is not EMPTY for name in names
            )

        return max(self.session.modules.values(), key=claim)

    def _callee(self, function: StoredFunction, module: Module) -> object:
        if function.code:
            return function.callee(module)
        return (
            self.session.symbol(function.name)
            if function.is_library_function
            else self.session.definition(function.name)
        )


def _is_usual(name: str, value: object) -> bool:
    if not isinstance(value, Symbol) or name not in aliases():
        return False
    return candidates(f"{value.path}.x") == candidates(f"{name}.x")

"""The interpreter with Keras behind it. A session reads a script once: its modules, layers and models."""

import copy
import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from kimport.dialects.script_eras import ScriptRules
from kimport.dialects.semantics import semantics_of
from kimport.errors import InvalidFileError
from kimport.graph import Tensor
from kimport.interpreter.actions import Action
from kimport.interpreter.frames import EMPTY, Cell, Closure
from kimport.interpreter.machine import ARRAY_VALUES, Machine
from kimport.interpreter.modules import Module
from kimport.interpreter.mutation import INERT_ATTRIBUTES
from kimport.interpreter.objects import Class, Instance, Namespace, Native, closure_of
from kimport.interpreter.program import Program
from kimport.interpreter.unknowns import Unknown, is_same, may_be
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.conversion import Symbol
from kimport.layers.lowering import Assumption, Lowering
from kimport.limits import LimitError
from kimport.scripts import keras_layers
from kimport.scripts.custom_entries import EntryReader
from kimport.scripts.data_shapes import note_shape
from kimport.scripts.keras_api import KERAS_PACKAGES, SEALING, KerasApi
from kimport.scripts.keras_objects import (
    Deferred,
    Demand,
    LayerObject,
    ModelObject,
    Variable,
    all_layers,
    is_from_script,
)
from kimport.scripts.project import STOCK
from kimport.scripts.readings import Draft, Request, Sizes, Start
from kimport.scripts.standard_library import HARMLESS_PACKAGES, StandardLibrary
from kimport.scripts.stock import Stock
from kimport.scripts.tape import Tape
from kimport.scripts.wiring import SYMBOLIC, Wiring

_TENSOR_PACKAGES = {*KERAS_PACKAGES, "theano", "jax"}
_TABLE_PACKAGES = {*_TENSOR_PACKAGES, "numpy", "math", "functools", "operator", "itertools"}
_USUAL_IMPORTS = {"tf": "tensorflow", "np": "numpy", "keras": "keras", "layers": "keras.layers"}
# The parts of Keras's layers, and their methods, through which a script can change what they compute.
_REACHING_INSIDE = re.compile(
    "cells?|(forward|backward)_layer|_.*_(dense|layers?)|submodules|(set|add|insert|remove|replace)_.*"
    "|__setattr__|_init_graph_network|quantize|enable_lora"
)
# Stand-ins for unknown sizes. They survive five halvings, and no real model is likely to have them.
_STAND_INS = [32 * prime for prime in (17, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83)]
# How many steps a loop is followed for. One that meets unknowns and makes no layers is about data.
_LOOP_STEPS = {"data": 1_500, "training": 10_000, "arithmetic": 30_000, "building": 1_000_000}


class Session(Machine):
    def __init__(self, request: Request, sizes: Sizes, start: Start) -> None:
        self.request, self.sizes, self.start = request, sizes, start
        self.rules = ScriptRules(request.era)
        self.data_format = Cell(request.data_format)  # Keras's global setting
        # For layers that are read before there is a whole config.
        blank = dataclasses.replace(request.file, config={}, weights_are_separate=False)
        self.dialect, self.era = EntryReader(self).context(blank, input_shapes=None), request.era
        graph = Lowering("float32", self.dialect.options.limits)
        graph.folded_values = ARRAY_VALUES
        super().__init__(graph, semantics_of(self.dialect), sizes.solved)
        self.modules: dict[Path, Module] = {}
        self.files: dict[Path, None] = {}  # that it has read
        self.models: list[ModelObject] = []
        self.layers: list[LayerObject] = []
        self.drafts: dict[tuple[int, int], Draft] = {}
        self.instances: list[tuple[Instance, dict[str, object]]] = []  # with what `__init__` was given
        self.called: set[int] = set()  # programs, by id
        self.used_arguments: set[str] = set()
        self.assumptions: list[Assumption] = []
        self.uses_defaults = self.widens_path = self.was_hasty = self.has_open_input = False
        self.trained: list[ModelObject] = []  # one for each call of `fit`
        self.tape: Tape | None = None
        self._reassigned: set[Cell] = set()  # attributes of layers
        self._is_at_saving = False
        self._model_sites: Counter[int] = Counter()
        self.wiring, self.stock = Wiring(self), Stock(self)
        self.standard, self.keras = StandardLibrary(self), KerasApi(self)
        self.keras.set_data_format(request.data_format)

    @property
    def module(self) -> Module:
        """The one whose code is being followed."""
        world = self.calls[-1][0].world if self.calls else self.modules[self.start.main]
        assert isinstance(world, Module)
        return world

    def every_global(self) -> Iterator[tuple[str, object]]:
        return (entry for module in self.modules.values() for entry in module.values().items())

    def run(self, path: Path, name: str) -> Module:
        """A module, a package or a notebook, which is followed when it is first asked for."""
        if path not in self.modules:
            project, is_package = self.request.project, path.is_dir()
            module = self.modules[path] = Module(
                self, name, lambda child: self._child(path, child) if is_package else EMPTY
            )
            source = path / "__init__.py" if is_package else path
            if not is_package or project.holds(source):
                outer = self.branches, self.library_call
                self.branches, self.library_call = [], None  # a module is the same whichever way imports it
                try:
                    module.execute(self._programs(source))
                finally:
                    self.branches, self.library_call = outer
        return self.modules[path]

    def _programs(self, path: Path) -> list[Program]:
        self.files[path] = None
        return self.request.project.programs(path)

    def _imported_file(self, path: Path) -> object:
        if self.library_call is not None and path not in self.modules:  # it may never be run
            return self.unknown(f"only a callback imports {path.name}")
        try:
            return self.run(path, path.stem)
        except LimitError:
            raise
        except InvalidFileError as error:
            del self.modules[path]
            return self.unknown(str(error), is_harmless=False)

    def _child(self, folder: Path, name: str) -> object:
        path = self.request.project.child(folder, name)
        return self._imported_file(path) if path else EMPTY

    def imported(self, importer: Namespace, name: str, level: int, innermost: bool) -> object:
        project, names = self.request.project, name.split(".") if name else []
        if not level and (names[0] in _TABLE_PACKAGES or names[0] in self.standard.modules):
            return self.symbol(name if innermost else names[0])
        own = next((path for path, module in self.modules.items() if module is importer), self.start.main)
        folder = own if own.is_dir() else own.parent
        if folder == STOCK:
            return self.stock.imported(name)
        if level:
            path = Path(os.path.normpath(folder.joinpath(*[".."] * (level - 1))))
            found = path if project.holds(path) else None
        else:
            found = project.top_level(self.start.main, names, self.widens_path)
            found = found or project.child(folder, names[0])
            names = names[1:]
        if found is None or (not level and name.partition(".")[0] in HARMLESS_PACKAGES and found.is_dir()):
            is_harmless = name.partition(".")[0] in HARMLESS_PACKAGES and not level
            reason = f"it comes from the module {name}, which kimport does not read"
            return self.unknown(reason, is_harmless=is_harmless, lacks_module=not is_harmless)
        first = value = self._imported_file(found)
        for child in names:
            inner = self._child(found, child) if found and found.is_dir() else EMPTY
            found = found and project.child(found, child)
            value = self.attribute(value, child) if inner is EMPTY else inner
        return value if innermost else first

    def run_here(self, name: str) -> None:
        """`%run`: the file's names become the notebook's."""
        project, folder = self.request.project, self.start.main.parent
        paths = (Path(os.path.normpath(folder / f"{name}{suffix}")) for suffix in ("", ".py", ".ipynb"))
        path = next(
            (path for path in paths if path.suffix in (".py", ".ipynb") and project.holds(path)), None
        )
        if path is None:
            self.module.import_all(
                self.unknown(f"it may come from {name}, which kimport does not find", is_harmless=False)
            )
        elif not any(call[0].program in project.programs(path) for call in self.calls):
            self.module.execute(self._programs(path))

    def widen_path(self, *_: object) -> None:
        self.widens_path = True

    def definition(self, name: str) -> object:
        """What the script has under the name that a file gives a class or a function, or EMPTY."""
        for spelled in (name, name.rpartition(">")[2]):
            if not isinstance(given := self.keras.custom_objects.get(spelled), Unknown | None):
                return given
            found = (module.own(spelled) for path, module in self.modules.items() if path.parent != STOCK)
            if own := next((value for value in found if is_from_script(value)), None):
                if not self._is_at_saving and self._is_redefined(spelled):
                    self.assume(f"the script defines {spelled!r} in several ways; the last is taken")
                return own
        return self._inner_class(name.rpartition(">")[2])

    def _inner_class(self, name: str) -> object:
        """One that is defined in a function, if it is the same in each call of that."""
        made = self.inner_classes.get(name)
        if not made:
            return EMPTY
        kind, first = made[0]
        is_alike = all(
            body.program is first.program
            and all(_is_alike(cell.value, first.cells[key].value) for key, cell in body.cells.items())
            for _, body in made
        )
        return kind if is_alike else EMPTY

    def _is_redefined(self, name: str) -> bool:
        return any(self.request.project.is_redefined(path, name) for path in self.files)

    def supplied(self, path: str) -> object:
        root, _, rest = path.partition(".")
        if path in self.standard.names:
            return self.standard.names[path]
        if path == "sys.argv":
            return self.standard.command_line()
        if path == "collections.OrderedDict":
            return self.symbol("dict")
        if root in KERAS_PACKAGES and rest:
            return self.keras.find(path)
        if rest and root not in _TABLE_PACKAGES and path not in self.standard.modules:
            found = self.unknown(f"it comes from {path}, which kimport does not follow")
            found.member = path.rpartition(".")[2]
            return found
        return (
            self.unknown("it is a library's version") if path.endswith(("version__", ".version")) else EMPTY
        )

    def undefined(self, name: str) -> object:
        """Authors delete or comment out imports that their kernel has already run."""
        homes = (home for home in ("keras.layers", "keras.models") if self.keras.exported(home, name))
        home = next(homes, None) if name[0].isupper() and name != "K" else None
        if not (path := f"{home}.{name}" if home else _USUAL_IMPORTS.get(name)):
            return super().undefined(name)
        self.assume(f"the script does not define {name!r}; it is taken to be {path}")
        return self.symbol(path)

    def exported(self, package: Symbol, name: str) -> bool:
        return self.keras.exported(package.path, name)

    def replaced(self, what: str, value: object) -> None:
        if what == "sys.argv":
            self.standard.set_command_line(value)
        else:
            self.keras.replace(what, value)

    def assigned(self, name: str, value: object, is_global: bool = False) -> object:
        if self.library_call is not None:
            return value
        request = self.request
        is_replaced = is_global or isinstance(value, Unknown) or name in request.everywhere
        if name in request.options.arguments and is_replaced and not self.place.file.endswith(".in"):
            self.used_arguments.add(name)
            return self.made(copy.deepcopy(request.options.arguments[name]))
        for model in may_be([value]):
            if isinstance(model, ModelObject) and name != "self":
                model.titles.add(name)
                model.variables |= {name} if is_global else set()
        return super().assigned(name, value)

    def member(self, owner: Unknown, name: int | str) -> object:
        is_given = name in self.request.options.arguments and self.library_call is None
        if isinstance(name, str) and is_given and not owner.is_in_model:
            return self.assigned(name, None, is_global=True)
        found = super().member(owner, name)
        if isinstance(found, Unknown):
            self.wiring.note_output(owner, name, found)
        return found

    def entered(self, function: Closure, values: dict[str, object]) -> dict[str, object]:
        if self.library_call is not None:
            return values
        if self.tape:
            self.tape.tracer.watch_globals(function)
        program, builder = function.program, self.request.builder
        title = program.origin.title
        is_builder = builder in program.titles or title == f"{builder.partition('.')[0]}.__init__"
        self.called.add(id(program))
        values = {
            name: self.assigned(name, self.sizes.changed.get((title, name), value), is_builder)
            for name, value in values.items()
        }
        owner, *others = [values.get(name) for name in program.positional] or [None]
        if program.name == "build" and isinstance(owner, LayerObject) and self.rules.build_marks_built:
            keras_layers.build(owner, *others[:1])
        if program.name == "__init__" and isinstance(owner, Instance):
            self.instances.append((owner, values))
            if isinstance(owner, ModelObject):
                owner.makers.append((function, values))
        return values

    def returned(self, function: Closure, value: object) -> None:
        for model in value if isinstance(value, tuple) else [value]:
            if isinstance(model, ModelObject) and function.program.is_source and self.library_call is None:
                model.titles |= function.program.titles
                if self.request.builder in function.program.titles:
                    self.draft(model).is_frozen = True

    def loop_allowance(self) -> Callable[[], int]:
        latest, trainings, progress = self.latest, len(self.trained), self._progress()

        def allowance() -> int:
            if len(self.trained) > trainings:
                return _LOOP_STEPS["training" if self._progress() != progress else "data"]
            if self._progress() != progress or self.tape:
                return _LOOP_STEPS["building"]
            if self.latest is not latest:
                return _LOOP_STEPS["data"]
            self.was_hasty = True
            return _LOOP_STEPS["building" if self.request.is_patient else "arithmetic"]

        return allowance

    def _progress(self) -> tuple[int, int]:
        return len(self.layers), len(self.wiring.origins)

    def compute(self, context: Context, action: Action, read: Sequence[object]) -> object:
        is_library = action.kind.startswith("function") and action.name.partition(".")[0] in _TENSOR_PACKAGES
        if not is_library and not any(isinstance(value, SYMBOLIC) for value in read):
            return action.perform(context)
        if self.has_open_input and _squeezes_open_size(action):
            raise Untranslatable("which axes it squeezes depends on the sizes of the input")
        self.flattened(action.arguments)  # counts their size, before they are copied
        return (self.tape or self.wiring).compute(context, action, read)

    def apply(self, action: Action) -> object:
        result = super().apply(action)
        if isinstance(result, Unknown) and result is self.latest:
            note_shape(self, result, action)
        return result

    def attribute(self, owner: object, name: str) -> object:
        if isinstance(owner, Variable | Deferred) and name.startswith("assign"):
            return Native(partial(self.keras.set_value, owner))
        if isinstance(owner, Tensor) and owner.value is not None and name == "numpy":
            return Native(lambda: owner.value.copy() if owner.rank else owner.value.item())  # type: ignore[union-attr]
        return super().attribute(owner, name)

    def refuse_in_call(self, problem: str) -> None:
        """For what does no harm outside a layer's `call`."""
        if self.tape:
            self.tape.refuse(problem)

    def failure(self, reason: str) -> Unknown:
        found = super().failure(reason)
        found.is_in_model = self.tape is not None
        return found

    def missing(self, owner: Namespace, name: str) -> object:
        if name == "model" and self.is_in_fit:
            return self.trained[-1]  # Keras gives it to its callbacks
        found = super().missing(owner, name)
        if isinstance(found, Unknown) and isinstance(owner, LayerObject) and owner.kind.unknown_base is None:
            found.is_harmless = True  # most of what kimport lacks of Keras has nothing to do with predictions
            found.holds = (owner,) if _REACHING_INSIDE.fullmatch(name) else ()
        return found

    def set_attribute(self, owner: object, name: str, value: object) -> None:
        if not isinstance(owner, LayerObject):
            super().set_attribute(owner, name, value)
        elif self.library_call is None or name not in INERT_ATTRIBUTES:
            self._keep_for_drafts(owner, name)
            keras_layers.set_attribute(owner, name, self.assigned(name, value))

    def _keep_for_drafts(self, layer: LayerObject, name: str) -> None:
        """What the script assigns to a layer later does not count for a model that it has saved."""
        is_own_code = self.tape or any(values.get("self") is layer for _, values, _ in self.calls)
        if not self.drafts or is_own_code or name not in layer.cells:
            return
        for each in all_layers(layer) if name == "trainable" else [layer]:
            if (cell := each.cells[name]) not in self._reassigned:
                self._reassigned.add(cell)
                self.spend(len(self.drafts))
                for draft in self.drafts.values():
                    draft.state[cell] = cell.value

    def call(
        self, callee: object, arguments: Sequence[object] = (), keywords: Mapping[str, object] | None = None
    ) -> object:
        """A callback may never run, so it makes no layers and leaves Keras's settings alone."""
        if self.library_call is not None and self.keras.makes_or_sets(callee):
            if isinstance(callee, Class) and (start := closure_of(callee)):
                super().call(start, [Instance(callee), *arguments], keywords)
            callee = self.unknown("it is what Keras gives in a function that a library calls")
        return super().call(callee, arguments, keywords)

    def call_unknown(
        self, callee: Unknown, arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        if SEALING.fullmatch(callee.member):
            for model in self.flattened(callee.holds):
                if isinstance(model, ModelObject) and isinstance(model.kind.member(callee.member), Native):
                    self.call(self.attribute(model, callee.member), arguments, keywords)
                    self.draft(model).is_certain = False
        result = super().call_unknown(callee, arguments, keywords)
        assert isinstance(result, Unknown)
        is_function = callee.member in ("train_test_split", "pad_sequences")
        operands = arguments if is_function else [callee.owner, *arguments]
        note_shape(self, result, Action("function", callee.member, operands, keywords))
        return result

    def size(self, value: object, layer: LayerObject, what: str, stand_in: int | None = None) -> Any:
        """A size. For an unknown one, the value that is being tried, or None if it is to stay open."""
        value = self.current(value)
        if isinstance(value, Tensor) and value.value is not None:
            value = value.value.item()
        if not isinstance(value, Unknown):
            return int(value) if isinstance(value, float) and value.is_integer() else value
        demand = Demand(*(value.multiple or (value, 1, 0)), what, self.place)
        key, tried = demand.unknown.key, self.sizes.tried
        if key not in self.solved:
            layer.demands.append(demand)
            if self.sizes.is_final:
                return None
            tried.setdefault(key, stand_in or _STAND_INS[len(tried) % len(_STAND_INS)])
        return demand.size(self.solved.get(key) or tried[key])

    def resolved(self, value: Any) -> Any:
        """A copy of a nest as it is now."""
        value = self.current(value)
        self.spend(1)
        if type(value) in (list, tuple):
            return type(value)(map(self.resolved, value))
        return {key: self.resolved(item) for key, item in value.items()} if type(value) is dict else value

    def note_model(self, model: ModelObject) -> int:
        """Returns its key."""
        site = hash((self.place, *(place for _, _, place in self.calls)))
        self._model_sites[site] += 1
        self.models.append(model)
        return hash((site, self._model_sites[site]))

    def draft(self, model: ModelObject, standing: int = 0, file: object = None) -> Draft:
        stack = model.stack.value
        key = (
            model.key,
            hash(tuple(getattr(layer, "place", None) for layer in stack)) if isinstance(stack, tuple) else 0,
        )
        drafts = self.drafts if self.library_call is None else {}  # when a callback saves is not known
        draft = drafts.setdefault(key, Draft(model, key, {}, is_certain=model.is_certain))
        if not draft.is_frozen:
            cells = [model.stack, model.tensors, self.data_format, self.keras.epsilon, *self._reassigned]
            cells += [layer.doubt for layer in all_layers(model)]
            self.spend(len(cells) // 8)
            draft.state = self.global_values() | {cell: cell.value for cell in cells}
        draft.standing = max(draft.standing, standing)
        ending = f"*{file.ending}" if isinstance(file, Unknown) and file.ending else file
        if isinstance(ending, str):
            draft.files.append(re.sub(r"{.*?}", "*", PureWindowsPath(ending[-255:]).name.replace("[", "?")))
        return draft

    def global_values(self) -> dict[Cell, object]:
        values = {cell: cell.value for module in self.modules.values() for cell in module.cells.values()}
        self.spend(len(values) // 8)
        return {cell: value for cell, value in values.items() if value is not EMPTY}

    def finish(self) -> None:
        """Each model's last state is a draft too."""
        for draft in self.drafts.values():
            draft.is_frozen |= draft.standing > 0
        for model in list(self.models):
            self.draft(model)

    def restore(self, draft: Draft) -> None:
        for cell, value in draft.state.items():
            if value is not EMPTY:
                cell.value = value
        self.keras.set_data_format(self.data_format.value)

    def restore_saving(self, paths: Sequence[Path]) -> None:
        """For a whole model's file: the script's names as they were when it last saved one of that name."""
        named = [draft for draft in self.drafts.values() if any(draft.names(path.name) for path in paths)]
        if named and all("*" not in file for file in named[-1].files):
            self.restore(named[-1])
            self._is_at_saving = True

    def assume(self, text: str) -> None:
        self.assumptions.append(Assumption(text, changes_numbers=True))


def _squeezes_open_size(action: Action) -> bool:
    match action.word, action.arguments:
        case "squeeze", [Tensor() as x] if action.keywords.get("axis") is None:
            return not all(isinstance(size, int) for size in x.shape[1:])
    return False


def _is_alike(first: object, second: object) -> bool:
    are_namesakes = isinstance(first, Class) and isinstance(second, Class) and first.name == second.name
    return are_namesakes or is_same(first, second)

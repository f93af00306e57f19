"""What a script uses of Python's library beyond the interpreter's tables: classes, options and paths."""

import posixpath
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kimport.interpreter.actions import Action
from kimport.interpreter.collections import Members
from kimport.interpreter.frames import EMPTY
from kimport.interpreter.objects import Class, Decorated, Instance, Method, Namespace, Native, Super, natives
from kimport.interpreter.source import FIELDS
from kimport.interpreter.unknowns import PLAIN, Unknown
from kimport.layers.functions.context import Callee, Fields, Untranslatable
from kimport.layers.functions.conversion import Symbol
from kimport.scripts.notebooks import REORDERED, RUN, UNREAD

if TYPE_CHECKING:
    from kimport.scripts.session import Session

# These may be handed a model or its settings, and leave them as they are. Any other package may not.
HARMLESS_PACKAGES = sys.stdlib_module_names | set(
    """
    IPython PIL absl albumentations ann_visualizer cPickle click comet_ml coremltools cv2 dill django eli5
    fastapi flask gensim google gradio gym gymnasium h5py hls4ml imageio imblearn imgaug imutils joblib
    keras2onnx keras_tuner kerastuner librosa lime livelossplot matplotlib mlflow mlxtend neptune nltk numba
    onnx optuna pandas plotly pydot pygame pylab rl scikeras scipy seaborn shap six skimage sklearn spacy
    statsmodels streamlit tensorboard tensorflow_datasets tensorflow_hub tensorflowjs tf2onnx tqdm typer
    visualkeras wandb yaml
    """.split()  # noqa: SIM905
)


_OWN_OPTIONS = "kimport does not parse the options that the script gives itself"
_COMMAND_LINE = re.compile(r"sys\.argv|the command line|it is a parameter")  # in an unknown's reason


class _Dotted(dict[object, object]):
    """A dict whose keys are attributes too."""


class StandardLibrary:
    def __init__(self, session: "Session") -> None:
        self.session = session
        self.object = Class(session, "object")
        self.namespace = Class(session, "Namespace", members={"__init__": Native(self.fill)})
        self.flags = Instance(self.namespace)
        self.own_options: Unknown | None = None  # if the script fills in the command line itself
        functions: dict[str, Any] = {
            "super": Super,
            **{kind: partial(Decorated, kind) for kind in ("staticmethod", "classmethod", "property")},
            "isinstance": self.is_instance,
            "hasattr": self.has_attribute,
            "type": self.class_of,
            "getattr": self.get_attribute,
            "setattr": self.set_attribute,
            "callable": _is_callable,
            "print": nothing,
            "vars": self.view,
            "globals": lambda: self.view(session.module),
            "set": self.make_set,
            "locals": self.local_names,
            "exec execfile": self.execute,
            "eval": lambda text, *changed: self.unread(*changed),
            RUN: self.run,
            UNREAD: self.unread,
            REORDERED: lambda: session.unknown("the notebook's cells were run in another order"),
            "copy.copy": self.copy,
            "copy.deepcopy": self.deep_copy,
            "collections.namedtuple": _named_tuple,
            "dataclasses.dataclass": self.dataclass,
            "dataclasses.field": self.field,
            "abc.abstractmethod functools.{cache,lru_cache}": as_decorator,
            "functools.wraps": lambda wrapped: Native(_first),
            "os.path.join": self.join,
            "tqdm.{,auto.,notebook.}tqdm tqdm.tqdm_notebook": _first,
            "tqdm.{,auto.,notebook.}trange": lambda *bounds, **_: session.call(
                session.symbol("range"), bounds
            ),
            "easydict.EasyDict addict.Dict munch.Munch": self.dotted,
            "argparse.ArgumentParser optparse.OptionParser": lambda *_, **__: _Parser(self).instance,
            "sys.path.{append,insert,extend} os.chdir": session.widen_path,
            "absl.app.run": lambda main, **_: session.call(main, [session.unknown("it is the command line")]),
            "absl.flags.DEFINE_{string,integer,float,boolean,bool,enum}": self.define_flag,
        }
        self.names: dict[str, object] = {
            **natives(functions),
            **dict.fromkeys(["object", "abc.ABC"], self.object),
            **dict.fromkeys(["types.SimpleNamespace", "argparse.Namespace"], self.namespace),
            "absl.flags.FLAGS": self.flags,
        }
        self.modules = {name.rsplit(".", cut)[0] for name in self.names for cut in (1, 2) if "." in name}
        self.modules.add("collections")

    def fill(self, instance: Instance, /, **values: object) -> None:
        for name, value in values.items():
            self.session.set_attribute(instance, name, value)

    def is_instance(self, value: object, classes: object) -> object:
        session = self.session
        listed = [each for each in session.flattened([classes]) if not isinstance(each, tuple)]
        if isinstance(value, Unknown):
            return session.derived(value)
        if isinstance(value, Instance) and any(each in value.kind.order for each in listed):
            return True
        if (cause := session.first_unknown(listed)) is not None:
            return session.derived(cause)
        symbols = [Symbol("type") if isinstance(x, Native) else x for x in listed if not isinstance(x, Class)]
        if isinstance(value, Instance) and value.kind.unknown_base is not None:
            return session.derived(value.kind.unknown_base)
        return session.apply(Action("function", "isinstance", [_outline(value), tuple(symbols)]))

    def class_of(self, value: object) -> object:
        if isinstance(value, Instance):
            return value.kind
        for kind in (bool, int, float, str, list, tuple, dict):
            if isinstance(value, kind):
                return self.session.symbol(kind.__name__)
        return self.session.unknown("kimport does not follow the type of this value")

    def has_attribute(self, owner: object, name: object) -> object:
        session = self.session
        if isinstance(owner, Namespace) and isinstance(name, str):
            kind = owner.kind if isinstance(owner, Instance) else None
            if name in owner.cells and owner.cells[name].may_be_empty:
                return session.unknown(f"{name!r} is set only under a condition that is unknown")
            if (found := owner.find(name)) is not EMPTY:
                found = session.attribute(owner, name)
                return (
                    session.derived(found) if isinstance(found, Unknown) and name not in owner.cells else True
                )
            if kind and kind.member("__getattr__") is not EMPTY:
                return session.unknown(f"kimport does not follow the __getattr__ of {kind.name}")
            cause = owner.doubt.value if kind is None or kind.unknown_base is None else kind.unknown_base
            return session.derived(cause) if isinstance(cause, Unknown) else False
        if name in ("__len__", "__iter__") and isinstance(owner, (*PLAIN, list, tuple, dict)):
            return isinstance(owner, list | tuple | dict | str)
        return session.apply(Action("function", "hasattr", [owner, name]))

    def get_attribute(self, owner: object, name: object, default: object = EMPTY) -> object:
        session = self.session
        if not isinstance(name, str):
            found = session.derived(session.cause_in(name, "a name is no text"), [owner])
            found.member = "" if isinstance(owner, Symbol | Unknown) else "any method"
            return found
        if default is not EMPTY and isinstance(owner, Namespace):
            present = self.has_attribute(owner, name)
            if present is not True:
                return default if present is False else present
        return session.attribute(owner, name)

    def set_attribute(self, owner: object, name: object, value: object) -> None:
        if isinstance(name, str):
            self.session.set_attribute(owner, name, value)
        else:
            self.session.spoil([owner], self.session.cause_in(name, "a name is no text"))

    def local_names(self) -> object:
        if self.session.calls[-1][0].program.name == "<module>":
            return self.view(self.session.module)
        return self.session.unknown("kimport does not follow `locals` in a function")

    def command_line(self) -> Unknown:
        words = self.session.unknown("it comes from sys.argv")
        extend = Native(lambda *_: self.set_command_line(None))
        words.members |= dict.fromkeys(["append", "insert", "extend"], extend)
        return words

    def set_command_line(self, words: object) -> None:
        """`sys.argv = [""]` only keeps a notebook's own options away."""
        if not isinstance(words, list | tuple) or len(words) > 1:
            self.own_options = self.session.unknown(_OWN_OPTIONS)

    def view(self, owner: object) -> object:
        if not isinstance(owner, Namespace):
            return self.session.apply(Action("function", "vars", [owner]))
        values = owner.values()
        self.session.views[id(values)] = values, owner
        return values

    def make_set(self, items: object = ()) -> object:
        listed = self.session.items(items)
        return listed if isinstance(listed, Unknown) else Members(self.session.made(list(listed)))

    def execute(self, *code: object) -> Unknown:
        cause = self.session.unknown("kimport does not follow code that is held as text", is_harmless=False)
        self.session.spoil([self.session.module, *code], cause)
        return cause

    def run(self, name: str, options: str) -> None:
        """`%run`."""
        before = self.own_options
        self.set_command_line([name, *options.split()])
        self.session.run_here(name)
        self.own_options = before

    def unread(self, *changed: object) -> Unknown:
        cause = self.session.unknown("kimport cannot read this cell, command or text", is_harmless=False)
        self.session.spoil(changed, cause)
        return cause

    def copy(self, value: object) -> object:
        session = self.session
        if isinstance(value, list | dict | np.ndarray):
            return session.made(type(value)(value) if not isinstance(value, np.ndarray) else value.copy())
        if not isinstance(value, Instance):
            return value
        shared = [value] if value.kind.make else value.settings().values()  # a model's copy has its layers
        return session.derived(session.unknown("kimport does not follow a copy of an object"), shared)

    def deep_copy(self, value: object) -> object:
        inside = self.session.flattened([value])[1:]
        is_nested = any(isinstance(each, Namespace | Unknown | list | dict | np.ndarray) for each in inside)
        if is_nested or isinstance(value, Namespace):
            return self.session.unknown("kimport does not follow a deep copy of objects")
        return self.copy(value)

    def dotted(self, entries: object = (), /, **named: object) -> object:
        given = self.session.apply(Action("function", "dict", [entries], named))
        if not isinstance(given, dict):
            return given
        return self.session.made(
            _Dotted({k: self.dotted(v) if isinstance(v, dict) else v for k, v in given.items()})
        )

    def join(self, *names: Any) -> object:
        if all(isinstance(name, str) for name in names):
            self.session.spend(sum(map(len, names)) // 16)
            return posixpath.join(*names)
        return self.session.apply(Action("function", "os.path.join", names))

    def field(self, default: object = EMPTY, default_factory: object = None, **_: object) -> object:
        return default if default_factory is None else Decorated("factory", default_factory)

    def dataclass(self, kind: object = None, **_: object) -> object:
        if not isinstance(kind, Class):
            return Native(self.dataclass)
        listed = (each.own(FIELDS) for each in reversed(kind.order))
        names = list(dict.fromkeys(name for fields in listed if isinstance(fields, tuple) for name in fields))

        def start(instance: Instance, /, *arguments: object, **keywords: object) -> None:
            given = dict(zip(names, arguments, strict=False)) | keywords
            for name in names:
                value = given.get(name, kind.member(name))
                if isinstance(value, Decorated):
                    value = self.session.call(value.function)
                if value is EMPTY:
                    value = self.session.unknown(f"it is a field of {kind.name} that is not given")
                instance.assign(name, self.session.assigned(name, value, is_global=True))
            if (finish := instance.find("__post_init__")) is not EMPTY:
                self.session.call(finish)

        if kind.own("__init__") is EMPTY:
            kind.assign("__init__", Native(start))
        return kind

    def define_flag(self, name: str, default: object, *_: object, **__: object) -> None:
        self.session.uses_defaults = True
        self.flags.assign(name, self.session.assigned(name, default, is_global=True))


class _Parser:
    """Options have their defaults. One without a default is unknown."""

    def __init__(self, library: StandardLibrary) -> None:
        self.library, self.session = library, library.session
        self.options = Instance(library.namespace)
        self.instance = Instance(library.namespace)
        methods: dict[str, Any] = {
            "add_argument add_option": self.add,
            "add_{argument_group,mutually_exclusive_group,parser}": lambda *_, **__: self.instance,
            "add_subparsers": self.add_commands,
            "parse_args": self.parse,
            "parse_known_args": lambda *given, **named: (self.parse(*given, **named), []),
            "print_help print_usage error": nothing,
        }
        for name, method in natives(methods).items():
            self.instance.assign(name, method)
        # As a method of the options, it shows what a call with unknown arguments may change.
        self.instance.assign("set_defaults", Method(Native(library.fill), self.options, "set_defaults"))

    def add(self, *flags: str, **named: Any) -> None:
        long = next((flag for flag in flags if flag.startswith("--")), flags[0])
        name = named.get("dest") or long.lstrip("-").replace("-", "_")
        switched = {"store_true": False, "store_false": True}
        action = named.get("action")
        value = named.get("default", switched.get(action, EMPTY) if isinstance(action, str) else EMPTY)
        earlier = self.options.own(name)
        if value is EMPTY or named.get("required"):
            value = self.session.unknown("it is an option that has no default")
        elif isinstance(value, str) and "type" in named:
            value = self.session.call(named["type"], [value])
        if earlier is not EMPTY and "default" not in named:
            value = earlier
        elif earlier is not EMPTY:  # one name in several commands
            value = self.session.merged(
                [earlier, value], lambda: self.session.unknown("the option has two defaults")
            )
        self.options.assign(name, self.session.assigned(name, value, is_global=True))

    def add_commands(self, dest: str = "command", **_: object) -> Instance:
        self.add(dest)
        return self.instance

    def parse(self, args: object = None, **others: object) -> object:
        self.session.uses_defaults = True
        if isinstance(args, Unknown) and _COMMAND_LINE.search(args.reason):
            args = None
        cause = self.library.own_options if args is None else None
        if cause is None and (others or isinstance(args, Unknown) or args):
            cause = self.session.unknown(_OWN_OPTIONS)
        if cause is not None:
            self.session.spoil(others.values(), cause)
            return self.session.derived(cause)
        parsed = Instance(self.library.namespace)
        for name, value in self.options.values().items():
            parsed.assign(name, value)
        return parsed


def as_decorator(function: object = None, *_: object, **__: object) -> object:
    """One that changes nothing, with or without arguments of its own."""
    return function if isinstance(function, Callee | Decorated) else Native(_first)


def _first(first: object, *_: object, **__: object) -> object:
    return first


def nothing(*_: object, **__: object) -> None:
    return None


def _is_callable(value: object) -> object:
    if isinstance(value, Instance):
        return value.find("__call__") is not EMPTY
    return value if isinstance(value, Unknown) else isinstance(value, Callee | Symbol)


def _outline(value: object) -> object:
    """What a test for a class needs to see."""
    if type(value) in (list, tuple, dict):
        return type(value)()
    return None if isinstance(value, Namespace) else value


def _named_tuple(name: str, fields: str | Sequence[str], **others: object) -> Native:
    names = fields.replace(",", " ").split() if isinstance(fields, str) else list(fields)

    def make(*arguments: object, **keywords: object) -> Fields:
        given: Mapping[str, object] = dict(zip(names, arguments, strict=False)) | keywords
        if others or given.keys() != set(names):
            raise Untranslatable(f"{name} is not given each of its fields")
        return Fields({field: given[field] for field in names})

    return Native(make)

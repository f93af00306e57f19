"""The closed table: each name that code may call, its real signature, and the function that builds it."""

import ast
import functools
import importlib
import inspect
import re
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from kimport.layers.functions.context import GRAPH_STEP, Callee, Context, Untranslatable, describe
from kimport.layers.functions.conversion import Converter, converter

Implementation = Callable[..., object]
F = TypeVar("F", bound=Implementation)
T = TypeVar("T")

# The modules beside this one that have a `TABLE`. They are imported when `FUNCTIONS` is first read.
FAMILIES = [
    "activations",
    "attributes",
    "colors",
    "complex_numbers",
    "control",
    "convolutions",
    "creation",
    "elementwise",
    "images",
    "indexing",
    "joining",
    "keras_layers",
    "linear",
    "loops",
    "losses",
    "ordering",
    "reductions",
    "sampling",
    "selection",
    "shaping",
    "signals",
    "spatial",
    "suppression",
]

_REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class _Parameter:
    names: tuple[str, ...]
    target: str | None  # the implementation's parameter; None if the value is ignored or must be the default
    default: object
    fixed: bool = False


@dataclass(frozen=True)
class _Signature:
    parameters: tuple[_Parameter, ...]
    variadic: str | None
    order: tuple[str, ...]
    converters: dict[str, Converter]
    defaults: dict[str, object]
    takes_graph: bool


@dataclass(frozen=True, eq=False)
class Function(Callee):
    """One entry. `signature` lists the real parameters, which meet the implementation's in order:

    `axis|dim` has two names; `axis=0` has its own default; `order:perm` meets `order`; `~seed` is
    ignored; `!sparse=False` must have that value. Without one, the implementation's names are the real ones.
    An implementation takes the `context` first, or the `graph` if it needs no more.
    """

    implementation: Implementation
    signature: str | None = None
    preset: Mapping[str, object] = field(default_factory=dict)

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        context.spend(GRAPH_STEP + len(arguments))
        signature = self.parsed
        given, rest = _bind(signature, arguments, keywords, context.conventions.arguments_skip_keywords)
        if rest and not signature.variadic:
            # TensorFlow's functions end in a name; NumPy's may end in text that matters.
            if (
                not context.conventions.calls_end_in_name
                or len(rest) > 1
                or not isinstance(rest[0], str | None)
            ):
                raise Untranslatable(f"it takes at most {len(signature.parameters)} arguments here")
            rest = []
        values = {**signature.defaults, **self.preset}
        for parameter in signature.parameters:
            value = given.get(parameter.names[0], parameter.default)
            if parameter.fixed and not _is_default(value, parameter.default):
                raise Untranslatable(f"{parameter.names[0]}={describe(value)} is not supported")
            if value is _REQUIRED and parameter.target:
                raise Untranslatable(f"the argument {parameter.names[0]!r} is missing")
            if parameter.target:
                values[parameter.target] = signature.converters[parameter.target](context, value)
        if signature.variadic:
            rest = [signature.converters[signature.variadic](context, value) for value in rest]
        leading = [values.pop(name) for name in signature.order]
        first = context.graph if signature.takes_graph else context
        with context.metered():
            return self.implementation(first, *leading, *rest, **values)

    @functools.cached_property
    def parsed(self) -> _Signature:
        first, *own = inspect.signature(self.implementation).parameters.values()
        hints = typing.get_type_hints(self.implementation)
        variadic = next((p.name for p in own if p.kind is p.VAR_POSITIONAL), None)
        defaults = {p.name: p.default for p in own if p.name != variadic}
        free = [name for name in defaults if name not in self.preset]
        words = free if self.signature is None else re.findall(r"(?:[^,( ]|\(.*?\))+", self.signature)
        return _Signature(
            parameters=tuple(_parse(word, free, defaults) for word in list(words)),
            variadic=variadic,
            order=tuple(p.name for p in own if p.kind is p.POSITIONAL_OR_KEYWORD),
            converters={p.name: converter(hints[p.name]) for p in own if p.name not in self.preset},
            defaults=defaults,
            takes_graph=first.name == "graph",
        )


def _parse(word: str, free: list[str], defaults: Mapping[str, object]) -> _Parameter:
    """Read one word of a signature, and take the parameter that it meets out of `free`."""
    spelled, has_default, literal = word.partition("=")
    default = ast.literal_eval(literal) if has_default else _REQUIRED
    if spelled[0] in "~!":
        return _Parameter(tuple(spelled[1:].split("|")), None, default, fixed=spelled[0] == "!")
    target, _, names = spelled.rpartition(":")
    target = target or free[0]
    free.remove(target)
    return _Parameter(tuple(names.split("|")), target, default if has_default else defaults[target])


def _bind(
    signature: _Signature, arguments: Sequence[object], keywords: Mapping[str, object], skips: bool
) -> tuple[dict[str, object], list[object]]:
    """With `skips`, arguments pass over keywords: a Keras 3 operation keeps some in its config."""
    canonical = {name: parameter.names[0] for parameter in signature.parameters for name in parameter.names}
    given: dict[str, object] = {}
    for name, value in keywords.items():
        if name not in canonical and name != "name":
            raise Untranslatable(f"it has no argument {name[:40]!r}")
        # Of an old and a new spelling, the one that is not in use is None.
        if name in canonical and given.get(canonical[name]) is None:
            given[canonical[name]] = value
    open_ = [p for p in signature.parameters if p.names[0] not in given]
    covered = signature.parameters[: 0 if skips or signature.variadic else len(arguments)]
    if any(parameter.names[0] in given for parameter in covered):
        raise Untranslatable("it is given an argument both by position and by name")
    if signature.variadic:
        open_ = [p for p in open_ if p.target in signature.order]
    given |= {p.names[0]: value for p, value in zip(open_, arguments, strict=False)}
    return given, list(arguments[len(open_) :])


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, list | tuple) and default == 1:  # once for each axis
        return all(isinstance(item, int) and item == 1 for item in value)
    return value is None or (isinstance(value, int | float | str) and value == default)


class Table(dict[str, Callee]):
    """The functions of one family, by the names that code calls them by."""

    def enter(self, name: str, entry: Callee) -> None:
        if self.setdefault(name, entry) is not entry:
            raise ValueError(f"{name} is in the table twice")

    def define(
        self, names: str, implementation: Implementation, signature: str | None = None, **preset: object
    ) -> None:
        """Enter a function under each name. `{K,tf}.abs` stands for two names."""
        entry = Function(implementation, signature, preset)
        for name in expand(names):
            self.enter(name, entry)

    def offer(self, names: str, signature: str | None = None, **preset: object) -> Callable[[F], F]:
        def decorate(implementation: F) -> F:
            self.define(names, implementation, signature, **preset)
            return implementation

        return decorate


class _AllFamilies(Mapping[str, Callee]):
    """Joined when it is first read, so that a file without code does not pay for it."""

    @functools.cached_property
    def _joined(self) -> Table:
        joined = Table()
        for family in FAMILIES:
            for name, entry in importlib.import_module(f"{__package__}.{family}").TABLE.items():
                joined.enter(name, entry)
        return joined

    def __getitem__(self, name: str) -> Callee:
        return self._joined[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._joined)

    def __len__(self) -> int:
        return len(self._joined)


FUNCTIONS: Mapping[str, Callee] = _AllFamilies()


def expand(names: str) -> list[str]:
    expanded = []
    for word in names.split():
        before, brace, rest = word.partition("{")
        options, _, after = rest.partition("}")
        expanded += expand(" ".join(before + o + after for o in options.split(","))) if brace else [word]
    return expanded


def choose(value: object, options: Mapping[typing.Any, T], what: str) -> T:
    """Look a string or number from the code up among the options that are supported."""
    if not isinstance(value, str | int) or value not in options:
        raise Untranslatable(f"{what} {describe(value)} is not supported")
    return options[value]

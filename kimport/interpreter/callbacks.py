"""What a script's function may change if code that kimport does not follow calls it.

Its source is searched, not followed: a variable stands for every object that any line gives it. A function
is searched again whenever something that it has read is given more.
"""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from kimport.interpreter.effects import CHANGING, CHANGING_FUNCTIONS, INERT_ATTRIBUTES, READING, contents
from kimport.interpreter.frames import EMPTY, Closure
from kimport.interpreter.objects import Class, Decorated, Instance, Method, Namespace, Native
from kimport.interpreter.source_names import Definition, bound_names, own_nodes
from kimport.interpreter.unknowns import PLAIN, Journal, Unknown
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.names import Partial

# All that an expression may be. A collection that the searched code makes is the node that makes it.
Objects = list[object]
Arguments = Sequence[Objects]
Keywords = Mapping[str, Objects]
Changed = tuple[Objects, list[tuple[object, str]]]  # objects, and attributes with their owners

_ITEMS, _RESULT = "[]", "()"  # kept like an owner's variables and attributes, under names that none can have


class Changes:
    """Gathers what calls may change, with the calls that those make in turn."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.objects: Objects = []  # that may change in place, and the functions that are called
        self.attributes: list[tuple[object, str]] = []  # that may be assigned, each with its owner or cell
        self.pending: dict[_Search, None] = {}
        self._running: _Search | None = None
        self._searches: dict[Closure, _Search] = {}
        self._instances: dict[Class, Instance] = {}  # one stands for all that the searched code makes
        self._given: dict[Hashable, dict[Hashable, object]] = defaultdict(dict)
        self._readers: dict[Hashable, dict[_Search, None]] = defaultdict(dict)

    def of_call(
        self, callback: object, arguments: Arguments = (), keywords: Keywords | None = None
    ) -> Changed:
        """The objects and the attributes, if a library is given the callback and these values."""
        self.objects, self.attributes = [], []
        self.hand_over(callback, arguments, keywords or {})
        while self.pending:
            self._running, _ = self.pending.popitem()
            self._running.run()
        changed = {_identity(x): x for x in self.objects if not isinstance(x, ast.AST | _Search)}
        attributes = {(id(owner), name): (owner, name) for owner, name in self.attributes}
        return list(changed.values()), list(attributes.values())

    def give(self, owner: object, name: str, objects: Objects) -> None:
        self.journal.spend(len(objects) // 16)
        given = self._given[place := (_identity(owner), name)]
        before = len(given)
        given |= {_identity(x): x for x in _distinct(objects)}
        if len(given) > before:
            self.pending |= self._readers[place]

    def given(self, owner: object, name: str) -> Objects:
        place = _identity(owner), name
        if self._running:
            self._readers[place][self._running] = None
        self.journal.spend(len(self._given[place]) // 16)
        return list(self._given[place].values())

    def items(self, containers: Objects) -> Objects:
        found = [item for x in containers for item in [*contents(x), *self.given(x, _ITEMS)]]
        self.journal.spend((len(containers) + len(found)) // 16)
        # A row of an array changes with it, and an unknown stands for its parts.
        found += [
            x for x in containers if isinstance(x, Unknown) or (isinstance(x, np.ndarray) and x.ndim > 1)
        ]
        return _distinct(found)

    def within(self, objects: Objects) -> Objects:
        """With their items, at any depth."""
        found: dict[Hashable, object] = {}
        while new := {_identity(x): x for x in objects if _identity(x) not in found}:
            found |= new
            objects = self.items(list(new.values()))
        return list(found.values())

    def members(self, owners: Objects, name: str) -> Objects:
        self.journal.spend(len(owners) // 16)
        found: Objects = []
        for owner in owners:
            member = _member(owner, name)
            found += self.call(member.function, [], {}) if isinstance(member, Decorated) else [member]
            found += self.given(owner, name)
        return _distinct(found)

    def hand_over(self, callback: object, arguments: Arguments, keywords: Keywords) -> None:
        """A library may give the callback any of its own arguments, and `args` in their order."""
        others = [x for objects in arguments for x in objects]
        for name, objects in keywords.items():
            for value in objects:
                if name == "args" and isinstance(value, list | tuple):
                    self.call(callback, [], {}, [[item] for item in value])
                else:
                    others.append(value)
        self.call(callback, [], {}, [self.within(others)])

    def call(
        self, callee: object, arguments: Arguments, keywords: Keywords, later: Arguments = ()
    ) -> Objects:
        """What it may return. The `later` arguments come in their order, at places that are not known."""
        match callee:
            case Partial(function, first, named):
                given = {name: [value] for name, value in named.items()} | dict(keywords)
                return self.call(function, [*([value] for value in first), *arguments], given, later)
            case Method(Native(), owner, name):
                self.objects += [owner] if CHANGING.fullmatch(name) else []
            case Method(function, owner):
                return self.call(function, [[owner], *arguments], keywords, later)
            case Class():
                if callee.make is None and callee not in self._instances:
                    self._instances[callee] = Instance(callee)
                made: Objects = [] if callee.make else [self._instances[callee]]
                if isinstance(function := callee.member("__init__"), Closure):
                    self.call(function, [made, *arguments], keywords, later)
                return made
            case Instance() if isinstance(function := callee.kind.member("__call__"), Closure):
                return self.call(function, [[callee], *arguments], keywords, later)
            case Symbol() | Unknown() if CHANGING_FUNCTIONS.fullmatch(_library_name(callee)):
                self.objects += [*arguments, *later, []][0]
            case Closure() if definition := callee.program.origin.definition:
                if callee not in self._searches:
                    self.objects.append(callee)
                    self._searches[callee] = search = _Search(self, callee, definition)
                    search.receive([], {name: [value] for name, value in callee.default_values().items()})
                return self._searches[callee].receive(arguments, keywords, later)
            case _Search():
                return callee.receive(arguments, keywords, later)
        return []


class _Search:
    """Of one function, or of a definition inside it."""

    def __init__(
        self, changes: Changes, function: Closure, definition: ast.AST, outer: "_Search | None" = None
    ) -> None:
        self.changes, self.function, self.definition, self.outer = changes, function, definition, outer
        self.signature = getattr(definition, "args", None) or ast.arguments([], [], None, [], [], None, [])
        self.positional = [each.arg for each in [*self.signature.posonlyargs, *self.signature.args]]
        self.named = [each.arg for each in self.signature.kwonlyargs]
        parts = list(ast.iter_child_nodes(definition))
        self.nodes = list(own_nodes(parts))[::-1]  # operands come first
        changes.journal.spend(1 + len(self.nodes) // 16)
        shared = {name for x in self.nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
        parameters = {x.arg for x in self.nodes if isinstance(x, ast.arg)}
        self.own_names = parameters | (set(bound_names(parts)) - shared)
        self.inner = {
            node: _Search(changes, function, node, self)
            for node in self.nodes
            if isinstance(node, Definition | ast.ClassDef)
        }
        changes.pending[self] = None

    def receive(self, arguments: Arguments, keywords: Keywords, later: Arguments = ()) -> Objects:
        changes, signature = self.changes, self.signature
        changes.journal.spend(len(later) * (1 + len(self.positional)) // 16)
        given = [*zip(self.positional, arguments, strict=False), *keywords.items()]
        free = self.positional[len(arguments) :]
        slack = max(len(free) - len(later), 0)
        for place, objects in enumerate(later):
            given += [(name, objects) for name in [*free[place : place + slack + 1], *self.named]]
        for name, objects in given:
            if name in self.positional or name in self.named:
                changes.give(self, name, objects)
        extra = {signature.vararg: arguments[len(self.positional) :], signature.kwarg: [*keywords.values()]}
        for star, rest in extra.items():
            if star:
                changes.give(self, star.arg, self.made(star, [x for each in [*rest, *later] for x in each]))
        return changes.given(self, _RESULT)

    def run(self) -> None:
        self.changes.journal.spend(1 + len(self.nodes) // 16)
        for node in self.nodes:
            self.note_alias(node)
            self.note_change(node)
        if isinstance(self.definition, ast.Lambda):
            self.changes.give(self, _RESULT, self.objects(self.definition.body))

    def note_alias(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self.assign(target, self.objects(value))
            case ast.NamedExpr(name, source) | ast.AnnAssign(name, _, source) | ast.withitem(source, name):
                if name and source:
                    self.assign(name, self.objects(source))
            case ast.For(target, items) | ast.comprehension(target, items):
                self.assign(target, self.items(items))
            case ast.Return(ast.expr() as value):
                self.changes.give(self, _RESULT, self.objects(value))
            case ast.Yield(ast.expr() as value):
                self.changes.give(self, _RESULT, self.made(node, self.objects(value)))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                inner, given = self.inner[node], node.args
                defaults = [
                    *zip(inner.positional[::-1], given.defaults[::-1], strict=False),
                    *zip(inner.named, given.kw_defaults, strict=True),
                ]
                inner.receive([], {name: self.objects(value) for name, value in defaults if value})
                self.changes.give(self, getattr(node, "name", "lambda"), [inner])

    def assign(self, target: ast.expr, objects: Objects) -> None:
        match target:
            case ast.Name(name):
                self.changes.give(self.scope_of(name), name, objects)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self.assign(part, self.changes.items(objects))
            case ast.Attribute(owner) | ast.Subscript(owner):
                for each in self.objects(owner):
                    self.changes.give(each, getattr(target, "attr", _ITEMS), objects)

    def note_change(self, node: ast.AST) -> None:
        match node:
            case ast.Attribute(owner, name, ast.Store() | ast.Del()) if owners := self.objects(owner):
                self.changes.attributes += [(each, name) for each in owners]
            case ast.Attribute(owner, _, ast.Store() | ast.Del()):
                self.change(owner)
            case ast.Subscript(changed, _, ast.Store() | ast.Del()) | ast.keyword("out", changed):
                self.change(changed)
            case ast.AugAssign(target):
                self.changes.objects += [x for x in self.objects(target) if not _is_layer(x)]
            case ast.Attribute(owner, name) if CHANGING.fullmatch(name):  # it may be called by another name
                self.changes.objects += [x for x in self.objects(owner) if isinstance(x, list)]
            case ast.Nonlocal(names):
                cells = self.function.cells
                self.changes.attributes += [(cells[name], name) for name in names if name in cells]
            case ast.Call():
                self.note_call(node)

    def change(self, node: ast.expr, method: str = "__setitem__") -> None:
        """Its objects, or else those that they are parts of: the layer, for `layer.cell.sizes[0]`."""
        # A variable that stands for a list and for a model is not the model where it is used as a list.
        found = self.objects(node)
        self.changes.objects += [x for x in found if not _is_layer(x) or _member(x, method) is not EMPTY]
        while not found and isinstance(node, ast.Attribute | ast.Subscript):
            if getattr(node, "attr", "") in INERT_ATTRIBUTES:
                return
            node = node.value
            found = self.objects(node)
            self.changes.objects += found

    def note_call(self, node: ast.Call) -> None:
        changes, callees = self.changes, self.objects(node.func)
        arguments = list(map(self.objects, node.args))
        keywords = {each.arg or "": self.objects(each.value) for each in node.keywords}
        every = [x for objects in [*arguments, *keywords.values()] for x in objects]
        later = [changes.items(keywords[""])] if "" in keywords else []
        placed = next((i for i, x in enumerate(node.args) if isinstance(x, ast.Starred)), len(arguments))
        if placed < len(arguments):
            later = [[x for objects in [*arguments[placed:], *later] for x in objects]]
        for callee in callees:
            changes.give(node, _RESULT, changes.call(callee, arguments[:placed], keywords, later))
        is_searched = any(map(_is_function, callees))
        match node.func:
            case ast.Attribute(ast.Name("self")) if is_searched:
                pass  # a method's own `self.update()` is judged by its source, not by its name
            case ast.Attribute(ast.Name("list" | "dict"), name) if CHANGING.fullmatch(name):
                changes.objects += every[:1]
            case ast.Attribute(owner, name) if CHANGING.fullmatch(name):
                self.change(owner, name)
                for each in self.objects(owner):
                    changes.give(each, _ITEMS, every if isinstance(each, list | dict | ast.AST) else [])
        word = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if not is_searched:
            changes.give(node, _RESULT, self.library_result(node, word, arguments))
            if CHANGING_FUNCTIONS.fullmatch(word):
                changes.objects += arguments[0] if arguments else every
            for callback in filter(is_callback, every):
                changes.hand_over(callback, arguments, keywords)
        if (unknowns := [x for x in callees if isinstance(x, Unknown)]) and not READING.fullmatch(word):
            changes.give(node, _RESULT, list(unknowns))
            if not all(each.is_harmless for each in unknowns):
                changes.objects += changes.within(every)

    def library_result(self, node: ast.Call, word: str, arguments: Arguments) -> Objects:
        """What a function or a method of Python or Keras hands back of what it is given."""
        owners = self.objects(node.func.value) if isinstance(node.func, ast.Attribute) else []
        given = [x for objects in arguments for x in objects]
        match word, node.args:
            case "get" | "pop" | "setdefault", [ast.Constant(str()) as key, *_]:
                return self.entries(owners, key) + given
            case "get" | "pop" | "setdefault", _:
                return self.changes.items(owners) + given
            case "next" | "choice" | "min" | "max", _:
                return self.changes.items(given)
            case "getattr", [_, ast.Constant(str(name)), *_]:
                return self.changes.members(arguments[0], name)
            case "get_layer" | "vars", _:
                return owners + given
            case "list" | "tuple" | "sorted" | "reversed" | "iter" | "copy" | "values", _:
                return self.made(node, self.changes.items(owners + given))
            case "enumerate" | "zip" | "items", _:
                return self.made(node, self.made(node.func, self.changes.items(owners + given)))
        return []

    def objects(self, node: ast.expr) -> Objects:
        match node:
            case ast.Name(name):
                return self.variable(name)
            case ast.Attribute(ast.Call(ast.Name("super")), name) if self.positional:
                owners = [x for x in self.variable(self.positional[0]) if isinstance(x, Instance)]
                inherited = ((kind.own(name), x) for x in owners for kind in x.kind.order[1:])
                return [Method(found, x, name) for found, x in inherited if isinstance(found, Closure)]
            case ast.Attribute(owner, name):
                return self.changes.members(self.objects(owner), name)
            case ast.Subscript(container, key):
                return self.entries(self.objects(container), key)
            case ast.Call():
                return self.changes.given(node, _RESULT)
            case ast.Lambda():
                return [self.inner[node]]
            case ast.Starred(value):
                return self.items(value)
            case ast.NamedExpr(_, value) | ast.Await(value):
                return self.objects(value)
            case ast.IfExp(_, then, otherwise):
                return [*self.objects(then), *self.objects(otherwise)]
            case ast.BoolOp(_, parts):
                return [x for part in parts for x in self.objects(part)]
            case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
                return self.made(node, [x for part in parts for x in self.objects(part)])
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item):
                return self.made(node, self.objects(item))
        return []

    def items(self, node: ast.expr) -> Objects:
        return self.changes.items(self.objects(node))

    def entries(self, containers: Objects, key: ast.expr) -> Objects:
        match key:
            case ast.Constant(str(name)):
                found = self.changes.items([x for x in containers if not isinstance(x, dict)])
                return found + self.changes.members([x for x in containers if isinstance(x, dict)], name)
            case ast.Slice():
                views = [x for x in containers if isinstance(x, np.ndarray)]
                return views + self.made(key, self.changes.items(containers))
        return self.changes.items(containers)

    def made(self, node: ast.AST, items: Objects) -> Objects:
        self.changes.give(node, _ITEMS, items)
        return [node]

    def scope_of(self, name: str) -> "_Search":
        return self if name in self.own_names or not self.outer else self.outer.scope_of(name)

    def variable(self, name: str) -> Objects:
        scope, cells, module = self.scope_of(name), self.function.cells, self.function.world
        found = self.changes.given(scope, name)
        if name in scope.own_names:
            return found
        if name in cells:
            found.append(cells[name].value)
        elif isinstance(module, Namespace):
            found.append(module.own(name))
        return _distinct(found)


def is_callback(value: object) -> bool:
    """Whether a library that is handed this value may call it, and so change something."""
    if isinstance(value, Instance) and not _is_layer(value):
        value = value.kind.member("__call__")
    return isinstance(value, Closure | Method | Partial | _Search)


def changeable_globals(journal: Journal, function: object) -> dict[str, object]:
    """The globals that may change in a call: by the function itself, or by those that it calls."""
    objects, attributes = Changes(journal).of_call(function)
    functions = [each for each in objects if isinstance(each, Closure)]
    changes_objects = bool(attributes) or len(objects) > len(functions)
    found: dict[str, object] = {}
    for each in functions:
        if isinstance(module := each.world, Namespace):
            origin = each.program.origin
            names = origin.stored_globals | (origin.mentions if changes_objects else frozenset())
            found |= {name: module.own(name) for name in sorted(names) if name in module.cells}
    return found


def _member(owner: object, name: str) -> object:
    """An attribute, as far as no code has to be followed for it."""
    match owner:
        case Instance() if name == "layers" and _is_layer(owner) and isinstance(owner.find(name), Decorated):
            return (owner,)  # a change to one of them is a change to the model
        case Instance() | Class():
            return owner.find(name)
        case Namespace():
            return owner.own(name)
        case dict():
            return owner.get(name, EMPTY)
    return owner if isinstance(owner, Unknown) else EMPTY


def _library_name(callee: Symbol | Unknown) -> str:
    """What a function was called before `import ... as`."""
    return callee.path.rpartition(".")[2] if isinstance(callee, Symbol) else callee.member


def _is_layer(value: object) -> bool:
    return isinstance(value, Instance) and value.kind.make is not None


def _is_function(value: object) -> bool:
    """Of the script."""
    function = value.function if isinstance(value, Method | Partial) else value
    return isinstance(function, Closure | _Search)


def _distinct(objects: Iterable[object]) -> Objects:
    return list({_identity(x): x for x in objects if x is not EMPTY and not isinstance(x, PLAIN)}.values())


def _identity(value: object) -> Hashable:
    """A method, and the tuple for a model's layers, are made anew each time that they are read."""
    match value:
        case Method(function, owner):
            return id(function), id(owner)
        case tuple([only]):
            return (id(only),)
    return id(value)

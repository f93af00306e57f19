"""What a script's function may change if code that kimport does not follow calls it.

Its source is searched, not followed: a variable stands for every object that any line gives it.
"""

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence

from kimport.interpreter.effects import CHANGING, CHANGING_FUNCTIONS, READING, contents
from kimport.interpreter.frames import EMPTY, Closure
from kimport.interpreter.objects import Class, Decorated, Instance, Method, Namespace
from kimport.interpreter.source_names import bound_names
from kimport.interpreter.unknowns import PLAIN, Journal, Unknown
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.names import Partial

Objects = list[object]  # all that an expression may be


class Changes:
    """Gathers what calls may change, with the calls that those make in turn."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.objects: Objects = []  # that may change in place, and the functions that are called
        self.attributes: list[tuple[object, str]] = []  # that may be assigned, each with its owner or cell
        self._pending: list[_Search] = []
        self._seen: set[tuple[int, str, object]] = set()  # a function, a parameter, and what that was given

    def of_call(self, callback: object) -> tuple[Objects, list[tuple[object, str]]]:
        """The objects and the attributes, less those of the calls that were searched before."""
        self.objects, self.attributes = [], []
        self.call(callback, [], {})
        while self._pending:
            self._pending.pop().run()
        return self.objects, self.attributes

    def call(self, callee: object, arguments: Sequence[Objects], keywords: Mapping[str, Objects]) -> None:
        match callee:
            case Partial(function, first, named):
                given = {name: [value] for name, value in named.items()} | dict(keywords)
                self.call(function, [*([value] for value in first), *arguments], given)
            case Method(function, owner):
                self.call(function, [[owner], *arguments], keywords)
            case Class() if isinstance(function := callee.member("__init__"), Closure):
                self.call(function, [[], *arguments], keywords)
            case Instance() if isinstance(function := callee.kind.member("__call__"), Closure):
                self.call(function, [[callee], *arguments], keywords)
            case Symbol() | Unknown() if CHANGING_FUNCTIONS.fullmatch(_library_name(callee)) and arguments:
                self.objects += arguments[0]
            case Closure() if callee.program.origin.definition:
                search = _Search(self, callee, arguments, keywords)
                facts = {(id(callee), name, _identity(x)) for name, xs in search.given.items() for x in xs}
                facts.add((id(callee), "", None))
                if not facts <= self._seen:
                    self._seen |= facts
                    self._pending.append(search)
                    self.objects.append(callee)


class _Search:
    """Of one function, with the objects that it is given."""

    def __init__(
        self, changes: Changes, function: Closure, arguments: Sequence[Objects],
        keywords: Mapping[str, Objects],
    ) -> None:  # fmt: skip
        self.changes, self.function, program = changes, function, function.program
        self.parameters = {*program.positional, *program.keyword_only, program.star, program.double_star}
        self.given: dict[str, Objects] = defaultdict(list)
        self.given |= {name: [value] for name, value in function.default_values().items()}
        for place, objects in enumerate(arguments):
            self.give(program.positional[place] if place < len(program.positional) else program.star, objects)
        for name, objects in keywords.items():
            self.give(name if name in self.parameters else program.double_star, objects)
        self.own_names = self.parameters  # `run` adds the variables

    def give(self, name: str | None, objects: Objects) -> None:
        if name:
            every = [*self.given[name], *objects]
            self.changes.journal.spend(len(every) // 16)
            self.given[name] = list({_identity(x): x for x in every if not isinstance(x, PLAIN)}.values())

    def run(self) -> None:
        origin = self.function.program.origin
        assert origin.definition
        nodes = list(ast.walk(origin.definition))
        self.changes.journal.spend(1 + len(nodes) // 16)
        assigned = bound_names(list(ast.iter_child_nodes(origin.definition)))
        self.own_names = self.parameters | (set(assigned) - origin.stored_globals)
        for node in sorted(nodes, key=lambda each: getattr(each, "lineno", 1 << 30)):
            self.note_alias(node)
        for node in nodes:
            self.note_change(node)

    def note_alias(self, node: ast.AST) -> None:
        match node:
            case ast.Assign([ast.Name(name), *_], value) | ast.NamedExpr(ast.Name(name), value):
                self.give(name, self.objects(value))
            case ast.Assign([target], items) | ast.For(target, items) | ast.comprehension(target, items):
                for name in bound_names([target]):
                    self.give(name, self.items(items))

    def note_change(self, node: ast.AST) -> None:
        match node:
            case ast.Attribute(owner, name, ast.Store() | ast.Del()) if owners := self.objects(owner):
                self.changes.attributes += [(each, name) for each in owners]
            case ast.Attribute(changed, _, ast.Store() | ast.Del()) | ast.AugAssign(changed):
                self.changes.objects += self.nearest(changed)
            case ast.Subscript(changed, _, ast.Store() | ast.Del()) | ast.keyword("out", changed):
                self.changes.objects += self.nearest(changed)
            case ast.Nonlocal(names):
                cells = self.function.cells
                self.changes.attributes += [(cells[name], name) for name in names if name in cells]
            case ast.Call():
                self.note_call(node)

    def note_call(self, node: ast.Call) -> None:
        changed, callees = self.changes.objects, self.objects(node.func)
        arguments = list(map(self.objects, node.args))
        keywords = {each.arg or "": self.objects(each.value) for each in node.keywords}
        every = [x for objects in [*arguments, *keywords.values()] for x in objects]
        if any(isinstance(argument, ast.Starred) for argument in node.args):  # any may land in any place
            arguments = [every] * (len(arguments) + len(every))
        for callee in callees:
            self.changes.call(callee, arguments, keywords)
        is_searched = any(isinstance(x.function if isinstance(x, Method) else x, Closure) for x in callees)
        match node.func:
            case ast.Attribute(ast.Name("self")) if is_searched:
                pass  # a method's own `self.update()` is judged by its source, not by its name
            case ast.Attribute(ast.Name("list" | "dict"), name) if CHANGING.fullmatch(name):
                changed += every[:1]
            case ast.Attribute(owner, name) if CHANGING.fullmatch(name):
                changed += self.nearest(owner)
        word = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if CHANGING_FUNCTIONS.fullmatch(word) and not is_searched:
            changed += arguments[0] if arguments else every
        if any(isinstance(x, Unknown) and not x.is_harmless for x in callees) and not READING.fullmatch(word):
            changed += every

    def nearest(self, node: ast.expr) -> Objects:
        """The objects, or else those that they are parts of: the model, for `model.layers[0]`."""
        while not (found := self.objects(node)) and isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return found

    def objects(self, node: ast.expr) -> Objects:
        match node:
            case ast.Name(name):
                self.changes.journal.spend(len(self.given.get(name, [])) // 16)
                return [*self.given.get(name, []), *self.outer(name)]
            case ast.Attribute(owner, name):
                return [found for x in self.objects(owner) if (found := _member(x, name)) is not EMPTY]
            case ast.Subscript(container, ast.Constant(str(key))):
                return [x[key] for x in self.objects(container) if isinstance(x, dict) and key in x]
            case ast.Subscript(container):
                return self.items(container)
            case ast.Starred(value):
                return [*self.objects(value), *self.items(value)]
            case ast.IfExp(_, then, otherwise):
                return [*self.objects(then), *self.objects(otherwise)]
        return []

    def items(self, node: ast.expr) -> Objects:
        match node:
            case ast.List(parts) | ast.Tuple(parts):
                return [x for part in parts for x in self.objects(part)]
            case ast.Call(ast.Attribute(owner, "items" | "values")):
                return self.items(owner)
            case ast.Call(ast.Name("enumerate" | "zip" | "reversed" | "sorted" | "list"), parts):
                return [x for part in parts for x in self.items(part)]
        found = [item for x in self.objects(node) for item in contents(x)]
        self.changes.journal.spend(len(found) // 16)
        return found

    def outer(self, name: str) -> Objects:
        cells, module = self.function.cells, self.function.world
        if name in cells:
            return [cells[name].value]
        return [module.own(name)] if isinstance(module, Namespace) and name not in self.own_names else []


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
        case Instance() | Class():
            return EMPTY if isinstance(found := owner.find(name), Decorated) else found
        case Namespace():
            return owner.own(name)
        case dict():
            return owner.get(name, EMPTY)
    return owner if isinstance(owner, Unknown) else EMPTY


def _library_name(callee: Symbol | Unknown) -> str:
    """What a function was called before `import ... as`."""
    return callee.path.rpartition(".")[2] if isinstance(callee, Symbol) else callee.member


def _identity(value: object) -> object:
    """A method is bound anew each time that it is read."""
    return (id(value.function), id(value.owner)) if isinstance(value, Method) else id(value)

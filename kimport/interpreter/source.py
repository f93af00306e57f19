"""From the syntax tree of Python source to a Program."""

import ast
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kimport.interpreter import program as p
from kimport.interpreter.source_names import (
    Definition,
    bound_names,
    changed_by_text,
    exits,
    imports_division,
    own_nodes,
)

Steps = list[p.Instruction]
Comprehension = ast.ListComp | ast.GeneratorExp | ast.DictComp

FIELDS = "__fields__"  # a class's annotated names, which a dataclass takes


def compile_module(tree: ast.Module, file: str, is_python2: bool | None) -> list[p.Program]:
    """A program for each statement, so that one which fails does not hide those after it.

    With None for the Python, that of the other files decides.
    """
    divides_whole = is_python2 is not False and not any(map(imports_division, tree.body))
    programs = []
    for statement in tree.body:
        scope = _Scope(_File(file, is_python2, divides_whole), "module", "")
        programs.append(scope.program("<module>", statement.lineno, scope.block([statement])))
    return programs


@dataclass(frozen=True)
class _File:
    name: str
    is_python2: bool | None
    divides_whole: bool
    numbers: Iterator[int] = field(default_factory=itertools.count)  # for hidden variables


class _Scope:
    """Compiles the body of one function, class or module."""

    def __init__(
        self, file: _File, kind: Literal["module", "class", "function"], title: str,
        outer: "_Scope | None" = None,
    ) -> None:  # fmt: skip
        self.file, self.kind, self.title, self.outer = file, kind, title, outer
        self.variables: dict[str, str] = {}  # a comprehension's have hidden names
        self.declared_global: set[str] = set()
        self.free: dict[str, None] = {}
        self.mentions: set[str] = set()
        self.first_parameter = ""
        self.yields = False

    def program(
        self, name: str, line: int, steps: Sequence[p.Instruction], node: Definition | None = None
    ) -> p.Program:
        given = node.args if node else ast.arguments([], [], None, [], [], None, [])
        if self.outer:
            self.outer.mentions |= self.mentions
        return p.Program(
            name=name,
            positional=tuple(each.arg for each in [*given.posonlyargs, *given.args]),
            keyword_only=tuple(each.arg for each in given.kwonlyargs),
            star=given.vararg.arg if given.vararg else None,
            double_star=given.kwarg.arg if given.kwarg else None,
            free=tuple(self.free),
            generator=self.yields,
            instructions=(*steps, p.Constant(None), p.Return()),
            is_python2=bool(self.file.is_python2),
            origin=p.Origin(
                p.Place(self.file.name, line),
                self.title,
                frozenset(self.mentions),
                frozenset(self.declared_global),
                self.file.is_python2 is None,
            ),
        )

    def variable(self, name: str, from_inside: bool = False) -> str | None:
        """The cell that a name stands for, or None for a global."""
        if name in self.declared_global:
            return None
        own = self.variables.get(name)
        if own and not (from_inside and self.kind == "class" and own.isidentifier() and own != "__class__"):
            return own
        found = self.outer.variable(name, from_inside=True) if self.outer else None
        if found:
            self.free[found] = None
        return found

    def load(self, name: str) -> p.Load:
        self.mentions.add(name)
        cell = self.variable(name)
        return p.Load(cell, "local") if cell else p.Load(name, "global")

    def store(self, name: str) -> p.Instruction:
        if self.kind == "class" and name not in self.declared_global:
            self.variables.setdefault(name, name)
        cell = self.variable(name)
        return p.Store(cell) if cell else p.StoreGlobal(name)

    def block(self, statements: Iterable[ast.stmt]) -> p.Block:
        return tuple(step for node in statements for step in [p.Line(node.lineno), *self.statement(node)])

    def statement(self, node: ast.stmt) -> Steps:
        match node:
            case ast.Raise() | ast.Expr() if exits(node):
                return [p.Constant(ast.unparse(node)[:120]), p.Raise(1)]
            case ast.Expr(value):
                return [*self.value(value), p.Pop()]
            case ast.Assign(targets, value):
                copies = [step for target in targets[:-1] for step in [p.Copy(1), *self.assign(target)]]
                return [*self.value(value), *copies, *self.assign(targets[-1])]
            case ast.AnnAssign(target, _, value):
                return [*self.value(value), *self.assign(target)] if value else []
            case ast.AugAssign():
                return self.augment(node)
            case ast.Delete(targets):
                return [step for target in targets for step in self.delete(target)]
            case ast.Return(value):
                return [*self.value(value), p.Return()]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                decorators = self.values(node.decorator_list)
                made = (
                    self.define_class(node)
                    if isinstance(node, ast.ClassDef)
                    else self.define(node, node.name)
                )
                return [*decorators, *made, *[p.Decorate()] * len(node.decorator_list), self.store(node.name)]
            case ast.Import(names):
                return [step for alias in names for step in self.import_module(alias)]
            case ast.ImportFrom():
                return self.import_names(node)
            case ast.Assert(test):  # the author's run has passed it, so only a callback's is followed
                return [p.Constant(False), p.If((*self.value(test), p.Pop()))]
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                return []
        return self.control(node)

    def control(self, node: ast.stmt) -> Steps:
        match node:
            case ast.If(test, body, otherwise):
                return [*self.value(test), p.If(self.block(body), self.block(otherwise))]
            case ast.While(test, body, otherwise):
                return [p.Loop(self.block(body), self.block(otherwise), tuple(self.value(test)))]
            case ast.For(target, items, body, otherwise) | ast.AsyncFor(target, items, body, otherwise):
                return [
                    *self.value(items),
                    p.Loop((*self.assign(target), *self.block(body)), self.block(otherwise)),
                ]
            case ast.Break() | ast.Continue():
                return [p.Leave("break" if isinstance(node, ast.Break) else "continue")]
            case ast.With(items, body) | ast.AsyncWith(items, body):
                steps: Steps = []
                for item in items:
                    steps += [*self.value(item.context_expr), p.Enter(), *self.assign(item.optional_vars)]
                return [*steps, *self.block(body)]
            case ast.Try() | ast.TryStar():
                return self.attempt(node)
            case ast.Match(subject, cases):
                cell = self.hidden()
                return [*self.value(subject), self.store(cell), *self.cases(cell, cases)]
        return [*self.opaque(node), p.Pop()]

    def attempt(self, node: ast.Try | ast.TryStar) -> Steps:
        body = self.block([*node.body, *node.orelse])
        handlers: list[p.Block] = []
        exiting: list[p.Block] = []
        for each in node.handlers:
            steps = (p.Opaque("an exception"), self.store(each.name or self.hidden()), *self.block(each.body))
            (exiting if exits(each.body[-1]) else handlers).append(steps)
        return [p.Try(body, tuple(handlers), tuple(exiting), self.block(node.finalbody))]

    def cases(self, subject: str, cases: Sequence[ast.match_case]) -> p.Block:
        if not cases:
            return ()
        case, test = cases[0], list[p.Instruction]()
        match case.pattern:
            case ast.MatchValue(value) if not case.guard:
                test = [self.load(subject), *self.value(value), p.Operator("==")]
            case ast.MatchAs(None, None) if not case.guard:
                test = [p.Constant(True)]
            case pattern:
                test = self.opaque(pattern)
        return (*test, p.If(self.block(case.body), self.cases(subject, cases[1:])))

    def opaque(self, node: ast.AST) -> Steps:
        """An unknown that is given all that the node reads, and that replaces all that it assigns."""
        read = [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]
        steps: Steps = [p.Opaque(f"the construct {type(node).__name__}"), *map(self.load, read)]
        steps.append(p.Call(1 + len(read)))
        return steps + [step for name in bound_names([node]) for step in (p.Copy(1), self.store(name))]

    def hidden(self, name: str = "") -> str:
        cell = f"{name}@{next(self.file.numbers)}"
        self.variables[name or cell] = cell
        return cell

    def import_module(self, alias: ast.alias) -> Steps:
        names = ("",) if alias.asname else None  # with any names, an import gives the innermost module
        target = alias.asname or alias.name.partition(".")[0]
        return [p.Constant(0), p.Constant(names), p.Import(alias.name), self.store(target)]

    def import_names(self, node: ast.ImportFrom) -> Steps:
        steps: Steps = [p.Constant(node.level), p.Constant(("",)), p.Import(node.module or "")]
        for alias in node.names:
            self.mentions.add(alias.name)
            if alias.name == "*":
                steps += [p.Copy(1), p.ImportAll()]
            else:
                steps += [p.Copy(1), p.Attribute(alias.name), self.store(alias.asname or alias.name)]
        return [*steps, p.Pop()]

    def assign(self, target: ast.expr | None) -> Steps:
        match target:
            case ast.Name(name):
                return [self.store(name)]
            case ast.Attribute(owner, name):
                return [*self.value(owner), p.StoreAttribute(name)]
            case ast.Subscript(container, index):
                return [*self.values([container, index]), p.StoreItem()]
            case ast.Starred(inner):
                return self.assign(inner)
            case ast.Tuple(parts) | ast.List(parts):
                star = next((i for i, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
                return [p.Unpack(len(parts), star), *(step for part in parts for step in self.assign(part))]
        return [p.Pop()]

    def delete(self, target: ast.expr) -> Steps:
        if isinstance(target, ast.Subscript):
            return [*self.values([target.value, target.slice]), p.DeleteItem()]
        return [] if isinstance(target, ast.Name) else [p.Opaque("what was deleted"), *self.assign(target)]

    def augment(self, node: ast.AugAssign) -> Steps:
        change = [*self.value(node.value), p.Operator(f"{self.symbol(node.op)}=")]
        match node.target:
            case ast.Attribute(owner, name):
                return [
                    *self.value(owner),
                    p.Copy(1),
                    p.Attribute(name),
                    *change,
                    p.Swap(2),
                    p.StoreAttribute(name),
                ]
            case ast.Subscript(container, index):
                read: Steps = [*self.values([container, index]), p.Copy(2), p.Copy(2), p.Operator("[]")]
                return [*read, *change, p.Swap(3), p.Swap(2), p.StoreItem()]
        return [*self.value(node.target), *change, *self.assign(node.target)]

    def symbol(self, operator: ast.AST) -> str:
        is_classic = isinstance(operator, ast.Div) and self.file.divides_whole
        return "classic/" if is_classic else p.SYMBOLS[type(operator)]

    def inner(self, kind: Literal["class", "function"], name: str) -> "_Scope":
        return _Scope(self.file, kind, f"{self.title}.{name}" if self.kind == "class" else name, self)

    def define(self, node: Definition, name: str) -> Steps:
        scope, given = self.inner("function", name), node.args
        body = [ast.Return(node.body, lineno=node.lineno)] if isinstance(node, ast.Lambda) else node.body
        every = [*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg]
        parameters = [each.arg for each in every if each]
        declarations = [each for each in own_nodes(body) if isinstance(each, ast.Global | ast.Nonlocal)]
        declared = {name for each in declarations for name in each.names}
        scope.declared_global = {
            n for each in declarations if isinstance(each, ast.Global) for n in each.names
        }
        scope.variables = {each: each for each in [*parameters, *bound_names(body)] if each not in declared}
        scope.first_parameter = next(iter(parameters), "")
        steps: Steps = [*self.values(given.defaults), p.Build("tuple", len(given.defaults))]
        named = {
            each.arg: value for each, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value
        }
        steps += [*self.values(named.values()), p.Keyed(tuple(named))]
        program = scope.program(name, node.lineno, scope.block(body), node)
        return [
            *steps,
            p.Constant(program),
            p.MakeFunction(),
            p.Attach("keyword defaults"),
            p.Attach("defaults"),
        ]

    def define_class(self, node: ast.ClassDef) -> Steps:
        scope = self.inner("class", node.name)
        scope.variables["__class__"] = "__class__"
        annotated = (each.target for each in node.body if isinstance(each, ast.AnnAssign))
        fields = tuple(target.id for target in annotated if isinstance(target, ast.Name))
        body = (p.Constant(fields), p.Store(FIELDS), *scope.block(node.body))
        made: Steps = [
            p.Constant(scope.program(node.name, node.lineno, body)),
            p.MakeFunction(),
            p.MakeClass(),
        ]
        return [*self.gathered("tuple", node.bases), *made]

    def values(self, nodes: Iterable[ast.expr | None]) -> Steps:
        return [step for node in nodes for step in self.value(node)]

    def value(self, node: ast.expr | None) -> Steps:
        match node:
            case None:
                return [p.Constant(None)]
            case ast.Name(name):
                return [self.load(name)]
            case ast.Constant(value):
                return [p.Constant(value.decode("utf-8", "replace") if isinstance(value, bytes) else value)]
            case ast.Attribute(owner, name):
                self.mentions.add(name)
                return [*self.value(owner), p.Attribute(name)]
            case ast.Call():
                return self.call(node)
            case ast.Subscript(container, index):
                return [*self.values([container, index]), p.Operator("[]")]
            case ast.BinOp(left, operator, right):
                return [*self.values([left, right]), p.Operator(self.symbol(operator))]
            case ast.UnaryOp(operator, operand):
                return [*self.value(operand), p.Operator(self.symbol(operator), 1)]
            case ast.Compare(left, operators, others):
                return self.comparison(left, operators, others)
            case ast.BoolOp(operator, operands):
                return _chain(list(map(self.value, operands)), isinstance(operator, ast.And))
            case ast.IfExp(test, then, otherwise):
                return [
                    *self.value(test),
                    p.If(tuple(self.value(then)), tuple(self.value(otherwise)), gives=True),
                ]
            case ast.NamedExpr(target, value):
                return [*self.value(value), p.Copy(1), *self.assign(target)]
            case ast.Lambda():
                return self.define(node, "<lambda>")
            case ast.Yield(value):
                self.yields = True
                return [*self.value(value), p.Yield()]
            case ast.YieldFrom(items):
                self.yields = True
                return [*self.value(items), p.Loop((p.Yield(), p.Pop())), p.Constant(None)]
        return self.collection(node)

    def comparison(self, left: ast.expr, operators: list[ast.cmpop], others: list[ast.expr]) -> Steps:
        """In `a < b < c`, `b` is computed once."""
        tests, first = [], self.value(left)
        for operator, other in zip(operators[:-1], others, strict=False):
            cell = self.hidden()
            tests.append(
                [*first, *self.value(other), p.Copy(1), p.Store(cell), p.Operator(self.symbol(operator))]
            )
            first = [self.load(cell)]
        return _chain(
            [*tests, [*first, *self.value(others[-1]), p.Operator(self.symbol(operators[-1]))]], True
        )

    def collection(self, node: ast.expr) -> Steps:
        match node:
            case ast.Tuple(parts):
                return self.gathered("tuple", parts)
            case ast.List(parts):
                return self.gathered("list", parts)
            case ast.Set(parts):
                return [*self.values(parts), p.Build("set", len(parts))]
            case ast.Dict(keys, values):
                return self.entries(zip(keys, values, strict=True))
            case ast.Slice(start, stop, step):
                return [*self.values([start, stop, step]), p.Build("slice", 3)]
            case ast.JoinedStr(parts):
                return [*self.values(parts), p.Build("text", len(parts))]
            case ast.FormattedValue(value, _, None):
                return self.value(value)
            case ast.FormattedValue(value, _, specification):
                return [*self.values([value, specification]), p.Operator("format")]
            case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
                return self.comprehension(node)
            case ast.SetComp(item, clauses):
                return [*self.comprehension(ast.ListComp(item, clauses)), p.Pop(), p.Opaque("a set")]
        return self.opaque(node) if isinstance(node, ast.Await) else [p.Opaque("a set")]

    def gathered(self, kind: Literal["tuple", "list"], parts: Sequence[ast.expr]) -> Steps:
        if not any(isinstance(part, ast.Starred) for part in parts):
            return [*self.values(parts), p.Build(kind, len(parts))]
        steps: Steps = [p.Build("list", 0)]
        for part in parts:
            is_starred = isinstance(part, ast.Starred)
            steps += self.value(part.value if isinstance(part, ast.Starred) else part)
            steps.append(p.Add("items" if is_starred else "item", 1))
        return [*steps, p.Freeze()] if kind == "tuple" else steps

    def entries(self, pairs: Iterable[tuple[ast.expr | None, ast.expr]]) -> Steps:
        steps: Steps = [p.Build("dict", 0)]
        for key, value in pairs:
            steps += (
                [*self.values([key, value]), p.Add("entry", 1)]
                if key
                else [*self.value(value), p.Add("items", 1)]
            )
        return steps

    def comprehension(self, node: Comprehension) -> Steps:
        first = self.value(node.generators[0].iter)
        targets = bound_names([clause.target for clause in node.generators])
        outside = {name: self.variables[name] for name in targets if name in self.variables}
        for name in targets:
            self.hidden(name)
        result = self.hidden()
        if isinstance(node, ast.DictComp):
            body: p.Block = (
                self.load(result),
                *self.values([node.key, node.value]),
                p.Add("entry", 1),
                p.Pop(),
            )
        else:
            body = (self.load(result), *self.value(node.elt), p.Add("item", 1), p.Pop())
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = (*self.value(test), p.If(body))
            items = first if clause is node.generators[0] else self.value(clause.iter)
            body = (*items, p.Loop((*self.assign(clause.target), *body)))
        for name in targets:
            del self.variables[name]
        self.variables |= outside
        empty = p.Build("dict" if isinstance(node, ast.DictComp) else "list", 0)
        steps: Steps = [empty, p.Store(result), *body, self.load(result)]
        return [*steps, p.Iterate()] if isinstance(node, ast.GeneratorExp) else steps

    def call(self, node: ast.Call) -> Steps:
        arguments = node.args
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not arguments:
            arguments = [ast.Name("__class__"), ast.Name(self.first_parameter)]
        if isinstance(node.func, ast.Name) and node.func.id in ("exec", "eval"):
            arguments = [*arguments, *map(ast.Name, changed_by_text(arguments))]
        star = any(isinstance(argument, ast.Starred) for argument in arguments)
        steps = [
            *self.value(node.func),
            *(self.gathered("list", arguments) if star else self.values(arguments)),
        ]
        names = [keyword.arg for keyword in node.keywords]
        if not all(names):
            steps += self.entries((ast.Constant(k.arg) if k.arg else None, k.value) for k in node.keywords)
        elif names:
            steps += [*self.values(keyword.value for keyword in node.keywords), p.Keyed(tuple(names))]
        count = 1 + (1 if star else len(arguments)) + bool(names)
        return [*steps, p.Line(node.lineno), p.Call(count, star, bool(names))]


def _chain(operands: list[Steps], while_true: bool) -> Steps:
    """`a and b`, or `a or b`."""

    def joined(rest: Steps, first: Steps) -> Steps:
        onward = (p.Pop(), *rest)
        return [*first, p.Copy(1), p.If(onward, (), True) if while_true else p.If((), onward, True)]

    return functools.reduce(joined, reversed(operands))

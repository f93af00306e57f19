"""Make the nodes of Python's syntax tree from what lies on a program's stack, and print a tree of them."""

import ast
import copy
from contextlib import suppress
from dataclasses import dataclass

from kimport.interpreter import program as p

MAX_ITEMS = 1_000  # of one collection, which could otherwise double by being spread into itself

NULL = ast.Name("")  # beside a callable, and where nothing is worth showing
OMITTED = ast.Constant(...)

_UNARY = {symbol: kind() for kind, symbol in p.SYMBOLS.items() if issubclass(kind, ast.unaryop)}
_COMPARISONS = {symbol: kind() for kind, symbol in p.SYMBOLS.items() if issubclass(kind, ast.cmpop)}
_ARITHMETIC = {symbol: kind() for kind, symbol in p.SYMBOLS.items() if issubclass(kind, ast.operator)}
_ARITHMETIC["classic/"] = ast.Div()
AUGMENTED = {f"{symbol}=": operator for symbol, operator in _ARITHMETIC.items()}


@dataclass
class Budget:
    steps: int = 20_000
    text: int = 200_000  # in nodes and characters; copies on the stack can double a tree at every step


def source(statements: list[ast.stmt], budget: Budget) -> str | None:
    """None if they are too large or too deep, or have an f-string that this Python cannot write."""
    tree = ast.Module(statements, [])
    for node in ast.walk(tree):
        budget.text -= 1 + sum(len(part) for part in vars(node).values() if isinstance(part, str | list))
        if budget.text < 0:
            return None
    with suppress(RecursionError, ValueError):
        return ast.unparse(tree)
    return None


def function(program: p.Program, body: list[ast.stmt]) -> ast.Lambda | ast.FunctionDef:
    positional = [ast.arg(name) for name in program.positional]
    named = [ast.arg(name) for name in program.keyword_only]
    star, double_star = (ast.arg(name) if name else None for name in (program.star, program.double_star))
    parameters = ast.arguments([], positional, star, named, [None] * len(named), double_star, [])
    match body:
        case [ast.Return(ast.expr() as value)] if program.name.startswith("<"):
            return ast.Lambda(parameters, value)
        case [ast.For() as loop, *_] if program.name == "<genexpr>":
            return ast.Lambda(parameters, as_comprehension(loop) or OMITTED)
    return ast.FunctionDef(program.name.strip("<>"), parameters, body or [ast.Pass()], [], lineno=0)


def statements(step: p.Instruction, operands: list[ast.expr]) -> list[ast.stmt]:
    """What there is to show of an instruction that leaves no value."""
    match step, operands:
        case p.Pop(), [ast.Call(ast.Attribute(manager, "__enter__"))]:
            return [ast.Expr(manager)]
        case p.Pop(), [ast.Call(function) as call] if getattr(function, "attr", "") != "__exit__":
            return [ast.Expr(call)]
        case p.Return(), [value]:
            return [ast.Return(value)]
        case p.Raise(), _:
            return [ast.Raise(*operands[:2])]
        case p.StoreItem(), [value, container, index]:
            return [ast.Assign([ast.Subscript(container, index)], value, lineno=0)]
        case p.DeleteItem(), [container, index]:
            return [ast.Delete([ast.Subscript(container, index)])]
        case p.Unsupported(what), _:
            return [ast.Expr(ast.Name(f"...  # {what}"))]
    return []


def expression(step: p.Instruction, operands: list[ast.expr]) -> ast.expr:
    match step:
        case p.Constant(value):
            return constant(value)
        case p.Load(name):
            return ast.Name(name)
        case p.Attribute(name):
            return ast.Attribute(operands[0], name)
        case p.Operator(symbol):
            return operation(symbol, *operands)
        case p.Build(kind):
            return built(kind, operands)
        case p.Keyed(keys):
            return ast.Dict([constant(key) for key in keys], operands)
        case p.Freeze():
            return ast.Tuple(items(operands[0]))
        case p.Call():
            return _call(step, operands)
    return operands[-1] if operands else NULL


def constant(value: object) -> ast.expr:
    match value:
        case tuple():
            return ast.Tuple([constant(item) for item in value])
        case slice():
            return built("slice", [constant(bound) for bound in (value.start, value.stop, value.step)])
        case int() | float() if value < 0:  # as the base of a power, it needs brackets
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value)  # type: ignore[arg-type]  # any value is printed as its repr


def built(kind: str, parts: list[ast.expr]) -> ast.expr:
    match kind:
        case "slice":
            return ast.Slice(*(None if getattr(part, "value", part) is None else part for part in parts))
        case "text":
            return ast.JoinedStr([_in_text(part) for part in parts])
        case "dict":
            return ast.Dict([*parts[::2]], parts[1::2])
    return ast.Set(parts) if kind == "set" else ast.List(parts) if kind == "list" else ast.Tuple(parts)


def _in_text(part: ast.expr) -> ast.expr:
    match part:
        case ast.JoinedStr([piece]) | (ast.Constant(str()) as piece):
            return piece
    return ast.FormattedValue(part, conversion=-1)


def items(value: ast.expr) -> list[ast.expr]:
    """What `*value` stands for."""
    return value.elts if isinstance(value, ast.Tuple | ast.List | ast.Set) else [ast.Starred(value)]


def entries(value: ast.expr) -> ast.Dict:
    """What `**value` stands for."""
    return value if isinstance(value, ast.Dict) else ast.Dict([None], [value])


def listed(parts: list[ast.expr]) -> ast.expr:
    return parts[0] if len(parts) == 1 else ast.Tuple(parts)


def extended(container: ast.expr, what: str, added: list[ast.expr]) -> ast.expr:
    if isinstance(container, ast.Dict):
        new = entries(built("dict", added) if what == "entry" else added[0])
        return ast.Dict((container.keys + new.keys)[:MAX_ITEMS], (container.values + new.values)[:MAX_ITEMS])
    parts = items(container) + (items(added[0]) if what == "items" else added)
    return built("set" if isinstance(container, ast.Set) else "list", parts[:MAX_ITEMS])


def _call(step: p.Call, operands: list[ast.expr]) -> ast.expr:
    keywords = operands.pop() if step.keywords else NULL
    named = ast.Dict([], []) if keywords is NULL else entries(keywords)
    spread = items(operands.pop()) if step.star else []
    function, *arguments = [operand for operand in operands if operand is not NULL] or [NULL]
    match function, arguments:
        # Before Python 3.12, and still for generators, a comprehension is a function of its items.
        case ast.Lambda(ast.arguments(args=[ast.arg(".0")]), comprehension), [given]:
            return _over(comprehension, given)
    return ast.Call(function, [*arguments, *spread], list(map(_keyword, named.keys, named.values)))


def _over(comprehension: ast.expr, given: ast.expr) -> ast.expr:
    made = copy.copy(comprehension)  # each arm of a branch may give it other items
    if isinstance(made, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        first, *others = made.generators
        made.generators = [ast.comprehension(first.target, given, first.ifs, is_async=0), *others]
    return made


def _keyword(key: ast.expr | None, value: ast.expr) -> ast.keyword:
    if isinstance(key, ast.Constant):
        return ast.keyword(str(key.value), value)
    return ast.keyword(None, ast.Dict([key], [value]) if key else value)


def operation(symbol: str, left: ast.expr, right: ast.expr | None = None) -> ast.expr:
    if right is None:
        return ast.UnaryOp(_UNARY[symbol], left)
    if symbol == "[]":
        return ast.Subscript(left, right)
    if symbol == "format":
        return ast.Call(ast.Name("format"), [left, right], [])
    if symbol in _COMPARISONS:
        return ast.Compare(left, [_COMPARISONS[symbol]], [right])
    return ast.BinOp(left, _ARITHMETIC[symbol.removesuffix("=")], right)


def _chained(operator: ast.boolop, first: ast.expr, rest: ast.expr) -> ast.expr:
    if isinstance(rest, ast.BoolOp) and type(rest.op) is type(operator):
        return ast.BoolOp(operator, [first, *rest.values])
    return ast.BoolOp(operator, [first, rest])


def _denied(test: ast.expr) -> ast.expr | None:
    """The `x` of `not x`."""
    return test.operand if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) else None


def conditional(test: ast.expr, then: ast.expr, otherwise: ast.expr) -> ast.expr:
    if test is otherwise:
        return _chained(ast.And(), test, then)
    if test is then:
        return _chained(ast.Or(), test, otherwise)
    denied = _denied(test)
    return ast.IfExp(denied, otherwise, then) if denied else ast.IfExp(test, then, otherwise)


def branches(
    test: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt], budget: Budget
) -> list[ast.stmt]:
    """An `if` statement, as short as its author may have written it."""
    if not body or (_denied(test) and otherwise and not isinstance(body[-1], ast.Raise)):
        test, body, otherwise = _denied(test) or operation("not", test), otherwise, body
    match body, otherwise:
        case [ast.Return(ast.expr() as one)], [ast.Return(ast.expr() as other)]:
            return [ast.Return(conditional(test, one, other))]
        case [ast.Expr(ast.Yield(ast.expr() as one))], [ast.Expr(ast.Yield(ast.expr() as other))]:
            return [ast.Expr(ast.Yield(conditional(test, one, other)))]
        case [ast.If() as inner], _ if (shown := source(inner.orelse, budget)) is not None:
            if shown == source(otherwise, budget):
                test, body = _chained(ast.And(), test, inner.test), inner.body
    if isinstance(body[-1], ast.Return | ast.Raise):
        return [ast.If(test, body, []), *otherwise]
    return [ast.If(test, body, otherwise)]


def as_comprehension(statement: ast.stmt, container: ast.expr | None = None) -> ast.expr | None:
    """A loop that does nothing but yield items, as a generator or as what fills the container."""
    clauses: list[ast.comprehension] = []
    while isinstance(statement, ast.For | ast.If) and len(statement.body) == 1 and not statement.orelse:
        if isinstance(statement, ast.For):
            clauses.append(ast.comprehension(statement.target, statement.iter, [], is_async=0))
        else:
            clauses[-1].ifs.append(statement.test)
        statement = statement.body[0]
    match statement, container:
        case ast.Expr(ast.Yield(ast.Tuple([key, value]))), ast.Dict():
            return ast.DictComp(key, value, clauses)
        case ast.Expr(ast.Yield(ast.expr() as item)), ast.List() | ast.Set() | None:
            kind = {ast.List: ast.ListComp, ast.Set: ast.SetComp}.get(type(container), ast.GeneratorExp)
            return kind(item, clauses)
    return None

"""What source shows without being followed: the names that it assigns or changes, and where it exits."""

import ast
import re
from collections.abc import Iterator, Sequence

from kimport.interpreter.mutation import CHANGING

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_CHANGE = re.compile(
    rf"(?<![\w.])([A-Za-z_]\w*+)(?:[\w.]{{0,80}}\.(?:{CHANGING.pattern})\b|[.\[][^\n=(]{{0,200}}=(?!=))"
)
_EXITS = ("exit", "quit", "sys.exit", "os._exit")


def changed_in(text: str) -> list[str]:
    """The names whose objects code that kimport does not follow seems to change."""
    return list(dict.fromkeys(_CHANGE.findall(text)))


def changed_by_text(arguments: Sequence[ast.expr]) -> list[str]:
    texts = (
        each.value for node in arguments[:1] for each in ast.walk(node) if isinstance(each, ast.Constant)
    )
    return [name for text in texts if isinstance(text, str) for name in changed_in(text)]


def exits(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Name(name))):
            return name in _EXITS
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(module), name))):
            return f"{module}.{name}" in _EXITS
    return isinstance(node, ast.Raise)


def imports_division(node: ast.stmt) -> bool:
    is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
    return is_future and any(alias.name == "division" for alias in getattr(node, "names", ()))


def own_nodes(roots: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope. An inner scope shows only as its definition."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, Definition | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def bound_names(roots: Sequence[ast.AST]) -> list[str]:
    """The names that these nodes assign to."""
    names = []
    for node in own_nodes(roots):
        if isinstance(node, ast.Name):
            names += [node.id] if isinstance(node.ctx, ast.Store) else []
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):  # a definition, a handler or a pattern
            names.append(name)
    return list(dict.fromkeys(names))

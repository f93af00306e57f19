"""The syntax tree of Python 2 or 3, and which of the two it is. That decides what `7 / 2` means."""

import ast
import re
import warnings
from collections.abc import Iterable
from typing import NamedTuple

_FROM_PYTHON2 = [
    (r"(?m)((?:^|[:;])[ \t]*)print(?:[ \t]+(?=[^\s(=])|(?=['\"]))", r"\1print, "),
    (r"(?m)((?:^|[:;])[ \t]*)exec(?:[ \t]+(?=[^\s(=])|(?=['\"]))", r"\1exec(''), "),
    (r"(?m)^([ \t]*except[ \t]+(?:\(.*\)|[\w.]+))[ \t]*,[ \t]*(\w+[ \t]*:)", r"\1 as \2"),
    (r"(?m)^([ \t]*raise[ \t]+[\w.]+)[ \t]*,", r"\1 or"),
    (r"(?<![\w.'\"/-])0+([1-7][0-7]*)(?![\w.'\"])", r"0o\1"),
    (r"(?<![\w.'\"])(\d+)[lL]\b", r"\1"),
    (r"\bur(?=['\"])", "r"),
    (r"<>", "!="),
    (r"`([^`\n]+)`", r"repr(\1)"),
]
_PYTHON2_FUNCTIONS = {"xrange", "raw_input"}


class Source(NamedTuple):
    """A file, or a notebook's cell."""

    name: str
    tree: ast.Module
    is_python2: bool | None  # None if it suits both
    is_certain: bool = False  # whether its syntax is only Python 2's


def parse(text: str, name: str) -> Source:
    """Raises what `ast.parse` does."""
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(text)
        except SyntaxError:
            text = re.sub(r"\b(async|await)\b(?![ \t]+\w)", r"\1_", text)  # names up to Python 3.6
            try:
                tree = ast.parse(text)
            except SyntaxError:
                return Source(name, ast.parse(_as_python3(text)), True, is_certain=True)
    return Source(name, tree, _seems_python2(ast.walk(tree)))


def _as_python3(text: str) -> str:
    """Python 2 in words that `ast` takes. Its arithmetic is still read as Python 2's."""
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), text)
    for pattern, replacement in _FROM_PYTHON2:
        text = re.sub(pattern, replacement, text)
    return text


def _seems_python2(nodes: Iterable[ast.AST]) -> bool | None:
    used, defined = set[str](), set[str]()
    for node in nodes:
        match node:
            case ast.Name(name, context):
                (used if isinstance(context, ast.Load) else defined).add(name)
            case ast.alias(name, alias):
                defined.add(alias or name)
            case ast.JoinedStr() | ast.AnnAssign() | ast.Nonlocal() | ast.NamedExpr():
                return False
            case ast.BinOp(ast.Constant(int(a)), ast.Div(), ast.Constant(int(b))) if 0 < a < b:
                return False  # nobody writes 1/255 for zero
    return True if _PYTHON2_FUNCTIONS & used - defined else None

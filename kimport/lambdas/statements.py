"""Statements of Python source, and how blocks of them fold back into expressions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kimport.lambdas import text
from kimport.lambdas.text import Text

NULL = Text("", kind="null")


@dataclass
class Statement:
    """A line, or with a body, a block. `kind` marks those that may yet fold into an expression."""

    line: str
    kind: str = ""
    value: Text = NULL
    body: list["Statement"] = field(default_factory=list)
    otherwise: list["Statement"] = field(default_factory=list)


def as_lines(statements: Sequence[Statement]) -> list[str]:
    lines = []
    for statement in statements:
        lines.append(statement.line)
        if statement.kind in ("if", "loop", "def"):
            lines += [f"    {line}" for line in as_lines(statement.body) or ["pass"]]
        if statement.otherwise:
            lines += ["else:", *(f"    {line}" for line in as_lines(statement.otherwise))]
    return lines


def branches(test: Text, body: list[Statement], otherwise: list[Statement]) -> list[Statement]:
    if not body or (test.kind == "not" and otherwise and body[-1].kind != "raise"):
        test, body, otherwise = text.unary("not", test), otherwise, body
    if [s.kind for s in body] == [s.kind for s in otherwise] in (["return"], ["gather"]):
        value = text.conditional(test, body[0].value, otherwise[0].value)
        return [Statement(f"return {value.source}", body[0].kind, value)]
    if len(body) == 1 and body[0].kind == "if" and body[0].otherwise == otherwise:
        test, body = text.binary("and", test, body[0].value), body[0].body
    if body and body[-1].kind in ("return", "raise"):
        return [Statement(f"if {test.source}:", "if", test, body), *otherwise]
    return [Statement(f"if {test.source}:", "if", test, body, otherwise)]


def as_comprehension(statement: Statement) -> str | None:
    """`item for ... if ...`, if a loop does nothing but gather items."""
    clauses = []
    while statement.kind in ("loop", "if") and len(statement.body) == 1 and not statement.otherwise:
        clauses.append(statement.line.removesuffix(":"))
        statement = statement.body[0]
    return " ".join([statement.value.source, *clauses]) if statement.kind == "gather" else None

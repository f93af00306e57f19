"""Expressions of Python source, which know when they need brackets, and the statements around them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

MAX_LENGTH = 1_000  # of one expression; copies on the stack could otherwise double it at every step

LAMBDA, CONDITIONAL, OR, AND, NOT, COMPARISON, UNARY, POWER, ATOM = 0, 1, 2, 3, 4, 5, 12, 13, 14
_PRECEDENCE = {
    "or": OR, "and": AND, "|": 6, "^": 7, "&": 8, "<<": 9, ">>": 9, "+": 10, "-": 10,
    "*": 11, "/": 11, "//": 11, "%": 11, "@": 11, "**": POWER,
}  # fmt: skip
_BRACKETS = {"tuple": ("(", ")"), "list": ("[", "]"), "set": ("{", "}"), "dict": ("{", "}")}


@dataclass(frozen=True)
class Text:
    """An expression. `kind` and `parts` keep the structure of those that later steps take apart."""

    source: str
    precedence: int = field(default=ATOM, compare=False)
    kind: str = field(default="", compare=False)
    parts: tuple["Text", ...] = field(default=(), compare=False)
    value: object = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if len(self.source) > MAX_LENGTH:
            object.__setattr__(self, "source", self.source[:MAX_LENGTH] + "...")

    def within(self, precedence: int) -> str:
        return self.source if self.precedence >= precedence else f"({self.source})"


def listed(parts: Iterable[Text]) -> str:
    return ", ".join(part.source for part in parts)


def constant(value: object) -> Text:
    if isinstance(value, tuple):
        return collection("tuple", [constant(item) for item in value])
    if isinstance(value, slice):
        return sliced([constant(bound) for bound in (value.start, value.stop, value.step)])
    source = "..." if value is Ellipsis else repr(value)
    return Text(source, UNARY if source.startswith("-") else ATOM, "constant", value=value)


def collection(kind: str, parts: Sequence[Text]) -> Text:
    opening, closing = _BRACKETS[kind]
    comma = "," * (kind == "tuple" and len(parts) == 1)
    return Text(
        f"{opening}{listed(parts[:MAX_LENGTH])}{comma}{closing}", ATOM, kind, tuple(parts[:MAX_LENGTH])
    )


def entry(key: Text, value: Text) -> Text:
    return Text(f"{key.source}: {value.source}", LAMBDA, "entry", (key, value))


def starred(value: Text, stars: str = "*") -> list[Text]:
    """The items of a collection that is spread into another."""
    return list(value.parts) if value.kind in _BRACKETS else [Text(stars + value.within(ATOM))]


def sliced(bounds: Sequence[Text]) -> Text:
    written = ["" if bound.source == "None" else bound.source for bound in bounds]
    return Text(":".join(written if written[2:] != [""] else written[:2]))


def interpolated(parts: Sequence[Text]) -> Text:
    def inside(part: Text) -> str:
        if part.kind == "text":
            return str(part.value)
        return part.value if isinstance(part.value, str) else f"{{{part.source}}}"

    body = "".join(map(inside, parts))[:MAX_LENGTH]
    return Text(f"f{body!r}", ATOM, "text", value=body)


def unary(symbol: str, operand: Text) -> Text:
    if symbol != "not":
        return Text(symbol + operand.within(UNARY), UNARY)
    if operand.kind == "not":
        return operand.parts[0]
    return Text(f"not {operand.within(NOT)}", NOT, "not", (operand,))


def binary(symbol: str, left: Text, right: Text) -> Text:
    symbol = symbol.removeprefix("classic")
    if symbol == "[]":
        index = right.source[1:-1] if right.kind == "tuple" and right.parts else right.source
        return Text(f"{left.within(ATOM)}[{index}]")
    if symbol == "format":
        return Text(f"format({listed([left, right])})")
    if symbol.endswith("=") and symbol[:-1] in _PRECEDENCE:
        return replace(binary(symbol[:-1], left, right), kind="augmented", parts=(left, right), value=symbol)
    own = _PRECEDENCE.get(symbol, COMPARISON)
    on_left = own + (own in (POWER, COMPARISON))
    on_right = UNARY if own == POWER else own + (own > AND)
    return Text(f"{left.within(on_left)} {symbol} {right.within(on_right)}", own)


def conditional(test: Text, then: Text, otherwise: Text) -> Text:
    if test == otherwise:
        return binary("and", test, then)
    if test == then:
        return binary("or", test, otherwise)
    if test.kind == "not":
        return conditional(test.parts[0], otherwise, then)
    return Text(f"{then.within(OR)} if {test.within(OR)} else {otherwise.within(CONDITIONAL)}", CONDITIONAL)


def call(function: Text, arguments: Sequence[Text]) -> Text:
    def argument(part: Text) -> str:
        if part.kind == "entry" and isinstance(part.parts[0].value, str):
            return f"{part.parts[0].value}={part.parts[1].source}"
        return part.source

    return Text(f"{function.within(ATOM)}({', '.join(map(argument, arguments))})")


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
        test, body, otherwise = unary("not", test), otherwise, body
    if [s.kind for s in body] == [s.kind for s in otherwise] in (["return"], ["gather"]):
        value = conditional(test, body[0].value, otherwise[0].value)
        word = "return" if body[0].kind == "return" else "yield"
        return [Statement(f"{word} {value.source}", body[0].kind, value)]
    if len(body) == 1 and body[0].kind == "if" and body[0].otherwise == otherwise:
        test, body = binary("and", test, body[0].value), body[0].body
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

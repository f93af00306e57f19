"""A notebook as Python: its magics, the cells that cannot be read, and the order in which they were run."""

import ast
import keyword
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from kimport.errors import InvalidFileError
from kimport.interpreter.source_names import changed_in, imports_division
from kimport.scripts.parsing import Source, parse

RUN = "__run__"  # the function that `%run` becomes
UNREAD = "__unread__"  # the one that stands for what cannot be read
REORDERED = "__reordered__"  # and the unknown condition that the cells' numbers tell their order

_MAGIC_NAMES = "pip|conda|cd|ls|pwd|cat|mkdir|cp|mv|rm|unzip|wget|matplotlib|tensorboard|load_ext"
_RUNNING_MAGICS = ("time", "timeit", "capture", "prun")
_CELL_BYTES = 32  # what a cell counts as beyond its text


class _Cell(msgspec.Struct):
    cell_type: str = ""
    source: str | list[str] = ""
    execution_count: object = None
    input: str | list[str] = ""  # these two up to format 3
    prompt_number: object = None


class _Language(msgspec.Struct):
    version: str = ""


class _Metadata(msgspec.Struct):
    language_info: _Language | None = None


class _Sheet(msgspec.Struct):
    cells: list[_Cell] = []


class _Document(_Sheet):
    worksheets: list[_Sheet] = []
    metadata: _Metadata | None = None


class _Definition(NamedTuple):
    """A function, a class or a setting that can be made again without other effects."""

    position: int  # of its cell
    statement: ast.stmt
    text: str
    mentions: set[str]


class Notebook:
    def __init__(self, text: str, name: str, count_bytes: Callable[[int], None]) -> None:
        try:
            document = msgspec.json.decode(text, type=_Document)
        except msgspec.DecodeError as error:
            raise InvalidFileError(f"{name} is not a notebook: {error}") from None
        language = document.metadata and document.metadata.language_info
        self.version = language.version[:1] if language else ""
        self.count_bytes = count_bytes
        self.written: dict[str, str] = {}  # by %%writefile
        self.cells: list[Source] = []
        self.counts: list[int | None] = []  # when each was last run
        cells = (cell for sheet in [document, *document.worksheets] for cell in sheet.cells)
        for number, cell in enumerate((cell for cell in cells if cell.cell_type == "code"), 1):
            self._add(cell, f"{name}, cell {number}")

    def _add(self, cell: _Cell, name: str) -> None:
        text = "".join(cell.source or cell.input)
        self.count_bytes(len(text) + _CELL_BYTES)
        if magic := re.match(r"\s*%%(\w+)(.*)", text):
            text = text[magic.end() :]
            if magic[1] in ("writefile", "file"):
                self.written[magic[2].strip()] = text
            if magic[1] not in _RUNNING_MAGICS:
                return
        count = cell.execution_count or cell.prompt_number
        self.cells.append(_parse_cell(text, name))
        self.counts.append(count if isinstance(count, int) else None)

    def sources(self) -> list[Source]:
        """One Python runs all cells, and remembers what they import from `__future__`."""
        signs = {cell.is_python2 for cell in self.cells}
        is_python2 = (
            self.version == "2" if self.version else False if False in signs else True in signs or None
        )
        divides = any(imports_division(each) for cell in self.cells for each in cell.tree.body)
        futures = ast.parse("from __future__ import division").body if divides else []
        return [
            Source(cell.name, ast.Module([*futures, *body], []), cell.is_certain or is_python2)
            for cell, body in zip(self.cells, self._bodies(), strict=True)
        ]

    def _bodies(self) -> Iterator[list[ast.stmt]]:
        """The cells in the order of the page. Where their numbers say that a cell saw other definitions, it
        is unknown which it saw: the numbers start again with each kernel."""
        counts = [count or 0 for count in self.counts]
        definitions = self._definitions() if counts != sorted(counts) else {}
        for position, cell in enumerate(self.cells):
            rivals = list(self._rivals(position, definitions)) if definitions and counts[position] else []
            self.count_bytes(sum(len(each.text) // 4 for pair in rivals for each in pair))
            settings: list[ast.stmt] = [
                ran.statement for _, ran in rivals if isinstance(ran.statement, ast.Assign)
            ]
            code = [pair for pair in rivals if not isinstance(pair[1].statement, ast.Assign)]
            body = cell.tree.body
            if code:  # the cell is followed with either, so that the weights can choose
                either = _if_reordered([*(ran.statement for _, ran in code), *body], body)
                body = [either, *(above.statement for above, _ in code)]
            yield [_if_reordered(settings, []), *body] if settings else body

    def _definitions(self) -> dict[str, list[_Definition]]:
        found = defaultdict(list)
        for position, cell in enumerate(self.cells):
            own = {name: each for each in cell.tree.body if (name := _defined_name(each))}
            for name, each in own.items():
                found[name].append(_Definition(position, each, ast.dump(each), _names(each)))
        return found

    def _rivals(
        self, position: int, definitions: dict[str, list[_Definition]]
    ) -> Iterator[tuple[_Definition, _Definition]]:
        """For the names that a cell needs: the definition above it, if another was run last before it."""
        counts, now = self.counts, self.counts[position] or 0
        seen = _names(self.cells[position].tree)
        pending = sorted(seen)
        while pending:
            candidates = definitions.get(pending.pop(), [])
            above = [each for each in candidates if each.position <= position]
            earlier = [each for each in candidates if (counts[each.position] or now) < now]
            if not above:
                continue
            self.count_bytes((len(candidates) + len(above[-1].mentions)) // 4)
            pending += sorted(above[-1].mentions - seen)
            seen |= above[-1].mentions
            ran = max(earlier, key=lambda each: counts[each.position] or 0, default=above[-1])
            if above[-1].position < position and ran.text != above[-1].text:
                yield above[-1], ran


def parse_script(text: str, name: str) -> Source:
    """A script may be a notebook that was saved as one."""
    try:
        source = parse(text, name)
    except SyntaxError:
        source = parse(_without_magics(text), name)
    source.tree.body = [inner for each in source.tree.body for inner in _exported_magic(each, name)]
    return source


def _exported_magic(statement: ast.stmt, name: str) -> list[ast.stmt]:
    """Jupyter writes `%%time` as `get_ipython().run_cell_magic("time", "", code)`."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, "run_cell_magic" | "run_line_magic"), [first, *_, last])):
            match first, last:
                case ast.Constant(magic), ast.Constant(str(code)) if magic in (*_RUNNING_MAGICS, "run"):
                    tree = _parse_cell(f"%run {code}" if magic == "run" else code, name).tree
                    return ast.increment_lineno(tree, statement.lineno - 1).body
    return [statement]


def _parse_cell(text: str, name: str) -> Source:
    try:
        return parse(textwrap.dedent(_without_magics(text)), name)
    except (SyntaxError, ValueError):
        return parse(_as_unread(text), name)


def _defined_name(statement: ast.stmt) -> str:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign([ast.Name(name)], value) if not any(
            isinstance(node, ast.Call | ast.Name) for node in ast.walk(value)
        ):
            return name
    return ""


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _if_reordered(then: list[ast.stmt], otherwise: list[ast.stmt]) -> ast.If:
    return ast.If(ast.parse(f"{REORDERED}()", mode="eval").body, then, otherwise, lineno=1)


def _without_magics(text: str) -> str:
    text = re.sub(r"(?m)^([ \t]*)%run[ \t]+(?:-\w+[ \t]+)*(\"[^\"\n]*\"|'[^'\n]*'|\S+)(.*)", _as_run, text)
    text = re.sub(r"(?m)^([ \t]*)%time(it)?[ \t]+", r"\1", text)
    text = re.sub(r"(?m)^([ \t]*)%store[ \t]+-r[ \t]+(\w+)[ \t]*$", rf"\1\2 = {UNREAD}()", text)
    text = re.sub(r"(?m)^([ \t]*\w+[ \t]*=[ \t]*)[!%].*", rf"\1{UNREAD}()", text)
    shell = rf"(?:!(?!=)|%[a-zA-Z]|\?|[\w.]+\?+$|(?:{_MAGIC_NAMES})(?:[ \t]+[\w/~'\"-]|[ \t]+\.|[ \t]*$))"
    return re.sub(
        rf"(?m)^([ \t]*){shell}(?:.*\\\n)*.*",
        lambda line: line[1] + "pass" + "\n" * line[0].count("\n"),
        text,
    )


def _as_run(line: re.Match[str]) -> str:
    name, options = line[2].strip("\"'"), line[3].partition("#")[0]
    return f"{line[1]}{RUN}({name!r}, {options!r})"


def _as_unread(text: str) -> str:
    """A cell that cannot be read may have assigned any name, and changed any object, that it seems to."""
    assigned = re.findall(r"\b([A-Za-z_]\w*+)[ \t]*[-+*/]?=(?!=)", text)
    assigned += re.findall(r"\b(?:def|class) +(\w+)", text)
    targets = "".join(f"{name} = " for name in dict.fromkeys(assigned) if _is_name(name))
    return f"{targets}{UNREAD}({', '.join(filter(_is_name, changed_in(text)))})"


def _is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word)

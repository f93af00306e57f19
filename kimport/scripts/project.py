"""The source files of a script: which one an import means, and its programs. Only source is ever opened."""

import ast
import functools
import hashlib
import io
import keyword
import os
import re
import textwrap
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from kimport.errors import InputError, InvalidFileError
from kimport.interpreter.program import Program
from kimport.interpreter.source import compile_module
from kimport.limits import Limits

RUN = "__run__"  # the function that `%run` becomes
UNREAD = "__unread__"  # and the one that stands for what cannot be read
STOCK = Path(__file__).with_name("applications")  # kimport's own scripts for keras.applications

_SUFFIXES = (".py", ".ipynb")
_LEVELS_ABOVE = 4  # how far above a lone file its project's folder may be
_MAX_ENTRIES = 20_000  # in a project's folder
_NOT_SOURCE = re.compile(r"\..*|__pycache__|node_modules|site-packages|v?env")
_PYTHON2_NAMES = re.compile(r"\bxrange\(|\.iter(items|values|keys)\(\)|\braw_input\(")
_FROM_PYTHON2 = [
    (r"(?m)(^\s*|[:;]\s*)(print|exec)(?:[ \t]+(?=[^\s(=])|(?=['\"]))", r"\1\2, "),
    (r"(?m)^(\s*except\s+(?:\(.*\)|[\w.]+))\s*,\s*(\w+\s*:)", r"\1 as \2"),
    (r"(?m)^(\s*raise\s+[\w.]+)\s*,", r"\1 or"),
    (r"(?<![\w.'\"/-])0+([1-7][0-7]*)(?![\w.'\"])", r"0o\1"),
    (r"(?<![\w.'\"])(\d+)[lL]\b", r"\1"),
    (r"\bur(?=['\"])", "r"),
    (r"<>", "!="),
    (r"`([^`\n]+)`", r"repr(\1)"),
    (r"\b(async|await)\b", r"\1_"),
]
_MAGIC_NAMES = "pip|conda|cd|ls|pwd|cat|mkdir|cp|mv|rm|unzip|wget|matplotlib|tensorboard|load_ext"


class _Cell(msgspec.Struct):
    cell_type: str = ""
    source: str | list[str] = ""
    input: str | list[str] = ""  # up to format 3


class _Language(msgspec.Struct):
    version: str = ""


class _Metadata(msgspec.Struct):
    language_info: _Language | None = None


class _Sheet(msgspec.Struct):
    cells: list[_Cell] = []


class _Notebook(_Sheet):
    worksheets: list[_Sheet] = []
    metadata: _Metadata | None = None


class Project:
    def __init__(self, script: str | os.PathLike[str], limits: Limits, text: str | None = None) -> None:
        """With `text`, that is the script, and no file need be there."""
        self.given, self.limits = Path(os.path.abspath(script)), limits
        if text is None and not (self.given.is_dir() or self.given.is_file()):
            raise InputError(f"the script {script} is not a file or a folder")
        self.folder = self.given if self.given.is_dir() else self.given.parent
        above = [] if self.given.is_dir() else self.folder.parents[:_LEVELS_ABOVE]
        # The folders that imports may start from, nearest first.
        self.roots = [self.folder]
        for folder in above:
            if (self.roots[-1] / ".git").exists() or folder in (Path.home(), folder.parent):
                break
            self.roots.append(folder)
        self.digests: dict[Path, str] = {}
        self.is_python2 = False
        self._programs: dict[Path, list[Program]] = {}
        self._written: dict[Path, str] = {} if text is None else {self.given: text}  # and by %%writefile
        self._bytes = 0
        self._is_inside = functools.cache(self._is_inside_now)
        self._boundaries = tuple(os.path.join(os.path.realpath(root), "") for root in self.roots)

    def main_files(self) -> list[Path]:
        """The script, or those in its folder that may have to do with Keras."""
        if not self.given.is_dir():
            return [self.given]
        found = []
        for path in self._walk():
            if self.holds(path) and re.search(rb"keras|tensorflow|[mM]odel", self._read(path)):
                found.append(path)
        if not found:
            raise InputError(f"the folder {self.given.name} holds no .py or .ipynb file that uses Keras")
        return found

    def _walk(self) -> Iterator[Path]:
        count = 0
        for folder, children, files in os.walk(self.given):
            children[:] = sorted(name for name in children if not _NOT_SOURCE.fullmatch(name))
            count += len(children) + sum(name.endswith(_SUFFIXES) for name in files)
            if count > _MAX_ENTRIES:
                raise InputError(
                    f"the folder {self.given.name} is too large to search; give the script itself"
                )
            yield from (Path(folder, name) for name in sorted(files) if name.endswith(_SUFFIXES))

    def holds(self, path: Path) -> bool:
        return path in self._written or self._is_inside(path)

    def _is_inside_now(self, path: Path) -> bool:
        """Also where links lead."""
        is_there = os.path.isfile(path) or os.path.isdir(path)
        return is_there and os.path.join(os.path.realpath(path), "").startswith(self._boundaries)

    def name(self, path: Path) -> str:
        return path.name if path.parent == STOCK else Path(os.path.relpath(path, self.folder)).as_posix()

    def child(self, folder: Path, name: str) -> Path | None:
        """A module's file, or a package's folder."""
        if not name.isidentifier():
            return None
        for path, marker in (
            (folder / name, "__init__.py"),
            (folder / f"{name}.py", ""),
            (folder / name, ""),
        ):
            if self.holds(path / marker) and (path.suffix or path.is_dir()):
                return path
        return folder / f"{name}.ipynb" if self.holds(folder / f"{name}.ipynb") else None

    def top_level(self, main: Path, names: Sequence[str], widens_path: bool) -> Path | None:
        """Where the first of an import's names is. Above the script, only a package is looked for, as long
        as the script does not widen `sys.path`."""
        folders = [
            main.parent,
            *(folder for folder in main.parents if folder in self.roots or self.folder in folder.parents),
        ]
        if widens_path:
            folders += [
                inner for folder in folders for inner in sorted(folder.iterdir())[:200] if inner.is_dir()
            ]
        for folder in folders:
            found = self.child(folder, names[0])
            is_near = widens_path or folder == main.parent or self.given.is_dir()
            if found and (is_near or found.is_dir() or (main.parent / "__init__.py").exists()):
                is_source = not found.is_dir() or any(self.child(found, n) for n in names[1:2])
                if is_source or any(found.glob("*.py")):
                    return found
        return None

    def programs(self, path: Path) -> list[Program]:
        if path not in self._programs:
            data = self._written[path].encode() if path in self._written else self._read(path)
            if path.parent != STOCK:
                self.digests[path] = hashlib.sha256(data).hexdigest()
            is_notebook = path.suffix == ".ipynb" or data.lstrip().startswith(b"{")
            read = self._notebook if is_notebook else self._module
            self._programs[path] = read(path, data)
        return self._programs[path]

    def _read(self, path: Path) -> bytes:
        try:
            self.limits.check("config_bytes", path.stat().st_size, f"bytes in {self.name(path)}")
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read the script {self.name(path)}: {error.strerror}") from error

    def _module(self, path: Path, data: bytes) -> list[Program]:
        name = self.name(path)
        try:
            encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        except SyntaxError:
            encoding = "utf-8"
        try:
            text = data.decode(encoding, "replace")
            try:
                return self._compile(text, name)
            except SyntaxError:  # a notebook that was saved as a script
                return self._compile(_without_magics(text), name)
        except (SyntaxError, ValueError, LookupError) as error:
            where = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            cause = error.msg if isinstance(error, SyntaxError) else error
            raise InvalidFileError(f"{name}{where} is not Python that kimport can read: {cause}") from None

    def _notebook(self, path: Path, data: bytes) -> list[Program]:
        try:
            notebook = msgspec.json.decode(data.decode("utf-8-sig", "replace"), type=_Notebook)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidFileError(f"{self.name(path)} is not a notebook: {error}") from None
        language = notebook.metadata and notebook.metadata.language_info
        self.is_python2 |= bool(language and language.version.startswith("2"))
        cells = [cell for sheet in [notebook, *notebook.worksheets] for cell in sheet.cells]
        texts = ["".join(cell.source or cell.input) for cell in cells if cell.cell_type == "code"]
        futures = "".join(re.findall(r"from __future__ import .*division.*", "\n".join(texts))[:1])
        programs = []
        for number, text in enumerate(texts, 1):
            name = f"{self.name(path)}, cell {number}"
            if magic := re.match(r"\s*%%(\w+)(.*)", text):
                text = text[magic.end() :]
                if magic[1] in ("writefile", "file"):
                    self._written[path.parent / magic[2].strip()] = text
                if magic[1] not in ("time", "timeit", "capture", "prun"):
                    continue
            try:
                programs += self._compile(f"{textwrap.dedent(_without_magics(text))}\n{futures}", name)
            except (SyntaxError, ValueError):
                programs += self._compile(_as_unread(text), name)
        return programs

    def _compile(self, text: str, name: str) -> list[Program]:
        self._bytes += len(text)
        self.limits.check("script_bytes", self._bytes, "bytes of source")
        try:
            with warnings.catch_warnings(action="ignore"):
                try:
                    tree, is_python2 = (
                        ast.parse(text),
                        bool(_PYTHON2_NAMES.search(text)) and "six" not in text,
                    )
                except SyntaxError:
                    tree, is_python2 = ast.parse(_as_python3(text)), True
            self.is_python2 |= is_python2
            return compile_module(tree, name, self.is_python2 and not name.endswith(".in"))
        except (RecursionError, MemoryError):
            raise InvalidFileError(f"{name} is nested too deeply to read") from None


def _as_python3(text: str) -> str:
    """Python 2 in words that `ast` takes. Its arithmetic is still read as Python 2's."""
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), text)
    for pattern, replacement in _FROM_PYTHON2:
        text = re.sub(pattern, replacement, text)
    return text


def _without_magics(text: str) -> str:
    text = re.sub(r"(?m)^([ \t]*)%run\s+(?:-\w+\s+)*(\"[^\"\n]*\"|'[^'\n]*'|\S+).*", _as_run, text)
    text = re.sub(r"(?m)^([ \t]*)%time(it)?[ \t]+", r"\1", text)
    text = re.sub(r"(?m)^([ \t]*\w+[ \t]*=[ \t]*)[!%].*", rf"\1{UNREAD}()", text)
    shell = rf"(?:!(?!=)|%[a-zA-Z]|\?|[\w.]+\?+$|(?:{_MAGIC_NAMES})(?:[ \t]+[\w/~'\"-]|[ \t]+\.|[ \t]*$))"
    return re.sub(
        rf"(?m)^([ \t]*){shell}(?:.*\\\n)*.*",
        lambda line: line[1] + "pass" + "\n" * line[0].count("\n"),
        text,
    )


def _as_run(line: re.Match[str]) -> str:
    name = line[2].strip("\"'")
    return f"{line[1]}{RUN}({name!r})"


def _as_unread(text: str) -> str:
    """A cell that cannot be read may have assigned any name, and changed any object, that it seems to."""
    assigned = re.findall(r"\b([A-Za-z_]\w*)[ \t]*[-+*/]?=(?!=)", text) + re.findall(
        r"\b(?:def|class) +(\w+)", text
    )
    changed = re.findall(r"\b([A-Za-z_]\w*)(?:\.(?:add|append|extend|update|pop)\b|\[.*\][ \t]*=)", text)
    names = [[name for name in dict.fromkeys(found) if _is_name(name)] for found in (assigned, changed)]
    return "".join(f"{name} = " for name in names[0]) + f"{UNREAD}({', '.join(names[1])})"


def _is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word)

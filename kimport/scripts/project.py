"""The source files of a script: which one an import means, and its programs. Only source is ever opened."""

import ast
import functools
import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from kimport.errors import InputError, InvalidFileError
from kimport.formats.folder_search import NOT_THE_PROJECT
from kimport.interpreter.program import Program
from kimport.interpreter.source import compile_module
from kimport.limits import Limits
from kimport.scripts.notebooks import Notebook, parse_script
from kimport.scripts.parsing import Source

STOCK = Path(__file__).with_name("applications")  # kimport's own scripts for keras.applications

_SUFFIXES = (".py", ".ipynb")
_LEVELS_ABOVE = 4  # how far above a lone file its project's folder may be
_MAX_ENTRIES = 20_000  # in a project's folder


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
            if (self.roots[-1] / ".git").exists() or _is_shared(folder):
                break
            self.roots.append(folder)
        self.digests: dict[Path, str] = {}
        self.trees: dict[Path, list[ast.Module]] = {}  # of the author's files that have been read
        self.steps = 0  # of all readings together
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
            children[:] = sorted(name for name in children if not NOT_THE_PROJECT.fullmatch(name))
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
        """Where the first of an import's names is. Above a lone script, it must be a package that holds
        the script, or a neighbour of the script's own, unless the script widens `sys.path`."""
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
            if found and (is_near or found in main.parents or (main.parent / "__init__.py").exists()):
                is_source = not found.is_dir() or any(self.child(found, n) for n in names[1:2])
                if is_source or any(found.glob("*.py")):
                    return found
        return None

    def programs(self, path: Path) -> list[Program]:
        if path not in self._programs:
            data = self._written[path].encode() if path in self._written else self._read(path)
            if path.parent != STOCK:
                self.digests[path] = hashlib.sha256(data).hexdigest()
            try:
                sources = self._parsed(path, data.decode("utf-8-sig", "replace"))
                self._programs[path] = [
                    program
                    for each in sources
                    for program in compile_module(each.tree, each.name, each.is_python2)
                ]
            except (RecursionError, MemoryError):
                raise InvalidFileError(f"{self.name(path)} is nested too deeply to read") from None
            self.trees[path] = [each.tree for each in sources if path.parent != STOCK]
        return self._programs[path]

    def is_redefined(self, path: Path, name: str) -> bool:
        """Whether the file has functions or classes of this name that differ."""
        statements = (each for tree in self.trees.get(path, ()) for each in tree.body)
        found = [each for each in statements if getattr(each, "name", "") == name]
        return len(found) > 1 and len(set(map(ast.dump, found))) > 1

    def _read(self, path: Path) -> bytes:
        try:
            self.limits.check("config_bytes", path.stat().st_size, f"bytes in {self.name(path)}")
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read the script {self.name(path)}: {error.strerror}") from error

    def _parsed(self, path: Path, text: str) -> list[Source]:
        name = self.name(path)
        if path.suffix == ".ipynb" or text.lstrip().startswith("{"):
            notebook = Notebook(text, name, self._count)
            self._written |= {path.parent / file: code for file, code in notebook.written.items()}
            return notebook.sources()
        self._count(len(text))
        try:
            source = parse_script(text, name)
        except (SyntaxError, ValueError) as error:
            where = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            cause = error.msg if isinstance(error, SyntaxError) else error
            raise InvalidFileError(f"{name}{where} is not Python that kimport can read: {cause}") from None
        return [source._replace(is_python2=False) if path.parent == STOCK else source]

    def _count(self, size: int) -> None:
        self._bytes += size
        self.limits.check("script_bytes", self._bytes, "bytes of source")


def _is_shared(folder: Path) -> bool:
    """Whether the files in it are likely to belong to other projects, or to other people."""
    return folder in (Path.home(), folder.parent) or bool(folder.stat().st_mode & stat.S_ISVTX)

"""`kimport.inspect`; and finding the JSON, script or notebook that a file needs, by trying each on it."""

import difflib
import os
import shlex
import subprocess
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kimport.errors import KimportError, printable
from kimport.inspection.info import Info, describe
from kimport.inspection.project_files import Clock, ProjectFiles, find_files
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.provenance import File

SECONDS = 5  # for the pieces of one file
_LEVELS_ABOVE = 3
_PROJECT_MARKS = (".git", "README*", "readme*", "requirements.txt", "setup.py", "pyproject.toml")
_MOST_FITS = 3
_LIMITS = Limits(script_steps=300_000)  # so that no one script takes much longer than the search may


class Trial(NamedTuple):
    """One way to open a model."""

    path: Path
    flags: dict[str, Path]  # keywords of `load`
    info: Info

    @property
    def command(self) -> str:
        flags = (word for name, file in self.flags.items() for word in (f"--{name}", as_word(file)))
        return shell_line(["kimport", "inspect", as_word(self.path), *flags])


def as_word(path: Path | str) -> str:
    """So that it is not taken for a flag."""
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)


def shell_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def inspect(path: File, weights: File | None = None, **load_options: Any) -> Info:
    """Describe a file, also one that `load` refuses. Only a file that is broken or unsafe raises an error.

    It takes the keywords of `load`. Those on how to run the model, such as `layout`, change nothing here.
    For weights alone, it names the JSON, script or notebook beside them that fits.

    >>> kimport.inspect("model.h5").loadable
    True
    """
    info = describe(path, weights, **load_options)
    if info.stored_layers and info.problems and not load_options.get("script"):
        info.commands, advice = look_beside(path, load_options)
        info.problems[0] += advice
    return info


def look_beside(weights: File, load_options: Mapping[str, Any]) -> tuple[list[str], str]:
    """The commands that open a file of weights, and what to add to the refusal of it."""
    if not isinstance(weights, str | os.PathLike):
        return [], ""
    path, clock = Path(weights), Clock(SECONDS)
    nearest: list[Trial] = []
    tried: set[str] = set()
    for folder, deep in _surroundings(path):
        trials = try_pieces(path, find_files(folder, clock, deep=deep), clock, load_options, tried)
        if fits := [trial.command for trial in trials if trial.info.loadable]:
            count = "This opens it" if len(fits) == 1 else "Each of these fits it; take the one of training"
            return fits, f"\n{count}:" + "".join(f"\n  {printable(command)}" for command in fits)
        nearest = nearest or trials
    advice = "\nNo JSON, script or notebook beside it fits"
    advice += f", of those that were tried in {SECONDS} seconds." if clock.ran_out else "."
    for trial in nearest[:1]:
        advice += (
            f" The likeliest, and why it is refused:\n  {printable(trial.command)}\n{trial.info.problems[0]}"
        )
    return [], advice


def _surroundings(path: Path) -> Iterator[tuple[Path, bool]]:
    """Folders ever further out, and whether to look below each. That is done only inside a project."""
    folder = path.parent
    yield folder, False
    real = folder.resolve()
    above = [real, *real.parents[:_LEVELS_ABOVE]]
    above = [
        each
        for each in above
        if each != each.parent and not Path(os.path.expanduser("~")).is_relative_to(each)
    ]
    marked = [level for level, each in enumerate(above) if any(any(each.glob(it)) for it in _PROJECT_MARKS)]
    last = next((level for level in marked if (above[level] / ".git").exists()), max(marked, default=None))
    for each in above[1:2] if last is None else above[: last + 1]:
        yield (each if path.is_absolute() else Path(os.path.relpath(each))), last is not None


def try_pieces(
    path: Path,
    files: ProjectFiles,
    clock: Clock,
    load_options: Mapping[str, Any],
    tried: set[str] | None = None,
) -> list[Trial]:
    """The pieces that fit the file, or else the likeliest one. Their real paths are added to `tried`.

    After a fit, only what is just as likely is tried.
    """
    tried = set() if tried is None else tried
    ranked = [(_rank(path, file, file in files.configs), file) for file in (*files.configs, *files.scripts)]
    fits: list[Trial] = []
    misses: list[Trial] = []
    best = None
    for rank, file in sorted(ranked):
        if (fits and rank[:2] != best) or len(fits) == _MOST_FITS or clock.is_up():
            break
        if (real := os.path.realpath(file)) in tried:
            continue
        tried.add(real)
        way = (file, {"weights": path}) if file in files.configs else (path, {"script": file})
        trial = attempt(*way, load_options)
        if trial.info.loadable:
            fits, best = [*fits, trial], rank[:2]
        elif trial.info.layers or file in files.scripts:
            misses.append(trial)
    return fits or misses[:1]


def _rank(path: Path, piece: Path, is_config: bool) -> tuple[int, int, float]:
    """Low is likely: a saved architecture of a like name, a script that names the file, then any other."""
    likeness = difflib.SequenceMatcher(None, path.stem.lower(), piece.stem.lower()).ratio()
    distance = len(Path(os.path.relpath(piece.parent, path.parent)).parts)
    if is_config:
        return (0 if distance == 0 else 2), distance + (path.stem != piece.stem), -likeness
    with suppress(OSError):
        if os.fsencode(path.name.removesuffix(".index")) in piece.read_bytes():
            return 1, 0, distance - likeness
    return 3, distance, -likeness


def attempt(path: Path, flags: dict[str, Path], load_options: Mapping[str, Any]) -> Trial:
    """Nobody asked for these files, so nothing in one of them may end the search."""
    given = load_options.get("limits", DEFAULT_LIMITS)
    limits = _LIMITS if given == DEFAULT_LIMITS else given
    try:
        with warnings.catch_warnings(action="ignore"):
            return Trial(path, flags, describe(path, **{**load_options, **flags, "limits": limits}))
    except KimportError as error:
        problem = str(error)
    except Exception as error:
        problem = printable(f"this is a bug in kimport ({error!r}), which that command shows with --debug")
    return Trial(path, flags, Info("", problems=[problem]))

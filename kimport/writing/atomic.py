"""Write an output whole or not at all."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kimport.errors import InputError

# On Windows 0o700, which tempfile uses, gives owner-only rights that a file keeps when it is moved out.
_SCRATCH_MODE = 0o777 if os.name == "nt" else 0o700

# For a program that ends without unwinding: whom to tell of each scratch folder, and when to wait.
scratch_watchers: list[Callable[[Path], None]] = []
being_moved: set[Path] = set()


def output_path(target: str | os.PathLike[str]) -> Path:
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"an output is named by its path, not by a {type(target).__name__}")
    return Path(target)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder whose files get the permissions that they would get in `parent`."""
    folder = Path(parent or tempfile.gettempdir(), f".kimport-{os.urandom(8).hex()}").absolute()
    for watcher in scratch_watchers:
        watcher(folder)
    folder.mkdir(_SCRATCH_MODE)
    try:
        yield folder
    finally:
        being_moved.discard(folder)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged(target: str | os.PathLike[str], check: Callable[[Path], None] = lambda _: None) -> Iterator[Path]:
    """Yield a path with the target's name in a scratch folder; on success move what is there into place.

    Files written beside the yielded path, such as external ONNX data, move too, and before it. A folder
    replaces only the files that it holds, so whatever else the user keeps there survives. `check` sees each
    file that would be replaced, and may raise, before any is.
    """
    path = output_path(target)
    final = Path(os.path.realpath(path))
    try:
        if final.is_file():
            check(final)  # spares the work
        with scratch_folder(final if final.is_dir() else final.parent) as scratch:
            # Writers go by the suffix, which the file behind a link may lack.
            draft = scratch / (final.name if final.suffix == path.suffix or final.is_dir() else path.name)
            yield draft
            beside = [(each, final.parent / each.name) for each in scratch.iterdir() if each != draft]
            moves = [move for pair in [*beside, (draft, final)] for move in _moves(*pair)]
            for _, place in moves:
                if place.exists():
                    check(place)
            being_moved.add(scratch)
            for source, place in moves:
                if place.exists():
                    shutil.copymode(place, source)
                    if os.name == "nt":  # it replaces no read-only file
                        place.chmod(stat.S_IWRITE)
                source.replace(place)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from error


def _moves(source: Path, place: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_dir() and place.is_dir():
        for child in sorted(source.iterdir()):
            yield from _moves(child, place / child.name)
    elif not place.exists() or (source.is_file() and place.is_file()):
        yield source, place
    else:
        kind = "a folder" if place.is_dir() else "a file" if place.is_file() else "a device or a pipe"
        raise InputError(f"cannot write {place}: {kind} of that name is in the way")

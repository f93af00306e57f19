"""Write an output whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kimport.errors import InputError


def output_path(target: str | os.PathLike[str]) -> Path:
    if not isinstance(target, str | os.PathLike):
        raise InputError(f"an output is named by its path, not by a {type(target).__name__}")
    return Path(target)


@contextmanager
def staged(target: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path with the target's name in a scratch folder; on success move what is there into place.

    Files written beside the yielded path, such as external ONNX data, move too, and before it. A folder
    replaces only the files that it holds, so whatever else the user keeps there survives.
    """
    final = output_path(target).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".kimport-", dir=final.parent) as scratch:
            draft = Path(scratch, final.name)
            yield draft
            if final.exists() and final.is_dir() != draft.is_dir():
                kind = "a folder" if final.is_dir() else "a file"
                raise InputError(f"cannot write {target}: {kind} of that name is in the way")
            for written in sorted(Path(scratch).iterdir(), key=draft.__eq__):
                _move(written, final.parent / written.name)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from error


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for child in source.iterdir():
            _move(child, target / child.name)
        return
    if target.is_file():
        shutil.copymode(target, source)
    source.replace(target)

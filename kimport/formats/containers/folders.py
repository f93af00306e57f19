"""Folders on disk and in archives. A name that comes from a file can reach only what is inside."""

import os
from functools import cached_property
from pathlib import Path, PureWindowsPath

from kimport.errors import InputError, InvalidFileError
from kimport.formats.accounting import MissingFileError, Reading
from kimport.formats.containers.blobs import Blob, disk_blob


def path_parts(name: str, where: str) -> list[str]:
    """Split a relative path written on any system, and refuse one that points outside."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in name or PureWindowsPath(name).anchor:
        raise InvalidFileError(
            f"{where} names the path {name!r}, which leaves the model's folder. "
            "Nothing outside it is ever opened; do not trust this file."
        )
    return parts


class Folder:
    """That of an archive, which `add` fills before it is looked at. A `DiskFolder` fills itself."""

    def __init__(self, name: str) -> None:
        self.name = name  # for messages
        self._blobs: dict[str, Blob] = {}
        self._children: dict[str, Folder] = {}

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(self._blobs)

    @cached_property
    def folders(self) -> frozenset[str]:
        return frozenset(self._children)

    def _file(self, name: str) -> Blob:
        return self._blobs[name]

    def folder(self, name: str) -> "Folder":
        return self._children[name]

    def file(self, path: str) -> Blob:
        """The file at a relative path, which the model needs."""
        *parents, name = path_parts(path, f"the model in {self.name}") or [""]
        folder: Folder | None = self
        for parent in parents:
            folder = folder.folder(parent) if folder and parent in folder.folders else None
        if folder is None or name not in folder.files:
            raise MissingFileError(
                f"the file {path} is missing from {self.name}. The model needs it: copy the whole folder."
            )
        return folder._file(name)

    def add(self, parts: list[str], blob: Blob) -> None:
        folder = self
        for part in parts[:-1]:
            if part not in folder._children:
                folder._children[part] = Folder(f"{folder.name}/{part}")
            folder = folder._children[part]
        if parts[-1] in folder._blobs:
            raise InvalidFileError(
                f"{self.name} holds duplicate members named {'/'.join(parts)!r}, and programs differ on "
                "which one counts. Do not trust this file."
            )
        folder._blobs[parts[-1]] = blob


class DiskFolder(Folder):
    def __init__(self, path: Path, reading: Reading, root: Path | None = None) -> None:
        super().__init__(str(path))
        self.path = path
        self._reading = reading
        self._root = root or path.resolve()

    @cached_property
    def _entries(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except OSError as error:
            raise InputError(f"cannot read the folder {self.path}: {error.strerror}") from error

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(name for name in self._entries if os.path.isfile(self.path / name))

    @cached_property
    def folders(self) -> frozenset[str]:
        return frozenset(name for name in self._entries if os.path.isdir(self.path / name))

    def _file(self, name: str) -> Blob:
        if name not in self._blobs:
            self._blobs[name] = disk_blob(self._inside(name))
            self._reading.source_bytes += self._blobs[name].size
        self._reading.paths.append(self.path / name)
        return self._blobs[name]

    def folder(self, name: str) -> Folder:
        if name not in self._children:
            self._children[name] = DiskFolder(self._inside(name), self._reading, self._root)
        return self._children[name]

    def _inside(self, name: str) -> Path:
        path = self.path / name
        target = path.resolve()
        if not (target.is_relative_to(self._root) or self._is_cached_download(target)):
            raise InvalidFileError(
                f"{path} is a symbolic link that leaves the model's folder. "
                "If you trust it, copy the file into the folder."
            )
        return path

    def _is_cached_download(self, target: Path) -> bool:
        """Hugging Face's cache links each file of `snapshots/<revision>/` to `blobs/`."""
        return target.parent.name == "blobs" and self._root.is_relative_to(target.parents[1] / "snapshots")

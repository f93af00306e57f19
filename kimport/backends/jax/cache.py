"""Keep compiled programs on disk, so that a later process need not compile them. See `enable`.

An entry is machine code that kimport compiled itself, so the folder must be writable by its owner alone.
It holds a model's sizes and constants, but not its weights.
"""

import hashlib
import json
import os
import platform
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib.version
import platformdirs
from jax.experimental import serialize_executable

from kimport.backends.jax.fingerprint import fingerprint
from kimport.backends.jax.options import Options, compile_with
from kimport.backends.jax.threads import CORES
from kimport.errors import InputError, KimportWarning
from kimport.graph import Graph, Tensor
from kimport.writing.atomic import staged

DEFAULT_MAX_BYTES = 512 << 20
_SUFFIX = ".xla"
_CPU_INFO = Path("/proc/cpuinfo")
# The lines for x86, ARM, POWER and RISC-V, without those that change, such as the clock rate.
_CPU_TRAITS = re.compile(
    r"^(?:vendor_id|cpu family|model|model name|flags|Features|CPU implementer|CPU part|cpu|isa)\s*:.*", re.M
)
_DIGEST_BYTES = hashlib.sha256().digest_size


class _Folder(NamedTuple):
    path: Path
    max_bytes: int

    def read(self, key: str) -> bytes | None:
        """An entry's content, unless it is missing, damaged or was written under another key."""
        entry = self.path / f"{key}{_SUFFIX}"
        try:
            stored = entry.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(entry)  # marks it as recently used
        content = stored[_DIGEST_BYTES:]
        return content if stored[:_DIGEST_BYTES] == _digest(key, content) else None

    def write(self, key: str, content: bytes) -> None:
        """A full or read-only disk costs the next run its head start, and nothing more."""
        with suppress(InputError, OSError):
            with staged(self.path / f"{key}{_SUFFIX}") as draft:
                draft.write_bytes(_digest(key, content) + content)
            self._evict()

    def discard(self, key: str) -> None:
        with suppress(OSError):
            (self.path / f"{key}{_SUFFIX}").unlink()

    def _evict(self) -> None:
        entries = []
        for entry in self.path.glob(f"{'[0-9a-f]' * 2 * _DIGEST_BYTES}{_SUFFIX}"):
            with suppress(FileNotFoundError):  # another process is evicting too
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_size, entry))
        kept = 0
        for _, size, entry in sorted(entries, reverse=True):
            if kept + size <= self.max_bytes:
                kept += size
            else:
                entry.unlink(missing_ok=True)


class _JaxCacheUse(threading.local):
    """Whether JAX's own persistent cache has answered this thread. Such a program is stored without code."""

    has_answered = False


def _note_event(event: str, **_: object) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _jax_cache.has_answered = True


_folder: _Folder | None = None
_jax_cache = _JaxCacheUse()
jax.monitoring.register_event_listener(_note_event)


def enable(directory: str | os.PathLike[str] | None = None, max_bytes: int = DEFAULT_MAX_BYTES) -> Path:
    """Use `directory` from now on: by default $KIMPORT_CACHE_DIR, or else kimport's per-user cache folder.

    Past `max_bytes`, the entries used longest ago go. A folder that cannot be used gives a warning.

    >>> folder = enable("compiled", max_bytes=100_000_000)
    """
    global _folder
    if max_bytes < 0:
        raise InputError(f"max_bytes cannot be negative, but is {max_bytes}")
    chosen = directory or os.environ.get("KIMPORT_CACHE_DIR") or platformdirs.user_cache_path("kimport")
    path = Path(chosen).expanduser().absolute()
    fault = _make_private(path)
    if fault:
        warnings.warn(f"compiled programs are not kept in {path}: {fault}", KimportWarning, stacklevel=2)
    _folder = None if fault else _Folder(path, max_bytes)
    return path


def disable() -> None:
    """Stop reading and writing the cache. Its files stay.

    >>> disable()
    """
    global _folder
    _folder = None


def load_or_compile(
    graph: Graph,
    sources: Sequence[Tensor],
    lower: Callable[[], jax.stages.Lowered],
    options: Options,
    devices: Sequence[jax.Device],
    *,
    afresh: bool = False,
) -> tuple[jax.stages.Compiled, bool]:
    """The program that takes `sources`, and whether it came from the cache. `afresh` drops the entry first.

    `lower` is called only if it has to be compiled.
    """
    folder = _folder
    if folder is None or (identity := fingerprint(graph, sources)) is None:
        return compile_with(lower(), options), False
    key = _digest(_circumstances(options, devices), identity).hex()
    if not afresh and (content := folder.read(key)):
        with suppress(Exception):  # whatever is wrong with an entry, compiling mends it
            return _deserialize(content, devices), True
    folder.discard(key)
    _jax_cache.has_answered = False
    compiled = compile_with(lower(), options)
    if not _jax_cache.has_answered:
        with suppress(jax.errors.JaxRuntimeError, ValueError):  # not every device can store its programs
            folder.write(key, _serialize(compiled))
    return compiled, False


def _serialize(compiled: jax.stages.Compiled) -> bytes:
    """A line of JSON with the outline of the arguments and the results, then the code."""
    code, *trees = serialize_executable.serialize(compiled)
    (arguments, _), results = (tree.unflatten([0] * tree.num_leaves) for tree in trees)
    return b"\n".join([json.dumps([arguments, results]).encode(), code])


def _deserialize(content: bytes, devices: Sequence[jax.Device]) -> jax.stages.Compiled:
    outline, _, code = content.partition(b"\n")
    arguments, results = json.loads(outline)
    trees = jax.tree.structure((tuple(arguments), {})), jax.tree.structure(results)
    compiled: jax.stages.Compiled = serialize_executable.deserialize_and_load(
        code, *trees, devices[0].client, devices
    )
    return compiled


def _make_private(path: Path) -> str | None:
    """Create the folder. Returns what makes it unfit, if anything does."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except OSError as error:
        return error.strerror
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        return "other users can write to it. Choose another folder, or run chmod 700 on this one."
    return None


def _circumstances(options: Options, devices: Sequence[jax.Device]) -> str:
    software = (
        platform.python_version(),
        jax.__version__,
        jaxlib.version.__version__,
        os.environ.get("XLA_FLAGS"),
        sorted(jax.config.values.items()),
    )
    processor = platform.machine(), os.cpu_count(), CORES, _processor()
    hardware = [(device.id, device.device_kind, device.client.platform_version) for device in devices]
    return repr((software, processor, hardware, sorted(options.items())))


@cache
def _processor() -> list[str]:
    """The model and the flags. XLA loads another processor's program, and crashes on its instructions."""
    try:
        description = _CPU_INFO.read_text(errors="replace")
    except OSError:
        description = ""
    # Where the system lists no flags, the machine's name keeps entries from going to another.
    return sorted(set(_CPU_TRAITS.findall(description))) or [platform.processor(), platform.node()]


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()

"""Python's collector of cycles, which takes a fifth of the time to import JAX, and memory that is freed."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType

_MANY_OBJECTS = 10_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many small objects which all stay: the collector would search them in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_uncollected(name: str) -> ModuleType:
    """Import a large module, and count what it made as old. Otherwise each generation would search it all."""
    with collector_paused():
        module = importlib.import_module(name)
        is_collection_due = gc.get_count()[0] > max(gc.get_threshold()[0], _MANY_OBJECTS)
        if is_collection_due and not gc.get_freeze_count():  # what the caller froze stays frozen
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, unsearched
    return module


def return_freed_memory() -> None:
    """glibc keeps freed blocks for later, but takes new memory for large arrays all the same."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)

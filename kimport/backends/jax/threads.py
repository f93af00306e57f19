"""Threads that help the caller, who does the work alone where none is free."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_helpers = ThreadPoolExecutor(max(CORES - 1, 1), "kimport")  # its threads start at first use


def offer(work: Callable[[], Result]) -> Future[Result]:
    """Let a helper take up `work`. If the future can still be cancelled, none has."""
    try:
        return _helpers.submit(work)
    except RuntimeError:  # the main thread has ended, and the pool with it
        return Future()

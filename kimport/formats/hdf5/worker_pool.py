"""Start `worker.py`, and keep it for the next file. Nothing here is slow to import."""

import atexit
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BufferedIOBase
from typing import Any, cast

from kimport.errors import UnsupportedError

_PROGRAM = os.path.join(os.path.dirname(__file__), "worker.py")
_OUT_OF_TIME = 1 if sys.platform == "win32" else -signal.SIGPROF  # its exit status


class Worker:
    def __init__(self) -> None:
        # It imports from where this process does, and runs no start-up file, which might print.
        # The current folder is left out: by now it may be a stranger's.
        path = os.pathsep.join(filter(os.path.isabs, map(str, sys.path)))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-P", _PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": ""},
                start_new_session=True,
            )
        except OSError as error:
            raise _cannot_start(error.strerror) from error
        self.requests = cast(BufferedIOBase, self._process.stdin)
        self.replies = cast(BufferedIOBase, self._process.stdout)
        self._is_ready = False

    def wait_until_ready(self) -> None:
        self._is_ready = self._is_ready or self.replies.readline().startswith(b'{"ready"')
        if not self._is_ready:
            raise _cannot_start(f'check that {sys.executable} -c "import h5py" works')

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # it has ended, which `receive` finds out
            self.requests.write(data)
            self.requests.flush()

    def receive(self, max_bytes: int) -> tuple[dict[str, Any] | None, int]:
        """A message and its size. None if the process has ended, or the message is longer."""
        line = self.replies.readline(max_bytes)
        return json.loads(line) if line.endswith(b"\n") else None, len(line)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def ran_out_of_time(self) -> bool:
        """Why it ended: if not that, it crashed."""
        self.replies.close()
        return self._process.wait() == _OUT_OF_TIME

    def stop(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def _cannot_start(reason: str | None) -> UnsupportedError:
    return UnsupportedError(f"kimport reads HDF5 in a second Python process, which did not start: {reason}")


# By process id, since a forked child must not talk to its parent's.
_idle: dict[int, list[Worker]] = defaultdict(list)


def start_ahead() -> None:
    """Let a worker do its imports while this process does its own."""
    if os.getpid() not in _idle:
        with suppress(UnsupportedError):
            _idle[os.getpid()].append(Worker())


@cache
def dismiss_first() -> None:
    """Free the workers' memory, once: most processes open one model. One that opens more keeps its next."""
    _stop_all()


@contextmanager
def borrowed() -> Iterator[Worker]:
    """A worker for this thread alone. After any failure it is replaced, since its memory may be corrupt."""
    idle = _idle[os.getpid()]
    try:
        while not (worker := idle.pop()).is_running():
            worker.stop()
    except IndexError:
        worker = Worker()
    try:
        worker.wait_until_ready()
        yield worker
    except BaseException:
        worker.stop()
        raise
    idle.append(worker)


@atexit.register
def _stop_all() -> None:
    with suppress(IndexError):  # one at a time, since another thread may be borrowing
        while True:
            _idle[os.getpid()].pop().stop()

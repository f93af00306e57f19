"""End the program at once on Ctrl-C, SIGTERM or SIGHUP, and leave no scratch folder behind.

An exception would not do: imports and callbacks swallow it, native code does not see it, and unwinding
under XLA's threads crashes. So a thread cleans up and exits while the main thread stands still. Where
native code keeps every thread from running, a small forked process does it instead.
"""

import os
import re
import select
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kimport.writing import atomic

_GRACE_SECONDS = 2
_MESSAGE = b"error: interrupted\n"
_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it
_JSON = '{"ok": false, "error": {"type": "KeyboardInterrupt", "message": "interrupted", "status": %d}}\n'


def install() -> None:
    known = (getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))
    numbers = [number for number in known if signal.getsignal(number) != signal.SIG_IGN]  # as by nohup
    listener, notifier = socket.socketpair()
    # Python's own handler writes each signal's number there, whatever the interpreter is doing.
    wakeup = notifier if sys.platform == "win32" else _start_backstop(numbers, notifier)
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
    folders: list[Path] = []
    atomic.scratch_watchers.append(folders.append)
    threading.Thread(target=_end_on_signal, args=(listener, numbers, folders), daemon=True).start()

    def stand_still(number: int, _: object) -> None:
        notifier.send(bytes([number]))
        if not atomic.being_moved and not sys.is_finalizing():
            threading.Event().wait()

    def undo() -> None:
        """The signals of a forked child are its own."""
        signal.set_wakeup_fd(-1)
        wakeup.close()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    for number in numbers:
        signal.signal(number, stand_still)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=undo)


def _end_on_signal(listener: socket.socket, numbers: list[int], folders: list[Path]) -> None:
    while (number := listener.recv(1)[0]) not in numbers:
        pass
    while atomic.being_moved:  # an output of several files arrives whole
        time.sleep(0.01)
    _remove(folders)
    report = threading.Thread(target=_report, args=(128 + number,))
    report.start()
    report.join(0.5)  # a pipe that nobody reads would block it
    os._exit(128 + number)


def _remove(folders: Iterable[str | Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _report(status: int) -> None:
    # Not by way of sys.stderr, whose lock the main thread may hold.
    with suppress(OSError):
        os.write(2, _SHOW_CURSOR + _MESSAGE if os.isatty(2) else _MESSAGE)
        if "--json" in sys.argv:
            os.write(1, (_JSON % status).encode())


def _start_backstop(numbers: list[int], notifier: socket.socket) -> socket.socket:
    """The socket on which it hears of signals and of scratch folders. It ends when that is closed."""
    theirs, ours = socket.socketpair()
    parent = os.getpid()
    try:
        is_child = os.fork() == 0
    except OSError:  # no more processes are allowed; the thread alone covers nearly everything
        return notifier
    if is_child:
        try:
            ours.close()
            _backstop(parent, numbers, theirs, notifier)
        finally:
            os._exit(0)
    theirs.close()

    def announce(folder: Path) -> None:
        with suppress(OSError):
            ours.send(b"<%s>" % os.fsencode(folder).hex().encode())

    atomic.scratch_watchers.append(announce)
    return ours


def _backstop(parent: int, numbers: list[int], news: socket.socket, notifier: socket.socket) -> None:
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)
    heard = bytearray()
    deadline = None
    while select.select([news], [], [], deadline and max(deadline - time.monotonic(), 0))[0]:
        if not (data := news.recv(4096)):
            return
        heard += data
        if signals := bytes(number for number in numbers if number in data):
            notifier.send(signals)
            deadline = deadline or time.monotonic() + _GRACE_SECONDS
    os.kill(parent, signal.SIGKILL)
    _remove(os.fsdecode(bytes.fromhex(name.decode())) for name in re.findall(rb"<(\w+)>", heard))
    _report(128 + signal.SIGKILL)

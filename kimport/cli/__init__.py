"""The command line: a file for each command. Each imports its work only when it runs, so --help is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import NoReturn

# Imports and tracing make about half as many, and free few. A long job collects after each of its steps.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def main() -> NoReturn:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from the next import either
    from kimport.cli import interrupts

    interrupts.install()
    if any(word.endswith((".h5", ".hdf5", ".keras")) for word in sys.argv[1:]):
        from kimport.formats.hdf5 import worker_pool

        worker_pool.start_ahead()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows gives a pipe a code page that lacks most names
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    atexit.register(gc.freeze)  # spares Python's last collection, which takes a tenth of a second
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.argv[1:2] == ["inspect"]:  # over in a moment, much of which would go to starting threads
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from kimport.cli.group import kimport

    kimport.main(prog_name="kimport")

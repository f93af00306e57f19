"""XLA allocates its scratch memory in each call. Fresh pages for it can take half of the call's time."""

import numpy as np

from kimport.collector import return_freed_memory

_MIB = 1 << 20


def make_room() -> None:
    """Give back what compiling has freed, then have glibc keep about 60 MB of its heap between calls.

    It maps a large block anew each time, unless the heap has room. Once a block of under 32 MiB has been
    freed, smaller ones come from the heap, and twice that size stays there. An unused page takes no memory.
    """
    return_freed_memory()
    for sizes in ([31], [29, 29]):
        blocks = [np.empty(size * _MIB, np.uint8) for size in sizes]
        blocks.clear()

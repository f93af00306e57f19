"""Split a batch whose rows are independent into chunks of one size, and run these on several cores."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import NamedTuple

from kimport.backends.jax.footprint import Footprint
from kimport.backends.jax.threads import offer
from kimport.backends.short_batches import with_rows
from kimport.graph import Array

_SHARING_SECONDS = 1.5e-4  # less work than this is done before another core is of help
_CALL_SECONDS = 1e-4
_CACHE_BYTES = 4 << 20  # a chunk's largest tensor, if it is to stay in the cache
_WEIGHT_SHARE = 0.1  # chunks outgrow the cache while fetching weights takes more than this of their time
_MEMORY_BYTES = 128 << 20  # the largest tensors of all chunks that run at once
_MOST_ROWS = 1 << 14


class Split(NamedTuple):
    rows: int  # in a chunk
    threads: int


def choose_split(row: Footprint, rows: int, batch_size: int | None, cores: int | None) -> Split:
    """The quickest way through `rows`. `cores` is None where only memory limits a chunk, as on a GPU.

    A chunk has `batch_size` rows or a power of two, so that batches of all sizes need few programs.
    """
    most = max(_MEMORY_BYTES // row.largest_bytes, 1)
    threads = 1
    if cores is not None:
        threads = max(min(cores, most, rows, int(rows * row.seconds / _SHARING_SECONDS)), 1)
        amortized = int(row.weight_seconds / (_WEIGHT_SHARE * row.seconds)) if row.seconds else 1
        most = min(most // threads, max(_CACHE_BYTES // row.largest_bytes, amortized, 1))
    most = min(most, _MOST_ROWS)
    sizes = [1 << power for power in range(most.bit_length())]
    if batch_size is not None and batch_size <= most:
        sizes = [*(size for size in sizes if size < batch_size), batch_size]

    def seconds(size: int) -> float:
        return math.ceil(rows / (size * threads)) * (size * row.seconds + row.weight_seconds + _CALL_SECONDS)

    size = min(sizes, key=seconds)
    return Split(size, min(threads, math.ceil(rows / size)))


def run_in_chunks(
    function: Callable[[Sequence[Array]], list[Array]],
    arguments: Sequence[Array],
    results: Sequence[Array],
    split: Split,
) -> None:
    """Fill `results`. A short last chunk is padded."""
    rows = len(arguments[0])
    starts = iter(range(0, rows, split.rows))  # shared: each thread takes the next chunk that is left

    def work() -> None:
        try:
            for start in starts:
                taken = slice(start, start + split.rows)
                outputs = function([with_rows(x[taken], split.rows) for x in arguments])
                for result, y in zip(results, outputs, strict=True):
                    result[taken] = y[: rows - start]
        except BaseException:
            deque(starts, maxlen=0)  # the other threads stop after their current chunk
            raise

    helpers = [offer(work) for _ in range(min(split.threads, math.ceil(rows / split.rows)) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()

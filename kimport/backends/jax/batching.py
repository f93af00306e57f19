"""Split a batch whose rows are independent into chunks of one size, and run these on several cores."""

import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from kimport.backends.jax.weights import recipes
from kimport.graph import Array, Graph, Node, Tensor, ops

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_CACHE_BYTES = int(os.environ.get("CB", 1 << 20))  # a chunk's largest tensor, if it is to stay near one core
_MEMORY_BYTES = 256 << 20  # the largest tensors of all chunks that run at once
_THREAD_BYTES = 2 << 20  # below this much traffic, waking a thread takes longer than it saves
_MOST_ROWS = 1 << 14

_helpers = ThreadPoolExecutor(max(CORES - 1, 1), "kimport")  # its threads start at first use


class Footprint(NamedTuple):
    """What a graph moves through memory for one row, in bytes."""

    largest: int  # tensor
    activations: int  # all of them
    weights: int  # each as often as it is read

    @classmethod
    def of(cls, graph: Graph) -> "Footprint":
        """`graph` has a batch of one, and no unknown size."""
        weights = recipes(graph)
        sizes = [_bytes(x) for x in graph.arguments]
        sizes += [_bytes(y) for node in graph.nodes for y in node.outputs if node.inputs and y not in weights]
        read = sum(_bytes(x) * _steps(node) for node in graph.nodes for x in node.operands if x in weights)
        return cls(max([1, *sizes]), max(sum(sizes), 1), read)


class Split(NamedTuple):
    rows: int  # in a chunk
    threads: int


def choose_split(footprint: Footprint, rows: int, most: int | None, *, across_cores: bool) -> Split:
    """Chunks have `most` rows or a power of two, so that batches of all sizes need few programs."""
    room = max(_MEMORY_BYTES // footprint.largest, 1)
    threads = min(CORES, room, rows * footprint.activations // _THREAD_BYTES) if across_cores else 1
    threads = max(threads, 1)
    best = room // threads
    if across_cores:
        # Small enough to stay in the cache, unless fetching the weights again would cost more than that saves.
        worthwhile = 2 * footprint.weights // footprint.activations
        best = min(best, max(_CACHE_BYTES // footprint.largest, worthwhile, 1))
    best = min(1 << int(math.log2(best)), most or _MOST_ROWS, _MOST_ROWS)
    return Split(min(best, 1 << math.ceil(math.log2(math.ceil(rows / threads)))), threads)


def run_in_chunks(
    function: Callable[[Sequence[Array]], list[Array]],
    arguments: Sequence[Array],
    results: Sequence[Array],
    split: Split,
) -> None:
    """Fill `results`. A short last chunk is padded with copies of its last row, which cannot overflow."""
    rows = len(arguments[0])
    starts = iter(range(0, rows, split.rows))  # shared: each thread takes the next chunk that is left

    def work() -> None:
        try:
            for start in starts:
                taken = slice(start, start + split.rows)
                for result, y in zip(
                    results, function([_padded(x[taken], split.rows) for x in arguments]), strict=True
                ):
                    result[taken] = y[: rows - start]
        except BaseException:
            deque(starts, maxlen=0)  # the other threads stop after their current chunk
            raise

    helpers = [_helpers.submit(work) for _ in range(min(split.threads, math.ceil(rows / split.rows)) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def _padded(x: Array, rows: int) -> Array:
    return x if len(x) == rows else np.take(x, np.arange(rows), axis=0, mode="clip")


def _bytes(x: Tensor) -> int:
    return math.prod(n or 0 for n in x.shape) * np.dtype(x.dtype).itemsize


def _steps(node: Node) -> int:
    if isinstance(node.op, ops.Scan):
        return node.operands[node.op.carries].shape[1] or 1
    return node.operands[0].shape[1] or 1 if isinstance(node.op, ops.Recurrent) else 1

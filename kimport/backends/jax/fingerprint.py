"""A digest of all that decides the program for a graph, so that a stored one is found without tracing."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType

import numpy as np
from msgspec import Struct, structs

from kimport.graph import Graph, Tensor, needed_nodes
from kimport.version import __version__

_PACKAGE = Path(__file__).parents[2]
_TRACED_BY = ("backends/jax", "graph")  # the packages whose code runs while a graph is traced
_KNOWN_CODE = ("kimport.backends.jax.", "kimport.graph.", "jax.")


class _Unknown(Exception):
    """A value whose meaning cannot be written down."""


def _source_digest() -> bytes:
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(path for name in _TRACED_BY for path in (_PACKAGE / name).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


_SOURCE = _source_digest()  # at import: an upgrade may replace the files under a running process


def fingerprint(graph: Graph, sources: Sequence[Tensor]) -> bytes | None:
    """Of the function from `sources` to the graph's results. None if it calls code from elsewhere."""
    digest = hashlib.sha256(_SOURCE)
    try:
        for word in _graph_words(graph, sources):
            digest.update(word.encode(errors="backslashreplace") + b"\0")
    except (_Unknown, RecursionError):
        return None
    return digest.digest()


def _graph_words(graph: Graph, sources: Sequence[Tensor]) -> Iterator[str]:
    numbers: dict[Tensor | None, int] = {None: -1} | {x: index for index, x in enumerate(sources)}
    yield repr([x.type for x in sources])
    for node in needed_nodes(graph.nodes, graph.results, set(sources)):
        yield from _words(node.op)
        yield repr(([numbers[x] for x in node.inputs], node.types))
        numbers.update({y: len(numbers) + index for index, y in enumerate(node.outputs)})
    yield repr([numbers[y] for y in graph.results])


def _words(value: object) -> Iterator[str]:
    """An attribute of an operation. `repr` would abridge an array, and give a function's address."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif value is None or isinstance(value, int | float | str | np.dtype):
        yield repr(value)
    elif isinstance(value, Graph):
        yield from _graph_words(value, value.inputs)
    else:
        parts = _parts(value)
        yield f"{type(value).__module__}.{type(value).__qualname__} of {len(parts)}"
        for part in parts:
            yield from _words(part)


def _parts(value: object) -> Sequence[object]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Struct):
        return structs.astuple(value)
    if isinstance(value, partial):
        return value.func, value.args, sorted(value.keywords.items())
    if isinstance(value, FunctionType) and value.__module__.startswith(_KNOWN_CODE):
        code, held = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__module__, code.co_qualname, repr([*code.co_positions()]), value.__defaults__, held
    if type(value).__module__.startswith("jax") and hasattr(value, "__wrapped__"):  # as by jax.jit
        return [value.__wrapped__]
    raise _Unknown

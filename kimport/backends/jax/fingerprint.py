"""A digest of all that decides the program for a graph, so that a stored one is found without tracing."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType

import numpy as np
from msgspec import Struct, structs

from kimport.graph import Graph, Tensor
from kimport.graph.passes.digests import array_digest, graph_digest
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
    try:
        return hashlib.sha256(_SOURCE + _graph_text(graph, sources).encode()).digest()
    except (_Unknown, RecursionError):
        return None


def _graph_text(graph: Graph, sources: Sequence[Tensor]) -> str:
    places = itertools.count()  # two random draws differ in nothing else
    digest = graph_digest(graph, sources, lambda node: (next(places), *_words(node.op), node.types))
    return f"{[x.type for x in sources]} {digest}"


def _words(value: object) -> Iterator[str]:
    """An attribute of an operation. `repr` would abridge an array, and give a function's address."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        yield array_digest(value)
    elif value is None or isinstance(value, int | float | str | np.dtype):
        yield repr(value)
    elif isinstance(value, Graph):
        yield _graph_text(value, value.inputs)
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

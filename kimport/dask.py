"""Predict on many machines with Dask. Every worker needs kimport, but no access to the model's file."""

from __future__ import annotations

import hashlib
import operator
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Generator, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kimport.backends.short_batches import with_rows
from kimport.data.blocks import predict_block
from kimport.data.dataset import Array
from kimport.data.models import as_argument
from kimport.errors import InputError, import_extra
from kimport.execution.inputs import arrange, require_same_rows
from kimport.model import Model, require_model

__all__ = ["predict"]

_KEPT_MODELS = 4  # by each worker
_BLOCKS_A_THREAD = 2  # in flight: one being computed, one on its way
_CONNECT_SECONDS = 10
_models: dict[str, _Held] = {}
_lock = threading.Lock()


class _Parcel(NamedTuple):
    """A model as bytes. It is part of the task graph, so the scheduler can send it again if a worker dies."""

    key: str
    content: bytes

    @classmethod
    def of(cls, model: Model) -> _Parcel:
        content = import_extra("cloudpickle", "dask").dumps(model)
        return cls(f"kimport-model-{hashlib.sha256(content).hexdigest()[:32]}", content)

    def delayed(self) -> Any:
        return import_extra("dask", "dask").delayed(self.content, name=self.key, traverse=False)


class _Held:
    """A worker's copy of a model."""

    def __init__(self, content: bytes) -> None:
        self.model: Model = pickle.loads(content)  # the caller's own Model, never a file's bytes
        _ = self.model.executor  # made now, so that all threads share its programs
        self._compiled: set[Hashable] = set()

    def predict(self, inputs: Sequence[Array], batch_size: int, block_rows: int) -> list[Array]:
        """Blocks come in any order. A short one that is first is padded, so that one program serves all."""
        rows, full_rows = len(inputs[0]), min(batch_size, block_rows)
        job = (batch_size, full_rows, *(x.shape[1:] for x in inputs))
        if 0 < rows < full_rows and job not in self._compiled:
            inputs = [with_rows(x, full_rows) for x in inputs]
        outputs = predict_block(self.model, inputs, batch_size)
        if rows:
            self._compiled.add(job)
        return [y[:rows] for y in outputs]


def _on_worker(key: str, content: bytes, batch_size: int, block_rows: int, *inputs: Array) -> list[Array]:
    with _lock:
        if key not in _models:
            _models[key] = _Held(content)
            if len(_models) > _KEPT_MODELS:
                del _models[next(iter(_models))]
        held = _models[key]
    return held.predict(inputs, batch_size, block_rows)


def predict(model: Model, array: Any, batch_size: int | None = None) -> Any:
    """Like `model.predict`, but lazy: dask arrays in and out, one task for each block of rows.

    Each worker receives and compiles the model once. The rows must be independent of each other.

    >>> scores = kimport.dask.predict(model, dask.array.from_array(x)).compute()
    """
    require_model(model)
    da = import_extra("dask.array", "dask")
    inputs = [da.asarray(x) for x in arrange(model.network, array)]
    if any(not x.ndim or np.isnan(x.shape).any() for x in inputs):
        raise InputError("the arrays need a batch axis and known sizes: call compute_chunk_sizes() on them")
    require_same_rows(inputs)
    sample = [
        np.full((1, *x.shape[1:]), "") if dtype == "string" else np.zeros((1, *x.shape[1:]), x.dtype)
        for x, dtype in zip(inputs, model.input_dtypes, strict=True)
    ]
    require_independent(model.rows_are_independent(as_argument(sample)))
    row_chunks, parcel, operands = inputs[0].chunks[0], _Parcel.of(model), []
    for number, x in enumerate(inputs):
        axes = ("row", *(f"{number}.{axis}" for axis in range(1, x.ndim)))
        operands += [x.rechunk((row_chunks, *x.shape[1:])), axes]
    block_rows = max(*row_chunks, 1)
    constants = (parcel.key, None, parcel.delayed(), None, batch_size or block_rows, None, block_rows, None)
    results = da.blockwise(
        _on_worker, ("row",), *constants, *operands, concatenate=True, meta=np.empty(0, object)
    )
    outputs = []
    for index, (shape, dtype) in enumerate(_output_types(model, sample)):
        sizes = {str(axis): size for axis, size in enumerate(shape)}
        meta = np.empty((0,) * (1 + len(shape)), dtype)
        outputs.append(
            da.blockwise(
                operator.getitem, ("row", *sizes), results, ("row",), index, None, new_axes=sizes, meta=meta
            )
        )
    return model.nest(outputs)


def require_independent(rows_are_independent: bool) -> None:
    if not rows_are_independent:
        raise InputError(
            "the rows of a batch affect each other in this model (state, batch statistics, attention "
            "across the batch or random draws), so they cannot be spread over workers. Use one machine."
        )


def _output_types(model: Model, sample: Sequence[Array]) -> list[tuple[tuple[int | None, ...], Any]]:
    """The shape of a row and the dtype of each output. Sizes that depend on the input take a run here."""
    if any(None in y.shape[1:] or y.dtype == "string" for y in model.graph.outputs):
        return [
            (y.shape[1:], object if y.dtype.kind == "U" else y.dtype) for y in predict_block(model, sample)
        ]
    return [(y.shape[1:], y.dtype) for y in model.graph.outputs]


def predict_blocks(
    model: Model, blocks: Iterable[Sequence[Array]], scheduler: str, batch_size: int
) -> Generator[list[Array], None, None]:
    """The outputs of each block, in order. Only a few blocks a worker are in memory at a time."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        parcel = _Parcel.of(model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # once, and on purpose
            content = client.submit(bytes, parcel.content, key=parcel.key)
        pending: deque[Any] = deque()
        block_rows = 0
        try:
            for inputs in blocks:
                block_rows = max(block_rows, len(inputs[0]))
                pending.append(
                    client.submit(
                        _on_worker, parcel.key, content, batch_size, block_rows, *inputs, pure=False
                    )
                )
                while len(pending) > _BLOCKS_A_THREAD * sum(client.nthreads().values()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except (distributed.KilledWorker, distributed.CancelledError, ImportError) as error:
            raise InputError(f"the workers at {scheduler} could not run the model: {error}") from error

"""Run exports in ONNX Runtime: a written file, or a graph as the `onnxruntime` engine."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kimport.backends.onnx.serialization import Serializer
from kimport.backends.onnx.translation import translate
from kimport.errors import InputError, UnsupportedError, import_extra
from kimport.graph import Array, Graph, Params, TensorType, describe_scope, ops, passes, scope_path
from kimport.writing.atomic import scratch_folder

_DTYPES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4  # failures arrive as exceptions, and need no second report on standard error


def run(path: Path, inputs: Sequence[Array]) -> list[Array]:
    """Run an ONNX file. Arrays after the model's inputs are its states; those left out are fresh."""
    return _Session(path, runs_once=True).run(inputs)


class _Session:
    def __init__(self, model: Path | bytes, runs_once: bool = False) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if runs_once:  # packed weights would be a second copy, made for one call
            options.add_session_config_entry("session.disable_prepacking", "1")
        try:
            self.session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise UnsupportedError(
                f"ONNX Runtime {runtime.__version__} cannot load this model: {error}"
            ) from error
        self.slots = {slot.name: _dtype(slot) for slot in self.session.get_inputs()}
        self.slots |= {slot.name: _dtype(slot) for slot in self.session.get_overridable_initializers()}

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        feed = {
            name: np.asarray(x, dtype) for (name, dtype), x in zip(self.slots.items(), arrays, strict=False)
        }
        try:
            return list(self.session.run(None, feed))
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run the model on these arrays: {error}") from error


def _dtype(slot: Any) -> str:
    name: str = slot.type.removeprefix("tensor(").removesuffix(")")
    return _DTYPES.get(name, name)


def _types(arguments: Sequence[Array]) -> list[TensorType]:
    return [TensorType.of(x) for x in arguments]


class Runner:
    """Computes `graph.results` from `graph.arguments` through an export in memory."""

    def __init__(self, graph: Graph, params: Params) -> None:
        self.graph, self.params = graph, params
        self._is_random = graph.holds(ops.Random)
        # By process: a fork leaves a session without its threads, so it can be neither used nor closed.
        self._sessions = {os.getpid(): self._open(seed=0)}

    def run(
        self, arguments: Sequence[Array], *, batch_size: int | None = None, seed: int = 0, shard: bool = False
    ) -> list[Array]:
        """ONNX Runtime uses every core by itself, so `shard` changes nothing."""
        has_no_steps = any(0 in x.shape[1:] for x in arguments)
        if has_no_steps and self.graph.holds(ops.Recurrent):
            raise InputError("ONNX Runtime's recurrent layers crash on an empty sequence. Use JAX instead")
        # A session's random numbers run on from call to call, so only a new one can start from the seed.
        session = self._open(seed) if self._is_random else self._own_session()
        rows = len(arguments[0]) if arguments and arguments[0].ndim else 0
        size = batch_size or self._default_batch_size(arguments)
        try:
            if rows > size and passes.rows_are_independent(self.graph, _types(arguments)):
                chunks = [
                    session.run([x[start : start + size] if len(x) == rows else x for x in arguments])
                    for start in range(0, rows, size)
                ]
                results = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
            else:
                results = session.run(arguments)
        except InputError as error:
            passes.specialize(self.graph, _types(arguments))  # names the layer, if shapes are why
            self._name_index_at_fault(error)
            raise
        return [
            y.astype(result.dtype, copy=False) for y, result in zip(results, self.graph.results, strict=True)
        ]

    def _own_session(self) -> _Session:
        if os.getpid() not in self._sessions:
            self._sessions[os.getpid()] = self._open(seed=0)
        return self._sessions[os.getpid()]

    def _name_index_at_fault(self, error: InputError) -> None:
        """ONNX Runtime names the gather that failed, and quotes the index that stood in for the user's."""
        for node in self.graph.walk() if "Gather" in str(error) else ():
            if isinstance(node.op, ops.InRange) and re.search(
                f"Name:'{re.escape(scope_path(node.scope))}['/]", str(error)
            ):
                complaint = node.op.complaint(node.operands[1].static)
                raise InputError(f"{describe_scope(node.scope)} {complaint}") from error

    def _open(self, seed: int) -> _Session:
        serializer = Serializer(translate(self.graph, self.params, seed))
        if not serializer.is_large:
            return _Session(serializer.to_bytes())
        with scratch_folder() as folder:
            serializer.save(Path(folder, "model.onnx"))
            return _Session(Path(folder, "model.onnx"))

    @staticmethod
    def _default_batch_size(arguments: Sequence[Array]) -> int:
        """About a million input values at a time, which bounds memory and costs no speed."""
        values = sum(x[:1].size for x in arguments if x.ndim)
        return min(max((1 << 20) // max(values, 1), 1), 4096)

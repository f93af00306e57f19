"""Recurrent layers as nn.LSTM, nn.GRU and nn.RNN, or as the helper classes that extend those."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.backends.torch.code import Stored, as_tuple, call
from kimport.backends.torch.operations import ACTIVATIONS
from kimport.backends.torch.writer import Writer, dtype_argument, literal
from kimport.graph import Array, Builder, Tensor, ops
from kimport.graph.passes.directions import RecurrentLayer

# The module, and which of Keras's gates lies in each of its places.
_CELLS = {"simple": ("RNN", [0]), "gru": ("GRU", [1, 0, 2]), "lstm": ("LSTM", [0, 1, 2, 3])}
_TANH, _SIGMOID, _RELU = ops.Activation("tanh"), ops.Activation("sigmoid"), ops.Activation("relu")
_CALLABLES = {
    "linear": "nn.Identity()",
    "leaky_relu": "nn.LeakyReLU({})",
    "elu": "nn.ELU({})",
    "gelu_tanh": 'nn.GELU("tanh")',
}


def activation_callable(activation: ops.Activation) -> str | None:
    if activation.function == "hard_sigmoid":
        return {0.2: "hard_sigmoid", 1 / 6: "F.hardsigmoid"}.get(activation.alpha)
    source = _CALLABLES.get(activation.function) or ACTIVATIONS[activation.function]
    return source.format(literal(activation.alpha))


def run_forward(builder: Builder, op: RecurrentLayer, inputs: Sequence[Any]) -> list[Tensor] | None:
    """PyTorch has no module that only runs in reverse, so mirror the sequence instead."""
    if not op.recurrent.reverse:
        return None
    x, mask = (y if y is None else builder.flip(y, 1) for y in inputs[:2])
    sequence, *last = builder.emit(
        replace(op, recurrent=replace(op.recurrent, reverse=False)), x, mask, *inputs[2:]
    )
    return [builder.flip(sequence, 1), *last]


def _is_standard(op: ops.Recurrent) -> bool:
    if op.cell == "simple":
        return op.activation in (_TANH, _RELU)
    return (op.activation, op.gate_activation) == (_TANH, _SIGMOID) and (op.cell == "lstm" or op.reset_after)


def _custom_options(op: ops.Recurrent) -> dict[str, Any]:
    has_other_gates = op.cell != "simple" and op.gate_activation != _SIGMOID
    return {
        "activation": None if op.activation == _TANH else activation_callable(op.activation),
        "gate": activation_callable(op.gate_activation) if has_other_gates else None,
        "reset_after": False if op.cell == "gru" and not op.reset_after else None,
    }


def _weights(out: Writer, op: RecurrentLayer, weights: Sequence[Any]) -> dict[str, Stored]:
    order = _CELLS[op.recurrent.cell][1]

    def arrange(array: Array) -> Array:
        gates = np.split(array, len(order), -1)
        return np.concatenate([gates[gate] for gate in order], -1).T

    stored = {}
    for direction, suffix in enumerate(["l0", "l0_reverse"][: op.directions]):
        *kernels, bias = weights[3 * direction : 3 * direction + 3]
        for side, kernel in zip(("ih", "hh"), kernels, strict=True):
            entry = out.stored(kernel, side)
            stored[f"weight_{side}_{suffix}"] = entry._replace(array=arrange(entry.array))
        for row, side in enumerate(("ih", "hh") if bias is not None else ()):
            entry = out.stored(bias, side)
            rows = entry.array if bias.rank == 2 else [entry.array, np.zeros_like(entry.array)]
            stored[f"bias_{side}_{suffix}"] = entry._replace(array=arrange(rows[row]))
    return stored


def write_layer(out: Writer, op: RecurrentLayer, x: Tensor, mask: Tensor | None, *others: Any) -> list[str]:
    recurrent, states, weights = op.recurrent, [s for s in others[:2] if s is not None], others[2:]
    kind, is_lstm = _CELLS[recurrent.cell][0], recurrent.cell == "lstm"
    is_standard = _is_standard(recurrent) and not (mask is not None and states)
    options = _custom_options(recurrent)
    if is_standard:
        options = {"nonlinearity": '"relu"' if recurrent.activation == _RELU else None}
    constructor = call(
        f"nn.{kind}" if is_standard else f"Custom{kind}",
        *(kernel.shape[0] for kernel in weights[:2]),
        **options,
        bias=False if weights[2] is None else None,
        batch_first=is_standard or None,
        bidirectional=op.directions == 2 or None,
        dtype=dtype_argument(x.dtype),
    )
    module = out.module(kind.lower(), constructor, _weights(out, op, weights))
    arguments = [out.tensor(x)]
    if states:
        first = [f"{out.tensor(state)}.contiguous()" for state in states]  # as cuDNN demands
        arguments.append(as_tuple(first) if is_lstm else first[0])
    if mask is not None and is_standard:
        source = call("run_masked", module, *arguments, out.tensor(mask))
    else:
        source = call(module, *arguments, mask=None if mask is None else out.tensor(mask))
    sequence, *last = [out.variable(hint) for hint in ("", "hidden", "memory")[: 2 + is_lstm]]
    out.add(f"{sequence}, {as_tuple(last) if is_lstm else last[0]} = {source}")
    return [sequence, *last]

"""Recurrent layers as ONNX's LSTM, GRU and RNN, masked ones too."""

from collections.abc import Sequence
from typing import Any

from kimport.backends.onnx.composition import nan_or_zero
from kimport.backends.onnx.program import Emitter, Value
from kimport.graph import Builder, Node, Tensor, TensorType, ops
from kimport.graph.passes.directions import RecurrentLayer

# The operator, and which of Keras's gates lies in each of its places.
_CELLS = {"simple": ("RNN", [0]), "gru": ("GRU", [0, 1, 2]), "lstm": ("LSTM", [0, 3, 1, 2])}
_ACTIVATIONS = {
    "linear": "Affine",
    "relu": "Relu",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "hard_sigmoid": "HardSigmoid",
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "softsign": "Softsign",
}
_BETAS = {"linear": 0.0, "hard_sigmoid": 0.5}
_TAKE_ALPHA = ("linear", "hard_sigmoid", "leaky_relu", "elu")


class TimeMajor(ops.Op, frozen=True):
    """(X, W, R, B, lengths, hidden, memory) -> (Y, *last states), all laid out as in ONNX."""

    recurrent: ops.Recurrent

    def infer(self, x: Tensor, kernel: Tensor, weights: Tensor, *others: Any) -> list[TensorType]:
        state = (weights.shape[0], x.shape[1], weights.shape[2])
        states = [TensorType(state, x.dtype)] * (2 if self.recurrent.cell == "lstm" else 1)
        return [TensorType((x.shape[0], *state), x.dtype), *states]

    def labels(self, *inputs: Any) -> ops.Labels:
        return ops.Labels([["time", "batch"]], [["time", None, "batch"], [None, "batch"], [None, "batch"]])


def has_operator(node: Node) -> bool:
    assert isinstance(node.op, ops.Recurrent)
    known = all(activation.function in _ACTIVATIONS for activation in _activations(node.op))
    return known and node.types[0].dtype != "float64"


def _activations(op: ops.Recurrent) -> list[ops.Activation]:
    gated = [op.gate_activation, op.activation]
    return {"simple": [op.activation], "gru": gated, "lstm": [*gated, op.activation]}[op.cell]


def lower_layer(builder: Builder, op: RecurrentLayer, inputs: Sequence[Any]) -> list[Tensor]:
    """ONNX knows only lengths, so a masked row runs with its valid steps moved to the front."""
    x, mask, hidden, memory, *weights = inputs
    packed = _pack_weights(builder, op.recurrent, weights)
    if mask is None:
        return _run(builder, op.recurrent, x, *packed, None, hidden, memory)
    valid = builder.cast(mask, "int32")
    _, order = builder.emit(ops.TopK(), valid, builder.extent(builder.size(x, 1)))
    lengths = builder.reduce("sum", valid, 1)
    y, *last = _run(builder, op.recurrent, _take_steps(builder, x, order), *packed, lengths, hidden, memory)

    seen = builder.apply(ops.CumSum(1), valid)
    parts = []
    for direction, part in enumerate(builder.split(y, op.directions, 2) if op.directions > 1 else [y]):
        # A step shows the state after the latest valid step, or the first state if there was none yet.
        latest = seen - valid if direction or op.recurrent.reverse else seen - 1
        has_begun = (latest >= 0) & (latest < builder.expand_dims(lengths, 1))
        first = 0 if hidden is None else builder.expand_dims(builder.gather(hidden, direction, 0), 1)
        parts.append(builder.where(builder.extend(has_begun, 3), _take_steps(builder, part, latest), first))
    has_steps = builder.along(lengths > 0, 1, 3)
    last = [
        new if old is None else builder.where(has_steps, new, old)
        for new, old in zip(last, [hidden, memory], strict=False)
    ]
    return [builder.concat(parts, 2), *last]


def _take_steps(builder: Builder, x: Tensor, steps: Tensor) -> Tensor:
    """x[row, steps[row, t]]. As a look-up in a table of all steps, this copies whole feature vectors."""
    batch, time, width = builder.sizes(x)
    rows = builder.expand_dims(builder.range(batch) * time, 1)
    return builder.gather(builder.reshape(x, [batch * time, width]), rows + steps, 0)


def _run(builder: Builder, op: ops.Recurrent, x: Tensor, *others: Tensor | None) -> list[Tensor]:
    x = builder.transpose(x, (1, 0, 2))
    y, *last = _with_nan(builder, op, builder.emit(TimeMajor(op), x, *others), x, *others[3:])
    time, directions, batch, units = builder.sizes(y)
    if directions == 1:
        y = builder.squeeze(y, 1)
    else:
        y = builder.reshape(builder.transpose(y, (0, 2, 1, 3)), [time, batch, directions * units])
    return [builder.transpose(y, (1, 0, 2)), *last]


def _with_nan(
    builder: Builder,
    op: ops.Recurrent,
    results: Sequence[Tensor],
    x: Tensor,
    lengths: Tensor | None,
    *states: Tensor | None,
) -> list[Tensor]:
    """ONNX Runtime's gates make a number of NaN. In Keras it stays in the state from that step on."""
    y, *last = results
    steps = nan_or_zero(builder, x, [2], keepdims=True)  # (time, batch, 1)
    if lengths is not None:
        is_valid = builder.extend(builder.range(builder.size(x, 0)), 3) < builder.along(lengths, 1, 3)
        steps = builder.where(is_valid, steps, 0)
    forward = builder.apply(ops.CumSum(0), steps)
    backward = builder.flip(builder.apply(ops.CumSum(0), builder.flip(steps, 0)), 0)
    sides = [forward, backward] if y.shape[1] == 2 else [backward if op.reverse else forward]
    so_far, in_all = builder.stack(sides, 1), builder.reduce("sum", steps, 0, keepdims=True)
    for state in states:
        if state is not None:
            start = nan_or_zero(builder, state, [2], keepdims=True)
            so_far, in_all = so_far + start, in_all + start
    return [y + so_far, *(state + in_all for state in last)]


def _pack_weights(builder: Builder, op: ops.Recurrent, weights: Sequence[Any]) -> list[Tensor | None]:
    order = _CELLS[op.cell][1]

    def stack(parts: Sequence[Tensor]) -> Tensor:
        gates = builder.split(builder.stack(parts, 0), len(order), -1)
        return builder.concat([gates[gate] for gate in order], -1)

    kernels = [builder.transpose(stack(weights[slot::3]), (0, 2, 1)) for slot in (0, 1)]
    if weights[2] is None:
        return [*kernels, None]
    bias = stack(weights[2::3])
    if bias.rank == 3:
        return [*kernels, builder.reshape(bias, [builder.size(bias, 0), -1])]
    return [*kernels, builder.pad(bias, [(0, 0), (0, bias.shape[1] or 0)])]


def emit_layer(out: Emitter, op: TimeMajor, *inputs: Any) -> list[Value]:
    recurrent, (directions, _, units) = op.recurrent, inputs[2].shape
    activations = _activations(recurrent) * directions
    attributes: dict[str, Any] = (
        {"linear_before_reset": 1} if recurrent.cell == "gru" and recurrent.reset_after else {}
    )
    if directions == 2 or recurrent.reverse:
        attributes["direction"] = "bidirectional" if directions == 2 else "reverse"
    if alphas := [
        1.0 if a.function == "linear" else float(a.alpha) for a in activations if a.function in _TAKE_ALPHA
    ]:
        attributes["activation_alpha"] = alphas
    if betas := [_BETAS[a.function] for a in activations if a.function in _BETAS]:
        attributes["activation_beta"] = betas
    for weight, name in zip(inputs[1:4], "WRB", strict=True):
        if weight is not None and weight.value is not None:
            out.values[weight].name = f"{out.layer}/{name}"
    has_memory = recurrent.cell == "lstm"
    return out.add_many(
        _CELLS[recurrent.cell][0],
        inputs[: 6 + has_memory],
        [None] * (2 + has_memory),
        hidden_size=units,
        activations=[_ACTIVATIONS[a.function] for a in activations],
        **attributes,
    )

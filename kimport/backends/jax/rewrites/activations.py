"""Activations in forms that XLA vectorizes."""

from typing import Any

from kimport.graph import Builder, Node, Tensor, ops


def elu_by_tanh(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """exp(x) - 1 is 2t / (1 - t) for t = tanh(x / 2), and below zero that loses no digits."""
    op = node.op
    if not isinstance(op, ops.Activation) or op.function not in ("elu", "selu"):
        return None
    (x,) = inputs
    if x.dtype != "float32":
        return None
    if op.function == "selu":
        return op.expand(builder, x)  # a scaled ELU, which comes here next
    half = builder.math("tanh", 0.5 * builder.math("minimum", x, 0))
    return builder.where(x > 0, x, 2 * op.alpha * half / (1 - half))

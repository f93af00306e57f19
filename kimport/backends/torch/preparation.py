"""Rewrite a graph until it is channels-first and each operation has a form in PyTorch."""

from collections.abc import Sequence
from typing import Any

from kimport.backends.torch import recurrence
from kimport.backends.torch.writer import is_weight, weight_of
from kimport.graph import FLOATS, Builder, Graph, Node, Tensor, ops, passes
from kimport.graph.passes.directions import RecurrentLayer, join_directions
from kimport.graph.passes.einsums import as_dense, contracted_axes
from kimport.graph.passes.flatten_order import absorb_flatten_order
from kimport.graph.passes.padding import pad_with_slices, simplify_padding


def prepare(graph: Graph) -> Graph:
    graph = passes.rewrite(graph, _leave_tokens_to_embedding)
    mixed = _mixed_weights(graph)

    def can_rearrange(*weights: Tensor | None) -> bool:
        return is_weight(*weights) and not any(w is not None and weight_of(w) in mixed for w in weights)

    def is_native(node: Node) -> bool:
        op = node.op
        if isinstance(op, ops.Recurrent):
            callables = map(recurrence.activation_callable, (op.activation, op.gate_activation))
            return all(callables) and can_rearrange(*node.inputs[1:4])
        return can_rearrange(*node.inputs[1:]) if isinstance(op, ops.Linear) else _is_native(node)

    graph = passes.expand(join_directions(_with_linear_projections(graph, mixed), is_native), is_native)
    return absorb_flatten_order(passes.rewrite(passes.with_layout(graph, channels_last=False), _restate))


def _leave_tokens_to_embedding(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """nn.Embedding refuses what is out of range by itself."""
    if not isinstance(node.op, ops.Embedding) or not is_weight(inputs[1]):
        return None
    check = inputs[0].node
    if not isinstance(check.op, ops.InRange):
        return None
    return builder.apply(node.op, check.op.from_start(builder, *check.operands), inputs[1])


def _mixed_weights(graph: Graph) -> set[ops.Weight]:
    """Weights that serve in two ways. They keep Keras's layout, so that each stays one parameter."""
    uses: dict[ops.Weight, set[tuple[type, int]]] = {}
    for node in graph.nodes:
        for slot, x in enumerate(node.inputs):
            if x is not None and isinstance(x.node.op, ops.Weight):
                uses.setdefault(x.node.op, set()).add((type(node.op), slot))
    return {weight for weight, ways in uses.items() if len(ways) > 1}


def _is_native(node: Node) -> bool:
    op, (x, *others) = node.op, node.operands
    if isinstance(op, ops.Embedding):
        return is_weight(*others)
    if isinstance(op, ops.InRange):
        return False
    if x.dtype not in FLOATS:
        return isinstance(op, ops.Repeat)
    if isinstance(op, ops.BatchNorm):
        return is_weight(*others) and 2 <= x.rank <= 5 and op.epsilon > 0
    if isinstance(op, ops.GroupNorm):
        return is_weight(*others) and x.rank > 2 and x.shape[op.channel_axis(x)] is not None
    if isinstance(op, ops.LayerNorm):
        return is_weight(*others) and None not in x.shape[op.first_axis :]
    if isinstance(op, ops.Activation):
        # F.softplus turns into the identity too early for float64.
        return op.function != "linear" and (op.function, x.dtype) != ("softplus", "float64")
    return not isinstance(op, ops.Dropout) or 0 < op.rate <= 1


def _restate(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor] | None:
    op = node.op
    if isinstance(op, RecurrentLayer):
        return recurrence.run_forward(builder, op, inputs)
    if isinstance(op, ops.ExpandDims):
        return _as_transpose(builder, op, *inputs)
    if isinstance(op, ops.Pool):
        return _pool(builder, op, *inputs)
    if op == ops.Elementwise("sign") and inputs[0].dtype in FLOATS:  # PyTorch's is 0 for NaN
        return builder.where(builder.math("isnan", *inputs), inputs[0], builder.apply(op, *inputs))
    if isinstance(op, ops.Flip) and inputs[0].node.op == op:
        return list(inputs[0].node.operands)
    if isinstance(op, ops.Pad) and op.mode != "constant":
        is_spatial = 3 <= len(op.pads) <= 5 and op.pads[:2] == ((0, 0), (0, 0)) and inputs[0].dtype in FLOATS
        return None if is_spatial and op.mode != "symmetric" else pad_with_slices(builder, op, *inputs)
    return simplify_padding(builder, node, inputs)


def _pool(builder: Builder, op: ops.Pool, x: Tensor) -> Tensor:
    lacks_kernel = len(op.window) == 3 and x.dtype in ("float16", "bfloat16")  # AvgPool3d does, on the CPU
    y = builder.widen(x) if lacks_kernel else x
    for stage in op.stages():
        y = builder.apply(stage, y)
    return builder.cast(y, x.dtype)


def _as_transpose(builder: Builder, op: ops.ExpandDims, x: Tensor) -> Tensor | None:
    """The layout pass moves an axis of size 1 by dropping and adding it, which hides what is meant."""
    dropped = x.node.op
    if not isinstance(dropped, ops.Squeeze) or len(dropped.axes) != len(op.axes):
        return None
    source = x.node.operands[0]
    if any(source.shape[axis] != 1 for axis in dropped.axes):
        return None
    order = [axis for axis in range(source.rank) if axis not in dropped.axes]
    for place, axis in zip(op.axes, dropped.axes, strict=True):
        order.insert(place, axis)
    return builder.transpose(source, order)


def _with_linear_projections(graph: Graph, mixed: set[ops.Weight]) -> Graph:
    """Turn the einsum of an attention projection or an EinsumDense, and its bias, into a Linear."""

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        product, bias = node, None
        if node.op == ops.Elementwise("add") and isinstance(node.operands[1].node.op, ops.ExpandDims):
            product, bias = node.operands[0].node, node.operands[1].node.operands[0]
        count = contracted_axes(product.op) if isinstance(product.op, ops.Einsum) else 0
        if count and product.scope == node.scope:
            x, kernel = product.operands
            weights = [kernel] if bias is None else [kernel, bias]
            is_plain = all(isinstance(w.node.op, ops.Weight) and w.node.op not in mixed for w in weights)
            fits = bias is None or node.operands[1].shape[-bias.rank :] == bias.shape == kernel.shape[count:]
            if is_plain and fits and x in copier.copies:
                return as_dense(builder, count, *(copier.copies[y] for y in (x, *weights)))
        return None

    copier = passes.Rewriter(rule)
    return copier.run(graph)

"""Turn an operation graph into an ONNX program."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from kimport.backends.onnx import recurrence
from kimport.backends.onnx.composition import compose
from kimport.backends.onnx.lifting import lift_convolutions
from kimport.backends.onnx.operations import RULES, is_native
from kimport.backends.onnx.program import Emitter, Program, Value
from kimport.backends.refusal import refuse_inexpressible
from kimport.graph import Builder, Graph, Node, Params, Tensor, ops, passes, scope_path
from kimport.graph.passes.directions import RecurrentLayer, join_directions
from kimport.graph.passes.einsums import as_matmul
from kimport.graph.passes.flatten_order import absorb_flatten_order
from kimport.graph.passes.padding import simplify_padding, zero_padding
from kimport.graph.passes.size_origins import BATCH, SizeOrigins


def translate(graph: Graph, params: Params, seed: int | None = None) -> Program:
    """Without a seed, random layers draw anew in every session."""
    refuse_inexpressible(graph, "ONNX", no_arithmetic=["uint64"])
    graph = _prepare(graph, params)
    out = Emitter(SizeOrigins(graph), seed)
    weight_names = {
        id(array): f"{path}/{name}" for path, own in params.items() for name, array in own.items()
    }
    dimensions: dict[Hashable, str] = {BATCH: BATCH}

    def declare(value: Value, x: Tensor, name: str) -> Value:
        value.name = name
        value.shape = [
            dimensions.setdefault(origin, f"{name}_axis{axis}") if size is None else size
            for axis, (size, origin) in enumerate(zip(x.shape, out.origins.of_shape(x), strict=True))
        ]
        return value

    inputs = [declare(_take(out, x), x, ops.argument_name(x)) for x in graph.arguments]
    _emit(out, graph.nodes, weight_names)
    program = out.finish(inputs, [out.cast(out.values[y], _outer_dtype(y)) for y in graph.results])
    names = [*graph.output_names] or [f"output_{index}" for index in range(len(graph.outputs))]
    names += [f"{ops.argument_name(state.before)}_next" for state in graph.states]
    for value, y, name in zip(program.outputs, graph.results, names, strict=True):
        declare(value, y, name)
    return program


def _prepare(graph: Graph, params: Params) -> Graph:
    graph = join_directions(graph, recurrence.has_operator)
    if graph.holds(RecurrentLayer, ops.Einsum):
        graph = passes.rewrite(graph, _restate)
    graph = absorb_flatten_order(passes.with_layout(passes.expand(graph, is_native), channels_last=False))
    graph = passes.rewrite(lift_convolutions(passes.rewrite(graph, _merge_padding)), compose)
    return passes.inline_weights(_keep_zeros_before_pools(graph), params)


def _restate(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor] | None:
    """The rewrites that make transposes, which the layout pass can then merge."""
    if isinstance(node.op, RecurrentLayer):
        return recurrence.lower_layer(builder, node.op, inputs)
    return as_matmul(builder, node.op, *inputs) if isinstance(node.op, ops.Einsum) else None


def _merge_padding(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """After a ReLU no value is below zero, so a max pool's own padding does as well as zeros."""
    op = node.op
    if isinstance(op, ops.Pool) and op.reduction == "max" and (pads := zero_padding(op, inputs[0])):
        source = inputs[0].node.operands[0]
        fits = all(max(pair) < size for pair, size in zip(pads, op.window, strict=True))
        if fits and source.node.op == ops.Activation("relu") and op.padding == ((0, 0),) * len(pads):
            return builder.apply(ops.Pool("max", op.window, op.strides, pads, channels_last=False), source)
    return simplify_padding(builder, node, inputs)


def _keep_zeros_before_pools(graph: Graph) -> Graph:
    """ONNX Runtime 1.20 to 1.31 makes a zero Pad a pool's own padding, which is ignored. -0.0 escapes that.

    It first removes or moves whatever between the two only converts, rearranges or does nothing.
    """
    pooled: set[Node] = set()
    for node in reversed([*graph.walk()]):
        passes_on = node in pooled and not isinstance(node.op, ops.Conv | ops.Activation | ops.Linear)
        if passes_on or isinstance(node.op, ops.Pool):
            pooled.update(x.node for x in node.operands)
    pads = {node for node in pooled if isinstance(node.op, ops.Pad) and node.op.value == 0}

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        return builder.apply(msgspec.structs.replace(node.op, value=-0.0), *inputs) if node in pads else None

    return passes.rewrite(graph, rule) if pads else graph


def _outer_dtype(x: Tensor) -> str:
    """ONNX Runtime cannot exchange bfloat16 with NumPy; float32 holds every such value."""
    return "float32" if x.dtype == "bfloat16" else x.dtype


def _take(out: Emitter, x: Tensor) -> Value:
    value = Value(_outer_dtype(x))
    if isinstance(x.node.op, ops.State):
        value.array = x.node.op.default().astype(value.dtype)
    out.values[x] = out.cast(value, x.dtype)
    return value


def _emit(out: Emitter, nodes: Sequence[Node], weight_names: dict[int, str]) -> None:
    for node in nodes:
        op, out.layer = node.op, scope_path(node.scope)
        made: Value | list[Value]
        if isinstance(op, ops.Constant) and id(op.value) in weight_names:
            made = Value(node.types[0].dtype, op.value, weight_names[id(op.value)])
        elif isinstance(op, ops.Constant):
            made = out.constant(op.value, node.types[0].dtype)
        elif isinstance(op, ops.Scan):
            made = _scan(out, op, node, weight_names)
        else:
            made = RULES[type(op)](out, op, *node.inputs)
            if isinstance(op, ops.Conv | ops.Linear | ops.MatMul):
                kernel = out.values[node.operands[1]]  # if it was rearranged, it has lost its name
                kernel.name = re.sub("/constant$", "/kernel", kernel.name)
        out.values.update(zip(node.outputs, made if isinstance(made, list) else [made], strict=True))


def _scan(out: Emitter, op: ops.Scan, node: Node, weight_names: dict[int, str]) -> list[Value]:
    looped = op.carries + op.sequences
    inputs = [Value(x.dtype, name=f"{out.layer}/step", shape=x.shape) for x in op.body.inputs[:looped]]
    captured = [out.values[x] for x in node.operands[looped:]]
    inner = replace(out, operators=[], values=dict(zip(op.body.inputs, inputs + captured, strict=True)))
    _emit(inner, op.body.nodes, weight_names)
    body = inner.finish(inputs, [inner.values[y] for y in op.body.outputs])
    for value, y in zip(body.outputs, op.body.outputs, strict=True):
        value.shape = y.shape
    attributes = {}
    for side, count in (("input", op.sequences), ("output", len(op.body.outputs) - op.carries)):
        if count:
            attributes[f"scan_{side}_axes"] = [1] * count
            attributes[f"scan_{side}_directions"] = [int(op.reverse)] * count
    dtypes = [y.dtype for y in node.outputs]
    return out.add_many(
        "Scan", node.inputs[:looped], dtypes, body=body, num_scan_inputs=op.sequences, **attributes
    )

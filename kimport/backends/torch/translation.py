"""Turn an operation graph into statements, and those into a tree of modules."""

import ast
from collections.abc import Callable, Collection, Sequence

from kimport.backends.refusal import refuse_inexpressible
from kimport.backends.torch import modules, operations, recurrence, shaping
from kimport.backends.torch.code import LOOP_STATE, Block, Stored, as_tuple, call
from kimport.backends.torch.outlining import Outliner
from kimport.backends.torch.preparation import prepare
from kimport.backends.torch.writer import Writer, cast, dtype_argument
from kimport.errors import format_shape
from kimport.graph import Graph, Node, Params, Tensor, ops
from kimport.graph.passes.directions import RecurrentLayer
from kimport.graph.passes.nested import Returned
from kimport.graph.passes.size_origins import SizeOrigins

_RULES: dict[type[ops.Op], Callable[..., str | list[str]]] = {
    **operations.RULES,
    **shaping.RULES,
    **modules.RULES,
    RecurrentLayer: recurrence.write_layer,
}


def translate(graph: Graph, params: Params) -> Block:
    refuse_inexpressible(graph, "PyTorch", no_arithmetic=["uint16", "uint32", "uint64"])
    graph = prepare(graph)
    out = Writer(params, SizeOrigins(graph))
    parameters = {_take(out, x): x for x in graph.arguments}
    for statement in out.statements:
        statement.is_intake = True
    _write(out, graph.nodes, {*graph.results, *graph.consumers()})
    out.scope = ()
    for state in graph.states:
        out.suggest(state.after, out.variables[out.names[state.before]].hint)
    # NumPy cannot take a bfloat16 tensor.
    named = graph.outputs[: len(graph.output_names) or None]  # the others are those of nested models
    returned = (*named, *(state.after for state in graph.states))
    results = [out.tensor(y, "float32" if y.dtype == "bfloat16" else None) for y in returned]
    out.add(f"return {', '.join(results)}")
    notes = {name: f"{format_shape(x.shape)} {x.dtype}" for name, x in parameters.items()}
    return Outliner(out).root(notes, optional=len(graph.states))


def _take(out: Writer, x: Tensor) -> str:
    """A parameter of `forward`. The caller's tensor may have any dtype."""
    op = x.node.op
    assert isinstance(op, ops.Input | ops.State)
    parameter = out.variable(op.name)
    if isinstance(op, ops.State):
        shape = as_tuple(1 if size is None else size for size in x.shape)
        fresh = call("torch.zeros", shape, dtype=dtype_argument(x.dtype), device=out.device([]))
        if op.stored:
            fresh = out.bare("stored_state", Stored(op.default()))
        out.add(f"if {parameter} is None: {parameter} = {fresh}", is_layout=True)
    out.names[x] = out.assign(
        cast(parameter, x.dtype), op.name if isinstance(op, ops.State) else "", is_layout=True
    )
    out.anchor = out.anchor or out.names[x]
    return parameter


def _write(out: Writer, nodes: Sequence[Node], needed: Collection[Tensor], *, in_loop: bool = False) -> None:
    for node in nodes:
        op = node.op
        out.scope = out.scope if in_loop else node.scope
        if isinstance(op, ops.Constant | ops.Weight):
            continue  # `Writer.operand` makes these where they are used
        made = _loop(out, op, node, needed) if isinstance(op, ops.Scan) else _assign(out, node)
        out.names.update(zip(node.outputs, made, strict=True))


def _assign(out: Writer, node: Node) -> list[str]:
    op, result = node.op, node.outputs[0]
    if isinstance(op, ops.Size):
        source = f"{out.tensor(node.operands[0])}.shape[{op.axis}]"
        return [out.assign(source, "size" if op.axis else "batch", is_tensor=False)]
    if isinstance(op, Returned):
        out.returned.setdefault(node.scope, []).append(name := out.assign(out.tensor(node.operands[0])))
        return [name]
    template = operations.SIZE_ARITHMETIC.get(op.function) if isinstance(op, ops.Elementwise) else None
    if template and result.dtype == "int64" and all(map(out.is_number, node.operands)):
        return [out.assign(template.format(*map(out.operand, node.operands)), "size", is_tensor=False)]
    made = _RULES[type(op)](out, op, *node.inputs)
    if isinstance(made, list):
        return made
    return [out.assign(made, _hint(op, result), is_layout=isinstance(op, ops.Transpose))]


def _hint(op: ops.Op, result: Tensor) -> str:
    if result.dtype == "bool":
        return "mask"
    if isinstance(op, ops.BroadcastTo) and result.node.operands[0].value is not None:
        return "filled" if result.node.operands[0].value.any() else "zeros"
    return {ops.Random: "noise", ops.Range: "positions"}.get(type(op), "")


def _loop(out: Writer, op: ops.Scan, node: Node, needed: Collection[Tensor]) -> list[str]:
    first, given, _ = op.split(node.operands)
    carries = [out.assign(out.tensor(x), LOOP_STATE) for x in first]
    steps = [out.variable("valid" if x.dtype == "bool" else "step") for x in given]
    out.names.update(zip(op.body.inputs, [*carries, *steps], strict=False))
    sequences = [f"{out.tensor(x)}{'.flip(1)' * op.reverse}.unbind(1)" for x in given]
    stacked = zip(node.outputs[op.carries :], op.body.outputs[op.carries :], strict=True)
    lists = {y: (out.assign("[]", "outputs"), step) for y, step in stacked if y in needed}

    outer, out.statements = out.statements, []
    _write(out, op.body.nodes, {*op.body.outputs, *op.body.consumers()}, in_loop=True)
    updated = op.body.outputs[: op.carries]
    for name, step in lists.values():
        if step not in updated:
            out.add(f"{name}.append({out.tensor(step)})")
    pairs = zip(carries, map(out.tensor, updated), strict=True)
    if changes := {old: new for old, new in pairs if old != new}:
        out.add(f"{', '.join(changes)} = {', '.join(changes.values())}")
    for name, step in lists.values():
        if step in updated:
            out.add(f"{name}.append({carries[updated.index(step)]})")
    body, out.statements = out.statements, outer
    each = call("zip", *sequences, strict=True) if sequences[1:] else sequences[0]
    out.add(f"for {', '.join(steps)} in {each}: pass")
    loop = outer[-1].tree
    assert isinstance(loop, ast.For)
    loop.body = [statement.tree for statement in body] or loop.body

    results = {
        y: out.assign(f"torch.stack({name}{'[::-1]' * op.reverse}, dim=1)") for y, (name, _) in lists.items()
    }
    return [*carries, *(results.get(y, "") for y in node.outputs[op.carries :])]

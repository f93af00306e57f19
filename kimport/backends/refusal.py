"""Refuse, all at once and by layer, what a target cannot express."""

from collections.abc import Collection

from kimport.errors import UnsupportedError
from kimport.graph import FLOATS, Graph, Node, describe_scope, ops

# These copy or convert values, which both targets can do in every numeric dtype.
_MOVES = (ops.Cast, ops.Concat, ops.ExpandDims, ops.Reshape, ops.Size, ops.Slice, ops.Squeeze, ops.Transpose)


def refuse_inexpressible(graph: Graph, target: str, no_arithmetic: Collection[str]) -> None:
    """`no_arithmetic` names the dtypes that the target can hold but not compute with."""
    reasons: dict[str, str] = {}
    for node in (*(x.node for x in graph.arguments), *graph.walk()):
        if reason := _reason(node, no_arithmetic):
            op = node.op
            subject = f"input {op.name!r}" if isinstance(op, ops.Input) else describe_scope(node.scope)
            reasons.setdefault(subject, reason)
    if reasons:
        listed = "".join(f"\n  {subject} {reason}" for subject, reason in reasons.items())
        raise UnsupportedError(
            f"{target} cannot express this model:{listed}\n"
            "Run it with kimport's JAX engine, or leave these layers out with model.cut(...)."
        )


def _reason(node: Node, no_arithmetic: Collection[str]) -> str | None:
    dtypes = {x.dtype for x in (*node.operands, *node.outputs)}
    if isinstance(node.op, ops.Foreign):
        return "runs your own JAX code"
    if "string" in dtypes:
        return "works on strings"
    if isinstance(node.op, ops.Host):
        return "runs in NumPy, outside the network"
    if isinstance(node.op, ops.InRange) and dtypes.isdisjoint(FLOATS):
        return None  # it widens whole numbers before it compares them
    if node.operands and not isinstance(node.op, _MOVES) and (lacking := dtypes.intersection(no_arithmetic)):
        return f"computes in {min(lacking)}"
    return None

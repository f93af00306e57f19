"""Keep all outputs of each nested model, for a target in which it stays a module that can be called alone."""

from collections.abc import Mapping, Sequence

from kimport.graph import ops
from kimport.graph.builder import Builder
from kimport.graph.passes.host import needs_host
from kimport.graph.passes.rewrite import Rewriter
from kimport.graph.values import Graph, Scope, Tensor


class Returned(ops.Pointwise, frozen=True):
    """The identity: the next output of the nested model that is its scope."""


def with_nested_outputs(graph: Graph, calls: Mapping[Scope, Sequence[Tensor]]) -> Graph:
    """Mark the outputs of these calls, and add them after the named outputs so that every pass keeps them.

    `graph` is as its builder finished it: the builder still has the nodes that it left out.
    """
    running = {node.scope[:depth] for node in graph.nodes for depth in range(len(node.scope) + 1)}
    calls = {scope: outputs for scope, outputs in calls.items() if scope in running and len(outputs) > 1}
    if not calls:
        return graph
    origin: Builder = graph.outputs[0].node.builder
    whole = origin.finish(graph.inputs, [*graph.outputs, *(y for outputs in calls.values() for y in outputs)])
    if any(needs_host(node) or isinstance(node.op, ops.Foreign) for node in whole.nodes):
        return graph  # an output that the model does not use is no reason to refuse it
    last = {node.scope[:depth]: node for node in whole.nodes for depth in range(len(node.scope) + 1)}
    copier, kept = Rewriter(), []
    inputs = copier.replay([x.node for x in graph.arguments], graph.inputs)
    for node in whole.nodes:
        copier.replay([node])
        for scope in (node.scope[:depth] for depth in range(len(node.scope), 0, -1)):
            if scope in calls and last[scope] is node:
                with copier.builder.within(scope):
                    marked = [copier.builder.apply(Returned(), copier.copies[y]) for y in calls[scope]]
                copier.copies.update(zip(calls[scope], marked, strict=True))
                kept += marked
    outputs = [copier.copies[y] for y in graph.outputs]
    return copier.finish(graph, inputs, [*outputs, *kept], graph.output_names)

"""Run the operations on strings in NumPy, before and after the part that a back end runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kimport.errors import InputError, UnsupportedError
from kimport.graph import ops
from kimport.graph.ops.base import fold
from kimport.graph.passes.rewrite import extract
from kimport.graph.values import Array, Graph, Node, Tensor, describe_scope, needed_nodes, numpy_dtype


@dataclass(frozen=True)
class HostSplit:
    whole: Graph
    before: tuple[Node, ...]
    handed_in: tuple[Tensor, ...]  # of `whole`: the arguments of `core`
    core: Graph
    handed_out: tuple[Tensor, ...]  # its results
    after: tuple[Node, ...]

    def start(self, arguments: Sequence[Array]) -> dict[Tensor, Array]:
        """The values known before the core runs."""
        values = dict(zip(self.whole.arguments, arguments, strict=True))
        _evaluate(self.before, values)
        return values

    def finish(self, values: dict[Tensor, Array], results: Sequence[Array]) -> list[Array]:
        values.update(zip(self.handed_out, results, strict=True))
        _evaluate(self.after, values)
        return [values[y] for y in self.whole.results]


def needs_host(node: Node) -> bool:
    return isinstance(node.op, ops.Host) or any(x.dtype == "string" for x in (*node.operands, *node.outputs))


def split_host(graph: Graph) -> HostSplit:
    if not any(map(needs_host, graph.nodes)) and all(x.dtype != "string" for x in graph.inputs):
        return HostSplit(graph, (), graph.arguments, graph, graph.results, ())
    early = {x.node for x in graph.arguments}  # what NumPy can compute from the arguments alone
    late: set[Node] = set()
    for node in graph.nodes:
        if _runs_in_numpy(node) and all(x.node in early for x in node.operands):
            early.add(node)
        elif needs_host(node) or any(x.node in late for x in node.operands):
            if not _runs_in_numpy(node):
                raise UnsupportedError(
                    f"{describe_scope(node.scope)} cannot run between two steps on strings"
                )
            late.add(node)
    read_late = [x for node in graph.nodes if node in late for x in node.operands]
    roots = [y for node in early if needs_host(node) for y in node.outputs]
    before = set(needed_nodes(graph.nodes, [*roots, *(x for x in read_late if x.node in early)]))
    on_host = before | late | {x.node for x in graph.arguments}
    inside = [
        node
        for node in graph.nodes
        if node not in on_host or (node.value is not None and not needs_host(node))
    ]
    handed_out = tuple(dict.fromkeys(x for x in (*graph.results, *read_late) if x.node not in on_host))
    read = (x for node in inside for x in node.operands)
    handed_in = tuple(dict.fromkeys(x for x in read if x.node in on_host and x.value is None))
    core = extract(inside, handed_in, handed_out)
    ordered = [tuple(node for node in graph.nodes if node in part) for part in (before, late)]
    return HostSplit(graph, ordered[0], handed_in, core, handed_out, ordered[1])


def _runs_in_numpy(node: Node) -> bool:
    return isinstance(node.op, ops.Host | ops.Size | ops.Constant) or type(node.op).fold is not ops.Op.fold


def _evaluate(nodes: Iterable[Node], values: dict[Tensor, Array]) -> None:
    for node in nodes:
        result: object
        op, arrays = node.op, [x if x is None else values[x] for x in node.inputs]
        try:
            if isinstance(op, ops.Size):
                result = np.int64(values[node.operands[0]].shape[op.axis])
            elif isinstance(op, ops.Host):
                result = op.function(*arrays)
            else:
                result = node.value if isinstance(op, ops.Constant) else fold(op, arrays, node.types[0])
        except (ValueError, IndexError) as error:
            raise InputError(f"{describe_scope(node.scope)} cannot take these inputs: {error}") from error
        values[node.outputs[0]] = np.asarray(result, numpy_dtype(node.types[0].dtype))

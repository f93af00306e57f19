"""Tell apart the models of a script that fit the same weights."""

import hashlib

from kimport.graph import Graph, Tensor, ops
from kimport.layers.base import join_path
from kimport.scripts.trials import Trial


def fingerprint(trial: Trial) -> str:
    """The same for models that compute the same from the file's arrays, whatever their names and dropout."""
    if trial.lowered is None or trial.bound is None or (trial.doubt and not trial.lacks_sizes):
        return str(id(trial))
    arrays = {
        (join_path(path), name): array.name
        for path, found in trial.bound.items()
        for name, array in found.arrays.items()
    }

    def digest(graph: Graph) -> str:
        seen: dict[Tensor, str] = {x: f"argument {index}" for index, x in enumerate(graph.arguments)}
        for node in graph.nodes:
            op, operands = node.op, [None if x is None else seen.get(x) for x in node.inputs]
            if isinstance(op, ops.Dropout):
                seen[node.outputs[0]] = str(operands[0])
                continue
            if isinstance(op, ops.Weight):
                shown = arrays.get((op.path, op.name), op.name)
            elif node.value is not None:
                shown = repr(
                    (
                        node.value.shape,
                        node.value.tobytes() if node.value.dtype.kind != "O" else node.value.tolist(),
                    )
                )
            else:
                shown = digest(op.subgraph) + repr(getattr(op, "reverse", "")) if op.subgraph else repr(op)
            text = hashlib.sha256(repr((shown, operands)).encode()).hexdigest()
            seen |= {y: f"{text} {y.index}" for y in node.outputs}
        return repr([seen[y] for y in graph.results])

    return digest(trial.lowered.graph)

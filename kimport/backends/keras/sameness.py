"""Prove that a stock layer computes what a record does: read its config back, and compare the operations."""

import functools
import json
from collections.abc import Hashable, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from kimport.backends.keras.forms import RELEASE
from kimport.backends.keras.wiring import KerasLayer
from kimport.dialects.activations import read_activation
from kimport.dialects.context import Context
from kimport.dialects.entries import read_entry
from kimport.dialects.era_detection import Era
from kimport.dialects.options import ReadOptions
from kimport.errors import KimportError
from kimport.formats.model_file import ModelFile, Writer
from kimport.graph import Node, Tensor, ops
from kimport.graph.passes.digests import array_digest, graph_digest
from kimport.layers.base import Layer, walk
from kimport.layers.failures import LayerFailures
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves

BACKENDS = ("jax", "tensorflow", "torch")


def readings(layer: KerasLayer, backends: Sequence[str] = BACKENDS) -> list[Layer]:
    """What the layer means to Keras on each back end, without repeats."""
    entry = json.loads(json.dumps(layer.entry()))
    file = ModelFile("", entry, None, Writer(), Writer(), str)
    found: list[Layer] = []
    for backend in backends:
        era = Era("keras3", (*RELEASE, 0), True, backend, "given")
        record = Context(file, era, ReadOptions(), read_entry, read_activation).read(entry, ("",))
        if record not in found:
            found.append(record)
    return found


def differences(record: Layer, others: Sequence[Layer]) -> list[str]:
    """The fields in which other readings differ, to tell the user why."""
    pairs = (zip(walk(record), walk(other), strict=False) for other in others)
    names = (
        field
        for pair in pairs
        for (_, own), (_, other) in pair
        for field in own.__struct_fields__
        if field not in (*Layer.__struct_fields__, *(name for name, _ in own.sublayers()))
        and getattr(own, field) != getattr(other, field, None)
    )
    return list(dict.fromkeys(names))


class Probe(Lowering):
    """Lowers calls on stand-ins of the same tensors, and gives equal computations equal fingerprints."""

    def __init__(self, like: Lowering) -> None:
        super().__init__(like.float_dtype, like.limits)
        self.training = like.training
        self._stand_ins: dict[Tensor, Tensor] = {}

    def fingerprint(self, layer: Layer, args: Sequence[Any], kwargs: dict[str, Any]) -> Hashable | None:
        """Of the values and states, not of the masks. None if the call fails."""
        self.weights, self._weight_tensors, self.states = {}, {}, []
        args, kwargs = map_leaves((args, kwargs), Tensor, self._stand_in)
        try:
            outputs = leaves(self.call(replace(layer, name=""), *args, **kwargs), Tensor)
        except (KimportError, LayerFailures):
            return None
        whole = self.finish(list(self._stand_ins.values()), outputs)
        weights = [
            (spec.name, spec.keras_shape) for specs in self.weights.values() for spec in specs.values()
        ]
        return graph_digest(whole, whole.arguments, _describe), tuple(weights)

    def _stand_in(self, x: Tensor) -> Tensor:
        if x not in self._stand_ins:
            self._stand_ins[x] = self.input("probe", *x.type)
        return self._stand_ins[x].with_mask(None if x.mask is None else self._stand_in(x.mask))


def _describe(node: Node) -> object:
    match op := node.op:
        case ops.Constant():
            return array_digest(op.value)
        case ops.Weight():
            return op.name, op.type
        case ops.Conv() | ops.Pool():
            pads = op.pads(*node.operands[: 2 if isinstance(op, ops.Conv) else 1])
            return replace(op, padding=pads or op.padding)
        case ops.InRange() | ops.BatchNorm():  # what fails, and what trains, changes no prediction
            return type(op), getattr(op, "epsilon", None), getattr(op, "channels_last", None)
        case ops.Scan():
            return graph_digest(op.body, op.body.inputs, _describe), *astuple(op)[1:]
        case ops.Host():
            bound = functools.partial(op.function)  # of a partial, this has its function and arguments
            return bound.func.__name__, bound.args, node.types
    return op

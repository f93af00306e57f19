"""Lower a model once more, to a graph in which each layer that Keras has is a call of that layer.

A layer becomes the first of these that is exact: a stock layer; a nested model under its name, made of
nodes and stock layers; or those nodes in its parent.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from kimport.backends.keras.calls import is_callable, takes_masks, with_activations
from kimport.backends.keras.compensation import Candidate, compensate, pad_first
from kimport.backends.keras.loops import with_stock_loops
from kimport.backends.keras.masks import Carried, Masks, Unknown
from kimport.backends.keras.nodes import Inexpressible, LayerCall, call_layer
from kimport.backends.keras.operations import Translation, holder, input_link
from kimport.backends.keras.preparation import prepared
from kimport.backends.keras.sameness import BACKENDS, Probe, differences, readings
from kimport.backends.keras.stock import TENSORFLOW_ONLY, Stocking
from kimport.backends.keras.training import lost_settings, weight_settings
from kimport.backends.keras.wiring import Config, KerasCall, KerasLayer, Link, Wiring, valid_name
from kimport.graph import (
    FLOATS,
    Array,
    Builder,
    Node,
    Params,
    Scope,
    Tensor,
    TensorType,
    ops,
    passes,
    scope_path,
)
from kimport.graph.passes.size_origins import BATCH, SizeOrigins
from kimport.layers.activations import ActivationField, activate
from kimport.layers.arguments import operands
from kimport.layers.base import Layer, Path, join_path, walk
from kimport.layers.cells import Cell
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves, refill
from kimport.layers.network import Network, Ref
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.layers.wrappers import TimeDistributed
from kimport.limits import Limits

# Their values, or their calls, depend on the masks of their inputs.
_READ_MASKS = (
    *("Attention", "AdditiveAttention", "MultiHeadAttention", "GroupedQueryAttention", "Softmax"),
    *(
        "Add",
        "Subtract",
        "Average",
        "Multiply",
        "Maximum",
        "Minimum",
        "Concatenate",
        "GlobalAveragePooling1D",
    ),
)
_TAKE_INTEGERS = ("Dense", "Rescaling")
_DEEPEST = 900  # Keras follows a model's calls by recursion


@dataclass
class Job:
    """What all parts of one export share."""

    network: Network
    params: Params
    float_dtype: str
    limits: Limits
    has_tensorflow: bool  # the model runs on that back end only, so every layer for it may stay
    dissolved: set[Path] = field(default_factory=set)  # shared layers that no one nested model can stand for
    notes: dict[str, list[str]] = field(default_factory=dict)

    def note(self, scope: Scope, text: str) -> None:
        texts = self.notes.setdefault(scope_path(scope) or self.network.name, [])
        if text not in texts:
            texts.append(text)


class SharedUnlike(Exception):
    """A layer with weights is called in ways that need different nested models."""


class Box(NamedTuple):
    """A nested model, or the one layer that it would hold."""

    layer: KerasLayer
    takes: list[int]  # the places of its inputs among the call's tensors and then their masks
    structure: Any  # of its argument, with a Link for each
    carried: list[Carried | bool]  # by each output; True for the mask that the original gives it
    keeps_rows: bool


class Staging(Lowering):
    """Builds the graph of one Keras model."""

    def __init__(self, job: Job, scope: Scope = (), is_chain: bool = False) -> None:
        super().__init__(job.float_dtype, job.limits)
        self.job, self.scope, self.masks = job, scope, Masks(self, is_chain)
        self._depth = len(scope)
        self._is_plain = False
        self._starts_training = False
        self._shared: dict[Hashable, KerasLayer] = {}
        self._boxes: dict[Path, dict[Hashable, Box]] = {}
        self._twins: dict[Tensor, list[Tensor]] = {}  # the tensors that were one and the same in the original

    def lower(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_plain:
            return super().lower(layer, args, kwargs)
        states, erased = list(self.states), len(self.erased_masks)
        outputs = self._plainly(layer, args, kwargs)
        self.states = states
        self.erased_masks += [twin for x in self.erased_masks[erased:] for twin in self._twins.get(x, ())]
        wanted = leaves(outputs, Tensor)
        if isinstance(layer, RNN) and any(map(any, layer.stored_states)):
            raise Inexpressible(
                self.scope, "goes on from a stored state, and a .keras file has no room for one"
            )
        if (
            isinstance(layer, RNN)
            and layer.stateful
            and layer.masked_output == "state"
            and wanted[0].mask is not None
        ):
            self.job.note(
                self.scope, "masked steps that begin a batch give its state on JAX, but zeros elsewhere"
            )
        if self.path in self.job.dissolved:
            self.job.note(
                self.scope, "its calls need different nested models, so its layers are in its parent"
            )
        if isinstance(layer, TimeDistributed):
            made = self._distributed(layer, args, kwargs, wanted)
        else:
            made = None if layer.is_model else self.as_stock(layer, args, kwargs, wanted)
        made = made or self._as_nested(layer, args, kwargs, wanted)
        if made is None:
            return self._written_out(layer, self, *args, **kwargs)
        for new, old in zip(made, wanted, strict=True):
            self._join_twins(new, old)
        return refill(
            outputs, Tensor, (new.with_mask(old.mask) for new, old in zip(made, wanted, strict=True))
        )

    def _plainly(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The original's own operations. They give the types, and the masks that later layers need."""
        self._is_plain = True
        try:
            return super().lower(layer, args, kwargs)
        finally:
            self._is_plain = False

    def _join_twins(self, new: Tensor, old: Tensor) -> None:
        while isinstance(old.node.op, ops.Dropout):
            (old,) = old.node.operands
        twins = self._twins[new] = self._twins.setdefault(old, [old])
        twins.append(new)

    @staticmethod
    def _written_out(layer: Layer, graph: Staging, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, RNN):
            layer = replace(layer, cell=with_stock_loops(layer.cell))
        return layer.lower(graph, *args, **kwargs)

    # Stock layers

    def as_stock(
        self,
        layer: Layer,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        wanted: Sequence[Tensor],
        backends: Sequence[str] = BACKENDS,
    ) -> Sequence[Tensor] | None:
        if not leaves(args, Tensor) and not kwargs:
            return None
        call = Candidate(layer, list(args), dict(kwargs), self._keras_weights(layer))
        compensate(self, call)
        obstacle = f"Keras 3 has no {layer.kind} like it"
        for _ in range(2):
            found = self._proved(call, wanted, backends)
            if not isinstance(found, str):
                break
            obstacle = found or obstacle
            if not pad_first(self, call):
                self._note_rewriting(layer, obstacle)
                return None
        assert not isinstance(found, str)
        stock, uses_masks = found
        for text in [*call.changes, *lost_settings(layer)]:
            self.job.note(self.scope, text)
        if stock.class_name in TENSORFLOW_ONLY:
            self.job.note(self.scope, "it runs on Keras's TensorFlow back end only")
        return self._call_stock(stock, call, uses_masks, wanted)

    def _note_rewriting(self, layer: Layer, obstacle: str) -> None:
        if not self._is_listed:
            return
        if layer.source_text() is not None:
            obstacle = "Keras's safe mode opens no code" if layer.kind == "Lambda" else "it is an operation"
        self.job.note(self.scope, f"{obstacle}, so it is made of keras.ops nodes and stock layers")

    def _keras_weights(self, layer: Layer) -> dict[Path, dict[str, Array]]:
        found = {}
        for path, _ in walk(layer):
            whole = (*self.path, *path)
            specs, params = self.weights.get(whole, {}), self.job.params.get(join_path(whole), {})
            found[path] = {name: spec.to_keras(params[name]) for name, spec in specs.items()}
        return found

    def _proved(
        self, call: Candidate, wanted: Sequence[Tensor], backends: Sequence[str]
    ) -> tuple[KerasLayer, bool] | str:
        """The stock layer and whether it needs the inputs' masks, or else what stands in the way."""
        stocking, name = Stocking(call.inputs, call.weights, self._common()), self._name()
        record = with_activations(call.layer, lambda *_: "tanh", keep=True)
        stock = stocking.layer(with_activations(record, lambda *_: "tanh"), name)
        if stock is None or not is_callable(call):
            return ""
        if stock.class_name in TENSORFLOW_ONLY and not self.job.has_tensorflow:
            return f"Keras 3's {stock.class_name} runs on TensorFlow only"
        probe, others = Probe(self), readings(stock, backends)
        original = probe.fingerprint(record, call.args, call.kwargs)
        bare = map_leaves(call.args, Tensor, lambda x: x.with_mask(None))
        has_masks = any(x.mask is not None for x in leaves(call.args, Tensor))
        for uses_masks in (False, True) if has_masks and takes_masks(stock, call) else (False,):
            args = call.args if uses_masks else bare
            if original and all(probe.fingerprint(other, args, call.kwargs) == original for other in others):
                break
        else:
            fields = ", ".join(differences(record, others)[:4])
            return f"Keras 3's {stock.class_name} computes otherwise" + (f" ({fields})" if fields else "")
        try:
            record = with_activations(call.layer, partial(self._activation, call, wanted[0]))
        except _NoActivation:
            return "Keras 3 has no such activation"
        stock = stocking.layer(record, name)
        assert stock is not None
        return stock, uses_masks

    def _activation(
        self, call: Candidate, output: Tensor, path: Path, owner: Layer, activation: ActivationField
    ) -> KerasLayer:
        """Keras takes a layer or a model for an activation."""
        kind = output.type
        if isinstance(owner, Cell):
            x = call.inputs[0]
            kind = TensorType(owner.state_shapes((None, *x.shape[2:]))[0], x.dtype)
        elif path or not isinstance(call.layer, owner.__class__):
            raise _NoActivation
        scope = (*self.scope, *(self.scope[-1]._replace(name=name) for name in path))
        inner = Staging(self.job, scope)
        x = inner.input("input", (None, *kind.shape[1:]), kind.dtype)
        try:
            y = activate(inner, activation, x)
        except Exception as error:
            raise _NoActivation from error
        if y.type != x.type or (isinstance(owner, Cell) and inner.weights):
            raise _NoActivation
        wiring = inner.wire([x], [y])
        layer = None if inner.weights else _only_layer(wiring)
        if layer is None:
            call.changes.append("Keras 3 has no such activation, so a small model stands for it")
        return layer or wiring.as_functional(f"{self._name()}_activation", self._common_to_models())

    def _call_stock(
        self, stock: KerasLayer, call: Candidate, uses_masks: bool, wanted: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        stock = self._shared.setdefault((self.path, repr(stock.entry())), stock)
        args, kwargs, masks = call.args, dict(call.kwargs), self.masks
        if stock.class_name in _TAKE_INTEGERS and _is_widened(args[0]):
            args = [args[0].node.operands[0].with_mask(args[0].mask)]
        reads = stock.class_name in _READ_MASKS or isinstance(call.layer, RNN | Bidirectional)
        if stock.class_name == "BatchNormalization":
            reads = self.training or not masks.is_chain
        is_alone = len(call.inputs) == 1
        if reads and not (uses_masks and is_alone and masks.arrives(args[0])):
            if uses_masks:
                given = map_leaves(args[0], Tensor, lambda x: x.mask)
                kwargs["mask"] = given[:2] if isinstance(given, list) else given
                self.job.note(self.scope, "it is given its mask, which Keras 3 might not bring")
            if not (uses_masks and is_alone):
                args = map_leaves(args, Tensor, masks.shed)
                kwargs |= {key: masks.shed(kwargs[key]) for key in ("key",) if key in kwargs}
        made = self._call(stock, args, kwargs, wanted)
        outputs = [y.with_mask(old.mask) for y, old in zip(made, wanted, strict=True)]
        masks.follow(stock.class_name, leaves([args, kwargs], Tensor), outputs)
        return made

    def _call(
        self,
        layer: KerasLayer,
        args: Sequence[Any],
        kwargs: Config,
        wanted: Sequence[Tensor],
        keeps_rows: bool = True,
    ) -> Sequence[Tensor]:
        if self.training != self._starts_training or self.never_trains:
            kwargs = {**kwargs, "training": self.training}
        if kwargs.get("training"):
            self.job.note(
                self.scope, "it is called with training=True, which `predict` heeds from Keras 3.16 on"
            )
        if valid_name(layer) != layer.name:
            self.job.note(self.scope, f"it is named {valid_name(layer)!r}, since Keras 3 allows fewer signs")
        return call_layer(self, layer, args, kwargs, [y.type for y in wanted], keeps_rows)

    @property
    def _is_listed(self) -> bool:
        """Whether the layer at hand is one of a model's, and not a part of another layer."""
        return len(self.scope) == 1 or self.scope[-2].is_model

    def _name(self) -> str:
        names = [frame.name for frame in self.scope if frame.name]
        return "_".join(frame.name for frame in self.scope[self._depth :] if frame.name) or names[-1]

    def _common_to_models(self, scope: Scope | None = None) -> Config:
        is_frozen = any(frame.is_frozen for frame in (self.scope if scope is None else scope))
        return {"trainable": self.job.network.trainable and not is_frozen}

    def _common(self) -> Config:
        return {**self._common_to_models(), "dtype": self.float_dtype}

    # Nested models

    def _as_nested(
        self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any], wanted: Sequence[Tensor]
    ) -> Sequence[Tensor] | None:
        inputs = leaves([args, kwargs], Tensor)
        is_node = layer.takes_raw_call and layer.source_text() is not None
        if self.path in self.job.dissolved or not (layer.is_model or (self._is_listed and not is_node)):
            return None
        if any(x in self.spectra or not x.rank or _follows_from_sizes(x) for x in (*inputs, *wanted)):
            return None
        if isinstance(layer, Network):
            args = (operands([layer.picked_from(each) for each in args]),)
            inputs = args[0]
        box = self._box(layer, args, kwargs)
        given = [x if self.masks.is_chain or self.masks.arrives(x) else self.masks.shed(x) for x in inputs]
        pool = [*given, *(x.mask for x in inputs)]
        if any(place >= len(inputs) for place in box.takes):
            self.job.note(self.scope, "it takes its mask as a further input, which Keras 3 might not bring")
        argument = refill(box.structure, Link, (pool[place] for place in box.takes))
        made = self._call(box.layer, [argument], {}, wanted, box.keeps_rows)
        for y, old, carried in zip(made, wanted, box.carried, strict=True):
            self.masks.known[y] = old.mask if isinstance(carried, bool) else carried
        return made

    def _box(self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Box:
        inputs = leaves([args, kwargs], Tensor)
        arriving = [self._arriving(x) for x in inputs]
        plain = map_leaves([args, kwargs], Tensor, _typed)
        key = (repr(plain), tuple(arriving), self.training)
        boxes = self._boxes.setdefault(self.path, {})
        if key not in boxes:
            if any(box.layer.arrays for box in boxes.values()):
                self.job.dissolved.add(self.path)
                raise SharedUnlike
            boxes[key] = self._new_box(layer, args, kwargs, arriving)
        return boxes[key]

    def _arriving(self, x: Tensor) -> bool | Unknown:
        """Whether a nested model finds the mask of x on it."""
        if self.masks.arrives(x):
            return True
        return Unknown.MASK if self.masks.is_chain and self.masks.on(x) is not None else False

    def _new_box(
        self, layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any], arriving: Sequence[bool | Unknown]
    ) -> Box:
        inner = Staging(self.job, self.scope, is_chain(layer))
        inner.training = inner._starts_training = self.training
        given = leaves([args, kwargs], Tensor)
        names = (
            [each.name for each in layer.input_layers]
            if isinstance(layer, Network)
            else ["input"] * len(given)
        )
        inputs = []
        for name, x, arrives in zip(names, given, arriving, strict=True):
            mask = None if x.mask is None else inner.input(f"{name}_mask", *x.mask.type)
            inputs.append(inner.input(name, *x.type).with_mask(mask))
            inner.masks.known[inputs[-1]] = mask if arrives is True else arrives or None
        args, kwargs = refill([args, kwargs], Tensor, inputs)
        nest = self._written_out(layer, inner, *args, **kwargs)
        outputs = leaves(nest, Tensor)
        slots = [*inputs, *(x.mask for x in inputs)]
        graph = inner.finish([x for x in slots if x is not None], outputs)
        read = {x for node in graph.nodes for x in node.operands} | set(outputs)
        takes = [i for i, x in enumerate(slots) if x in read or (layer.is_model and i < len(inputs))] or [0]
        taken = leaves([slots[place] for place in takes], Tensor)
        keeps_structure = isinstance(layer, Network) and len(takes) == len(inputs)
        shape = layer.inputs if isinstance(layer, Network) and keeps_structure else None
        wiring = inner.wire(taken, nest, shape, layer)
        only = None if layer.is_model else _only_layer(wiring)
        if only is not None:
            only.name, only.is_added = self._name(), False
        origins = SizeOrigins(graph)
        return Box(
            only or inner.model(wiring, layer, self._name()),
            takes,
            wiring.inputs,
            [_seen_outside(inner.masks.on(y), y) for y in outputs],
            all(y.rank and origins.of_axis(y, 0) == BATCH for y in outputs),
        )

    def _distributed(
        self, layer: TimeDistributed, args: tuple[Any, ...], kwargs: dict[str, Any], wanted: Sequence[Tensor]
    ) -> Sequence[Tensor] | None:
        x = args[0]
        inner = None
        if isinstance(x, Tensor) and x.rank > 2 and len(wanted) == 1 and not kwargs:
            inner = self._for_one_step(layer, x)
        if inner is None:
            self._note_rewriting(layer, "Keras 3's TimeDistributed cannot apply its layer in this way")
            return None
        config = {**self._common(), "layer": inner}
        stock = KerasLayer("TimeDistributed", config, self._name(), inner.arrays_under("layer"))
        stock = self._shared.setdefault((self.path, repr(stock.entry())), stock)
        is_blind = inner.class_name in ("Dense", "Activation", "Dropout") and self.masks.is_chain
        given = x if is_blind else self.masks.shed(x)
        made = self._call(stock, [given], {}, wanted)
        self.masks.follow(stock.class_name, [given], made)
        return made

    def _for_one_step(self, layer: TimeDistributed, x: Tensor) -> KerasLayer | None:
        """Keras 3 applies a layer to each step alone, so its rows must not meet. It is given no mask."""

        def lower_step(graph: Lowering) -> tuple[Tensor, Any]:
            step = graph.input("input", (None, *x.shape[2:]), x.dtype)
            if layer.gives_mask and x.mask is not None and x.mask.rank > 1:
                step = step.with_mask(graph.input("mask", (None, *x.mask.shape[2:]), "bool"))
            graph.training = self.training
            return step, graph.call(layer.layer, step)

        plain = Lowering(self.float_dtype, self.limits)
        step, y = lower_step(plain)
        if not isinstance(y, Tensor) or plain.states:
            return None
        graph = plain.finish([step], [y])
        if step.mask in [node.outputs[0] for node in graph.nodes]:
            return None
        sizes = TensorType(tuple(size or 64 for size in step.shape), step.dtype)
        if not passes.rows_are_independent(graph, [sizes], noise_is_harmless=True):
            return None
        inner = Staging(self.job, self.scope)
        inner._starts_training = self.training
        step = inner.input("input", *step.type)
        inner.training = self.training
        wiring = inner.wire([step], inner.call(layer.layer, step))
        name = f"{self._name()}_layer"
        only = _only_layer(wiring) or wiring.as_functional(name, self._common_to_models())
        only.name = name
        return only

    # The model

    def wire(
        self, inputs: Sequence[Tensor], outputs: Any, structure: Any = None, owner: Layer | None = None
    ) -> Wiring:
        """The calls in Keras from these inputs to a nest of outputs. `structure` has a Ref for each input."""
        self.states = []
        graph = self.finish(inputs, leaves(outputs, Tensor))
        for node in graph.walk():
            if isinstance(node.op, ops.State):
                raise Inexpressible(node.scope, "carries its state in a way that no Keras 3 layer does")
        graph = prepared(passes.rewrite(graph, self._held_weight))
        links = [input_link(x.node.op.name, x.type) for x in inputs]  # type: ignore[attr-defined]
        made = Translation(graph, links, self.float_dtype).outputs
        names = ["output"] * len(made)
        if isinstance(owner, Network):
            names = [owner.calls[ref.call].layer for ref in leaves(owner.outputs, Ref)]
        ends = refill(
            outputs,
            Tensor,
            (_ending_in_layer(link, name, self.float_dtype) for link, name in zip(made, names, strict=True)),
        )
        if structure is not None:
            return Wiring(refill(structure, Ref, links), ends)
        return Wiring(links[0] if len(links) == 1 else links, ends)

    def model(self, wiring: Wiring, owner: Layer, name: str) -> KerasLayer:
        if wiring.depth > _DEEPEST:
            self.job.note(
                self.scope, f"it is {wiring.depth} layers deep; raise sys.setrecursionlimit to load it"
            )
        settings = self._common_to_models()
        if owner.kind not in ("Sequential", "Pipeline"):
            return wiring.as_functional(name, settings)
        if wiring.is_chain:
            return wiring.as_sequential(name, {**settings, "dtype": self.float_dtype})
        self.job.note(self.scope, "it is a functional model, since a Sequential one holds a plain chain only")
        return wiring.as_functional(name, settings)

    def _held_weight(self, graph: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        """A weight that no stock layer holds gets a layer of its own. Statistics become constants."""
        op = node.op
        if not isinstance(op, ops.Weight):
            return None
        array = self.job.params[op.path][op.name]
        if not op.trainable or op.type.dtype not in FLOATS:
            return graph.constant(array, op.type.dtype)
        path = tuple(frame.name for frame in node.scope)
        spec = self.weights[path][op.name]
        names = [frame.name for frame in node.scope[self._depth :] if frame.name]
        owner = dict(walk(self.job.network)).get(path)
        settings = {**self._common_to_models(node.scope), "dtype": self.float_dtype}
        settings |= weight_settings(owner, op.name) if owner else {}
        layer = holder("_".join([*names, op.name]), spec.to_keras(array), settings)
        kind = TensorType((1, *layer.config["output_shape"]), self.float_dtype)
        (y,) = graph.emit(LayerCall(layer, [[], {}], [kind], keeps_rows=False))
        y = graph.cast(graph.squeeze(y, 0 if spec.keras_shape else [0, 1]), op.type.dtype)
        if spec.layout == "depthwise":
            y = graph.reshape(y, [*spec.keras_shape[:-2], 1, spec.shape[0]])
        return y if spec.layout == "plain" else graph.transpose(y, [-1, -2, *range(y.rank - 2)])


class _NoActivation(Exception):
    pass


def _is_widened(x: Tensor) -> bool:
    return isinstance(x.node.op, ops.Cast) and "int" in x.node.operands[0].dtype and x.dtype == "float32"


def _typed(x: Tensor) -> Hashable:
    return x.type, None if x.mask is None else x.mask.type


def _follows_from_sizes(x: Tensor) -> bool:
    """Whether it is a constant or a shape, whose meaning a nested model would hide."""
    if x.value is not None or isinstance(x.node.op, ops.Size):
        return True
    operands = x.node.operands
    return "int" in x.dtype and x.rank <= 1 and bool(operands) and all(map(_follows_from_sizes, operands))


def _seen_outside(carried: Carried, y: Tensor) -> Carried | bool:
    if not isinstance(carried, Tensor):
        return carried
    return True if carried == y.mask else Unknown.MASK


def _only_layer(wiring: Wiring) -> KerasLayer | None:
    return wiring.calls[1].layer if len(wiring.calls) == 2 and wiring.is_chain else None


def _ending_in_layer(link: Link, name: str, dtype: str) -> Link:
    """A layer gives an output its name, and Keras refuses a model that has none."""
    layer = link.call.layer
    if not (layer.is_operation or layer.class_name == "InputLayer"):
        return link
    return Link(KerasCall(KerasLayer("Identity", {"dtype": dtype}, name), [link], {}), 0, link.type)


def is_chain(layer: Layer) -> bool:
    """Whether it is a model in which each layer takes the one before it, and nothing else."""
    if not isinstance(layer, Network):
        return False
    taken = [leaves([call.args, call.kwargs], Ref) for call in layer.calls]
    is_linear = all(refs == [Ref(index)] for index, refs in enumerate(taken[1:]))
    return is_linear and len({call.layer for call in layer.calls}) == len(layer.calls)

"""Keras's classes as a script sees them: Layer, Model, Sequential and the built-in layers."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from kimport.dialects.construction import constructor_in
from kimport.dialects.era_detection import Era
from kimport.errors import InputError
from kimport.graph import Tensor
from kimport.interpreter.frames import EMPTY, Cell, Closure
from kimport.interpreter.objects import Class, Decorated, Instance, Native
from kimport.interpreter.unknowns import PLAIN, Unknown, is_same
from kimport.lambdas.traced import declare
from kimport.layers.base import snake_case
from kimport.layers.constructors import Constructor, constructors
from kimport.layers.functions.context import DType, StaticShape, Untranslatable
from kimport.layers.functions.table import expand
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, listed
from kimport.scripts.configs import base_entry, direct_layers
from kimport.scripts.keras_objects import WEIGHT_LISTS, LayerObject, ModelObject, Variable, all_layers

if TYPE_CHECKING:
    from kimport.scripts.keras_api import KerasApi

# The settings that the shapes of weights can tell, each with its stand-in if that must be small.
_SIZES: dict[str, int | None] = {
    **dict.fromkeys(["units", "filters", "input_dim", "output_dim", "nb_filter", "num_heads", "key_dim"]),
    **dict.fromkeys(["value_dim", "head_dim", "n", "target_shape", "height", "width", "max_tokens"]),
    **dict.fromkeys(["kernel_size", "nb_row", "nb_col", "filter_length", "depth_multiplier"], 3),
}
_RATES = ("rate", "p", "dropout", "recurrent_dropout", "dropout_W", "dropout_U", "stddev", "sigma")
_FOR_TRAINING = re.compile(
    r".*(init|initializer|constraint|regularizer)|seed|momentum|trainable|name|weights|l1|l2"
)
_ACTIVATIONS = ("activation", "recurrent_activation", "inner_activation")
_WEIGHTS = (
    "kernel",
    "bias",
    "embeddings",
    "gamma",
    "beta",
    "moving_mean",
    "moving_variance",
    "alpha",
    "recurrent_kernel",
    "depthwise_kernel",
    "pointwise_kernel",
)
# Methods that a subclass of a built-in may have without changing what the built-in's `call` does.
_OWN_METHODS = re.compile(
    "__init__|__call__|build|call|compute_.*|(get|from)_.*config|.*_step|summary|metrics"
)
_NO_EFFECT = "add_loss add_metric add_update compile set_weights summary adapt reset_states reset_state"
_BY_POSITION = {
    r".*(Dropout|Noise|BatchNormalization|Random).*": ["training"],
    "(Additive)?Attention": ["mask", "training"],
    "(Simple)?RNN|.*(LSTM|GRU)(.D)?|Bidirectional": ["initial_state"],
    "TimeDistributed|Sequential|Functional": ["training", "mask"],
}


class KerasClasses:
    def __init__(self, api: "KerasApi") -> None:
        self.api, self.session = api, api.session
        self.counts: Counter[str] = Counter()
        self._built_ins: dict[tuple[str, Era], Class] = {}
        properties = {
            "input": partial(self.tensors, 0),
            "output": partial(self.tensors, 1),
            "input_shape": partial(self.shapes, 0),
            "output_shape": partial(self.shapes, 1),
            "dtype compute_dtype _compute_dtype variable_dtype": self.dtype_of,
            "trainable_weights": partial(self.weights, True),
            "non_trainable_weights": partial(self.weights, False),
            "weights variables": partial(self.weights, None),
            "name": lambda layer: layer.name,
        }
        self.layer = self._class(
            "Layer",
            [],
            properties,
            self._new_layer,
            {
                "__init__": self.start,
                "__call__": self.call,
                "call": self.base_call,
                "build": self.build,
                "add_weight add_variable": self.add_weight,
                "compute_mask": self.compute_mask,
                "compute_output_shape get_output_shape_for": self.output_shape_for,
                "get_output_at": partial(self.tensors, 1),
                "get_input_at": partial(self.tensors, 0),
                _NO_EFFECT: lambda *_, **__: None,
            },
        )
        self.layer.assign("supports_masking", False)
        self.layer.assign(
            "from_config",
            Decorated(
                "classmethod", Native(lambda kind, config, *_, **__: self.session.call(kind, (), config))
            ),
        )
        properties = {
            "layers": self.layers_of,
            "inputs": lambda model: listed(self.tensors(0, model)),
            "outputs": lambda model: listed(self.tensors(1, model)),
            "_layers _self_tracked_trackables": lambda model: self.session.derived(
                self.session.unknown("kimport does not follow a model's private lists"), [model]
            ),
        }
        self.model = self._class(
            "Model",
            [self.layer],
            properties,
            self._new_model,
            {
                "__init__": self.start_model,
                "get_layer": self.get_layer,
                "build": self.build_model,
                "fit fit_generator train_on_batch": api.train,
                "save save_weights": api.save,
                "load_weights": api.load,
                "predict predict_on_batch evaluate": api.predict,
            },
        )
        methods = {"__init__": self.start_sequential, "add": self.add, "pop": self.pop}
        self.sequential = self._class("Sequential", [self.model], {}, None, methods)
        self.wrapper = self._class("Wrapper", [self.layer], {}, None, {"__init__": self.start_wrapper})
        masks = " ".join(expand("{get,reset}_{,recurrent_}dropout_mask{,_for_cell}"))
        methods = {masks: lambda *_, **__: None}
        self.dropout_mixin = self._class("DropoutRNNCell", [], {}, None, methods)

    def _class(
        self, name: str, bases: list[Class], properties: dict[str, Any], make: Any, methods: dict[str, Any]
    ) -> Class:
        members: dict[str, object] = {key: Native(f) for keys, f in methods.items() for key in keys.split()}
        members |= {
            key: Decorated("property", Native(f)) for keys, f in properties.items() for key in keys.split()
        }
        return Class(self.session, name, bases, members, make)

    def built_in(self, name: str, era: Era | None = None) -> Class | None:
        """With the constructor of `era`, by default the script's."""
        era = era or self.session.era
        found = constructor_in(era, name) or next(constructors(name), None)
        if found and (found.class_name, era) not in self._built_ins:
            start = {"InputLayer": self.api.start_input, "Lambda": self.start_lambda}.get(found.class_name)
            weights = {key: partial(self.weight, key) for key in _WEIGHTS}
            methods = {"__init__": start or partial(self.start_built_in, found)}
            self._built_ins[found.class_name, era] = self._class(
                found.class_name, [self.layer], weights, None, methods
            )
        return self._built_ins[found.class_name, era] if found else None

    def _new_layer(self, kind: Class, make: Callable[[Class], LayerObject] = LayerObject) -> LayerObject:
        layer = make(kind)
        layer.name = layer.saved_name = snake_case(kind.name)
        layer.cells |= {
            key: Cell(value, layer.born) for key, value in (("trainable", True), ("built", False))
        }
        if kind.unknown_base is not None:
            layer.doubt.value = self.session.derived(kind.unknown_base).used_as_code()
        self.session.layers.append(layer)
        self.session.spend(20)
        return layer

    def _new_model(self, kind: Class) -> LayerObject:
        model = self._new_layer(kind, ModelObject)
        assert isinstance(model, ModelObject)
        self.session.new_model(model)
        return model

    def dtype_of(self, layer: LayerObject) -> DType:
        dtype = layer.config.get("dtype")
        return DType(dtype if dtype and not dtype.startswith("mixed_") else self.api.floatx)

    def name(self, layer: LayerObject, given: object, prefix: str, counts_first: bool = False) -> None:
        if not (isinstance(given, str) and given):
            self.counts[prefix] += 1
            number = self.counts[prefix] - (not (counts_first or self.session.era.is_standalone))
            given, layer.prefix = f"{prefix}_{number}" if number else prefix, prefix
        layer.name = layer.saved_name = given
        layer.named_at = self.session.tick()

    def doubt(self, layer: LayerObject, what: str, cause: Unknown | None = None) -> Unknown:
        reason = f"{what}: {cause.explanation()}" if cause is not None else what
        found = self.session.unknown(reason)
        found.is_in_model = True
        if layer.doubt.value is None:
            self.session.write(layer.doubt, found)
        return found

    def start(self, layer: LayerObject, /, *arguments: object, **keywords: Any) -> None:
        """`Layer.__init__`."""
        given = dict(zip(("trainable", "name", "dtype"), arguments, strict=False)) | keywords
        prefix = layer.kind.name.lower() if self.session.era.is_early else snake_case(layer.kind.name)
        self.name(layer, given.get("name"), prefix)
        layer.assign("trainable", given.get("trainable") is not False)
        layer.config.setdefault("dtype", self.api.dtype(given.get("dtype")))
        shape = given.get("input_shape", [given["input_dim"]] if "input_dim" in given else None)
        if (whole := given.get("batch_input_shape")) is not None:
            layer.declared_input = whole if not isinstance(whole, Unknown) else self.session.derived(whole)
        elif shape is not None:
            layer.declared_input = (
                [given.get("batch_size"), *shape] if isinstance(shape, list | tuple) else shape
            )
        known = {
            "trainable",
            "name",
            "dtype",
            "input_shape",
            "batch_input_shape",
            "batch_size",
            "input_dim",
            "weights",
        }
        if (
            others := given.keys()
            - known
            - {"dynamic", "autocast", "activity_regularizer", "input_dtype", "input_length"}
        ):
            raise Untranslatable(f"Layer takes no argument {min(others)!r}")

    def start_wrapper(self, wrapper: LayerObject, layer: object, **keywords: object) -> None:
        self.start(wrapper, **keywords)
        self.set_attribute(wrapper, "layer", layer)

    def start_built_in(
        self, found: Constructor, layer: LayerObject, /, *arguments: object, **keywords: object
    ) -> None:
        session = self.session
        layer.class_name = found.class_name
        data_format: Any = session.data_format.value
        if (
            isinstance(data_format, Unknown)
            and found.defaults.keys() & {"data_format", "dim_ordering"} - keywords.keys()
        ):
            self.doubt(layer, "the image data format is not known", data_format)
        try:
            config = found.config(session.resolved(arguments), session.resolved(keywords), data_format)
        except InputError as error:
            self.api.fits_era = False
            layer.base_doubt = self.doubt(layer, str(error))
            return
        is_subclass = layer.kind not in self._built_ins.values()
        self.name(
            layer, config.pop("name", None), snake_case(layer.kind.name) if is_subclass else found.prefix
        )
        layer.assign("trainable", config.pop("trainable") is not False)
        layer.declared_input = config.pop("batch_input_shape", None)
        for key in ("input_length", "input_dim") if found.class_name != "Embedding" else ("input_length",):
            config.pop(key, None)
        config["dtype"] = self.api.dtype(config.get("dtype") or self.api.policy)
        for key, value in config.items():
            layer.config[key] = self._setting(layer, key, value, found.defaults.get(key))
            shown = self.api.activation_function(value) if key in _ACTIVATIONS else layer.config[key]
            if key != "dtype":
                layer.assign(key, tuple(shown) if isinstance(shown, list) and key != "cells" else shown)
        if rank := re.search(r"(\d)D", found.class_name):
            layer.assign("rank", int(rank[1]))
        if found.class_name == "Merge" and not isinstance(config["mode"], str):
            layer.function, layer.arguments = config["mode"], config.get("arguments") or {}
        if is_subclass:
            self._check_methods(layer)

    def _check_methods(self, layer: LayerObject) -> None:
        """A method that the script does not call itself may be one that the built-in's `call` does."""
        functions = dict(layer.kind.functions())
        called = {
            name
            for f in functions.values()
            if f.program.origin
            for name in f.program.origin.mentions - {f.program.name}
        }
        if hooks := [name for name in functions if not _OWN_METHODS.fullmatch(name) and name not in called]:
            layer.base_doubt = self.session.unknown(
                f"{layer.kind.name} may change how {layer.class_name} works, by its method {hooks[0]}"
            )

    def _setting(self, layer: LayerObject, key: str, value: Any, default: object) -> object:
        """A constructor's argument as a config holds it."""
        session, what = self.session, f"the {key} of {layer.name!r}"
        if key in _ACTIVATIONS and not isinstance(value, Unknown):
            return self.api.activation_setting(value)
        if key in _SIZES:
            sizes = [
                session.size(size, layer, what, _SIZES[key])
                for size in (value if isinstance(value, list) else [value])
            ]
            if session.sizes.is_final and layer.demands:
                self.doubt(layer, f"the weights do not tell {what}", layer.demands[0].unknown)
            value = sizes if isinstance(value, list) else sizes[0]
        if isinstance(value, Tensor) and value.value is not None:
            return value.value.tolist()
        odd = next(
            (x for x in session.flattened([value]) if not isinstance(x, list | dict | LayerObject)), None
        )
        if odd is None:
            return value
        if key.endswith("regularizer"):
            return {"class_name": "unknown"}
        if (key == "output_shape" and layer.class_name == "Merge") or (
            key == "mode" and isinstance(odd, Closure)
        ):
            return None
        if key in _RATES:
            layer.has_unknown_rate = True
            return 0.0
        if not _FOR_TRAINING.fullmatch(key):
            self.doubt(layer, f"{what} is not known", odd if isinstance(odd, Unknown) else None)
        return "linear" if key in _ACTIVATIONS else default

    def start_lambda(self, layer: LayerObject, /, *arguments: object, **keywords: Any) -> None:
        found = constructor_in(self.session.era, "Lambda")
        assert found
        given = dict(zip(found.positional, arguments, strict=False)) | keywords
        layer.function, layer.mask_function = self._pinned(given.pop("function")), given.pop("mask", None)
        layer.arguments = self.session.resolved(given.pop("arguments", None) or {})
        given.pop("output_shape", None)
        self.start(layer, **given)

    def _pinned(self, function: object) -> object:
        """A Keras that builds a graph runs a Lambda once, so later values of its variables do not count."""
        if not (self.api.builds_graphs and isinstance(function, Closure)):
            return function
        cells = {
            name: cell if cell.value is EMPTY else Cell(cell.value) for name, cell in function.cells.items()
        }
        return dataclasses.replace(function, cells=cells)

    def set_attribute(self, layer: LayerObject, name: str, value: object) -> None:
        name = f"_{name}" if f"_{name}" in WEIGHT_LISTS else name
        before = layer.own(name)
        if name in ("name", "_name"):
            layer.name, layer.prefix = (value, "") if isinstance(value, str) else (layer.name, layer.prefix)
            return
        if name == "trainable" and not self.session.era.is_standalone:
            for inner in all_layers(layer):
                inner.assign(name, value)
        if self._changes_built_in(layer, name, value):
            cause = self.session.unknown(f"kimport does not follow a change to the {name} of {layer.name!r}")
            if layer.has_own_code and not isinstance(layer, ModelObject):
                layer.base_doubt = cause
            else:
                self.session.write(layer.doubt, cause)
        layer.assign(name, value)
        if before is not value:  # Keras lists sublayers in the order in which they were assigned
            layer.cells[name] = layer.cells.pop(name)
            layer.assigned_at[name] = self.session.tick()
        self.adopt(layer, name, value)

    def _changes_built_in(self, layer: LayerObject, name: str, value: object) -> bool:
        if isinstance(layer, ModelObject):
            return layer.is_graph and name in ("inputs", "outputs", "layers", "_layers", "output_layers")
        if not layer.class_name or _FOR_TRAINING.fullmatch(name) or name in _RATES:
            return False
        plain = list(value) if isinstance(value, tuple) else value
        is_kept = is_same(layer.own(name), value) or (
            isinstance(plain, (*PLAIN, list)) and layer.config.get(name, EMPTY) == plain
        )
        return (name in layer.config and not is_kept) or name in _WEIGHTS

    def adopt(self, layer: LayerObject, name: str, value: object) -> None:
        """A variable becomes a layer's weight by being listed, or from tf.keras on, by being an attribute."""
        self.session.flattened([value])  # counts its size
        for variable in leaves(value, Variable) if not isinstance(value, dict) else ():
            is_listed = name in WEIGHT_LISTS
            if variable.owner is None and (
                is_listed or (variable.is_tracked and not self.session.era.is_standalone)
            ):
                variable.owner = layer
                weights = layer.own(WEIGHT_LISTS[not variable.trainable])
                if not is_listed and isinstance(weights, list):
                    weights.append(variable)
            if variable.owner is layer and not variable.name and not is_listed:
                variable.name = name

    def add_weight(self, layer: LayerObject, /, *arguments: Any, **keywords: Any) -> Variable:
        order = ["name", "shape", "dtype", "initializer", "regularizer", "trainable"]
        if self.session.era.lineage == "keras3":
            order = ["shape", "initializer", "dtype", "trainable"]
        elif arguments and not isinstance(arguments[0], str | None):
            order = ["shape", "initializer", "name", "trainable"]
        given = dict(zip(order, arguments, strict=False)) | keywords
        variable = self.api.new_variable(
            layer,
            given.get("name"),
            given.get("shape") or () if not isinstance(given.get("shape"), Unknown) else given["shape"],
            given.get("trainable") is not False,
        )
        variable.owner = layer
        if isinstance(given.get("regularizer"), dict | Unknown):
            layer.config[f"{variable.name or 'weight'}_regularizer"] = (
                given["regularizer"] if isinstance(given["regularizer"], dict) else {"class_name": "unknown"}
            )
        weights = layer.own(WEIGHT_LISTS[not variable.trainable])
        if not isinstance(weights, list):
            raise Untranslatable("its list of weights is unknown")
        weights.append(variable)
        return variable

    def build(self, layer: LayerObject, input_shape: object = None, *_: object, **__: object) -> None:
        if input_shape is not None and self.session.first_unknown(input_shape) is None:
            layer.built_for = input_shape
        layer.assign("built", True)

    def build_model(self, model: ModelObject, input_shape: Any = None, *_: object, **__: object) -> None:
        self.build(model, input_shape)
        shapes = (
            input_shape
            if isinstance(input_shape, list | tuple) and all(isinstance(x, list | tuple) for x in input_shape)
            else [input_shape]
        )
        if not model.is_built and all(isinstance(shape, list | tuple) for shape in shapes):
            model.seen.append(
                ([tuple(n if isinstance(n, int) else None for n in shape) for shape in shapes], True)
            )

    def weights(self, trainable: bool | None, layer: LayerObject) -> object:
        if (
            trainable is not None
            and self.session.era.is_standalone
            and not layer.class_name
            and not isinstance(layer, ModelObject)
        ):
            return layer.own(WEIGHT_LISTS[not trainable])
        if isinstance(layer, ModelObject) or (layer.attribute_layers() and not layer.class_name):
            return self.session.unknown("kimport does not list the weights of nested layers")
        every = [*self._declared(layer), *layer.listed_weights()]
        return self.session.made(
            [x for flag in (True, False) for x in every if x.trainable == flag and trainable in (None, flag)]
        )

    def weight(self, name: str, layer: LayerObject) -> object:
        if name == "bias" and layer.config.get("use_bias") is False:
            return None
        found = [variable for variable in self._declared(layer) if variable.name == name]
        return (
            found[0]
            if len(found) == 1
            else self.session.unknown(f"kimport finds no {name} in {layer.name!r}")
        )

    def _declared(self, layer: LayerObject) -> list[Variable]:
        """The weights of its built-in class."""
        session = self.session
        if not layer.class_name:
            return []
        if layer.built_for is None and layer.class_name == "Embedding":
            layer.built_for = (None, None)
        if layer.built_for is None:
            raise Untranslatable(f"the weights of {layer.name!r} are used before it is built")
        scratch = Lowering(limits=session.graph.limits)
        declare(
            scratch, session.dialect.read(base_entry(session, layer), ("weights#",)), *input_shapes(layer)
        )
        return [
            Variable(
                name,
                spec.keras_shape,
                session.wiring.graph.input(name, spec.keras_shape, "float32"),
                spec.trainable,
                layer,
                path[1:],
            )
            for path, specs in scratch.weights.items()
            for name, spec in specs.items()
        ]

    def call(self, layer: LayerObject, /, *arguments: object, **keywords: object) -> object:
        """`Layer.__call__`."""
        session = self.session
        args, kwargs = session.resolved(arguments), session.resolved(keywords)
        if not layer.has_own_code:
            args, kwargs = self._by_name(layer, args, kwargs)
        if kwargs.get("training") is True and any(inner.has_unknown_rate for inner in all_layers(layer)):
            self.doubt(layer, f"{layer.name!r} drops values in prediction, at a rate that is unknown")
        if (
            args
            and layer.built_for is None
            and session.first_unknown(args[0]) is None
            and leaves(args[0], Tensor)
        ):
            layer.built_for = session.wiring.shapes(args[0])
        return (session.tape or session.wiring).call_layer(layer, args, kwargs)

    def _by_name(self, layer: LayerObject, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A built-in's arguments as a config has them."""
        class_name = layer.class_name or "Functional"
        names = next(
            (names for pattern, names in _BY_POSITION.items() if re.fullmatch(pattern, class_name)), None
        )
        if class_name == "MultiHeadAttention" and self.session.era.lineage != "keras3":
            return args[:3], dict(
                zip(("attention_mask", "return_attention_scores", "training"), args[3:], strict=False)
            ) | kwargs
        if names is None or len(args) > 1 + len(names):
            return args, kwargs
        return args[:1], dict(zip(names, args[1:], strict=False)) | kwargs

    def base_call(self, layer: LayerObject, /, *arguments: object, **keywords: object) -> object:
        """`call` of a built-in: from its subclass, or in the place of `__call__`."""
        session = self.session
        if not (layer.class_name or layer.function or (isinstance(layer, ModelObject) and layer.is_graph)):
            return arguments[0]
        if session.tape is None or session.tape.layer is not layer:
            return self.call(layer, *arguments, **keywords)
        return session.tape.call_layer(
            layer, *self._by_name(layer, session.resolved(arguments), session.resolved(keywords))
        )

    def compute_mask(self, layer: LayerObject, inputs: object = None, mask: object = None) -> object:
        session = self.session
        if not layer.class_name:
            return mask
        outputs = self.base_call(layer, inputs, **({} if mask is None else {"mask": mask}))
        return session.attribute(outputs[0] if isinstance(outputs, list) else outputs, "_keras_mask")

    def output_shape_for(self, layer: LayerObject, input_shape: Any) -> object:
        if layer.has_own_code and not layer.class_name:
            return self.session.unknown("kimport does not work out the shape of a custom layer's result")
        scratch = Lowering(limits=self.session.graph.limits)
        record = self.session.dialect.read(base_entry(self.session, layer), ("shape#",))
        return self.session.wiring.shapes(
            scratch.call(record, scratch.input("x", tuple(input_shape), "float32"))
        )

    def tensors(self, side: int, layer: LayerObject, index: int = 0) -> Any:
        """Its inputs, or with `side` 1 its outputs."""
        if isinstance(layer, ModelObject) and layer.is_graph and index == 0:
            if isinstance(cause := layer.doubt.value, Unknown):
                return self.session.derived(cause)
            ends = layer.ends or layer.tensors.value
            if isinstance(ends, Unknown) or ends:
                return ends if isinstance(ends, Unknown) else self.session.resolved(ends[-side])  # type: ignore[index]
        if isinstance(layer, ModelObject) and layer.is_graph and index > 0:
            index -= 1  # its own graph counts as the first call
        if not layer.nodes or (len(layer.nodes) > 1 and self.session.era.is_early and not index):
            raise Untranslatable(f"{layer.name!r} is not called exactly once")
        node = layer.nodes[index]
        return self.session.resolved(node.outputs if side or not node.args else node.args[0])

    def shapes(self, side: int, layer: LayerObject) -> object:
        found = self.tensors(side, layer)
        cause = self.session.first_unknown(found)
        return self.session.wiring.shapes(found) if cause is None else self.session.derived(cause)

    def start_model(self, model: ModelObject, /, *arguments: Any, **keywords: Any) -> None:
        given = dict(zip(("inputs", "outputs", "name"), arguments, strict=False)) | keywords
        inputs, outputs = (given.pop(f"{key}s", given.pop(key, None)) for key in ("input", "output"))
        self.start(model, **given)
        if inputs is not None and outputs is not None:
            self.session.wiring.connect(model, inputs, outputs)

    def start_sequential(
        self, model: ModelObject, layers: object = None, name: object = None, **others: object
    ) -> None:
        self.start(model, name=name, **others)
        model.is_sequential = True
        items = (
            ()
            if layers is None
            else self.session.items([layers] if isinstance(layers, LayerObject) else layers)
        )
        for layer in [items] if isinstance(items, Unknown) else items:
            self.add(model, self.session.current(layer))

    def add(self, model: ModelObject, layer: object, rebuild: object = True) -> None:
        session = self.session
        if (node := session.wiring.node_of(layer)) and node.layer.class_name == "InputLayer":
            layer = node.layer
        if isinstance(layer, LayerObject):
            session.wiring.append(model, layer)
        else:
            if isinstance(layer, Instance) and layer.kind.unknown_base is not None:
                layer = layer.kind.unknown_base
            cause = (
                session.derived(layer).used_as_code()
                if isinstance(layer, Unknown)
                else session.unknown("what is added is no layer")
            )
            session.write(model.stack, cause)
            session.write(model.tensors, cause)

    def pop(self, model: ModelObject, rebuild: object = True) -> None:
        for cell in (model.stack, model.tensors):
            if isinstance(cell.value, tuple):
                self.session.write(cell, cell.value[:-1])

    def layers_of(self, model: ModelObject) -> object:
        session = self.session
        if (cause := session.first_unknown(model.stack.value, model.doubt.value)) is not None:
            return session.derived(cause, [model])
        layers = direct_layers(model)
        if model.is_sequential:
            return session.made([layer for layer in layers if layer.class_name != "InputLayer"])
        if any(layer.is_operation for layer in layers):
            unknown = session.unknown("which operations count as layers depends on the release of Keras")
            listing = session.derived(unknown, layers)
            # Those after the last operation keep their places from the end, and so does a lone input.
            after = itertools.takewhile(lambda layer: not layer.is_operation, reversed(layers))
            listing.members |= {-place: layer for place, layer in enumerate(after, 1)}
            if [layer for layer in layers if layer.class_name == "InputLayer"] == layers[:1]:
                listing.members[0] = layers[0]
            return listing
        if (
            session.era.is_standalone and model.is_graph
        ):  # there it is the model's own list, which scripts shorten
            model.cells["layers"] = Cell(layers, model.born)
        return session.made(layers)

    def get_layer(self, model: ModelObject, name: object = None, index: object = None) -> object:
        if index is not None:
            return self.session.operator("[]", self.layers_of(model), index)
        if (cause := self.session.first_unknown(name, model.stack.value)) is not None:
            return self.session.derived(cause, [model])
        found = [layer for layer in direct_layers(model) if layer.name == name]
        if not found:
            raise Untranslatable(f"the model has no layer {name!r}")
        return found[0]


def input_shapes(layer: LayerObject) -> list[Any]:
    """Those that it was built for."""
    given = layer.built_for
    is_one = isinstance(given, StaticShape) or not all(isinstance(shape, list | tuple) for shape in given)
    return [
        tuple(n if isinstance(n, int) else None for n in shape) for shape in ([given] if is_one else given)
    ]

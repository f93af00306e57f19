"""The names in Keras and TensorFlow that build models rather than compute tensors, under every spelling."""

import re
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from kimport.dialects.dtypes import dtype_name
from kimport.dialects.script_eras import era_of_class
from kimport.interpreter.frames import EMPTY, Cell, Closure
from kimport.interpreter.objects import Class, Instance, Method, Native, natives
from kimport.interpreter.unknowns import Unknown
from kimport.layers.constructors import constructors
from kimport.layers.functions.context import DType
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.names import canonical
from kimport.scripts.keras_classes import KerasClasses
from kimport.scripts.keras_models import Saver, save
from kimport.scripts.keras_objects import ACTIVATION_NAMES, LayerObject, ModelObject, Variable
from kimport.scripts.keras_variables import first_value, make_variable
from kimport.scripts.standard_library import as_decorator

if TYPE_CHECKING:
    from kimport.scripts.session import Session

KERAS_PACKAGES = ("keras", "tf_keras", "keras_core", "keras_applications", "tensorflow", "tensorflow_core")
SEALING = re.compile("fit|fit_generator|train_on_batch|save|save_weights|load_weights")

_MERGES = ("add", "subtract", "multiply", "average", "maximum", "minimum", "concatenate", "dot")
_SAME_EVERYWHERE = ("relu", "tanh", "sigmoid", "softmax", "elu", "selu", "softplus", "softsign", "linear")
_FOR_TRAINING = {
    "optimizers",
    "callbacks",
    "metrics",
    "constraints",
    "preprocessing",
    "data",
    "summary",
    "train",
}
_MODULES = (
    "layers models backend activations initializers regularizers constraints optimizers callbacks utils"
)
_FLAGS = re.compile(r"FLAGS|DEFINE_\w+")


class KerasApi:
    def __init__(self, session: "Session") -> None:
        self.session = session
        self.builds_graphs = session.era.builds_graphs
        self.floatx = "float32"
        self.policy: str | None = None  # the layers' dtype, where that is not `floatx`
        self.epsilon = Cell(1e-7)
        self.fits_era = True  # False once a constructor has refused its arguments
        self.custom_objects: dict[object, object] = {}
        self.activations: set[object] = set()  # the script's functions that it uses as such
        self.uses_tensorflow1 = False
        self._replaced: dict[str, object] = {}
        self.name_counts: Counter[str] = Counter()  # of the layers whose names Keras has made up
        self.classes = classes = KerasClasses(session)
        draw = Native(lambda _, /, *arguments, **keywords: first_value(session, *arguments, **keywords))
        initializer = Class(session, "Initializer", members={"__call__": draw})
        self._initializer = Native(lambda *_, **__: Instance(initializer))
        self._names: dict[str, object] = {
            **dict.fromkeys(["Layer", "AbstractRNNCell", "BaseRandomLayer"], classes.layer),
            **dict.fromkeys(["Model", "Functional", "Network", "Container"], classes.model),
            **dict.fromkeys(["DropoutRNNCell", "DropoutRNNCellMixin"], classes.dropout_mixin),
            "Sequential": classes.sequential,
            "Wrapper": classes.wrapper,
        }
        functions: dict[str, Any] = {
            "Input": self.input,
            "Variable variable": partial(make_variable, session),
            "ModelCheckpoint": lambda filepath, *_, **__: Saver(filepath),
            "image_data_format": lambda: session.data_format.value,
            "image_dim_ordering": self.dim_ordering,
            "floatx": lambda: DType(self.floatx),
            "epsilon": lambda: self.epsilon.value,
            "Policy DTypePolicy": lambda name, *_, **__: name,
            "set_value": self.set_value,
            "save_model": save,
            "Checkpoint": self.checkpoint,
            "multi_gpu_model": lambda model, *_, **__: model,
            "function keras_export tf_export register_keras_serializable do_not_convert shape_type_conversion"
            " recompute_grad": as_decorator,
            "custom_gradient": lambda f: Native(
                lambda *x, **k: session.operator("[]", session.call(f, x, k), 0)
            ),
            "deserialize_keras_object": self.deserialize,
            "get_source_inputs": session.wiring.source_inputs,
        }
        setters: dict[str, Any] = {
            "set_image_data_format set_image_dim_ordering": self.set_data_format,
            "set_epsilon": lambda value: session.write(self.epsilon, value),
            "get_custom_objects": lambda: session.made(self.custom_objects),
            "load_model": self.load_model,
            "CustomObjectScope custom_object_scope": self.custom_objects.update,
            "set_floatx": self.set_floatx,
            "set_global_policy set_policy set_dtype_policy": self.set_policy,
            "clear_session": lambda **_: self.name_counts.clear(),
            "disable_eager_execution disable_v2_behavior": self.build_graphs,
        }
        self._setters = natives(setters)
        self._names |= natives(functions) | self._setters

    def makes_or_sets(self, callee: object) -> bool:
        """Whether it makes or calls a layer, or changes one of Keras's settings."""
        match callee:
            case LayerObject():
                return True
            case Method(Native(), Instance() as owner):  # of what stands for a layer that was not made
                return owner.kind.make is not None and not isinstance(owner, LayerObject)
            case Closure(program):
                return program.origin.place.file.endswith(".in")
            case Class(make=make):
                return make is not None
        return any(callee is setter for setter in self._setters.values())

    def find(self, path: str) -> object:
        """EMPTY for a module, and for a function of the closed table."""
        session = self.session
        *modules, name = path.split(".")
        within = set(modules)
        if name in self._replaced:
            return self._replaced[name]
        if (
            name in ("Session", "placeholder", "contrib", "set_random_seed", "ConfigProto")
            and "v1" not in within
        ):
            self.uses_tensorflow1 = True
        if name.upper().strip("_") == "VERSION" or (
            name.startswith("_") and not re.match("_(v[12]|tf_keras|api)", name)
        ):
            return session.unknown(f"kimport does not know {path}")
        if ("flags" in within and _FLAGS.fullmatch(name)) or (modules[-1] == "app" and name == "run"):
            return session.symbol(f"absl.{modules[-1]}.{name}")
        if any("applications" in module for module in within) and name[0].isupper():
            return session.stock.find(name, within)
        if within & {"initializers", "initializations"} or name.endswith("_initializer"):
            return self._initializer
        if "regularizers" in within:
            return Native(partial(_regularizer, name.lower()))
        if modules[-1] == "activations" and name in ("get", "deserialize"):
            return Native(lambda identifier, *_, **__: self.activation_function(identifier))
        if modules[-1] == "layers" and name == "deserialize":
            return Native(self.deserialize)
        if name in self._names and (name != "function" or modules[-1] != "backend"):
            return self._names[name]
        if name in ("LambdaCallback", "LearningRateScheduler"):  # its functions, for `fit` to call
            return Symbol(path, Native(lambda *functions, **named: (*functions, *named.values())))
        if "layers" in within and name in (*_MERGES, "merge"):
            # `keras.layers.merge` is a function in Keras 1, and a module later.
            return Symbol(path, Native(partial(self.merge, name)))
        if (
            name[0].isupper()
            and not (within & _FOR_TRAINING and "layers" not in within)
            and not within & {"ops", "raw_ops", "losses"}
        ):
            return self.classes.built_in(name, era_of_class(session.era, path)) or EMPTY
        is_filled = modules[-1] == "backend" and name in ("zeros", "ones")
        if is_filled and session.rules.zeros_are_variables and session.tape is None:
            return Native(partial(self.filled_variable, name))
        return EMPTY

    def exported(self, package: str, name: str) -> bool:
        """Whether `from package import *` gives the name."""
        module = package.rpartition(".")[2]
        if package.partition(".")[0] not in KERAS_PACKAGES or module in ("backend", "ops", "activations"):
            path = f"{package}.{name}"
            return bool(canonical(path, self.session.semantics)) or path in self.session.standard.names
        if ".layers" in package:
            return (
                name in ("Input", "Layer", "K", *_MERGES)
                or next(constructors(name), None) is not None
                or (name == "merge" and self.session.rules.exports_merge)
            )
        if module == "applications":
            return name[0].isupper() and not isinstance(self.session.stock.find(name), Unknown)
        exports = {
            "models": "Sequential Model Input load_model save_model",
            "callbacks": "ModelCheckpoint",
            "regularizers": "l1 l2 l1_l2 L1 L2 L1L2",
            "keras": f"Sequential Model Input {_MODULES}",
        }
        return name in exports.get(module, "").split()

    def replace(self, what: str, value: object) -> None:
        name = what.rpartition(".")[2]
        if "." not in what:
            self.session.refuse_in_call(f"kimport does not follow an assignment to {what}")
        elif what.partition(".")[0] in KERAS_PACKAGES:
            if self.session.branches:
                value = self.session.unknown(f"{what} is replaced under a condition that is unknown")
            self._replaced[name] = self.custom_objects[name] = value

    def set_data_format(self, given: object) -> None:
        session = self.session
        if isinstance(given, str):
            given = "channels_first" if given in ("th", "channels_first") else "channels_last"
            session.semantics = replace(session.semantics, data_format=given)
        session.write(session.data_format, given)

    def dim_ordering(self) -> object:
        given = self.session.data_format.value
        return given if isinstance(given, Unknown) else "th" if given == "channels_first" else "tf"

    def set_floatx(self, dtype: object) -> None:
        self.floatx = self.dtype(dtype)

    def set_policy(self, policy: object) -> None:
        self.policy = policy if isinstance(policy, str) else None

    def build_graphs(self) -> None:
        self.builds_graphs = True

    def set_value(self, variable: object, *_: object, **__: object) -> object:
        """The file has a weight's last value. That of a variable which no layer saves is lost."""
        self.session.refuse_in_call("its call assigns to a variable")
        if isinstance(variable, Variable):
            variable.initial = None
        return variable

    def dtype(self, given: object) -> str:
        name = given.path if isinstance(given, Symbol) else given
        return dtype_name(name) if isinstance(name, str | dict) else self.floatx

    def input(self, *arguments: object, **keywords: object) -> object:
        order = self.session.rules.input_parameters
        kind = self.classes.built_in("InputLayer")
        layer = self.session.call(kind, (), dict(zip(order, arguments, strict=False)) | keywords)
        return (
            layer.nodes[0].outputs
            if isinstance(layer, LayerObject) and layer.nodes
            else self.session.unknown("an Input has no shape")
        )

    def new_input(self, declared: object, name: str = "", dtype: object = None) -> object:
        """From a shape with its batch size, or an unknown one without."""
        return self.input(
            **{"shape" if isinstance(declared, Unknown) else "batch_shape": declared}, name=name, dtype=dtype
        )

    def input_like(self, other: LayerObject) -> object:
        made = self.new_input(other.config["batch_input_shape"], dtype=other.config["dtype"])
        if node := self.session.wiring.node_of(made):
            node.layer.axes, node.layer.demands = other.axes, other.demands
            node.layer.declared_input = other.declared_input
        return made

    def function_layer(self, function: object, prefix: str) -> LayerObject:
        kind = self.classes.built_in("Lambda")
        assert kind
        layer = LayerObject(kind)
        layer.function = function
        layer.give_name(None, f"op_{prefix}")
        return layer

    def activation_function(self, given: object) -> object:
        if isinstance(given, dict):
            given = given.get("config") if given.get("class_name") == "function" else self.deserialize(given)
        if not isinstance(given, str | None):
            return given
        own = self._registered_activation(given)
        if own is EMPTY and given not in (*ACTIVATION_NAMES, None):
            own = self.session.definition(given or "")
        return self.session.symbol(f"keras.activations.{given or 'linear'}") if own is EMPTY else own

    def _registered_activation(self, name: str | None) -> object:
        is_taken = self.session.rules.reserves_activation_names and name in ACTIVATION_NAMES
        return EMPTY if is_taken else self.custom_objects.get(name, EMPTY)

    def activation_setting(self, given: object) -> object:
        """A name, or a layer that serves as the activation."""
        if isinstance(given, str | None) and (own := self._registered_activation(given)) is not EMPTY:
            given = own
        if isinstance(given, Symbol):
            name = (canonical(given.path, self.session.semantics) or given.path).partition(".")
            if name[2] in _SAME_EVERYWHERE or (name[0] == "activations" and name[2] in ACTIVATION_NAMES):
                return name[2]
        if isinstance(given, str | None | LayerObject | dict):
            return given
        self.activations.add(given.program.name if isinstance(given, Closure) else "")
        return self.function_layer(given, "activation")

    def deserialize(self, entry: object, *_: object, **__: object) -> object:
        """A layer from its part of a file's config."""
        if not (isinstance(entry, dict) and isinstance(entry.get("config"), dict)):
            return self.activation_function(entry) if isinstance(entry, dict) else entry
        kind = self.session.definition(str(entry.get("class_name")))
        if isinstance(kind, Class):
            return self.session.call(self.session.attribute(kind, "from_config"), [entry["config"]])
        layer = self.session.call(self.classes.layer, (), {"name": entry["config"].get("name")})
        assert isinstance(layer, LayerObject)
        layer.entry = entry
        return layer

    def load_model(
        self, path: object = None, custom_objects: object = None, *_: object, **__: object
    ) -> Unknown:
        if isinstance(custom_objects, dict):
            self.custom_objects |= custom_objects
        return self.session.unknown("it is a model that the script loads from a file")

    def checkpoint(self, *arguments: object, **keywords: object) -> Unknown:
        for model in [*arguments, *keywords.values()]:
            if isinstance(model, ModelObject):
                self.session.draft(model, 2)
        return self.session.unknown("it is a checkpoint")

    def filled_variable(
        self, function: str, shape: object, dtype: object = None, name: object = None
    ) -> object:
        value = self.session.call(self.session.symbol(f"numpy.{function}"), [shape])
        return make_variable(self.session, value, name=name)

    def merge(self, name: str, /, inputs: object, *arguments: object, **keywords: object) -> object:
        kind = self.classes.built_in(name.capitalize())
        layer = self.session.call(kind, [None, *arguments] if name == "merge" else arguments, keywords)
        return self.session.call(layer, [inputs])


def _regularizer(name: str, *arguments: object, **keywords: object) -> object:
    if name in ("get", "deserialize", "serialize"):
        return arguments[0] if not isinstance(arguments[0], str) else _regularizer(arguments[0])
    kinds = re.findall("l[12]", name)
    given = dict(zip(kinds, arguments, strict=False)) | {
        kinds[0] if key == "l" else key: x for key, x in keywords.items()
    }
    factors = {kind: given.get(kind, 0.0 if name == "l1l2" else 0.01) for kind in kinds}
    is_known = kinds and all(isinstance(factor, int | float) for factor in factors.values())
    return {"class_name": "L1L2", "config": factors} if is_known else {"class_name": "unknown"}

"""Keras's classes as a script sees them: Layer, Model, Sequential and the built-in layers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from kimport.dialects.construction import constructor_in
from kimport.dialects.era_detection import Era
from kimport.interpreter.objects import Class, Decorated, Native, natives
from kimport.layers.constructors import constructors
from kimport.layers.nests import listed
from kimport.scripts import keras_layers as layers
from kimport.scripts import keras_models as models
from kimport.scripts.keras_built_ins import start_built_in, start_input, start_lambda
from kimport.scripts.keras_objects import LayerObject, ModelObject
from kimport.scripts.keras_variables import add_weight, named_weight, weights_of
from kimport.scripts.standard_library import nothing

if TYPE_CHECKING:
    from kimport.scripts.session import Session


def _properties(functions: Mapping[str, Callable[..., object]]) -> dict[str, object]:
    return {name: Decorated("property", function) for name, function in natives(functions).items()}


_LAYER_METHODS = natives({
    "__init__": layers.start,
    "__call__": layers.call,
    "call": layers.base_call,
    "build": layers.build,
    "add_weight add_variable": add_weight,
    "compute_mask": layers.compute_mask,
    "compute_output_shape get_output_shape_for": layers.output_shape_for,
    "get_input_at": partial(layers.tensors, 0),
    "get_output_at": partial(layers.tensors, 1),
    "add_loss add_metric add_update compile set_weights summary adapt reset_states reset_state": nothing,
})  # fmt: skip
_LAYER_PROPERTIES = _properties({
    "input": partial(layers.tensors, 0),
    "output": partial(layers.tensors, 1),
    "input_shape": partial(layers.shapes, 0),
    "output_shape": partial(layers.shapes, 1),
    "dtype compute_dtype _compute_dtype variable_dtype": layers.dtype_of,
    "trainable_weights": partial(weights_of, True),
    "non_trainable_weights": partial(weights_of, False),
    "weights variables": partial(weights_of, None),
    "name": lambda layer: layer.name,
})  # fmt: skip
_MODEL_METHODS = natives({
    "__init__": models.start_model,
    "get_layer": models.get_layer,
    "build": models.build_model,
    "fit fit_generator train_on_batch": models.train,
    "save save_weights": models.save,
    "load_weights": models.load,
    "predict predict_on_batch evaluate": models.predict,
})  # fmt: skip
_MODEL_PROPERTIES = _properties({
    "layers": models.layers_of,
    "inputs": lambda model: listed(layers.tensors(0, model)),
    "outputs": lambda model: listed(layers.tensors(1, model)),
    "_layers _self_tracked_trackables": models.private_layers,
})  # fmt: skip
_SEQUENTIAL = natives({"__init__": models.start_sequential, "add": models.add, "pop": models.pop})
_DROPOUT_MIXIN = natives({"{get,reset}_{,recurrent_}dropout_mask{,_for_cell}": nothing})
_STARTS = natives({"InputLayer": start_input, "Lambda": start_lambda})
_WEIGHTS = _properties({name: partial(named_weight, name) for name in layers.BUILT_IN_WEIGHTS})


class KerasClasses:
    """Each reading has its own, since a script may assign to them."""

    def __init__(self, session: "Session") -> None:
        self.session = session
        self._built_ins: dict[tuple[str, Era], Class] = {}
        from_config = Native(lambda kind, config, *_, **__: session.call(kind, (), config))
        self.layer = Class(session, "Layer", [], _LAYER_METHODS | _LAYER_PROPERTIES, LayerObject)
        self.layer.assign("supports_masking", False)
        self.layer.assign("from_config", Decorated("classmethod", from_config))
        self.model = Class(session, "Model", [self.layer], _MODEL_METHODS | _MODEL_PROPERTIES, ModelObject)
        self.sequential = Class(session, "Sequential", [self.model], _SEQUENTIAL)
        self.wrapper = Class(session, "Wrapper", [self.layer], {"__init__": Native(layers.start_wrapper)})
        self.dropout_mixin = Class(session, "DropoutRNNCell", [], _DROPOUT_MIXIN)

    def built_in(self, name: str, era: Era | None = None) -> Class | None:
        """With the constructor of `era`, by default the script's."""
        era = era or self.session.era
        if not (found := constructor_in(era, name) or next(constructors(name), None)):
            return None
        name = found.class_name
        if (name, era) not in self._built_ins:
            members = {"__init__": _STARTS.get(name) or Native(partial(start_built_in, found)), **_WEIGHTS}
            self._built_ins[name, era] = Class(self.session, name, [self.layer], members)
        return self._built_ins[name, era]

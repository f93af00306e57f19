"""A config that TensorFlow.js wrote itself, respelled as Keras would have written it."""

from collections.abc import Mapping
from typing import Any

from kimport.errors import UnsupportedError
from kimport.formats.configs.keras_config import config_of, objects

Entry = dict[str, Any]

_RECURRENT = {"SimpleRNN", "GRU", "LSTM", "RNN", "ConvLSTM2D", "Bidirectional"}
_KEEP_MASKS = _RECURRENT | {"Dense", "Activation", "ReLU", "PReLU", "TimeDistributed"}
_KEEP_MASKS |= {"BatchNormalization", "LayerNormalization", "GaussianNoise"}
_KEEP_MASKS |= {"Dropout", "SpatialDropout1D", "GaussianDropout", "AlphaDropout"}


def respell(model: Entry, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """In place. `shapes` are those of the weights, by name."""
    named = (item for item in objects(model) if "class_name" in item)
    entries = [item for item in named if isinstance(item.get("config"), dict | list)]
    for entry in entries:
        _respell_layer(entry["class_name"], config_of(entry), shapes)
    if any(map(_makes_mask, entries)):
        for entry in entries:
            _check_masks(entry)


def _respell_layer(class_name: str, config: Entry, shapes: Mapping[str, tuple[int, ...]]) -> None:
    # An option that was not given is written as null.
    for key in [key for key, value in config.items() if value is None and key != "merge_mode"]:
        del config[key]
    if class_name == "RNN":  # it repeats the options of its cell
        for key in config["cell"]["config"].keys() - {"name", "trainable", "batch_input_shape", "dtype"}:
            config.pop(key, None)
    elif class_name == "ConvLSTM2D":
        config.pop("implementation", None)
    elif class_name == "DepthwiseConv2D":  # it records a dilation that it does not apply
        config.pop("dilation_rate", None)
    elif class_name.endswith("3D") and config.get("padding") == "same":
        _check_window(class_name, config)
    elif class_name == "Reshape":
        config["target_shape"] = [-1 if size is None else size for size in config["target_shape"]]
    elif class_name == "SeparableConv2D" and (shape := shapes.get(f"{config['name']}/depthwise_kernel")):
        config.setdefault("depth_multiplier", shape[-1])


def _check_window(class_name: str, config: Entry) -> None:
    window = config.get("kernel_size") or config["pool_size"]
    if any(size < stride for size, stride in zip(window, config["strides"], strict=True)):
        raise UnsupportedError(
            f"layer {config['name']!r} ({class_name}): with a window smaller than its stride, TensorFlow.js "
            "pads by a negative amount, which kimport does not reproduce. Build the model in Keras."
        )


def _makes_mask(entry: Entry) -> bool:
    kind = entry["class_name"]
    return bool(kind == "Masking" or (kind == "Embedding" and entry["config"].get("mask_zero")))


def _check_masks(model: Entry) -> None:
    """TensorFlow.js gives a recurrent layer the last mask that any layer saw, even one from another branch.

    That agrees with Keras only where a plain chain of layers leads to it from the mask's maker.
    """
    masked: set[str] = set()
    previous = None
    for layer in config_of(model).get("layers", []):
        name, kind = layer["config"]["name"], layer["class_name"]
        calls = layer.get("inbound_nodes", [[[previous]]])
        gets_mask = all(call[0][0] in masked for call in calls)
        if kind in _RECURRENT and not gets_mask:
            raise UnsupportedError(
                f"layer {name!r} ({kind}): TensorFlow.js would give it the mask of an unrelated layer, which "
                "kimport does not reproduce. Remove the masking, or build the model in Keras."
            )
        gives_steps = kind not in _RECURRENT or layer["config"].get("layer", layer)["config"].get(
            "return_sequences"
        )
        if _makes_mask(layer) or (gets_mask and kind in _KEEP_MASKS and gives_steps):
            masked.add(name)
        previous = name

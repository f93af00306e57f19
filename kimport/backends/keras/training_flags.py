"""Keep a call's `training=True` from other layers: Keras 3.16 carries it on to those that are given none."""

from collections.abc import Iterator

from kimport.backends.keras.wiring import Config
from kimport.formats.configs.keras_config import objects

_RATES = ("rate", "stddev", "dropout", "recurrent_dropout")
_OTHER_READERS = ("BatchNormalization", "SpectralNormalization", "Random", "RandAugment")


def confine_training(model: Config) -> bool:
    """Give `training=False` to each call that would heed another's flag. Returns whether there was one."""
    if not any(node["kwargs"].get("training") for node in objects(model) if "kwargs" in node):
        return False
    unflagged = list(_unflagged_calls(model))
    for node in unflagged:
        node["kwargs"] = {**node["kwargs"], "training": False}
    return bool(unflagged)


def _unflagged_calls(model: Config) -> Iterator[Config]:
    for layer in model["config"].get("layers", ()):
        nodes = [node for node in layer.get("inbound_nodes", ()) if "training" not in node["kwargs"]]
        if any(map(_heeds_flag, objects(layer))):
            yield from nodes
        if not any(node["kwargs"].get("training") for node in layer.get("inbound_nodes", ())):
            yield from _unflagged_calls(layer)


def _heeds_flag(item: Config) -> bool:
    is_reader = str(item.get("class_name")).startswith(_OTHER_READERS)
    return is_reader or any(item.get(rate) for rate in _RATES)

"""Keras 3 keeps the latest `training=` of any call for the layers that run after it and are given none.

Every release does so in a custom `call`, and from 3.16 on a graph of layers does too. In kimport the flag
ends with its call, so a model in which that makes a difference is refused.
"""

from dataclasses import dataclass

from kimport.dialects.era_detection import Era
from kimport.errors import UnsupportedError
from kimport.layers.base import Layer
from kimport.layers.images import Augmentation, RandomCrop
from kimport.layers.network import Network
from kimport.layers.normalization import BatchNormalization
from kimport.layers.regularization import Dropout, GaussianNoise
from kimport.layers.rescaling import SpectralNormalization


@dataclass
class TrainingFlow:
    """What a layer, or a run of calls, does with the flag."""

    reads_flag: bool = False  # whether its numbers depend on the one that it finds
    left: bool | None = None  # the flag that it leaves behind, if it sets one
    setter: str = ""  # the layer that was called with that

    def add(self, name: str, given: object, inner: "TrainingFlow", outer: bool = False) -> str:
        """Note the next call. Returns a problem if Keras has another flag for it than `outer`."""
        problem = ""
        if given is not None:
            self.left, self.setter = bool(given), name
        elif inner.reads_flag and self.left is None:
            self.reads_flag = True
        elif inner.reads_flag and self.left != outer:
            problem = (
                f"{self.setter!r} is called with training={self.left}, which Keras 3 carries on to the later "
                f"layer {name!r}, and kimport does not. Give that call a training= of its own"
            )
        if inner.left is not None:
            self.left, self.setter = inner.left, inner.setter
        return problem


def training_flow(layer: Layer, era: Era) -> TrainingFlow:
    """A script's layer has its own flow, once its code has been read."""
    if (own := getattr(layer, "training_flow", None)) is not None:
        assert isinstance(own, TrainingFlow)
        return own
    flow = TrainingFlow(reads_flag=_reads_flag(layer))
    if not (isinstance(layer, Network) and era.since("keras3", 3, 16)):
        for _, inner in layer.sublayers():
            flow.add(inner.name, None, training_flow(inner, era))
        return flow
    flows = {inner.name: training_flow(inner, era) for inner in layer.layers}
    for call in layer.calls:
        if problem := flow.add(call.layer, call.kwargs.get("training"), flows[call.layer]):
            earlier = "" if era.release_is_known else ", or --assume keras_version=3.8 if that is the writer"
            raise UnsupportedError(problem + earlier)
    return flow


def refuse_carried_training(network: Network, era: Era) -> None:
    if era.since("keras3", 3, 16):
        training_flow(network, era)


def _reads_flag(layer: Layer) -> bool:
    match layer:
        case BatchNormalization():
            return layer.uses_batch(True) != layer.uses_batch(False)
        case Dropout():
            return layer.rate > 0
        case GaussianNoise():
            return bool(layer.stddev or layer.rate)
        case Augmentation() | RandomCrop() | SpectralNormalization():
            return True
    return any(getattr(layer, rate, 0) for rate in ("dropout", "recurrent_dropout"))  # attention and cells

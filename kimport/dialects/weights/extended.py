"""Storage of the later layers: vocabularies, quantized weights and other special forms."""

from collections.abc import Sequence

from kimport.dialects.context import Context, Source
from kimport.dialects.weights.storage import Storage
from kimport.layers.base import Layer
from kimport.layers.network import Network
from kimport.layers.weights import WeightSpec


def complete(context: Context, network: Network) -> Network:
    """Fill in the fields that are stored with the weights, before the network is lowered."""
    return network


def storages(context: Context, source: Source, layer: Layer, specs: Sequence[WeightSpec]) -> list[Storage]:
    """The layer's forms, or none for the usual ones. Also asked for layers that declare no weights."""
    return []

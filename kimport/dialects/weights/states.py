"""The state that a SavedModel holds for a stateful layer, and from which Keras goes on."""

from msgspec.structs import replace

from kimport.dialects.context import Context
from kimport.dialects.weights.layouts import object_graph as checkpoint
from kimport.formats.model_file import Checkpoint
from kimport.layers.base import Layer, Path, walk
from kimport.layers.network import Network, transform_network
from kimport.layers.recurrent import RNN


def with_stored_states(context: Context, network: Network) -> Network:
    root = context.file.weights
    paths = {path for path, layer in walk(network) if isinstance(layer, RNN) and layer.stateful}
    if not paths or not isinstance(root, Checkpoint):
        return network
    nodes = checkpoint.locate(network, root, paths)
    states = {
        path: [array.read() for array in checkpoint.states(nodes[path], context.file.weights_are_separate)]
        for path in paths & nodes.keys()
    }
    arrays = [array for own in states.values() for array in own]
    if not any(array.any() for array in arrays):
        return network
    if network.input_layers[0].shape[0] not in (None, *map(len, arrays)):
        context.assume(
            "the model starts from a state of zeros: the stored one is for another batch size",
            changes_numbers=True,
        )
        return network

    def resume(path: Path, layer: Layer) -> Layer:
        if path not in states:
            return layer
        return replace(layer, stored_states=tuple(tuple(x.ravel().tolist()) for x in states[path]))

    return transform_network(network, resume)

"""The built-in classes that cannot run, and why."""

from kimport.dialects.context import Context, Reader, SavedLayer
from kimport.errors import UnsupportedError
from kimport.layers.base import Layer

_WRAPS_CODE = "whose code is not in the file. Cut the model before or after it in Keras, or give your own"
_LEARNS = "its vocabulary changes as it runs. Replace it with a StringLookup and an Embedding"
REFUSED = {
    "FlaxLayer": f"it wraps a Flax module, {_WRAPS_CODE} with custom_objects=",
    "JaxLayer": f"it wraps a JAX function, {_WRAPS_CODE} with custom_objects=",
    "TorchModuleWrapper": "it holds a pickled PyTorch module, and loading a pickle runs code. Rebuild that "
    "part with Keras layers",
    "TFSMLayer": "it runs a TensorFlow graph from another file, which kimport never executes. Load the "
    "Keras model that the graph was exported from",
    "DynamicEmbedding": _LEARNS,
    "DynamicLookup": _LEARNS,
    "CategoryCrossing": "it joins strings in a way that only TensorFlow 2.3 to 2.6 had. Use HashedCrossing",
}


def _refuse(context: Context, source: SavedLayer) -> Layer:
    raise UnsupportedError(f"{REFUSED[source.class_name]}.")


READERS: dict[str, Reader] = dict.fromkeys(REFUSED, _refuse)

"""Read a model's `params` from its file. Every stored array is used once, with its shape checked."""

from collections.abc import Mapping

import numpy as np

from kimport.dialects.architecture import Architecture
from kimport.dialects.context import Source
from kimport.dialects.weights import extended
from kimport.dialects.weights import storage_forms as variants
from kimport.dialects.weights.layouts.layer_lists import bind_layer_lists
from kimport.dialects.weights.layouts.named_arrays import bind_named_arrays
from kimport.dialects.weights.layouts.object_graph import bind_checkpoint
from kimport.dialects.weights.layouts.object_tree import bind_object_tree
from kimport.dialects.weights.optimization_wrappers import Binder, bind_with_wrappers
from kimport.dialects.weights.storage import Bound, Holder
from kimport.errors import InputError, InvalidFileError
from kimport.formats.alignment import aligned
from kimport.formats.model_file import Checkpoint, LayerLists, NamedArrays, ObjectTree
from kimport.graph import DTYPES, Array, Params
from kimport.layers.base import Path, join_path, walk
from kimport.layers.failures import MALFORMED, in_layer
from kimport.layers.weights import WeightSpec

Declared = Mapping[Path, Mapping[str, WeightSpec]]

BINDERS: dict[type, Binder] = {
    LayerLists: bind_layer_lists,
    ObjectTree: bind_object_tree,
    Checkpoint: bind_checkpoint,
    NamedArrays: bind_named_arrays,
}


def bind(architecture: Architecture, declared: Declared) -> dict[Path, Bound]:
    """Find each weight's stored array, without reading any."""
    context, stored = architecture.context, architecture.context.file.weights
    if stored is None:
        if context.file.missing_weights:
            raise InvalidFileError(context.file.missing_weights)
        if not declared:
            return {}
        raise InputError("the file holds an architecture only. Give its weights with weights= (--weights).")
    holders = {}
    for path, layer in walk(architecture.network):
        source = context.sources.get(path) or context.sources.setdefault(path, Source(layer.kind, {}, path))
        specs = list(declared.get(path, {}).values())
        forms = extended.storages(context, source, layer, specs)
        if forms or specs:
            holders[path] = Holder(path, layer, forms or variants.storages(context, source, layer, specs))
    if any(spec.layout == "kernel" for specs in declared.values() for spec in specs.values()):
        context.on_theano()
    return bind_with_wrappers(BINDERS[type(stored)], context, architecture.network, holders, stored)


def read_weights(architecture: Architecture, declared: Declared) -> Params:
    flips = architecture.context.era.backend == "theano"
    params: Params = {}
    for path, (storage, stored) in bind(architecture, declared).items():
        try:
            arrays = storage.convert({name: array.read() for name, array in stored.items()})
            weights = {
                name: _as_param(spec, arrays[name], spec.dtype or architecture.float_dtype, flips)
                for name, spec in declared.get(path, {}).items()
            }
        except (InvalidFileError, *MALFORMED) as error:
            raise in_layer(f"layer {join_path(path)!r}", error) from error
        if weights and params.setdefault(join_path(path), weights) is not weights:
            raise InvalidFileError(f"two layers have the path {join_path(path)!r}; rename one of them")
    return params


def _as_param(spec: WeightSpec, array: Array, dtype: str, flips: bool) -> Array:
    if array.shape != spec.keras_shape or array.dtype.name not in DTYPES:
        raise InvalidFileError(
            f"its {spec.name} must be numbers of shape {spec.keras_shape}, not {array.dtype} {array.shape}"
        )
    array = spec.from_keras(array)
    if flips and spec.layout == "kernel":  # Theano convolves; Keras undid that for depthwise kernels only
        array = np.flip(array, tuple(range(2, array.ndim)))
    with np.errstate(all="ignore"):
        return aligned(np.asarray(array), dtype)

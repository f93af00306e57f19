"""Read a model's `params` from its file. Every stored array is used once, with its shape checked."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kimport.dialects.architecture import Architecture, read_architecture
from kimport.dialects.context import SavedLayer
from kimport.dialects.options import ReadOptions
from kimport.dialects.weights.layouts import layout_of
from kimport.dialects.weights.layouts.weight_layout import Taken, WeightLayout, uncalled
from kimport.dialects.weights.optimization_wrappers import Wrapper
from kimport.dialects.weights.slots import Bound, Holder, Holders, Storage
from kimport.dialects.weights.storage_forms import storages
from kimport.errors import InputError, InvalidFileError, KimportError
from kimport.formats.alignment import aligned, aligned_kernel
from kimport.formats.model_file import LayerLists, ModelFile
from kimport.graph import DTYPES, Array, Params
from kimport.layers.base import Path, join_path, walk
from kimport.layers.failures import MALFORMED, in_layer
from kimport.layers.model_graph import lower_model
from kimport.layers.optimized import Optimized
from kimport.layers.output_names import Names
from kimport.layers.weights import WeightSpec

Declared = Mapping[Path, Mapping[str, WeightSpec]]
SizePairs = dict[tuple[Path, str, int], tuple[int, int]]  # by layer, weight and axis: (wanted, stored)


def bind(architecture: Architecture, declared: Declared) -> dict[Path, Bound]:
    """Find each weight's stored array, without reading any."""
    context = architecture.context
    if context.file.weights is None:
        if context.file.missing_weights:
            raise InvalidFileError(context.file.missing_weights)
        if not declared:
            return {}
        raise InputError("the file holds an architecture only. Give its weights with weights= (--weights).")
    return _bind_holders(*_holders(architecture, declared))


def paired_sizes(architecture: Architecture, declared: Declared) -> SizePairs | None:
    """Each size of each weight, beside that of the array that it would get if sizes did not count."""
    layout, holders = _holders(architecture, declared)
    forms: dict[int, Storage] = {}

    def loosened(form: Storage) -> Storage:
        loose = replace(form, slots=[slot._replace(shape=(None,) * len(slot.shape)) for slot in form.slots])
        forms[id(loose)] = form
        return loose

    loose = {
        path: replace(each, storages=list(map(loosened, each.storages))) for path, each in holders.items()
    }
    try:
        bound = _bind_holders(layout, loose)
    except InvalidFileError:
        return None
    return {
        (path, slot.name, axis): (wanted, arrays[slot.name].shape[axis])
        for path, (storage, arrays) in bound.items()
        for slot in forms.get(id(storage), storage).slots
        for axis, wanted in enumerate(slot.shape)
        if wanted is not None
    }


def _holders(architecture: Architecture, declared: Declared) -> tuple[WeightLayout[Any], Holders]:
    context = architecture.context
    if context.options.by_name and not isinstance(context.file.weights, LayerLists):
        raise InputError("by_name applies to HDF5 files that list their layers by name, as in Keras")
    layout, holders = layout_of(context, architecture.network), {}
    for path, layer in walk(architecture.network):
        source = context.sources.setdefault(path, SavedLayer(layer.kind, {}, path))
        specs = list(declared.get(path, {}).values())
        if forms := storages(layout, source, layer, specs):
            holders[path] = Holder(path, layer, forms)
    if any(spec.layout == "kernel" for specs in declared.values() for spec in specs.values()):
        context.on_theano()
    return layout, holders


def read_for_outputs(file: ModelFile, options: ReadOptions, outputs: Names | None) -> Architecture:
    """The whole model if it loads, since every array is then checked. Otherwise what the outputs need."""
    if outputs is not None:
        with suppress(KimportError):
            whole = read_architecture(file, options)
            bind(whole, lower_model(whole.network, whole.float_dtype, options.limits).weights)
            return whole
    return read_architecture(file, options, outputs)


def _bind_holders(layout: WeightLayout[Any], holders: Holders) -> dict[Path, Bound]:
    """The wrappers of pruning and quantization claim their arrays first."""
    idle = uncalled(layout.network)
    wrappers = [
        Wrapper(
            path,
            layout.context.sources[path],
            {key: holders[key] for key in holders if key[: len(path)] == path},
        )
        for path, layer in walk(layout.network)
        if isinstance(layer, Optimized) and layer.kind != "QuantizeAnnotate" and path not in idle
    ]
    roles = layout.wrapper_roles(holders, wrappers) if wrappers else {}
    settled: dict[Path, Bound] = {}
    for wrapper in wrappers:
        if not wrapper.is_pruned:
            settled |= wrapper.bind(roles.get(wrapper.path, []))
    taken = Taken(
        [path for path in roles if roles[path]], {array for own in roles.values() for _, array in own}
    )
    bound = layout.bind({path: holder for path, holder in holders.items() if path not in settled}, taken)
    for wrapper in wrappers:
        wrapper.apply_masks(bound, roles.get(wrapper.path, []))
    return bound | settled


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
        return (aligned if spec.layout == "plain" else aligned_kernel)(np.asarray(array), dtype)

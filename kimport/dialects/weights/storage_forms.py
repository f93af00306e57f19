"""The forms in which a layer may be stored: Keras 2's, Keras 1's, cuDNN's, and those with extra arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kimport.dialects.context import Context, SavedLayer
from kimport.dialects.era_detection import parse_version
from kimport.dialects.weights.layouts.weight_layout import WeightLayout
from kimport.dialects.weights.slots import Arrays, Slot, Storage, plain_storage
from kimport.graph import Array
from kimport.graph.ops.recurrence import GATE_COUNTS
from kimport.layers.activations import ParametricSoftplus, PReLU, SReLU
from kimport.layers.base import Layer
from kimport.layers.categories import Discretization
from kimport.layers.cells import ConvLSTMCell, DenseCell
from kimport.layers.convolution import ConvTranspose
from kimport.layers.core import Highway
from kimport.layers.lookups import Lookup
from kimport.layers.normalization import BatchNormalization
from kimport.layers.rescaling import Normalization
from kimport.layers.weights import WeightSpec

Specs = Sequence[WeightSpec]
_KERAS1_GATES = {4: (0, 2, 1, 3), 3: (0, 1, 2)}  # Keras 1 stores an LSTM's cell gate before its forget gate


def storages(layout: WeightLayout[Any], source: SavedLayer, layer: Layer, specs: Specs) -> list[Storage]:
    """The likeliest first. None for a layer that has no arrays."""
    context, plain = layout.context, plain_storage(specs)
    if special := layout.special_forms(source, layer, plain.slots):
        return special
    # These two have become fields; they are listed so that every stored array is accounted for.
    if isinstance(layer, Lookup) and layer.output_mode == "tf_idf":
        return [Storage([Slot("idf_weights", (None,), trainable=False)]), Storage([])]
    if isinstance(layer, Discretization) and layout.lists_summaries and _keeps_summary(context, source):
        return [Storage([Slot("summary", (2, None), trainable=False)])]
    if not specs:
        return []
    if isinstance(layer, Normalization):  # the count came later, and can be left out
        return [plain, Storage(plain.slots[:2], lambda arrays: {**arrays, "count": arrays["mean"].sum() * 0})]
    if isinstance(layer, DenseCell) and source.class_name.startswith("CuDNN"):
        return [_cudnn(layer, specs)]
    if isinstance(layer, BatchNormalization) and source.config.get("renorm"):
        return [_renormalized(context, plain)]
    forms = [*_keras1(context, layer, specs), plain] if _has_keras1_weights(context) else [plain]
    if isinstance(layer, DenseCell) and layer.use_bias and (layer.cell == "lstm" or layer.reset_after):
        forms.append(_cudnn(layer, specs))  # Keras loads a cuDNN layer's weights into a plain one
    return forms


def _keeps_summary(context: Context, source: SavedLayer) -> bool:
    is_adapted = source.config.get("bin_boundaries") is None and not isinstance(
        source.config.get("bins"), list
    )
    return is_adapted and context.era.lineage == "tf.keras"


def _has_keras1_weights(context: Context) -> bool:
    if written := parse_version(context.file.weights_writer.version):
        return written[0] in ("keras0", "keras1")
    return context.era.is_standalone


def _keras1(context: Context, layer: Layer, specs: Specs) -> list[Storage]:
    if isinstance(layer, PReLU | SReLU | ParametricSoftplus):
        return [_stretched(specs)]
    if isinstance(layer, Highway):
        by_branch = sorted(plain_storage(specs).slots, key=lambda slot: "/" in slot.name)
        return [Storage(by_branch)]
    if isinstance(layer, DenseCell):
        return (
            [_gate_by_gate(plain_storage(specs), GATE_COUNTS[layer.cell])] if layer.cell != "simple" else []
        )
    if not any(spec.layout != "plain" for spec in specs):
        return []
    if len(specs[0].keras_shape) == 3:  # Conv1D kept an axis of size 1
        forms = [_rearranged(specs, [0, None, 1, 2]), _rearranged(specs, [2, 1, 0, None])]
        return forms[::-1] if context.era.lineage == "keras0" or context.era.before("keras1", 1, 1) else forms
    *window, inner, outer = range(len(specs[0].keras_shape))
    if isinstance(layer, ConvTranspose):
        inner, outer = outer, inner
    is_first = getattr(layer, "data_format", None) == "channels_first"
    order: list[Any] = [outer, inner, *window] if is_first else [*window, inner, outer]
    if isinstance(layer, ConvLSTMCell):
        return [_gate_by_gate(plain_storage(specs), 4, order)]
    return [_rearranged(specs, order)]


def _arranged_shape(shape: Sequence[int | None], order: Sequence[int | None]) -> tuple[int | None, ...]:
    return tuple(1 if axis is None else shape[axis] for axis in order) if len(shape) > 1 else tuple(shape)


def _restore(array: Array, order: Sequence[int | None]) -> Array:
    if array.ndim == 1:
        return array
    array = array.squeeze(order.index(None)) if None in order else array
    return array.transpose(np.argsort([axis for axis in order if axis is not None]))


def _rearranged(specs: Specs, order: Sequence[int | None]) -> Storage:
    """Kernels whose stored axes are these of Keras 2's; None is an extra axis of size 1."""
    slots = [Slot(spec.name, _arranged_shape(spec.keras_shape, order)) for spec in specs]
    return Storage(slots, lambda arrays: {name: _restore(array, order) for name, array in arrays.items()})


def _gate_by_gate(packed: Storage, gates: int, order: Sequence[int | None] = (0, 1)) -> Storage:
    slots = [
        Slot(
            f"{slot.name}_{gate}", _arranged_shape((*slot.shape[:-1], (slot.shape[-1] or 0) // gates), order)
        )
        for gate in _KERAS1_GATES[gates]
        for slot in packed.slots
    ]

    def convert(arrays: Arrays) -> Arrays:
        return {
            slot.name: np.concatenate(
                [_restore(arrays[f"{slot.name}_{gate}"], order) for gate in range(gates)], -1
            )
            for slot in packed.slots
        }

    return Storage(slots, convert)


def _stretched(specs: Specs) -> Storage:
    """Keras 1 does not save `shared_axes`; the stored arrays have size 1 along them."""
    return Storage(
        [Slot(spec.name, (None,) * len(spec.keras_shape)) for spec in specs],
        lambda arrays: {spec.name: np.broadcast_to(arrays[spec.name], spec.keras_shape) for spec in specs},
    )


def _cudnn(cell: DenseCell, specs: Specs) -> Storage:
    gates = GATE_COUNTS[cell.cell]

    def convert(arrays: Arrays) -> Arrays:
        kernels, recurrent = (np.hsplit(arrays[name], gates) for name in ("kernel", "recurrent_kernel"))
        biases = arrays["bias"].reshape(2, -1)
        return {
            "kernel": np.hstack([block.T.reshape(block.shape, order="F") for block in kernels]),
            "recurrent_kernel": np.hstack([block.T for block in recurrent]),
            "bias": biases if cell.reset_after else biases.sum(0),
        }

    return Storage([*plain_storage(specs).slots[:2], Slot("bias", (2 * gates * cell.units,))], convert)


def _renormalized(context: Context, plain: Storage) -> Storage:
    """Renormalization keeps more statistics, which only training reads."""
    shape = plain.slots[-1].shape
    extras = dict.fromkeys(["moving_stddev", "renorm_mean", "renorm_stddev"], shape)
    if context.era.before("tf.keras", 1, 15):
        extras = {
            "renorm_mean": shape,
            "renorm_mean_weight": (),
            "renorm_stddev": shape,
            "renorm_stddev_weight": (),
        }
    return Storage([*plain.slots, *(Slot(name, sizes, trainable=False) for name, sizes in extras.items())])

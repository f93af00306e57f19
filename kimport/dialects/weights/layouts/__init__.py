"""The four ways in which files arrange their arrays, each behind `WeightLayout`."""

from typing import Any

from kimport.dialects.context import Context
from kimport.dialects.weights.layouts.layer_lists import LayerListsLayout
from kimport.dialects.weights.layouts.named_arrays import NamedArraysLayout
from kimport.dialects.weights.layouts.object_graph import CheckpointLayout
from kimport.dialects.weights.layouts.object_tree import ObjectTreeLayout
from kimport.dialects.weights.layouts.weight_layout import WeightLayout
from kimport.formats.model_file import Checkpoint, LayerLists, NamedArrays, ObjectTree
from kimport.layers.network import Network

_LAYOUTS: dict[type, type[WeightLayout[Any]]] = {
    LayerLists: LayerListsLayout,
    ObjectTree: ObjectTreeLayout,
    Checkpoint: CheckpointLayout,
    NamedArrays: NamedArraysLayout,
}


def layout_of(context: Context, network: Network) -> WeightLayout[Any]:
    """For a file that has weights."""
    return _LAYOUTS[type(context.file.weights)](context, network, context.file.weights)

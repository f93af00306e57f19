"""Storage of the later layers: what `adapt` has left, quantized weights and other special forms."""

from collections.abc import Sequence

from msgspec.structs import replace

from kimport.dialects.context import Context, Source
from kimport.dialects.weights.layouts import object_tree as tree
from kimport.dialects.weights.states import with_stored_states
from kimport.dialects.weights.storage import Arrays, Slot, Storage, plain_storage
from kimport.dialects.weights.stored_fields import has_idf, with_adapted
from kimport.formats.model_file import Checkpoint, LayerLists, ObjectTree
from kimport.layers.attention import MultiHeadAttention
from kimport.layers.base import Layer, Path, walk
from kimport.layers.categories import CategoryEncoding, Discretization
from kimport.layers.network import Network, transform_network
from kimport.layers.quantization import Quantizable
from kimport.layers.rescaling import Normalization, SpectralNormalization
from kimport.layers.weights import WeightSpec


def complete(context: Context, network: Network) -> Network:
    """Fill in the fields that are stored with the weights, before the network is lowered."""
    network = with_adapted(context, _with_quantized_attention(context, network))
    return with_stored_states(context, network)


def _with_quantized_attention(context: Context, network: Network) -> Network:
    """`Model.quantize` reaches the projections inside attention, but only their stored arrays show it."""
    stored, layers = context.file.weights, dict(walk(network))
    paths = {path for path, layer in layers.items() if isinstance(layer, MultiHeadAttention)}
    if not paths or not isinstance(stored, ObjectTree):
        return network
    nodes = tree.locate(context, network, stored, paths, lambda node: "query_dense" in node.children)
    quantized = {path for path, node in nodes.items() if _has_scales(node.children.get("query_dense"))}
    if not quantized:
        return network
    # It gives every layer the same settings.
    others = (layer for layer in layers.values() if isinstance(layer, Quantizable) and layer.quantization)
    like = next(others, Quantizable(quantization="int8", quantizes_inputs=True))
    fields = {
        name: getattr(like, name)
        for name in Quantizable.__struct_fields__
        if name not in Layer.__struct_fields__
    }

    def change(path: Path, layer: Layer) -> Layer:
        is_unmarked = path in quantized and isinstance(layer, Quantizable) and not layer.quantization
        return replace(layer, **fields) if is_unmarked else layer

    return transform_network(network, change)


def _has_scales(node: ObjectTree | None) -> bool:
    arrays = node.variables if node else []
    return len(arrays) > 2 or any(array.dtype.kind in "iu" for array in arrays)


def storages(context: Context, source: Source, layer: Layer, specs: Sequence[WeightSpec]) -> list[Storage]:
    """The layer's forms, or none for the usual ones. Also asked for layers that declare no weights."""
    stored, slots = context.file.weights, plain_storage(specs).slots
    if has_idf(layer):
        return _idf_forms(context, layer)
    if isinstance(layer, Discretization) and _keeps_summary(context, source):
        return [Storage([Slot("summary", (2, None), trainable=False)])]
    if isinstance(layer, CategoryEncoding) and _keeps_count(context, source):
        return [Storage([Slot("num_elements", (), trainable=False)])]
    if not specs:
        return []
    if isinstance(layer, Normalization):  # the count came later, and can be left out
        return [
            Storage(slots),
            Storage(slots[:2], lambda arrays: {**arrays, "count": arrays["mean"].sum() * 0}),
        ]
    if isinstance(stored, LayerLists) and source.config.get("lora_rank"):
        return [_with_lora(source, slots), Storage(slots)]
    if isinstance(stored, ObjectTree) and isinstance(layer, SpectralNormalization):
        # The wrapper stores the wrapped layer's kernel once more.
        return [Storage([Slot("kernel", (None,) * rank), *slots]) for rank in (2, 3, 4, 5)] + [Storage(slots)]
    if isinstance(stored, ObjectTree) and isinstance(layer, Quantizable) and layer.quantization:
        return [Storage([slot._replace(trainable=True) for slot in slots])]  # in one list, as declared
    return []


def _keeps_summary(context: Context, source: Source) -> bool:
    config = source.config
    is_adapted = config.get("bin_boundaries") is None and not isinstance(config.get("bins"), list)
    return (
        is_adapted and context.era.lineage == "tf.keras" and not isinstance(context.file.weights, Checkpoint)
    )


def _keeps_count(context: Context, source: Source) -> bool:
    is_adapted = not (source.config.get("num_tokens") or source.config.get("max_tokens"))
    return is_adapted and isinstance(context.file.weights, LayerLists)


def _idf_forms(context: Context, layer: Layer) -> list[Storage]:
    """`complete` has read these; they are listed so that every stored array is accounted for."""
    own = Slot("idf_weights", (None,), trainable=False)
    inner = own._replace(name="_lookup_layer/idf_weights")
    if isinstance(context.file.weights, ObjectTree):
        return (
            [Storage([own, inner]), Storage([own])] if layer.kind == "TextVectorization" else [Storage([own])]
        )
    return [Storage([own]), Storage([])]


def _with_lora(source: Source, slots: Sequence[Slot]) -> Storage:
    """The old format stores LoRA's two factors apart from the kernel, which it freezes."""
    kernel, *others = slots
    rank = source.config["lora_rank"]
    factors = [Slot("lora_a", (*kernel.shape[:-1], rank)), Slot("lora_b", (rank, kernel.shape[-1]))]

    def merge(arrays: Arrays) -> Arrays:
        update = (source.config.get("lora_alpha") or rank) / rank * (arrays["lora_a"] @ arrays["lora_b"])
        if arrays[kernel.name].dtype.kind in "iu":
            raise ValueError("LoRA on a quantized kernel is supported in .keras files only")
        return {**arrays, kernel.name: arrays[kernel.name] + update}

    return Storage([kernel._replace(trainable=False), *others, *factors], merge)

"""Readers of the attention layers, whose masks changed from release to release."""

from kimport.dialects.context import Context, Reader, SavedLayer
from kimport.dialects.dtypes import dtype_name
from kimport.dialects.readers.quantization import quantization_fields
from kimport.layers.attention import Attention, MultiHeadAttention
from kimport.layers.base import Layer


def _masked_scores(source: SavedLayer, replaces: bool) -> str:
    if replaces:
        return "replaced"
    return "lowered_in_float64" if dtype_name(source.config.get("dtype")) == "float64" else "lowered"


def _read_attention(context: Context, source: SavedLayer) -> Layer:
    era = context.era
    return context.record(
        Attention,
        source,
        masked_scores=_masked_scores(source, era.since("keras3", 3, 16)),
        zeroes_masked=era.since("keras3", 3, 16),
        causal_hides_mask=era.before("keras3", 3, 0, 5),
        misaligns_mask=era.since("keras3", 3, 0, 5) and era.before("keras3", 3, 12),
    )


def _read_multi_head(context: Context, source: SavedLayer) -> Layer:
    era, config = context.era, dict(source.config)
    replaces = config.pop("softmax_robust_masking", False) or era.since("keras3", 3, 13)
    return context.record(
        MultiHeadAttention,
        source,
        config,
        uses_masks=not era.before("tf.keras", 2, 10),
        masked_scores=_masked_scores(source, replaces),
        zeroes_masked=era.since("keras3", 3, 10),
        keras_class=source.class_name.replace("GroupQuery", "GroupedQuery"),  # as its arrays are stored
        erases_masks=era.since("keras3", 3, 8) and source.class_name == "MultiHeadAttention",
        fuses=era.since("keras3", 3, 7),
        **quantization_fields(context, source),
    )


READERS: dict[str, Reader] = {
    **dict.fromkeys(Attention.keras_classes, _read_attention),
    **dict.fromkeys(MultiHeadAttention.keras_classes, _read_multi_head),
}

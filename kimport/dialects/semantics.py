"""What the names of library functions meant in a file's era."""

from collections.abc import Iterator

from kimport.dialects.context import Context
from kimport.dialects.era_differences import (
    bilinear_grid,
    counts_padding,
    cuts_volumes,
    dots_by_matmul,
    resizing_library,
    squared_floor,
)
from kimport.layers.functions.context import Semantics
from kimport.layers.functions.conventions import Library
from kimport.layers.functions.doubts import Doubt


def semantics_of(context: Context) -> Semantics:
    era, grid = context.era, context.options.assume.get("bilinear_grid")
    clips = era.before("keras2", 2, 3) or era.backend == "theano" or era.lineage == "keras3"
    return Semantics(
        library=_library(context),
        l2_floor=squared_floor(era),
        batch_dot="matmul" if dots_by_matmul(era) else "outer",
        upsampling_grid="asymmetric" if (grid or bilinear_grid(era)) == "asymmetric" else "half_pixel",
        resizing=resizing_library(context, "nearest"),
        aligns_nearest=not era.is_early,
        early_sparsemax=era.before("keras3", 3, 16),
        losses="output_first" if era.predates(keras2=(2, 0, 7)) else "clipped" if clips else "traced",
        on_jax=context.on_jax(),
        marks_shapes=era.is_standalone,
        flatten_transposes=not era.predates(keras2=(2, 2)),
        softmax_spans_rows=era.lineage == "keras2" or era.before("tf.keras", 2, 5),
        softmax_layer_spans_rows=era.lineage == "keras2",
        counts_padding=counts_padding(era),
        cuts_volumes=cuts_volumes(era),
        doubts=tuple(_doubts(context)),
    )


def _library(context: Context) -> Library:
    era, grid = context.era, context.options.assume.get("bilinear_grid")
    if era.lineage == "keras3":
        return "keras3"
    if era.backend == "theano":
        return "theano"
    is_first = era.predates(keras2=(2, 3), tensorflow=(2,))
    if grid and _fits_both_tensorflows(context):
        is_first = grid == "asymmetric"
    return "tensorflow1" if is_first else "tensorflow2"


def _fits_both_tensorflows(context: Context) -> bool:
    """Keras 2.3 ran on TensorFlow 1 and 2 alike, and "2.2.4-tf" names both."""
    era = context.era
    return era.since("keras2", 2, 3) or (era.before("tf.keras", 2) and not era.release_is_known)


def _doubts(context: Context) -> Iterator[Doubt]:
    """What the file leaves open. Each is reported by the functions that depend on it, if they are called."""
    era = context.era
    if era.is_standalone and era.backend_basis == "inferred":
        yield "inferred_backend"
    if era.is_standalone and era.backend_basis == "guessed":
        yield "guessed_backend"
    if "bilinear_grid" not in context.options.assume and era.backend != "theano":
        if _fits_both_tensorflows(context):
            yield "resize_grid"
        if era.lineage == "tf.keras" and not era.release_is_known:
            yield "upsampling_grid"
    if era.lineage != "keras3":
        return
    if era.backend_basis == "guessed":
        yield from ("bicubic", "fractional_classes")
    if era.backend == "torch":
        yield "torch_bicubic"
    if not era.release_is_known:
        yield "sparsemax"
    if context.on_jax():
        yield "floor_by_zero"
    if era.before("keras3", 3, 3) and context.on_jax():
        yield "median_rank"

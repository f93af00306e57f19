"""What the names of library functions meant in a file's era."""

import re

from kimport.dialects.context import Context
from kimport.dialects.custom_classes import usual_data_format
from kimport.dialects.maths import ERA_RULES, resizing_library
from kimport.layers.functions.context import Library, Semantics
from kimport.layers.merging import Dot


def semantics_of(context: Context, code: str = "") -> Semantics:
    """What names meant in the file's era. What the file leaves open is listed if `code` depends on it."""
    era, grid = context.era, context.options.assume.get("bilinear_grid")
    if era.is_standalone and re.search(r"\.(l2_normalize|batch_dot|pool[23]d|backend\(\))", code):
        context.on_theano()
    on_theano = era.backend == "theano"
    by_matmul = not on_theano and (era.is_early or era.before("keras2", 2, 2, 5) or era.before("tf.keras", 2))
    from_corner = grid == "asymmetric" if grid else era.is_standalone or era.before("tf.keras", 1, 15)
    clips = era.before("keras2", 2, 3) or on_theano or era.lineage == "keras3"
    method = re.search("image.resize.{0,200}(nearest|bicubic)", code)
    return Semantics(
        library=_library(context, code),
        l2_floor=ERA_RULES[Dot](context, {"normalize": True})["squared_floor"] if on_theano else 1e-12,
        batch_dot="matmul" if by_matmul else "outer",
        upsampling_grid="asymmetric" if from_corner else "half_pixel",
        resizing=resizing_library(context, method[1] if method else "nearest"),
        data_format=usual_data_format(context) if code else "channels_last",
        aligns_nearest=not era.is_early,
        early_sparsemax=context.has_early_sparsemax() if "sparsemax" in code else era.before("keras3", 3, 16),
        losses="output_first"
        if era.is_early or era.before("keras2", 2, 0, 7)
        else "clipped"
        if clips
        else "traced",
    )


def _library(context: Context, code: str) -> Library:
    era, grid = context.era, context.options.assume.get("bilinear_grid")
    if era.lineage == "keras3":
        return "keras3"
    if era.backend == "theano":
        return "theano"
    is_first = era.before("keras2", 2, 3) or era.is_early or era.before("tf.keras", 2)
    # Keras 2.3 ran on TensorFlow 1 and 2 alike, and "2.2.4-tf" names both.
    if era.since("keras2", 2, 3) or (era.before("tf.keras", 2) and not era.release_is_known):
        is_first = grid == "asymmetric" if grid else is_first
        if not grid and "tf.image.resize(" in code:
            context.assume(
                f"tf.image.resize is that of TensorFlow {2 - is_first}; the file does not say, and the two "
                "sample on other grids. --assume bilinear_grid=asymmetric chooses 1, and half_pixel 2",
                changes_numbers=True,
            )
    return "tensorflow1" if is_first else "tensorflow2"

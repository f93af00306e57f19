"""What the arguments of a call meant to the Keras that wrote it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from kimport.dialects.context import Context
from kimport.dialects.readers.recurrent import call_keywords
from kimport.layers.attention import Attention
from kimport.layers.base import Layer, Path, join_path
from kimport.layers.images import Augmentation, Pipeline, RandomCrop
from kimport.layers.nests import leaves
from kimport.layers.network import Call, Network, Ref
from kimport.layers.normalization import BatchNormalization
from kimport.layers.pooling import GlobalPooling
from kimport.layers.recurrent import RNN, Bidirectional
from kimport.layers.regularization import Dropout


def as_meant(context: Context, layer: Layer, call: Call) -> Call:
    if isinstance(layer, Network) and call.args:
        inputs, *others = call.args
        keywords = dict(zip(("training", "mask"), others, strict=False)) | call.kwargs
        call = Call(call.layer, (inputs, *others[2:]), keywords)
        if isinstance(inputs, dict):
            call = _with_dict_taken_apart(context, layer, call)
    keywords = _as_predicted(context, layer, call_keywords(context, layer, call))
    return Call(call.layer, call.args, _with_masks_turned_off(context, layer, keywords))


def _with_dict_taken_apart(context: Context, model: Network, call: Call) -> Call:
    """A nested model picks its inputs from a dict by key, or takes the first values in the keys' order."""
    era, given, keywords = context.era, call.args[0], dict(call.kwargs)
    in_order = [given[key] for key in sorted(given)][: len(model.input_layers)]
    by_key = model.picked_from(given)
    is_by_key = era.since("tf.keras", 2, 2) or era.before("keras3", 3, 4)
    if is_by_key and isinstance(keywords.get("mask"), dict):
        keywords["mask"] = model.picked_from(keywords["mask"])
    is_by_key |= era.since("keras3", 3, 16) or (
        era.since("keras3", 3, 7) and not isinstance(model.inputs, dict)
    )
    if era.lineage == "keras3" and leaves(by_key, Ref) != leaves(in_order, Ref):
        if not era.release_is_known:
            context.assume(
                f"the model {model.name!r} picks its inputs from a dict by key, as in Keras 3.16; the file "
                "records no version, and some releases went by the keys' order: --assume keras_version=3.6",
                changes_numbers=True,
            )
        if era.since("keras3", 3, 16) and context.has_masks and "mask" not in keywords:
            context.assume(
                f"each input of the model {model.name!r} keeps its own mask. The Keras that wrote the file "
                "hands out the masks in the order of the dict's keys, so masked steps may give other numbers",
                changes_numbers=True,
            )
    return Call(call.layer, (by_key if is_by_key else in_order, *call.args[1:]), keywords)


def _as_predicted(context: Context, layer: Layer, keywords: dict[str, Any]) -> dict[str, Any]:
    """A call's keywords without a `training` that Keras's `predict` overrides, as it does from 3.0 to 3.15.

    Those releases also record the argument's default, which is True for augmentations.
    """
    era = context.era
    if isinstance(layer, BatchNormalization) and era.before("keras2", 2, 0, 4) and "training" in keywords:
        return {**keywords, "training": True}  # these releases used the batch's statistics for False too
    is_default = not era.release_is_known and isinstance(layer, Augmentation | Pipeline | RandomCrop)
    if not era.release_is_known and isinstance(layer, Dropout):
        is_default = keywords.get("training") is False
    if era.lineage == "keras3" and (era.before("keras3", 3, 16) or is_default):
        return {key: value for key, value in keywords.items() if key != "training"}
    if era.lineage == "keras3" and not era.release_is_known and keywords.get("training") is True:
        context.assume(
            f"layer {layer.name!r} keeps its training=True, as from Keras 3.16 on; the file records no "
            "version. Earlier releases override it: --assume keras_version=3.8",
            changes_numbers=True,
        )
    return keywords


def _with_masks_turned_off(context: Context, layer: Layer, keywords: dict[str, Any]) -> dict[str, Any]:
    """A None in `mask=` may ask for the input's own mask, or for none, which a Call spells False."""
    if "mask" not in keywords or layer.takes_raw_call:
        return keywords
    lineage, mask = context.era.lineage, keywords["mask"]
    if isinstance(mask, list) and (lineage == "tf.keras" or isinstance(layer, Attention)):
        if all(item is None for item in mask):  # a list of False would read as one constant mask
            return {**keywords, "mask": False}
        return {**keywords, "mask": [False if item is None else item for item in mask]}
    if mask is not None or lineage == "keras3":
        return keywords
    if lineage == "tf.keras" or isinstance(layer, GlobalPooling):
        return {**keywords, "mask": False}
    # Standalone Keras still passes the input's mask on.
    return {**keywords, "uses_mask": False} if isinstance(layer, RNN | Bidirectional) else keywords


def note_stale_masks(context: Context, network: Network) -> None:
    """Keras 2 writes a mask into the keywords of a call that has any, and uses that one ever after."""
    era = context.era
    if not (context.has_masks and (era.lineage == "keras2" or era.before("tf.keras", 1, 15))):
        return
    for path in _stale_calls(network, (), 0):
        context.assume(
            f"layer {join_path(path)!r} gets the mask of each call of the model around it. The Keras that "
            "wrote the file kept the mask of the first call, so masked steps may give other numbers",
            changes_numbers=True,
        )


def _stale_calls(layer: Layer, path: Path, runs: int) -> Iterator[Path]:
    """`runs` counts how often Keras ran the layer: at each call of it, and of each model around it."""
    calls = layer.calls if isinstance(layer, Network) else ()
    counts = Counter(call.layer for call in calls)
    with_keywords = {
        call.layer for call in calls if call.kwargs or isinstance(next(iter(call.args), 0), list)
    }
    for _, child in layer.sublayers():
        if runs > 1 and child.name in with_keywords and isinstance(child, RNN | Bidirectional):
            yield (*path, child.name)
        yield from _stale_calls(child, (*path, child.name), runs + counts[child.name])

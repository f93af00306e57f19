"""Keras 2 writes a mask into the keywords of a call that has any, and uses that one ever after."""

from collections import Counter
from collections.abc import Iterator

from kimport.dialects.context import Context
from kimport.layers.base import Layer, Path, join_path
from kimport.layers.network import Network
from kimport.layers.recurrent import RNN, Bidirectional


def note_stale_masks(context: Context, network: Network) -> None:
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

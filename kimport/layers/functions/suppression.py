"""Non-max suppression with results of a fixed size, as a loop that every back end can run."""

import math
from collections.abc import Sequence

from kimport.graph import Builder, ShapeError, Tensor, ops, require_rank
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Fields
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer

_OUT = -math.inf  # the score of a box that is out of the running


@offer(
    "tf.image.combined_non_max_suppression raw.CombinedNonMaxSuppression",
    "boxes, scores, max_output_size_per_class, max_total_size, iou_threshold, score_threshold,"
    " pad_per_class, clip_boxes",
)
def combined_suppression(
    context: Context, boxes: Tensor, scores: Tensor, per_class: int, total: int, most_overlap: float = 0.5,
    least_score: float = _OUT, pad_per_class: bool = False, clips: bool = True,
) -> Fields:  # fmt: skip
    """Takes boxes (batch, boxes, 1 or classes, 4) and scores (batch, boxes, classes)."""
    graph = context.graph
    require_rank(boxes, 4)
    require_rank(scores, 3)
    if min(per_class, total) < 1:
        raise ShapeError("must keep at least one box")
    batch, _, classes = graph.sizes(scores)
    if pad_per_class:
        total = min(total, per_class * to.integer(context, classes))
    rounds = min(per_class, total, scores.shape[1] or total)
    boxes, scores = (graph.move_axis(graph.as_floats(x), 2, 1) for x in (boxes, scores))
    scores = graph.where(scores > least_score, scores, _OUT)

    scores, boxes = _pick_in_each_class(graph, boxes, scores, rounds, most_overlap)
    # Spare entries, for when all classes together have fewer than `total`.
    scores = graph.pad(graph.reshape(scores, [batch, classes * rounds]), [(0, 0), (0, total)], value=_OUT)
    boxes = graph.pad(graph.reshape(boxes, [batch, classes * rounds, 4]), [(0, 0), (0, total), (0, 0)])
    scores, places = graph.emit(ops.TopK(), scores, graph.extent(total))
    boxes, is_found = _take_boxes(graph, boxes, places), scores > _OUT
    if clips:
        boxes = graph.apply(ops.Clip(0, 1), boxes)
    return Fields(
        {
            "nmsed_boxes": graph.where(graph.extend(is_found, 3), boxes, 0),
            "nmsed_scores": graph.where(is_found, scores, 0),
            "nmsed_classes": graph.cast(graph.where(is_found, places // rounds, 0), scores.dtype),
            "valid_detections": graph.cast(graph.reduce("sum", is_found, 1), "int32"),
        }
    )


def _pick_in_each_class(
    graph: Builder, boxes: Tensor, scores: Tensor, rounds: int, most_overlap: float
) -> list[Tensor]:
    """Each round takes the best box left, and drops those that overlap it. Gives (batch, classes, rounds)."""

    def pick(carries: Sequence[Tensor], _: Sequence[Tensor]) -> list[Tensor]:
        left, candidates = carries
        best = graph.apply(ops.ArgExtreme(2), left)
        box = _take_boxes(graph, graph.broadcast_to(candidates, [*graph.sizes(left), 4]), best)
        is_best = graph.math("equal", graph.range(graph.size(left, 2)), best)
        is_dropped = is_best | (_overlap(graph, box, candidates) > most_overlap)
        score = graph.reduce("max", left, 2)
        return [graph.where(is_dropped, _OUT, left), candidates, score, graph.squeeze(box, 2)]

    steps = graph.full([graph.size(scores, 0), rounds], 0, scores.dtype)  # only their number counts
    _, _, *picked = graph.scan(pick, [scores, boxes], [steps])
    return [graph.move_axis(x, 1, 2) for x in picked]


def _take_boxes(graph: Builder, boxes: Tensor, places: Tensor) -> Tensor:
    spread = graph.broadcast_to(graph.expand_dims(places, -1), [*graph.sizes(places), 4])
    return graph.apply(ops.TakeAlong(boxes.rank - 2), boxes, spread)


def _overlap(graph: Builder, first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, with a box's corners in any order. An empty box overlaps nothing."""
    shared, areas = graph.constant(1, first.dtype), [graph.constant(1, first.dtype)] * 2
    for axis in (0, 1):
        ends = [[graph.gather(box, end, -1) for end in (axis, axis + 2)] for box in (first, second)]
        lows, highs = ([graph.math(which, *pair) for pair in ends] for which in ("minimum", "maximum"))
        common = graph.math("minimum", *highs) - graph.math("maximum", *lows)
        shared = shared * graph.math("maximum", common, 0)
        areas = [area * (high - low) for area, low, high in zip(areas, lows, highs, strict=True)]
    return graph.where(shared > 0, shared / (areas[0] + areas[1] - shared), 0)

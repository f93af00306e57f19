"""Turn the output of a YOLOv2 head into boxes."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kimport.errors import InputError, format_shape
from kimport.graph import Array

__all__ = ["Detections", "decode_yolo", "intersection_over_union", "non_maximum_suppression"]

Layout = Literal["channels_last", "channels_first"]
_BOX_FIELDS = 5  # x, y, width, height and confidence come before each prior's classes


class Detections(NamedTuple):
    """The boxes of one image, best first. Lengths are in grid cells, or pixels if `image_size` was given."""

    centres: Array  # (boxes, 2): x, y
    sizes: Array  # (boxes, 2): width, height
    confidences: Array  # (boxes,): that the box holds an object
    probabilities: Array  # (boxes, classes)

    @property
    def boxes(self) -> Array:
        """(boxes, 4): left, top, right, bottom."""
        return np.concatenate([self.centres - self.sizes / 2, self.centres + self.sizes / 2], axis=1)

    @property
    def classes(self) -> Array:
        return np.asarray(self.probabilities.argmax(axis=1))

    @property
    def scores(self) -> Array:
        """Confidence times the probability of the best class."""
        return np.asarray(self.confidences * self.probabilities.max(axis=1))

    def take(self, rows: Array) -> "Detections":
        return Detections(*(field[rows] for field in self))


def decode_yolo(
    output: ArrayLike,
    priors: ArrayLike,
    *,
    layout: Layout = "channels_last",
    threshold: float = 0.5,
    iou_threshold: float | None = 0.45,
    image_size: tuple[int, int] | None = None,
) -> list[Detections]:
    """The detections in each image of a batch.

    `output` is (batch, rows, columns, priors * (5 + classes)), or has that last axis second with
    `layout="channels_first"`; it may also be split into (priors, 5 + classes). `priors` are (width, height)
    pairs in grid cells, and `image_size` is (height, width). Boxes whose score is below `threshold` are
    dropped, and with `iou_threshold=None` none is suppressed.

    >>> (found,) = decode_yolo(np.zeros((1, 13, 13, 2 * (5 + 3))), priors=[(2, 3), (5, 4)])
    """
    prior_sizes = np.asarray(priors, float)
    if not prior_sizes.size or prior_sizes.size % 2 or prior_sizes.shape[1:] not in ((), (2,)):
        raise InputError(
            f"priors must have the shape (priors, 2), but have {format_shape(prior_sizes.shape)}"
        )
    prior_sizes = prior_sizes.reshape(-1, 2)
    grids = _by_prior(np.asarray(output, float), len(prior_sizes), layout)
    cell = 1 if image_size is None else np.divide(image_size, grids.shape[1:3])[::-1]
    results = []
    for grid in grids:
        found = _decode(grid, prior_sizes, cell)
        found = found.take(found.scores >= threshold)
        if iou_threshold is None:
            results.append(found.take(np.argsort(-found.scores, stable=True)))
        else:
            kept = non_maximum_suppression(found.boxes, found.scores, iou_threshold, classes=found.classes)
            results.append(found.take(kept))
    return results


def non_maximum_suppression(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float = 0.45, *, classes: ArrayLike | None = None
) -> Array:
    """The positions of the boxes to keep, best first.

    A box goes if a better one that stays overlaps it by more than `iou_threshold`. With `classes`, only
    boxes of one class compete.

    >>> non_maximum_suppression([[0, 0, 4, 4], [0, 0, 4, 3]], scores=[0.6, 0.9])
    array([1])
    """
    corners, ranking = _corners(boxes), np.asarray(scores, float)
    labels = np.zeros(len(corners)) if classes is None else np.asarray(classes)
    if ranking.shape != (len(corners),) or labels.shape != ranking.shape:
        raise InputError(
            f"{len(corners)} boxes need scores and classes of the shape ({len(corners)},), but these have "
            f"{format_shape(ranking.shape)} and {format_shape(labels.shape)}"
        )
    waiting, kept = np.argsort(-ranking, stable=True), []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        overlaps = intersection_over_union(corners[[best]], corners[waiting])[0]
        waiting = waiting[~((overlaps > iou_threshold) & (labels[waiting] == labels[best]))]
    return np.array(kept, int)


def intersection_over_union(first: ArrayLike, second: ArrayLike) -> Array:
    """A matrix of the overlap of each of the first boxes with each of the second.

    >>> intersection_over_union([[0, 0, 4, 4]], [[0, 0, 4, 3]])
    array([[0.75]])
    """
    a, b = _corners(first)[:, None], _corners(second)[None]
    shared = _area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:]))
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=union > 0))


def _area(start: Array, end: Array) -> Array:
    return np.asarray(np.maximum(end - start, 0).prod(axis=-1))


def _corners(boxes: ArrayLike) -> Array:
    corners = np.asarray(boxes, float)
    if corners.size and corners.shape[1:] != (4,):
        raise InputError(f"boxes must have the shape (boxes, 4), but have {format_shape(corners.shape)}")
    return corners.reshape(-1, 4)


def _by_prior(output: Array, priors: int, layout: Layout) -> Array:
    """The output as (batch, rows, columns, priors, 5 + classes)."""
    if layout not in ("channels_last", "channels_first"):
        raise InputError(f"layout must be 'channels_last' or 'channels_first', not {layout!r}")
    grids = output
    if layout == "channels_first" and output.ndim in (4, 5):
        grids = np.moveaxis(output, (-2, -1), (1, 2))
    fields, spare = divmod(int(np.prod(grids.shape[3:])), priors)
    if spare or fields <= _BOX_FIELDS or grids.shape[3:-1] not in ((), (priors,)):
        channels = f"{priors} * (5 + classes)"
        axes = f"rows, columns, {channels}" if layout == "channels_last" else f"{channels}, rows, columns"
        raise InputError(
            f"with {priors} priors and layout={layout!r} the output must have the shape (batch, {axes}), but "
            f"it has {format_shape(output.shape)}"
        )
    return grids.reshape(*grids.shape[:3], priors, fields)


def _decode(grid: Array, priors: Array, cell: Array | int) -> Detections:
    rows, columns = np.indices(grid.shape[:2])
    centres = _sigmoid(grid[..., :2]) + np.stack([columns, rows], axis=-1)[:, :, None]
    powers = np.exp(grid[..., _BOX_FIELDS:] - grid[..., _BOX_FIELDS:].max(axis=-1, keepdims=True))
    return Detections(
        (centres * cell).reshape(-1, 2),
        (priors * np.exp(grid[..., 2:4]) * cell).reshape(-1, 2),
        _sigmoid(grid[..., 4]).ravel(),
        (powers / powers.sum(axis=-1, keepdims=True)).reshape(-1, powers.shape[-1]),
    )


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))

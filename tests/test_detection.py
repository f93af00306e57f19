import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kimport
from kimport.detection import decode_yolo, intersection_over_union, non_maximum_suppression

PRIORS = [(1, 2), (3, 1.5)]


def head():
    """Two rows and three columns of cells, with two priors and two classes; one box is confident."""
    grid = np.zeros((1, 2, 3, 2, 7))
    grid[..., 4] = -800
    grid[0, 1, 2, 1] = [0, math.log(3), math.log(2), 0, math.log(9), 0, math.log(4)]
    return grid


@pytest.mark.parametrize(
    ("output", "layout"),
    [
        (head(), "channels_last"),
        (head().reshape(1, 2, 3, 14), "channels_last"),
        (head().reshape(1, 2, 3, 14).transpose(0, 3, 1, 2), "channels_first"),
        (head().transpose(0, 3, 4, 1, 2), "channels_first"),
    ],
)
def test_one_box_worked_out_by_hand(output, layout):
    (found,) = decode_yolo(output, PRIORS, layout=layout)
    np.testing.assert_allclose(found.centres, [[2.5, 1.75]])
    np.testing.assert_allclose(found.sizes, [[6, 1.5]])
    np.testing.assert_allclose([found.confidences, found.scores, found.classes], [[0.9], [0.72], [1]])
    (scaled,) = decode_yolo(output, np.ravel(PRIORS), layout=layout, image_size=(20, 300))
    np.testing.assert_allclose(scaled.boxes, [[-50, 10, 550, 25]])


def test_a_weaker_box_of_the_same_class_is_suppressed():
    grid = head()
    grid[0, 1, 1, 1] = grid[0, 1, 2, 1] - [0, 0, 0, 0, 0.5, 0, 0]
    assert decode_yolo(grid, PRIORS)[0].centres[:, 0].tolist() == [2.5]
    assert decode_yolo(grid, PRIORS, iou_threshold=None)[0].centres[:, 0].tolist() == [2.5, 1.5]
    grid[0, 1, 1, 1, 5] = 9
    assert decode_yolo(grid, PRIORS)[0].classes.tolist() == [0, 1]
    assert decode_yolo(grid, PRIORS, threshold=0.99)[0].boxes.shape == (0, 4)


def test_overlaps():
    others = [[1, 1, 3, 3], [0, 0, 2, 2], [2, 0, 4, 2], [1, 1, 1, 1]]
    np.testing.assert_allclose(intersection_over_union([[0, 0, 2, 2]], others), [[1 / 7, 1, 0, 0]])


@given(st.integers(0, 30), st.floats(0, 1), st.integers(0, 99))
def test_a_box_goes_exactly_when_a_better_kept_one_overlaps_it(count, threshold, seed):
    random = np.random.default_rng(seed)
    boxes, scores = random.uniform(size=(count, 2, 2)).cumsum(1).reshape(-1, 4), random.uniform(size=count)
    kept = non_maximum_suppression(boxes, scores, threshold)
    beaten = (intersection_over_union(boxes, boxes[kept]) > threshold) & (scores[:, None] < scores[kept])
    assert sorted(kept) == np.flatnonzero(~beaten.any(1)).tolist()
    assert (np.diff(scores[kept]) <= 0).all()


@pytest.mark.parametrize("shape", [(1, 2, 3, 15), (1, 2, 3, 10), (2, 3, 14), (1, 2, 3, 7, 2)])
def test_an_output_of_another_shape(shape):
    with pytest.raises(kimport.InputError, match=r"2 \* \(5 \+ classes\)"):
        decode_yolo(np.zeros(shape), PRIORS)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kimport
from kimport.batching import merge_examples, pad_examples, valid_rows
from tests.strategies import floats

sizes = st.integers(1, 2).flatmap(
    lambda rank: st.lists(st.tuples(*[st.integers(1, 5)] * rank), min_size=1, max_size=4)
)


@given(sizes, st.sampled_from(["pre", "post"]), st.sampled_from(["channels_last", "channels_first"]))
def test_the_valid_rows_of_a_padded_batch_are_its_examples(sizes, padding, layout):
    examples = [floats(*size, 3, seed=index) for index, size in enumerate(sizes)]
    given = [np.moveaxis(x, -1, 0) for x in examples] if layout == "channels_first" else examples
    values, mask = pad_examples(given, padding=padding, value=np.nan, layout=layout)
    assert mask.shape == (len(sizes), *np.max(sizes, axis=0)) and values.dtype == np.float32
    assert np.isnan(values).sum() == 3 * (~mask).sum()
    assert mask.reshape(len(mask), -1)[:, -1 if padding == "pre" else 0].all()
    np.testing.assert_array_equal(
        valid_rows(values, mask, layout=layout), np.vstack([x.reshape(-1, 3) for x in examples])
    )


def test_several_inputs_with_labels_and_their_own_masks():
    features = [([7, 8], [0.5, 1.5]), ([9], [2.5, 3.5])]
    labels = [[[1, 2], [3, 4]], [[5, 6]]]
    batch = merge_examples(
        features,
        labels,
        features_masks=[([0, 1], None), None],
        labels_masks=[[1, 0], [[0, 1]]],
        padding="pre",
    )
    assert [x.tolist() for x in batch.features] == [[[7, 8], [0, 9]], [[0.5, 1.5], [2.5, 3.5]]]
    assert batch.features_mask[0].tolist() == [[0, 1], [0, 1]] and batch.features_mask[1] is None
    assert batch.labels.tolist() == [[[1, 2], [3, 4]], [[0, 0], [5, 6]]]
    assert batch.labels_mask.tolist() == [[[1, 1], [0, 0]], [[0, 0], [0, 1]]]


def test_named_inputs_empty_sequences_and_class_numbers():
    batch = merge_examples([{"words": [4, 5]}, {"words": []}], [1, 0])
    assert batch.features["words"].tolist() == [[4, 5], [0, 0]] and batch.features["words"].dtype == int
    assert batch.labels.tolist() == [1, 0] and batch.labels_mask is None
    assert valid_rows(batch.features["words"], batch.features_mask["words"]).tolist() == [4, 5]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: pad_examples([floats(2, 3), floats(2, 4)]), r"\(2, 3\).*\(2, 4\)"),
        (lambda: pad_examples([floats(2, 3)], [np.ones(5)]), r"\(2,\).*\(5,\)"),
        (lambda: pad_examples([([1], [2]), ([1],)]), "example 1"),
        (lambda: pad_examples([]), "expected examples"),
        (lambda: merge_examples([[1]], [1, 2]), "2 labels"),
        (lambda: valid_rows(floats(2, 3, 4), np.ones((2, 5))), r"\(2, 3\).*\(2, 5\)"),
    ],
)
def test_wrong_use(attempt, message):
    with pytest.raises(kimport.InputError, match=message):
        attempt()

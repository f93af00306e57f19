"""`Input(ragged=True)` against what Keras gave for a RaggedTensor with uneven rows."""

import numpy as np
import pytest

import kimport
from tests.models import ROOT

CASE = ROOT / "fixtures" / "cases" / "tf28_ragged_tokens"
PADDED, *EXPECTED = np.load(CASE / "uneven_rows.npz").values()
ROWS = [row[row > 0].tolist() for row in PADDED]


@pytest.fixture(scope="module")
def model():
    return kimport.load(CASE / "model.h5", engine="onnxruntime")


@pytest.mark.parametrize(
    ("x", "mask"),
    [(ROWS, None), (np.array(ROWS, object), None), (PADDED, PADDED > 0)],
    ids=["list", "objects", "mask"],
)
def test_uneven_rows_give_the_ragged_result(model, x, mask):
    for got, expected in zip(model.predict(x, mask=mask), EXPECTED, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_predict_ragged_gives_each_row_its_own_length(model):
    for index, (average, _, sequence) in enumerate(model.predict_ragged(ROWS)):
        np.testing.assert_allclose(average, EXPECTED[0][index], atol=1e-5)
        np.testing.assert_allclose(sequence, EXPECTED[2][index, : len(ROWS[index])], atol=1e-5)


def test_padding_without_a_mask_is_not_silent(model):
    padded = PADDED.astype(model.input_dtypes[0])
    model.predict(np.ones_like(padded))  # nor after a call that had none
    with pytest.warns(kimport.KimportWarning, match="pass mask=") as caught:
        model.predict(padded)
    assert caught[0].filename == __file__


def test_a_mask_must_cover_the_rows(model):
    with pytest.raises(kimport.InputError, match=r"needs a mask of \(3, 5\)"):
        model.predict(PADDED, mask=PADDED[:, :2])


def test_uneven_rows_are_refused_where_keras_pads_them_to_the_longest():
    model = kimport.load(CASE.with_name("tf28_ragged_methods") / "model.h5", engine="onnxruntime")
    with pytest.raises(kimport.UnsupportedError, match="to_tensor"):
        model.predict(ROWS)
    assert [length for _, length in model.predict_ragged(ROWS)] == [5, 2, 1]


def test_uneven_rows_are_refused_where_keras_reversed_their_padding():
    model = kimport.load(CASE.with_name("tf23_ragged_tokens") / "model.h5", engine="onnxruntime")
    with pytest.raises(kimport.UnsupportedError, match="one length"):
        model.predict(ROWS)


def test_an_empty_row_does_not_crash_onnx_runtime(model):
    with pytest.raises(kimport.InputError, match="empty sequence"):
        model.predict([[1, 2], []])

import json

import numpy as np
import pytest

import kimport
from kimport import text
from tests.strategies import FIXTURES

FOLDER = FIXTURES / "preprocessing"
KERAS = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("expected", KERAS["tokenizers"])
def test_a_tokenizer_gives_what_keras_gave(expected):
    tokenizer = text.Tokenizer.from_json(expected["json"])
    assert tokenizer.texts_to_sequences(KERAS["texts"]) == expected["sequences"]
    assert tokenizer.sequences_to_texts([[1, 2, 3, 0, 7, 99]]) == expected["texts"]
    for mode, matrix in expected["matrices"].items():
        np.testing.assert_allclose(tokenizer.texts_to_matrix(KERAS["texts"], mode), matrix, rtol=1e-12)


def test_a_tokenizer_is_read_however_it_was_saved():
    path = FOLDER / "tokenizer.json"
    saved = path.read_text()
    for source in (
        path,
        str(path),
        saved.encode(),
        json.dumps(saved),
        json.loads(saved),
        saved.encode("utf-8-sig"),
    ):
        assert text.tokenizer_from_json(source) == text.Tokenizer.from_json(saved)


def test_a_tokenizer_that_was_never_fitted():
    tokenizer = text.Tokenizer.from_json(
        {"class_name": "Tokenizer", "config": {"word_index": "{}", "num_words": 3}}
    )
    assert tokenizer.texts_to_sequences(["a b"]) == [[]]
    assert tokenizer.texts_to_matrix(["a b"]).tolist() == [[0, 0, 0]]
    with pytest.raises(kimport.InputError, match="fitted"):
        tokenizer.texts_to_matrix(["a b"], "tfidf")


@pytest.mark.parametrize(
    "source",
    [
        "{",
        "no_such_file.json",
        b"\xff\x00",
        KERAS["windows"][0]["json"],
        {"class_name": "Tokenizer", "config": {"word_index": '{"a": "b"}'}},
        {"class_name": "Tokenizer", "config": {"word_index": "{}", "split": ""}},
    ],
)
def test_other_json_is_refused(source):
    with pytest.raises(kimport.InvalidFileError):
        text.Tokenizer.from_json(source)


@pytest.mark.parametrize("texts", ["one text", [None], [[1, 2]]])
def test_wrong_texts(texts):
    with pytest.raises(kimport.InputError, match="text"):
        text.Tokenizer.from_json(FOLDER / "tokenizer.json").texts_to_sequences(texts)


@pytest.mark.parametrize("expected", KERAS["padded"])
def test_pad_sequences_gives_what_keras_gave(expected):
    padded = text.pad_sequences(expected["sequences"], **expected["options"])
    assert padded.dtype == np.int32 and padded.tolist() == expected["result"]


@pytest.mark.parametrize(
    ("sequences", "options"),
    [
        ([1, 2], {}),
        ([[1], [[1, 2]]], {}),
        ([[1]], {"padding": "left"}),
        ([[1]], {"value": "x"}),
        ([[1]], {"maxlen": -1}),
    ],
)
def test_wrong_sequences(sequences, options):
    with pytest.raises(kimport.InputError):
        text.pad_sequences(sequences, **options)


@pytest.mark.parametrize("expected", KERAS["windows"])
def test_windows_are_those_that_keras_gave(expected):
    made = text.TimeseriesGenerator(np.arange(28).reshape(14, 2), -np.arange(14), **expected["options"])
    for generator in (made, text.TimeseriesGenerator.from_json(expected["json"])):
        assert [[part.tolist() for part in batch] for batch in generator] == expected["batches"]
        assert generator.windows()[0].tolist() == [window for x, _ in expected["batches"] for window in x]


def test_shuffled_windows_end_before_their_targets():
    windows, targets = text.TimeseriesGenerator(np.arange(50), np.arange(50), 3, shuffle=True, seed=0)[0]
    assert (windows[:, -1] + 1 == targets).all() and (np.diff(targets) < 0).any()
    with pytest.raises(kimport.InputError, match="no window of length 3"):
        text.TimeseriesGenerator([1, 2, 3], [1, 2, 3], 3)

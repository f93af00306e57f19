import numpy as np
import onnxruntime

import kimport
from kimport import layers as L
from tests.strategies import assert_close, chain, rnn

WORDS = {"vocabulary": ("good", "bad", "film"), "mask_token": "", "oov_token": "[UNK]"}
TEXTS = np.array([["good film"], ["a bad, bad film"], ["Good!"], ["bad"]])


def classifier():
    layers = [L.TextVectorization(**WORDS, name="numbers"), L.Embedding(5, 3), L.GlobalPooling()]
    return chain((1,), *layers, L.Dense(1, "sigmoid"), takes="string")


def tagger():
    return chain((None,), L.StringLookup(**WORDS), L.Embedding(5, 3), rnn("gru"), takes="string")


def test_the_part_after_the_strings_exports(tmp_path):
    model = classifier()
    model.cut(inputs="numbers").export(tmp_path / "rest.onnx")
    numbers = model.cut(outputs="numbers").predict(TEXTS)
    found = onnxruntime.InferenceSession(tmp_path / "rest.onnx").run(None, {"numbers": numbers})
    assert_close(found, model.predict(TEXTS))


def test_a_text_is_not_padded_to_the_others():
    model = classifier()
    assert_close(model.predict_ragged(list(TEXTS)), [model.predict(text[None])[0] for text in TEXTS])


def test_a_model_on_texts_trains_and_scores():
    options = {"y": [1, 0, 1, 0], "loss": "binary_crossentropy"}
    tuned = kimport.fit(classifier(), TEXTS, **options, epochs=30, learning_rate=0.1, verbose=False)
    loss, accuracy = kimport.evaluate(tuned, TEXTS, **options)
    assert accuracy == 1 and loss < 0.2


def test_words_step_and_take_masks_and_padding():
    model, words = tagger(), np.array([["good", "new", "film"]])
    expected = model.predict(words)
    _, state = model.step(words[:, 0], model.initial_state(1))
    assert_close(model.step(words[:, 1:], state)[0], expected[:, 1:])
    assert_close(model.predict([["bad", *words[0]]], mask=[[0, 1, 1, 1]])[:, 1:], expected)
    assert_close(model.predict_ragged([words[0], words[0, :1]]), [expected[0], expected[0, :1]])

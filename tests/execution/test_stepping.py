import copy
import itertools

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kimport
from kimport import layers as L
from kimport.backends import torch as torch_backend
from tests.strategies import assert_close, case, causal_layers, chain, floats, listed, rnn

STEPS = 9
splits = st.sets(st.integers(1, STEPS - 1)).map(lambda cuts: [0, *sorted(cuts), STEPS])


def in_pieces(model, inputs, edges, axis=1):
    """The outputs for a sequence cut at `edges`: sequences joined, and the others as they end."""
    sequence, *others = inputs
    state, pieces = model.initial_state(len(sequence)), []
    for start, stop in itertools.pairwise(edges):
        piece = sequence.take(range(start, stop), axis)
        outputs, state = model.step([piece, *others], state)
        pieces.append(listed(outputs))
    return [np.concatenate(ys, axis) if ys[0].ndim > 2 else ys[-1] for ys in zip(*pieces, strict=True)]


@pytest.mark.parametrize("name", ["tfk_any_length_tagger", "tfk_any_length_decoder", "tfk_any_length_video"])
@given(edges=splits)
@settings(max_examples=10)
def test_any_split_gives_keras_outputs(name, edges):
    model, inputs, expected = case(name)
    assert_close(in_pieces(model, inputs, edges), expected)


@given(st.lists(causal_layers, min_size=1, max_size=4), splits, st.booleans())
@settings(max_examples=20)
def test_any_split_of_any_causal_stack_gives_the_whole(layers, edges, is_masked):
    model = chain((STEPS, 2), *[L.Masking()] * is_masked, *layers)
    x = floats(3, STEPS, 2) * (floats(3, STEPS, 1, seed=1) > -0.5)
    assert_close(in_pieces(model, [x], edges), model.predict(x))


def test_single_steps_have_no_time_axis():
    model, (words,), (tags, summary, wave) = case("tfk_any_length_tagger", "jax")
    state = model.initial_state(batch_size=3)
    for t in range(STEPS):
        outputs, state = model.step(words[:, t], state)
        assert_close([outputs[0], outputs[2]], [tags[:, t], wave[:, t]])
    assert_close(outputs[1], summary)


def test_channels_first_chunks():
    model, (frames,), expected = case("tfk_any_length_video", layout="channels_first")
    moved = np.moveaxis(frames, -1, 1)
    assert_close(in_pieces(model, [moved], [0, 4, STEPS], axis=2), np.moveaxis(expected[0], -1, 1))


def test_a_stateful_model_steps_as_its_second_prediction_goes_on():
    model, inputs, expected = case("k1th_stateful")
    first, state = model.step(inputs, model.initial_state(len(inputs[0])))
    assert_close(first, expected)
    assert_close(model.step(inputs, state)[0], np.load(model.origin[0].parent / "second_call.npy"))


def test_a_state_can_be_copied_and_saved(tmp_path):
    model, (words,), _ = case("tfk_any_length_tagger")
    _, state = model.step(words[:, :4], model.initial_state(3))
    np.savez(tmp_path / "state.npz", **state)
    kept = copy.deepcopy(state)
    expected, _ = model.step(words[:, 4:], state)
    with np.load(tmp_path / "state.npz") as saved:
        for other in (saved, kept, state):
            assert_close(model.step(words[:, 4:], other)[0], expected, 0)


@pytest.mark.parametrize(
    "layer",
    [
        rnn("gru", go_backwards=True, name="ahead"),
        L.Bidirectional(rnn("gru", name="f"), rnn("gru", go_backwards=True, name="b"), name="ahead"),
        L.Conv(2, 3, padding="same", name="ahead"),
        L.Conv(2, 2, name="ahead"),
        L.Conv(2, 2, padding="causal", strides=2, name="ahead"),
        L.GlobalPooling(name="ahead"),
        L.Softmax(1, name="ahead"),
        L.ZeroPadding((1, 0), name="ahead"),
        L.Cropping((0, 1), name="ahead"),
        L.Reshape((2, 6), name="ahead"),
    ],
)
def test_a_layer_that_needs_the_future_is_named(layer):
    with pytest.raises(kimport.UnsupportedError, match="'ahead"):
        chain((6, 2), L.Dense(2), layer).initial_state(1)


def test_every_layer_at_fault_is_named():
    with pytest.raises(kimport.UnsupportedError) as refusal:
        case("k3_any_length_encoder")[0].initial_state(1)
    assert all(name in str(refusal.value) for name in ("same", "both", "backwards", "attention", "peak"))


def test_a_decoder_cannot_start_from_an_encoder_that_has_not_finished():
    with pytest.raises(kimport.UnsupportedError, match="whole sequence"):
        case("k3_encoder_decoder")[0].initial_state(1)


def test_wrong_states_and_steps_give_both_shapes():
    model, other = (chain((None, 2), rnn("gru", units)) for units in (3, 5))
    with pytest.raises(kimport.InputError, match=r"\(1, 3\).*\(1, 5\)"):
        model.step(floats(1, 2), other.initial_state(1))
    with pytest.raises(kimport.InputError, match=r"\(4, 3\).*\(1, 3\)"):
        model.step(floats(4, 2), model.initial_state(1))
    with pytest.raises(kimport.InputError, match=r"\(1, 7\).*\(batch, 2\)"):
        model.step(floats(1, 7), model.initial_state(1))
    with pytest.raises(kimport.InputError, match="initial_state"):
        model.step(floats(1, 2), [floats(1, 3)])


def test_a_streaming_onnx_export_carries_its_state(tmp_path):
    model, (words,), (tags, summary, wave) = case("tfk_any_length_tagger")
    model.export(tmp_path / "step.onnx", streaming=True)
    session, names = onnxruntime.InferenceSession(tmp_path / "step.onnx"), list(model.initial_state(3))
    state = session.run(None, {"words": words[:, :5]})[3:]
    outputs = session.run(None, {"words": words[:, 5:], **dict(zip(names, state, strict=True))})[:3]
    assert_close(outputs, [tags[:, 5:], summary, wave[:, 5:]])


def test_a_streaming_torch_export_carries_its_state(tmp_path):
    model, (steps, context), (sequence, last) = case("tfk_any_length_decoder")
    model.export(tmp_path / "step", to="torch", streaming=True)
    state = torch_backend.run(tmp_path / "step", [steps[:, :5], context])[2:]
    assert_close(
        torch_backend.run(tmp_path / "step", [steps[:, 5:], context, *state])[:2], [sequence[:, 5:], last]
    )

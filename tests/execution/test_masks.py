import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import kimport
from kimport import layers as L
from kimport.graph import TensorType, ops
from kimport.graph.passes.validity import with_validity
from tests.strategies import (
    assert_close,
    case,
    chain,
    floats,
    listed,
    reductions,
    rnn,
    sequence_layers,
    window_layers,
)

POOLS = {
    "average": np.ma.mean,
    "max": np.ma.max,
    "sum": np.ma.sum,
    "pnorm": lambda x, **how: np.ma.sum(abs(x) ** 3, **how) ** (1 / 3),
}


def assert_corners_match(model, x, sizes):
    """With NaN all around it, the corner of each row gives what it gives alone."""
    corners = [tuple(map(slice, size)) for size in sizes]
    try:
        alone = [model.predict(row[corner][None]) for row, corner in zip(x, corners, strict=True)]
    except kimport.InputError:  # too small for a window
        assume(False)
    mask = np.zeros(x.shape[:-1], bool)
    for row, corner in zip(mask, corners, strict=True):
        row[corner] = True
    masked = listed(model.predict(np.where(mask[..., None], x, np.nan), mask=mask))
    for row, expected in enumerate(map(listed, alone)):
        assume(all(y.size for y in expected))
        found = [y[row : row + 1][tuple(map(slice, e.shape))] for y, e in zip(masked, expected, strict=True)]
        assert_close(found, expected, 1e-4)


@given(st.lists(sequence_layers, min_size=1, max_size=3), reductions, st.integers(5, 13), st.booleans())
@settings(max_examples=40)
def test_a_masked_sequence_is_the_shorter_one(layers, reduction, length, is_pooled):
    model = chain((None, 2), *layers, *[L.GlobalPooling(reduction)] * is_pooled)
    assert_corners_match(model, floats(2, 13, 2), [(length,), (12,)])


@given(st.lists(window_layers, min_size=1, max_size=3), reductions, st.integers(5, 9), st.integers(5, 10))
@settings(max_examples=25)
def test_a_masked_image_is_the_smaller_one(layers, reduction, height, width):
    model = chain((None, None, 2), *layers, L.GlobalPooling(reduction))
    assert_corners_match(model, floats(2, 9, 10, 2), [(height, width), (8, 10)])


@pytest.mark.parametrize("name", ["k3_any_length_encoder", "k3_any_size_segmenter"])
def test_keras_outputs_survive_masked_padding(name):
    model, (x,), expected = case(name, "jax")
    pads = [(0, 0), *[(0, 3)] * (x.ndim - 2)]
    mask = np.pad(np.ones(x.shape[:-1]), pads)
    found = model.predict(np.pad(x, [*pads, (0, 0)], constant_values=np.nan), mask=mask)
    assert_close(
        [y[tuple(map(slice, e.shape))] for y, e in zip(found, expected, strict=True)], expected, 1e-4
    )


@given(reductions, st.sampled_from([None, 1, 2, (1, 2), (2, 3), (1, -1)]), st.booleans(), st.integers(0, 9))
@settings(max_examples=25)
def test_global_pooling_over_chosen_axes(reduction, axes, keepdims, seed):
    x, mask = floats(2, 4, 5, 3), floats(2, 4, 5, seed=seed) > 0
    hidden = np.ma.masked_array(x, np.broadcast_to(~mask[..., None], x.shape))
    expected = POOLS[reduction](hidden.astype(float), axis=axes or (1, 2), keepdims=keepdims).filled(0)
    model = chain((4, 5, 3), L.GlobalPooling(reduction, axes=axes, keepdims=keepdims, p=3))
    assert_close(model.predict(hidden.filled(np.nan), mask=mask), expected)


@pytest.mark.parametrize("reduction", POOLS)
def test_local_pooling_leaves_masked_cells_out(reduction):
    x, mask = floats(1, 6, 2), np.array([[1, 1, 0, 1, 0, 1]], bool)
    hidden = np.ma.masked_array(x, np.broadcast_to(~mask[..., None], x.shape))
    expected = POOLS[reduction](hidden.reshape(1, 3, 2, 2), axis=2).filled()
    assert_close(chain((6, 2), L.Pooling(reduction, p=3)).predict(hidden.filled(np.inf), mask=mask), expected)


@pytest.mark.parametrize("reduction", POOLS)
def test_new_global_pooling_honours_keras_masks(reduction):
    x = floats(2, 5, 3) * np.array([1, 0, 1, 1, 0], "float32")[:, None]
    expected = np.asarray(POOLS[reduction](x[:, [0, 2, 3]], axis=1))
    assert_close(chain((5, 3), L.Masking(), L.GlobalPooling(reduction, p=3)).predict(x), expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64"])
def test_masked_steps_anywhere_are_skipped(dtype):
    model = chain((None, 2), rnn("lstm"), rnn("gru", return_sequences=False))
    x, mask = floats(1, 6, 2), np.array([[0, 1, 1, 0, 1, 0]], dtype)
    assert_close(model.predict(x, mask=mask), model.predict(x[:, mask[0] != 0]))


def test_a_mask_for_one_of_several_inputs():
    model, (steps, context), _ = case("tfk_any_length_decoder")
    mask, expected = np.arange(9)[None].repeat(3, 0) < 6, model.predict([steps[:, :6], context])[1]
    assert_close(model.predict([steps, context], mask=[mask, None])[1], expected)
    assert_close(model.predict({"steps": steps, "context": context}, mask={"steps": mask})[1], expected)
    with pytest.raises(kimport.InputError, match="2 inputs"):
        model.predict([steps, context], mask=mask)


def test_masked_tokens_may_be_anything():
    model, (words,), _ = case("tfk_any_length_tagger")
    mask = np.arange(9)[None].repeat(3, 0) < 7
    for junk in (-5, 1000, np.nan):
        assert_close(model.predict(np.where(mask, words, junk), mask=mask)[1], model.predict(words[:, :7])[1])


def test_masked_frames_and_pixels_of_a_video():
    model, (frames,), (expected,) = case("tfk_any_length_video")
    mask = np.arange(11)[None].repeat(2, 0) >= 2
    padded = np.pad(frames, [(0, 0), (2, 0), (0, 0), (0, 0), (0, 0)], constant_values=np.nan)
    assert_close(model.predict(padded, mask=mask)[:, 2:], expected)
    assert_close(model.predict(padded, mask=~np.isnan(padded[..., 0]))[:, 2:], expected)


def test_channels_first_inputs_take_the_same_mask():
    layers = [L.Conv(2, 3, padding="same"), L.GlobalPooling("max")]
    x, mask = floats(2, 4, 4, 4), floats(2, 4, 4, seed=1) > 0
    expected = chain((4, 4, 4), *layers).predict(x, mask=mask)
    moved = np.moveaxis(x, -1, 1)
    assert_close(chain((4, 4, 4), *layers, layout="channels_first").predict(moved, mask=mask), expected)
    native = [
        L.Conv(2, 3, padding="same", data_format="channels_first"),
        L.GlobalPooling("max", "channels_first"),
    ]
    assert_close(chain((4, 4, 4), *native).predict(moved, mask=mask), expected)


@pytest.mark.parametrize(
    "name", ["k3_rearranging", "tfk_interpolation", "tfk_locally_connected", "k3_merges"]
)
def test_masked_values_reach_nothing_and_a_full_mask_changes_nothing(name):
    model, inputs, expected = case(name)
    # Some of these inputs feed layers of both data formats, so the model says where their channels are.
    axes = [model.ends.channel_axis(x) for x in model.graph.inputs]
    full = [
        np.ones(np.delete(x.shape, axis)) if x.ndim > 2 else None
        for x, axis in zip(inputs, axes, strict=True)
    ]
    assert_close(model.predict(inputs, mask=full), expected, 1e-4)
    masks = [mask if mask is None else floats(*mask.shape) > -0.5 for mask in full]
    spoiled = [
        x if m is None else np.where(np.expand_dims(m, axis), x, np.nan)
        for x, m, axis in zip(inputs, masks, axes, strict=True)
    ]
    assert_close(model.predict(spoiled, mask=masks), model.predict(inputs, mask=masks), 0)


@pytest.mark.parametrize("shape", [(2,), (2, 4), (3, 4, 5), (2, 5, 4), (2, 4, 5, 3)])
def test_a_mask_of_the_wrong_shape_gives_both(shape):
    with pytest.raises(kimport.InputError) as error:
        chain((4, 5, 3), L.GlobalPooling()).predict(floats(2, 4, 5, 3), mask=np.ones(shape))
    assert "(2, 4, 5)" in str(error.value) and str(shape) in str(error.value)


def test_your_own_code_cannot_swallow_a_mask():
    graph = L.Lowering()
    x = graph.input("x", (None, 4, 2), "float32")
    pooled = graph.apply(
        ops.Foreign(lambda x: [x.mean(1)], lambda kind: [TensorType((None, 2), "float32")]), x
    )
    with pytest.raises(kimport.UnsupportedError, match="cannot be given the mask"):
        with_validity(graph.finish([x], [pooled]), {0: (0, 1)}, "float32")

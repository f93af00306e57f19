"""The form of an ONNX export: its interface, its operators and its files."""

import collections
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import kimport
from kimport.backends import onnx as backend
from kimport.backends.onnx import serialization
from kimport.graph import ops
from tests.backends.exports.samples import CASES, Sample, case_arrays, load_case, write


@pytest.fixture
def export(tmp_path):
    def export(case, **options):
        load_case(case, **options).export(tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return onnx.load(tmp_path / "model.onnx")

    return export


def operators(model):
    return collections.Counter(node.op_type for node in model.graph.node)


def shape(slot):
    return [size.dim_param or size.dim_value for size in slot.type.tensor_type.shape.dim]


def test_names_are_those_of_keras_and_the_domain_is_standard(export):
    model = export("digits")
    assert [(slot.name, shape(slot)) for slot in model.graph.input] == [("image", ["batch", 8, 8, 1])]
    assert [(slot.name, shape(slot)) for slot in model.graph.output] == [("digit", ["batch", 10])]
    kinds = {node.name: node.op_type for node in model.graph.node}
    assert [kinds[name] for name in ("stem", "stem_norm", "stem_relu", "pool", "digit")] == [
        "Conv",
        "BatchNormalization",
        "Relu",
        "GlobalAveragePool",
        "Gemm",
    ]
    assert {"stem/kernel", "stem_norm/moving_mean"} <= {tensor.name for tensor in model.graph.initializer}
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 20)]


def test_unknown_sizes_stay_dynamic(export):
    model = export("tfk_any_image_size")
    assert shape(model.graph.input[0]) == ["batch", "input_1_axis1", "input_1_axis2", 2]
    x = np.random.default_rng(0).normal(size=(1, 14, 6, 2)).astype("float32")
    got = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input_1": x})
    for y, expected in zip(got, load_case("tfk_any_image_size").predict(x), strict=True):
        np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("case", "layout", "transposes"),
    [("deep_cnn", None, 0), ("tfk_any_image_size", None, 2), ("tfk_any_image_size", "channels_first", 0)],
)
def test_a_cnn_transposes_only_at_ends_that_have_several_channels(export, case, layout, transposes):
    assert operators(export(case, **({"layout": layout} if layout else {})))["Transpose"] == transposes


@pytest.mark.parametrize("case", ["k3_recurrent", "k3_masked_recurrence", "k22tf_masked_recurrence"])
def test_standard_cells_need_no_scan_even_with_a_mask(export, case):
    found = operators(export(case))
    assert found["LSTM"] and found["GRU"] and not found["Scan"]


def test_the_stem_of_a_resnet_needs_no_pad(tmp_path):
    sample, unpadded = Sample(), ((0, 0), (0, 0))
    x = sample.pad(sample.floats(1, 16, 16, 3), [(0, 0), (3, 3), (3, 3), (0, 0)])
    x = sample.apply(
        ops.Conv((2, 2), (1, 1), unpadded, channels_last=True), x, sample.weight(4, 3, 7, 7), None
    )
    x = sample.pad(sample.activate("relu", x), [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = sample.apply(ops.Pool("max", (3, 3), (2, 2), unpadded, channels_last=True), x)
    write(backend, sample.graph([sample.reduce("mean", x, (1, 2))]), sample.params, tmp_path / "stem.onnx")
    kinds = [node.op_type for node in onnx.load(tmp_path / "stem.onnx").graph.node]
    assert kinds == ["Transpose", "Conv", "Relu", "MaxPool", "GlobalAveragePool", "Flatten"]


def test_a_shared_layer_s_weights_are_stored_once(export):
    model = export("k3_masked_recurrence")
    calls = [
        node for node in model.graph.node if node.op_type == "RNN" and node.name.startswith("simple_rnn_2")
    ]
    assert len(calls) > 1
    assert {node.input[1] for node in calls} == {"simple_rnn_2/W"}


def test_a_bidirectional_is_one_node(export):
    (node,) = (node for node in export("k20tf_text_classifier").graph.node if node.op_type == "LSTM")
    assert node.name == "bidirectional_1"
    assert onnx.helper.get_node_attr_value(node, "direction") == b"bidirectional"


def test_a_convolutional_lstm_does_not_transpose_at_each_step(export):
    loops = [node for node in export("k3_convolutional_lstm").graph.node if node.op_type == "Scan"]
    bodies = [onnx.helper.get_node_attr_value(loop, "body") for loop in loops]
    kinds = {node.op_type for body in bodies for node in body.node}
    assert "Conv" in kinds and "Transpose" not in kinds


def test_weights_past_the_limit_go_into_a_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "INLINE_BYTES", 2000)
    load_case("digits").export(tmp_path / "digits.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["digits.onnx", "digits.onnx.data"]
    onnx.checker.check_model(tmp_path / "digits.onnx", full_check=True)
    (x,), (expected,) = case_arrays("digits", "input"), case_arrays("digits", "predictions")
    np.testing.assert_allclose(backend.run(tmp_path / "digits.onnx", [x])[0], expected, atol=1e-5)
    np.testing.assert_allclose(load_case("digits", engine="onnxruntime").predict(x), expected, atol=1e-5)


def test_a_missing_extra_gives_the_install_command_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(kimport.UnsupportedError, match=r"pip install .*\[onnx\]"):
        load_case("digits").export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_clip_after_a_relu_loads_in_float64():
    sample = Sample("float64")
    graph = sample.graph([1 + sample.apply(ops.Clip(-1, 0.1), sample.activate("relu", sample.floats(2, 4)))])
    (y,) = backend.Runner(graph, {}).run(sample.arrays)
    np.testing.assert_array_equal(y, 1 + sample.arrays[0].clip(0, 0.1))


class TestEngine:
    def test_neither_it_nor_an_export_makes_a_slow_import(self, tmp_path):
        script = (
            "import sys, numpy, kimport\n"
            "model = kimport.load(sys.argv[1], engine='onnxruntime')\n"
            "assert model.predict(numpy.zeros((2, 8, 8, 1))).shape == (2, 10)\n"
            "model.export('model.onnx'), model.export('source', to='torch')\n"
            "assert not {'jax', 'torch'} & set(sys.modules)\n"
            "import onnx\n"
            "onnx.checker.check_model(onnx.load('model.onnx'), full_check=True)"
        )
        subprocess.run(
            [sys.executable, "-c", script, CASES / "digits" / "model.h5"], cwd=tmp_path, check=True
        )

    def test_a_batch_is_split_only_where_rows_are_independent(self):
        for build in (lambda s, x: x * 2, lambda s, x: x - s.reduce("mean", x, 0, keepdims=True)):
            sample = Sample()
            runner = backend.Runner(sample.graph([build(sample, sample.floats(7, 3))]), {})
            np.testing.assert_array_equal(runner.run(sample.arrays, batch_size=3), runner.run(sample.arrays))

    def test_results_have_the_dtype_of_the_graph(self):
        sample = Sample("bfloat16")
        (y,) = backend.Runner(sample.graph([sample.floats(2, 3) * 2]), {}).run(sample.arrays)
        assert y.dtype.name == "bfloat16" and (y == sample.arrays[0] * 2).all()

    def test_noise_follows_the_seed(self):
        sample = Sample()
        sizes = sample.sizes(sample.floats(4, 8))
        runner = backend.Runner(sample.graph(sample.random("normal", sizes, "float32") for _ in range(2)), {})
        first, again, other = (np.array(runner.run(sample.arrays, seed=seed)) for seed in (1, 1, 2))
        assert (first == again).all() and (first != other).all() and (first[0] != first[1]).all()

    def test_sizes_that_do_not_fit_are_blamed_on_a_layer(self):
        sample = Sample()
        x, y = sample.floats(2, 5, 3), sample.floats(2, 4, 3)
        with sample.layer("sum", "Add"):
            runner = backend.Runner(sample.graph([x + y]), {})
        with pytest.raises(kimport.InputError, match=r"layer 'sum' \(Add\) cannot combine"):
            runner.run(sample.arrays)

    def test_a_token_outside_the_table_is_an_input_error(self):
        with pytest.raises(kimport.InputError):
            load_case("k20tf_text_classifier", engine="onnxruntime").predict(np.full((1, 6), 99))


def test_zeros_before_a_pool_are_not_what_old_runtimes_fuse_into_it(tmp_path):
    sample = Sample()
    x = sample.pad(sample.floats(2, 4, 4, 3, low=-2, high=-1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    y = sample.apply(ops.Pool("max", (3, 3), (2, 2), ((0, 0),) * 2, channels_last=True), x)
    write(backend, sample.graph([y]), {}, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    (pad,) = (node for node in graph.node if node.op_type == "Pad")
    (fill,) = (onnx.numpy_helper.to_array(x) for x in graph.initializer if x.name == pad.input[2])
    assert fill == 0 and np.signbit(fill)
    assert not backend.run(tmp_path / "model.onnx", sample.arrays)[0][:, 0].any()

"""What holds for both exports: state, noise, refusals, and names from the file staying data."""

import os

import numpy as np
import pytest

import kimport
from kimport.graph import Carried, Frame, TensorType, ops
from tests.backends.exports.samples import Sample, case_arrays, load_case

HOSTILE_NAMES = [
    *(
        "a'b\"c\\",
        '"""\nimport os; os.mkdir("broken")\n"""',
        "x\r\n\x00\x1b[2J",
        "../../outside",
        "/absolute",
    ),
    *(
        "class",
        "None",
        "lambda",
        "self",
        "torch",
        "nn",
        "F",
        "int",
        "zip",
        "load",
        "Model",
        "WEIGHTS",
        "x",
        "l",
    ),
    *("forward", "training", "to", "_modules", "__class__", "_v0", "_m0", "hard_sigmoid", "same_padding"),
    *("1st", "a.b", "a_b", "a-b", "層", "名", "\ud800", "{0}", "%s", " ", "n" * 500),
]


def test_names_from_the_file_stay_data(run_export, tmp_path, monkeypatch):
    """Each is the name of an input, an output, a weight, a nested model and a layer in that."""
    monkeypatch.chdir(tmp_path)
    sample, outputs, expected = Sample(), [], []
    for name in HOSTILE_NAMES:
        x, kernel, bias = sample.draw((2, 3)), sample.draw((3, 3)), sample.draw((3,))
        sample.params[name] = {name: kernel, "bias": bias}
        sample.inputs.append(y := sample.input(name, (None, 3), "float32"))
        sample.arrays.append(x)
        with sample.within((Frame(name, name, next(sample.calls), is_model=True),)), sample.layer(name, name):
            weights = [
                sample.apply(ops.Weight(name, key, TensorType.of(w)))
                for key, w in sample.params[name].items()
            ]
            outputs.append(sample.activate("hard_sigmoid", sample.linear(y, weights[0]) + weights[1], 0.2))
        expected.append((0.2 * (x @ kernel + bias) + 0.5).clip(0, 1))
    graph = sample.finish(sample.inputs, outputs, HOSTILE_NAMES)
    np.testing.assert_allclose(run_export(graph, sample.params, sample.arrays), expected, atol=1e-6)
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")}
    assert written in ({"export"}, {"export", "export/model.py", "export/model.safetensors"})


@pytest.mark.parametrize("case", ["k1th_stateful", "k22tf_stateful", "k3tf_stateful"])
def test_state_is_optional_inputs_and_trailing_outputs(run_export, case):
    model, inputs = load_case(case), case_arrays(case, "input")
    count = len(model.graph.outputs)
    first = run_export(model.graph, model.params, inputs)
    second = run_export(model.graph, model.params, inputs + first[count:])
    assert len(first) == count + len(model.graph.states) > count
    for results, stem in [(first, "predictions"), (second, "second_call")]:
        for y, expected in zip(results[:count], case_arrays(case, stem), strict=True):
            np.testing.assert_allclose(y, expected, atol=1e-5)


def test_a_state_that_nothing_reads_keeps_its_place(run_export):
    sample = Sample()
    x, ignored, used = sample.floats(1, 2), *(sample.state(name, (None, 2), "float32") for name in "ba")
    sample.states += [Carried(ignored, x), Carried(used, used + 1)]
    (given,) = sample.arrays
    np.testing.assert_array_equal(
        run_export(sample.graph([x]), {}, [given, 2 * given, 4 * given])[2], 4 * given + 1
    )


def test_large_integers_stay_exact(run_export):
    sample = Sample()
    a, b = (
        np.array([[2**53 + 1, -(2**40) - 3, 2**31, 5] * 4]),
        np.array([[2**53, 7, -(2**33), 2**32 - 1] * 4]),
    )
    x, y = sample.feed(a), sample.feed(b)
    names = ["maximum", "minimum", "mod", "floor_divide", "less", "subtract"]
    outputs = [
        *(sample.math(name, x, y) for name in names),
        sample.math("sign", y),
        sample.reduce("max", x, 1),
    ]
    expected = [*(getattr(np, name)(a, b) for name in names), np.sign(b), a.max(1)]
    assert [z.tolist() for z in run_export(sample.graph(outputs), {}, [a, b])] == [
        z.tolist() for z in expected
    ]


def test_a_fresh_state_fits_any_batch(run_export):
    sample = Sample()
    x, before = sample.floats(3, 2), sample.state("total", (None, 2), "float32")
    after = sample.broadcast_to(before, sample.sizes(x)) + x
    sample.states.append(Carried(before, after))
    graph, (given,) = sample.graph([after]), sample.arrays
    np.testing.assert_array_equal(run_export(graph, {}, [given]), [given, given])
    np.testing.assert_array_equal(run_export(graph, {}, [given, 2 * given]), [3 * given, 3 * given])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_noise_has_its_distribution(run_export, dtype):
    sample = Sample(dtype)
    sizes = sample.sizes(sample.floats(400, 100))
    graph = sample.graph(sample.random(kind, sizes, dtype) for kind in ("normal", "uniform"))
    normal, uniform = (y.astype(float) for y in run_export(graph, {}, sample.arrays))
    moments = [normal.mean(), normal.std(), uniform.mean(), uniform.min(), uniform.max()]
    np.testing.assert_allclose(moments, [0, 1, 0.5, 0, 1], atol=0.05)  # ten standard errors
    assert normal.shape == uniform.shape == (400, 100)


def test_every_layer_that_cannot_be_expressed_is_named_before_anything_is_written(run_export, tmp_path):
    sample = Sample()
    x, words = sample.floats(2, 3), sample.input("words", (None, 1), "string")
    sample.inputs.append(words)
    with sample.layer("lookup", "StringLookup"):
        tokens = sample.apply(ops.Host(np.zeros_like, "int64"), words)
    with sample.layer("hash", "Hashing"):
        bins = sample.apply(ops.Host(np.zeros_like, "int64"), tokens)
    with sample.layer("mine", "Custom"):
        y = sample.apply(ops.Foreign(list, lambda kind: [kind]), x)
    with sample.layer("huge", "Lambda"):
        z = sample.cast(x, "uint64") + 1
    with pytest.raises(kimport.UnsupportedError) as refusal:
        run_export(sample.graph([bins, y, z]), {}, [])
    assert str(refusal.value).splitlines()[1:-1] == [
        "  input 'words' works on strings",
        "  layer 'lookup' (StringLookup) works on strings",
        "  layer 'hash' (Hashing) runs in NumPy, outside the network",
        "  layer 'mine' (Custom) runs your own JAX code",
        "  layer 'huge' (Lambda) computes in uint64",
    ]
    assert not os.listdir(tmp_path)


def test_exporting_twice_gives_the_same_bytes(target, tmp_path):
    contents = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        load_case("k3_masked_recurrence").export(folder / "model", to=target)
        contents.append([path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()])
    assert contents[0] == contents[1] != []

"""Every operation gives JAX's float64 result in both exports."""

from functools import cache, partial

import jax
import numpy as np
import pytest

from kimport.backends.jax import apply
from kimport.graph import FLOATS, ops
from tests.backends.exports.graphs import GRAPHS
from tests.backends.exports.samples import Sample
from tests.backends.long_sums import NEARLY_FLAT, long_sums

TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-2, "bfloat16": 0.12}
# Resize places its samples in float32 whatever the dtype, as TensorFlow does; PyTorch does better.
RESIZE_TOLERANCE = 3e-6
SIMPLER_WITH_KNOWN_SIZES = ["convolutions", "normalization", "pooling", "products", "resizing", "shaping"]
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}


@cache
def reference(name):
    sample = Sample("float64", is_dynamic=False)
    graph = sample.graph(GRAPHS[name](sample))
    with jax.enable_x64(True):
        function = jax.jit(partial(apply, graph), compiler_options=QUICK_TO_COMPILE)
        return [np.asarray(y) for y in function(sample.params, sample.arrays)]


@pytest.mark.parametrize(
    ("name", "dtype", "is_dynamic"),
    [(name, dtype, dtype != "bfloat16") for name in GRAPHS for dtype in TOLERANCES]
    + [(name, "float32", False) for name in SIMPLER_WITH_KNOWN_SIZES],
)
def test_an_export_computes_what_jax_does(run_export, name, dtype, is_dynamic):
    sample = Sample(dtype, is_dynamic=is_dynamic)
    graph = sample.graph(GRAPHS[name](sample))
    tolerance = max(TOLERANCES[dtype], RESIZE_TOLERANCE * (name == "resizing"))
    results = run_export(graph, sample.params, sample.arrays)
    for index, (got, expected, y) in enumerate(zip(results, reference(name), graph.outputs, strict=True)):
        where = f"output {index}, made by {y.node.op}"
        assert (got.shape, got.dtype) == (expected.shape, y.dtype.replace("bfloat16", "float32")), where
        allowed = tolerance if y.dtype in FLOATS else 0
        np.testing.assert_allclose(got.astype(float), expected.astype(float), allowed, allowed, err_msg=where)


def test_long_sums_keep_their_digits(run_export):
    sample = Sample(is_dynamic=False)
    outputs, expected = long_sums(sample, sample.feed(NEARLY_FLAT))
    for got, exact in zip(run_export(sample.graph(outputs), {}, sample.arrays), expected, strict=True):
        np.testing.assert_allclose(got, exact, rtol=3e-5)


def test_the_samples_hold_every_operation_that_an_export_can():
    used = set()
    for build in GRAPHS.values():
        sample = Sample()
        used |= {type(node.op).__name__ for node in sample.graph(build(sample)).walk()}
    classes = {name: kind for name, kind in vars(ops).items() if isinstance(kind, type)}
    operations = {name for name, kind in classes.items() if issubclass(kind, ops.Op)}
    assert operations - used == {"Op", "Pointwise", "Spatial", "Input", "State", "Random", "Host", "Foreign"}


@pytest.mark.parametrize("name", ["recurrent", "bidirectional", "reductions"])
def test_nan_in_an_input_reaches_what_it_does_in_jax(run_export, name):
    sample = Sample()
    graph = sample.graph(y for y in GRAPHS[name](sample) if y.dtype in FLOATS)
    sample.arrays[0].flat[sample.arrays[0].size // 3] = np.nan
    expected = jax.jit(partial(apply, graph), compiler_options=QUICK_TO_COMPILE)(sample.params, sample.arrays)
    assert any(np.isnan(y).any() for y in expected)
    for index, pair in enumerate(zip(run_export(graph, sample.params, sample.arrays), expected, strict=True)):
        np.testing.assert_allclose(*pair, atol=1e-5, err_msg=f"output {index}")

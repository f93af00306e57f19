"""Models and strategies for the property tests.

Most run on ONNX Runtime, which takes a new shape without compiling; each property is also checked on JAX.
"""

import functools
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import kimport
from kimport import layers as L
from kimport.layers.network import Call, Ref
from kimport.provenance import Settings, Source

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = "onnxruntime"


@functools.cache
def case(name, engine=QUICK, **options):
    """A fixture's model, inputs and Keras's outputs."""
    folder = FIXTURES / "cases" / name
    model = kimport.load(next(folder.glob("model.*")), engine=engine, **options)
    return model, *(arrays(next(folder.glob(f"{stem}.np?"))) for stem in ("input", "predictions"))


def arrays(path):
    if path.suffix == ".npy":
        return [np.load(path)]
    with np.load(path) as file:
        return [file[f"arr_{index}"] for index in range(len(file))]


def chain(shape, *layers, engine=QUICK, dtype="float32", layout="keras", takes="float32"):
    """Layers one after another, with random biases too."""
    network = L.Network((L.Input((None, *shape), takes, name="x"),), (Call("x"),), Ref(0), Ref(0))
    model = kimport.Model(network, {}, Settings(layout, dtype, engine), Source()).extend(*layers)
    random = np.random.default_rng(0)
    return model.with_params(
        {
            path: {"bias": random.normal(size=own["bias"].shape)}
            for path, own in model.params.items()
            if "bias" in own
        }
    )


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def listed(outputs):
    if isinstance(outputs, dict):
        return [outputs[key] for key in sorted(outputs)]
    return outputs if isinstance(outputs, list) else [outputs]


def assert_close(found, expected, tolerance=2e-5):
    for got, wanted in zip(listed(found), listed(expected), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, equal_nan=False)


def rnn(kind, units=3, **options):
    return L.RNN(L.DenseCell(kind, units), **{"return_sequences": True, **options})


_kinds = st.sampled_from(["simple", "gru", "lstm"])
_small = st.integers(1, 3)
_paddings = st.sampled_from(["valid", "same"])
reductions = st.sampled_from(["average", "max", "sum", "pnorm"])

causal_layers = st.one_of(
    st.builds(rnn, _kinds, stateful=st.booleans()),
    st.builds(L.Conv, st.just(3), _small, dilation_rate=_small, padding=st.just("causal")),
    st.sampled_from([L.Dense(3, "tanh"), L.LayerNormalization(), L.TimeDistributed(L.Activation("softmax"))]),
)
window_layers = st.one_of(
    st.builds(L.Conv, st.just(2), st.integers(1, 4), strides=_small, padding=_paddings),
    st.builds(L.ConvTranspose, st.just(2), _small, strides=st.integers(1, 2), padding=_paddings),
    st.builds(L.Pooling, reductions, _small, _small, _paddings),
    st.sampled_from([L.ZeroPadding(2), L.Cropping(1), L.UpSampling(2), L.BatchNormalization()]),
)
sequence_layers = st.one_of(
    window_layers,
    st.builds(rnn, _kinds, go_backwards=st.booleans()),
    st.sampled_from([L.Softmax(1), L.TimeDistributed(L.Activation("tanh")), L.Conv(2, 3, padding="causal")]),
)

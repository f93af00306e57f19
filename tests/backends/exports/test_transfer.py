"""A PyTorch export trains what Keras trained, and a nested model can be called alone."""

import runpy

import numpy as np
import pytest
import torch

import kimport
from kimport import layers as L
from kimport.layers.model_graph import lower_model
from kimport.layers.network import Call, Ref
from kimport.provenance import Settings, Source
from tests.strategies import floats


def network(shape, layers, calls, outputs, **fields):
    calls = (Call("x"), *(Call(name, (source,), *keywords) for name, source, *keywords in calls))
    return L.Network((L.Input((None, *shape), name="x"), *layers), calls, Ref(0), outputs, **fields)


def exported(whole, folder):
    random = np.random.default_rng(0)
    params = {
        "/".join(path): {name: random.uniform(0.1, 1, spec.shape).astype("f") for name, spec in specs.items()}
        for path, specs in lower_model(whole).weights.items()
    }
    model = kimport.Model(whole, params, Settings(engine="onnxruntime"), Source())
    model.export(folder / "out", to="torch")
    return model, runpy.run_path(str(folder / "out" / "model.py"))["load"]()


@pytest.mark.parametrize(
    ("trainable", "training"), [(False, False), (True, False), (False, None), (True, None)]
)
def test_a_base_trains_as_in_keras(trainable, training, tmp_path):
    layers = [
        L.Dense(3, name="dense"),
        L.BatchNormalization(name="norm"),
        L.LayerNormalization(name="scale", rms_scaling=True),
        L.Dropout(0.5, name="drop"),
    ]
    calls = [(layer.name, Ref(index)) for index, layer in enumerate(layers)]
    base = network([4], layers, calls, Ref(4), name="base", trainable=trainable)
    calls = [("base", Ref(0), {"training": training}), ("head", Ref(1))]
    model, net = exported(network([4], [base, L.Dense(2, name="head")], calls, Ref(2)), tmp_path)
    x, mean = floats(16, 4), net.base.norm.running_mean.clone()
    y = net.train()(torch.from_numpy(x)).detach()

    trained = {name.split(".")[0] for name, weight in net.named_parameters() if weight.requires_grad}
    assert trained == ({"base", "head"} if trainable else {"head"})
    assert torch.equal(net.base.norm.running_mean, mean) == (not trainable or training is False)
    assert np.allclose(y, model.predict(x), atol=1e-5) == (training is False)


def test_a_nested_model_returns_all_its_outputs_in_order(tmp_path):
    layers = [L.Dense(units, name=name) for name, units in {"mean": 2, "spread": 3, "code": 5}.items()]
    calls = [("mean", Ref(0)), ("spread", Ref(0)), ("code", Ref(1))]
    encoder = network([4], layers, calls, [Ref(3), Ref(2), Ref(1), Ref(0)], name="encoder")
    calls = [("encoder", Ref(0)), ("head", Ref(1, 2))]
    model, net = exported(network([4], [encoder, L.Dense(1, name="head")], calls, Ref(2)), tmp_path)
    x = floats(3, 4)
    expected = model.activations(x)
    with torch.no_grad():
        np.testing.assert_allclose(net(torch.from_numpy(x)), model.predict(x), atol=1e-5)
        outputs = net.encoder(torch.from_numpy(x))
    wanted = [*(expected[f"encoder/{name}"] for name in ("code", "spread", "mean")), x]
    for y, own in zip(outputs, wanted, strict=True):
        np.testing.assert_allclose(y, own, atol=1e-5)

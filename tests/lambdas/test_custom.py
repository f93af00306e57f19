"""Each form that `custom_objects` takes, against what Keras predicted with the real classes."""

import json
import pickle

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kimport
from tests.lambdas.building import load_lambda, model_file
from tests.lambdas.compiled import FIXTURES
from tests.models import layer, sequential

CASES = FIXTURES / "cases"
X = np.array([[1, -2, 3, 0.5], [0, 4, -1, 2]], "float32")


def gate(config, weights, inputs):
    kernel, offset = weights
    return jax.nn.sigmoid(inputs @ kernel) * config["units"] + offset[(None,) * (inputs.ndim - 1)]


def block(config, weights, inputs):
    kernel, bias = weights
    return inputs - (inputs @ kernel + bias[None, None])


def dense(config, weights, inputs):
    kernel, bias = weights
    return inputs @ kernel + bias[(None,) * (inputs.ndim - 1)]


def bent(x):
    return x + x**2 / 4


class Gate(kimport.Layer, frozen=True):
    units: int

    def lower(self, graph, x):
        kernel = graph.weight("kernel", (x.shape[-1], self.units))
        offset = graph.weight("offset", (self.units,), trainable=False)
        return graph.activate("sigmoid", graph.matmul(x, kernel)) * self.units + offset


class Bent(kimport.Layer, frozen=True):
    def lower(self, graph, x):
        return x + x * x / 4


IN_JAX = {"Gate": gate, "Block": block, "bent": bent}


def load(case, custom_objects, **options):
    return kimport.load(next((CASES / case).glob("model*")), custom_objects=custom_objects, **options)


def check(model, case, via="predict"):
    arrays = [CASES / case / name for name in ("input.npy", "with_custom_objects.npy")]
    assert kimport.verify(model, *arrays, via=via).ok


@pytest.mark.parametrize(
    "case",
    ["k22tf_own_classes_h5", "tfk_own_classes_h5", "tfk_own_classes_savedmodel", "k3_own_classes_keras"],
)
def test_jax_functions_get_their_weights_in_every_format(case):
    check(load(case, IN_JAX), case)


def test_a_function_gets_its_own_weights_where_an_earlier_wrapper_has_some_too():
    arrays = [CASES / "k3_time_distributed" / name for name in ("input.npy", "predictions.npz")]
    assert kimport.verify(load("k3_time_distributed", {"Dense": dense}), *arrays).ok


@pytest.mark.parametrize("case", ["k22tf_weights_of_two_gpus", "k22tf_config_of_two_gpus"])
def test_a_function_gets_its_weights_from_a_file_that_nests_them_otherwise(case):
    model = load(case, {"Dense": dense}, weights=CASES / case / "weights.h5")
    assert kimport.verify(model, CASES / case / "input.npy", CASES / case / "predictions.npy").ok


def test_a_function_gets_its_weights_from_numbered_groups(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(sequential([None, 4], layer("Mine", "mine"))))
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file.update({"layer_0/param_0": X.T, "layer_0/param_1": X[0, :2]})
        file.attrs["nb_layers"], file["layer_0"].attrs["nb_params"] = 1, 2
    model = kimport.load(tmp_path / "model.json", tmp_path / "weights.h5", custom_objects={"Mine": dense})
    np.testing.assert_allclose(model.predict(X), X @ X.T + X[:1, :2])


@pytest.mark.parametrize("via", ["predict", "onnx", "torch"])
def test_layers_in_kimports_operations_also_export(via):
    check(load("k22tf_own_classes_h5", {"Gate": Gate, "bent": Bent}), "k22tf_own_classes_h5", via)


def test_a_layers_name_outranks_its_class():
    seen = []

    def second(config, weights, inputs):
        seen.append((config["name"], weights.keys(), weights["kernel"].shape))
        return gate(config, weights, inputs)

    load("k22tf_own_classes_h5", {**IN_JAX, "second": second})
    assert set(seen) == {("second", ("kernel", "offset"), (3, 3))}


def test_weights_of_a_jax_function_are_params_with_gradients():
    model = pickle.loads(pickle.dumps(load("k22tf_own_classes_h5", IN_JAX)))
    x = np.load(CASES / "k22tf_own_classes_h5/input.npy")
    gradients = jax.grad(lambda params: model.apply(params, x).sum())(model.params)
    assert np.abs(gradients["first"]["kernel"]).min() > 0


@pytest.mark.parametrize("target", ["model.onnx", "model.safetensors"])
def test_a_jax_function_is_refused_where_only_data_can_go(target, tmp_path):
    model = load("k22tf_own_classes_h5", IN_JAX)
    with pytest.raises(kimport.UnsupportedError):
        (model.save if target.endswith("safetensors") else model.export)(tmp_path / target)
    assert list(tmp_path.iterdir()) == []


def test_an_activation_by_name_stays_plain_data(tmp_path):
    model = kimport.load(
        model_file({"activation": "my_relu"}, class_name="Activation"), custom_objects={"my_relu": "relu"}
    )
    model.save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(kimport.load(tmp_path / "model.safetensors").predict(X), np.maximum(X, 0))


def test_a_custom_activation_works_inside_a_recurrent_layer(tmp_path):
    case = CASES / "k22tf_lambda_masks"
    model = kimport.load(case / "model.h5", custom_objects={"tanh": lambda x: jnp.tanh(x)})
    assert kimport.verify(model, case / "input.npy", case / "predictions.npz").ok
    with pytest.raises(kimport.UnsupportedError):
        model.export(tmp_path / "model.onnx")


def test_a_lambda_calls_functions_from_custom_objects():
    given = {"helper": lambda x, times: [x * times, -x], "Bend": Bent}
    model = load_lambda("lambda x: K.maximum(*helper(Bend(x), times=3))", custom_objects=given)
    np.testing.assert_allclose(model.predict(X), np.maximum(3 * bent(X), -bent(X)))


def test_a_function_of_the_inputs_replaces_a_lambda_by_its_name():
    model = load_lambda("lambda x: unknown(x)", custom_objects={"code": lambda x: x[:, :2]})
    assert model.output_shapes == [(None, 2)]
    np.testing.assert_array_equal(model.predict(X), X[:, :2])


def test_an_activation_does_not_replace_a_layer_that_shares_its_name():
    check(load("k22tf_own_classes_h5", {**IN_JAX, "dense": bent, "mix": 3}), "k22tf_own_classes_h5")


def test_a_function_may_ask_for_the_mask_and_pass_it_on():
    def unchanged(config, weights, inputs, mask):
        assert mask.shape == inputs.shape[:2]
        return inputs

    case = CASES / "tfk_lambda_masks"
    with pytest.warns(kimport.KimportWarning, match="supports_masking"):
        dropped = kimport.load(case / "model.h5", custom_objects={"lambda": unchanged})
    unchanged.supports_masking = True
    kept = kimport.load(case / "model.h5", custom_objects={"lambda": unchanged})
    reports = [
        kimport.verify(model, case / "input.npy", case / "predictions.npz") for model in (kept, dropped)
    ]
    assert [report.ok for report in reports] == [True, False]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (3, "Give a function of"),
        (dict, "a Keras class cannot run here"),
        ("no_such", "there are only"),
        (lambda config, weights, inputs: weights["bias"], r"failed.*has \['kernel', 'offset'\]"),
        (lambda config, weights, inputs: None, "returned no array"),
    ],
)
def test_a_wrong_entry_is_the_callers_fault(value, cause):
    with pytest.raises(kimport.InputError, match=cause):
        load("k22tf_own_classes_h5", {**IN_JAX, "Gate": value})


def test_each_known_class_and_activation_is_an_assumption():
    with pytest.warns(kimport.KimportWarning, match="LRN"):
        assumptions = "\n".join(load("k22tf_known_classes", {}).assumptions)
    for name in ("Scale", "LRN", "PoolHelper", "InstanceNormalization", "FixedDropout", "Mish"):
        assert f"the custom class {name} is taken to be" in assumptions
    for name in ("swish", "mish", "relu6"):
        assert f"the custom function {name!r} is taken to be" in assumptions


@pytest.mark.parametrize("config", [{"axis": -1}, {"axis": -1, "momentum": 0.9, "power": 2}])
def test_a_known_name_with_other_settings_is_refused(config):
    with pytest.raises(kimport.UnsupportedError, match="Scale is a custom class"):
        kimport.load(model_file(config, class_name="Scale"))


def test_a_known_name_with_other_weights_is_refused(tmp_path):
    weights = CASES / "k22tf_own_classes_h5/model.h5"
    with h5py.File(weights) as file:
        config = json.loads(file.attrs["model_config"])
    first = next(layer for layer in config["config"]["layers"] if layer["name"] == "first")
    first.update(class_name="Scale", config={"name": "first", "axis": -1, "momentum": 0.9})
    (tmp_path / "model.json").write_text(json.dumps(config))
    with pytest.raises(
        kimport.UnsupportedError, match=r"Scale is a custom class, and its weights \[\(4, 3\), \(3,\)\]"
    ):
        kimport.load(tmp_path / "model.json", weights, custom_objects=IN_JAX)


def test_a_wrong_weight_shape_points_at_the_users_class():
    class Wide(Gate, frozen=True):
        def lower(self, graph, x):
            kernel = graph.weight("kernel", (x.shape[-1], self.units + 1))
            return graph.slice(graph.matmul(x, kernel), 1, 0, self.units)

    with pytest.raises(kimport.KimportError, match=r"\(4, 4\).*\(4, 3\).*in your class Wide"):
        load("k22tf_own_classes_h5", IN_JAX | {"Gate": Wide})

"""The form of a PyTorch export: code that a person can read, check and train."""

import ast
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import kimport
from kimport.backends import torch as backend
from kimport.backends.torch.helpers import helper_sources
from kimport.backends.torch.identifiers import attribute_name
from kimport.graph import ops
from tests.backends.exports.graphs import GRAPHS
from tests.backends.exports.samples import Sample, case_arrays, load_case, write
from tests.models import layer, sequential, write_model


@pytest.fixture
def export(tmp_path):
    """The module and its source, for a fixture's name or for a sample and its outputs."""

    def export(case, outputs=()):
        if isinstance(case, Sample):
            write(backend, case.graph(outputs), case.params, tmp_path / "out")
        else:
            load_case(case).export(tmp_path / "out", to="torch")
        code = tmp_path / "out" / "model.py"
        return runpy.run_path(str(code))["load"](), code.read_text()

    return export


def test_layers_are_modules_under_their_keras_names(export):
    model, _ = export("digits")
    assert not model.training
    kinds = [
        type(layer)
        for layer in (model.stem, model.stem_norm, model.block1_conv.depthwise, model.dropout, model.digit)
    ]
    assert kinds == [nn.Conv2d, nn.BatchNorm2d, nn.Conv2d, nn.Dropout, nn.Linear]
    assert "stem_norm.running_mean" in dict(model.named_buffers())
    trained = [
        w
        for layer in load_case("digits").params.values()
        for name, w in layer.items()
        if "moving" not in name
    ]
    assert sum(parameter.numel() for parameter in model.parameters()) == sum(
        weight.size for weight in trained
    )


def test_a_cnn_changes_layout_once_and_has_no_helpers(export):
    _, source = export("deep_cnn")
    assert source.count(".permute(") == 1
    assert not any(name in source for name in helper_sources())


def test_it_imports_only_torch_and_safetensors(export):
    tree = ast.parse(export("k20tf_text_classifier")[1])
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports} == {
        "torch",
        "safetensors",
    }


def test_a_nested_model_is_one_submodule_however_often_it_is_called(export):
    model, source = export("k22tf_nested_json")
    assert isinstance(model.model_1.sequential_1.dense_2, nn.Linear)
    assert source.count("self.model_1(") == source.count("self.dense_1(") == 2
    assert len([module for module in model.modules() if isinstance(module, nn.Linear)]) == 6


def test_standard_cells_are_pytorch_s_own_even_with_a_mask(export):
    model, _ = export("k3_masked_recurrence")
    assert type(model.lstm) is nn.LSTM
    assert type(model.bidirectional) is nn.GRU and model.bidirectional.bidirectional


@pytest.mark.parametrize(
    "case", ["digits", "k20tf_text_classifier", "k3_masked_recurrence", "k3_convolutional_lstm"]
)
def test_it_can_be_trained(export, case):
    torch.manual_seed(0)
    model, _ = export(case)
    inputs = [torch.from_numpy(x) for x in case_arrays(case, "input")]

    def loss():
        outputs = model(*inputs)
        return sum((y - 1).square().mean() for y in (outputs if isinstance(outputs, tuple) else [outputs]))

    model.train()
    loss().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() and p.grad.any() for p in model.parameters())
    model.eval().zero_grad()
    before = loss()
    before.backward()
    torch.optim.SGD(model.parameters(), lr=1e-2).step()
    assert loss() < before


def test_dropout_acts_only_in_training_and_keeps_its_shared_axes(export):
    torch.manual_seed(0)
    sample = Sample()
    model, _ = export(sample, [sample.apply(ops.Dropout(0.5, shared_axes=(1,)), sample.floats(8, 5, 6))])
    x = torch.ones(8, 5, 6)
    assert model(x).equal(x)
    dropped = model.train()(x)
    assert dropped.unique().tolist() == [0, 2] and (dropped == dropped[:, :1]).all()


def test_a_scale_that_keras_left_out_is_not_trained(export):
    sample = Sample()
    statistics = sample.weight(3), sample.weight(3, low=1, high=2)
    with sample.layer("norm"):
        y = sample.apply(
            ops.BatchNorm(1e-3, channels_last=True), sample.floats(4, 3), *statistics, None, sample.weight(3)
        )
    model, _ = export(sample, [y])
    assert (model.norm.weight.requires_grad, model.norm.bias.requires_grad) == (False, True)


def test_a_weight_that_is_used_in_several_places_stays_one_parameter(export):
    sample = Sample()
    x, kernel, filters = sample.floats(2, 5, 3), sample.weight(3, 3), sample.weight(3, 3, 3)
    for name, padding in [("first", "same"), ("second", ((0, 0),))]:
        with sample.layer(name):
            x = sample.linear(
                sample.apply(ops.Conv((1,), (1,), padding, channels_last=True), x, filters, None), kernel
            )
    with sample.layer("tied"):
        x = sample.matmul(x, sample.transpose(kernel, (1, 0)))
    model, _ = export(sample, [x])
    assert sorted(parameter.numel() for parameter in model.parameters()) == [9, 27]


def test_inputs_may_have_any_dtype(export):
    model, _ = export("digits")
    x = torch.ones(1, 8, 8, 1)
    assert all(model(x.to(dtype)).equal(model(x)) for dtype in (torch.float64, torch.int32, torch.uint8))


def test_tokens_may_be_unsigned(tmp_path):
    config = sequential([None, 2], layer("Embedding", "words", input_dim=3, output_dim=1))
    config["config"]["layers"][0]["config"]["dtype"] = "uint16"
    model = kimport.load(write_model(tmp_path, config, {"words": {"embeddings": [[10], [20], [30]]}}))
    assert model.input_dtypes == ["uint16"]
    assert kimport.verify(model, [[2, 0]], np.array([[[30.0], [10.0]]]), via="torch").ok


def test_it_runs_on_another_device(export):
    sample = Sample()
    model, _ = export(sample, [*GRAPHS["shaping"](sample), *GRAPHS["loops"](sample)])
    outputs = model.to("meta")(*(torch.from_numpy(x).to("meta") for x in sample.arrays))
    assert {y.device.type for y in outputs} == {"meta"}


def test_every_form_passes_ruff(tmp_path):
    for name, build in GRAPHS.items():
        sample = Sample()
        write(backend, sample.graph(build(sample)), sample.params, tmp_path / name)
    for case in (
        "digits",
        "k3tf_stateful",
        "k22tf_nested_json",
        "k3_convolutional_lstm",
        "k3_masked_recurrence",
    ):
        load_case(case).export(tmp_path / case, to="torch")
    sources = "".join(path.read_text() for path in tmp_path.glob("*/model.py"))
    assert all(source in sources for source in helper_sources().values())
    for command in (
        ["check", "--extend-select", "B,C4,E4,E7,E9,F,I,PIE,RET,RUF,SIM,UP,W", "."],
        ["format", "--diff", "digits", "k3tf_stateful"],
    ):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache"]
        result = subprocess.run(ruff, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


def test_no_layer_can_take_the_name_of_an_attribute_of_a_module():
    own = {*dir(nn.Module()), *nn.Module.__annotations__}
    assert not own & set(map(attribute_name, own))


def test_running_without_torch_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(kimport.UnsupportedError, match="pip install torch"):
        backend.run(tmp_path, [])

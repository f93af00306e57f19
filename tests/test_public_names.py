"""What users may rely on. A name that leaves these lists needs an upgrade step in CHANGELOG.md."""

import doctest
import importlib
import inspect
import pkgutil
import shutil

import dask.array
import jax
import numpy as np
import pytest

import kimport
from kimport.backends.jax import cache
from tests.models import ROOT

FIXTURES = ROOT / "fixtures"
# Each module's `__all__`.
EXPORTED = {
    "kimport": """Evaluation Info InputError InvalidFileError KimportError KimportWarning Layer Limits
        Lowering Model Report UnsupportedError __version__ evaluate fit inspect load verify""",
    "kimport.batching": "Batch Padded merge_examples pad_examples valid_rows",
    "kimport.dask": "predict",
    "kimport.detection": "Detections decode_yolo intersection_over_union non_maximum_suppression",
    "kimport.testing": "Cases assert_matches",
    "kimport.text": """TimeseriesGenerator Tokenizer pad_sequences text_to_word_sequence
        timeseries_generator_from_json tokenizer_from_json""",
}
# Documented names of classes and modules that hold others too.
MEMBERS = {
    "kimport:Model": """activations apply assumptions cut export extend get_layer initial_state input_dtypes
        input_names input_shapes layers name output_names output_shapes params predict predict_ragged
        reset_states save step summary with_params""",
    "kimport:Info": "loadable training",
    "kimport:Report": "first_differing_layer max_abs_error max_rel_error ok",
    "kimport.backends.jax.cache": "disable enable",
    "kimport.layers": """Activation BatchNormalization Concatenate Conv Conv2D Dense Dropout Flatten
        GlobalAveragePooling1D GlobalPooling MaxPooling2D Pooling ReLU""",
    "kimport.layers.functions.table": "FUNCTIONS",
    "kimport.text:TimeseriesGenerator": "from_json windows",
    "kimport.text:Tokenizer": """from_json sequences_to_matrix sequences_to_texts texts_to_matrix
        texts_to_sequences""",
}
PUBLIC = [(owner, name) for owner, names in (EXPORTED | MEMBERS).items() for name in names.split()]


def find(owner, name):
    return getattr(pkgutil.resolve_name(owner), name)


@pytest.mark.parametrize("module", EXPORTED)
def test_a_module_exports_the_listed_names(module):
    assert sorted(importlib.import_module(module).__all__) == sorted(EXPORTED[module].split())


def test_the_layers_package_exports_its_classes_and_none_of_its_modules():
    assert {"Conv", "Dense", "Layer", "Lowering"} <= set(kimport.layers.__all__)
    assert all(inspect.isclass(getattr(kimport.layers, name)) for name in kimport.layers.__all__)


def test_every_public_name_exists():
    assert [(owner, name) for owner, name in PUBLIC if not hasattr(pkgutil.resolve_name(owner), name)] == []


def test_the_package_offers_its_lazy_names_for_completion():
    submodules = {"batching", "dask", "detection", "layers", "testing", "text"}
    assert {*kimport.__all__, *submodules} <= set(dir(kimport))
    assert not hasattr(kimport, "no_such_name")


@pytest.fixture(scope="module")
def given():
    """The names that examples use without defining them. ONNX Runtime spares them compiling."""
    digits, tagger = FIXTURES / "cases/digits", FIXTURES / "cases/tfk_any_length_tagger"
    return {
        "kimport": kimport,
        "dask": dask,
        "jax": jax,
        "np": np,
        "model": kimport.load(digits / "model.h5", engine="onnxruntime"),
        "x": np.load(digits / "input.npy")[:32],
        "y": np.load(digits / "labels.npy")[:32],
        "expected": np.load(digits / "predictions.npy")[:32],
        "tagger": kimport.load(tagger / "model.h5", engine="onnxruntime"),
        "tokenizer": kimport.text.Tokenizer.from_json(FIXTURES / "preprocessing/tokenizer.json"),
    }


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working directory with the files that examples open."""
    shutil.copy(FIXTURES / "cases/digits/model.h5", tmp_path)
    shutil.copy(FIXTURES / "preprocessing/tokenizer.json", tmp_path)
    (tmp_path / "generator.json").write_text(
        '{"class_name": "TimeseriesGenerator", "config": '
        '{"data": "[1, 2, 3]", "targets": "[1, 2, 3]", "length": 2, "start_index": 2}}'
    )
    monkeypatch.chdir(tmp_path)
    yield
    cache.disable()


# Keras's layer names are functions too, but the layers page stands for their docstrings.
@pytest.mark.parametrize(
    ("owner", "name"),
    [entry for entry in PUBLIC if entry[0] != "kimport.layers" and inspect.isroutine(find(*entry))],
)
def test_a_public_function_has_an_example_that_runs(owner, name, given, folder):
    function = find(owner, name)
    names = vars(inspect.getmodule(function)) | given
    example = doctest.DocTestParser().get_doctest(function.__doc__ or "", names, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted, "its docstring needs a line that starts with >>>"
    assert not failed

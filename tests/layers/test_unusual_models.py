"""What stays refused or doubtful among optimized models, feature columns and activations."""

import shutil

import h5py
import pytest

import kimport
from tests.models import ROOT

CASES = ROOT / "fixtures" / "cases"


def edited(tmp_path, case, old, new):
    path = shutil.copy(CASES / case / "model.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        assert old in file.attrs["model_config"]
        file.attrs["model_config"] = file.attrs["model_config"].replace(old, new)
    return path


@pytest.mark.parametrize(
    ("case", "old", "new", "cause"),
    [
        (
            "tf28_quantization_aware_h5",
            "Default8BitConvQuantizeConfig",
            "MyConfig",
            "MyConfig is custom code",
        ),
        ("tf28_quantization_aware_h5", "AllValuesQuantizer", "MyQuantizer", "quantizer MyQuantizer"),
        ("tf28_clustered_h5", '"preserve_sparsity": false', '"preserve_sparsity": true', "strip_clustering"),
        ("tf28_sequential_features", '"normalizer_fn": null', '"normalizer_fn": "scale"', "column 'age'"),
        ("tf28_sequential_features", "VocabularyList", "VocabularyFile", "names a file"),
        ("tf28_named_activations", '"sin"', '"siren"', "'siren' is custom code"),
    ],
)
@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
def test_code_that_is_not_in_the_file_is_refused(tmp_path, case, old, new, cause):
    with pytest.raises(kimport.UnsupportedError, match=cause):
        kimport.load(edited(tmp_path, case, old, new))


def test_a_range_that_the_config_does_not_use_is_an_error(tmp_path):
    path = edited(
        tmp_path, "tf28_quantization_aware_h5", '"quantize_output": true', '"quantize_output": false'
    )
    with pytest.raises(kimport.InvalidFileError, match="output_min"):
        kimport.load(path)


def test_an_activation_known_only_by_its_name_is_a_warning():
    with pytest.warns(kimport.KimportWarning, match="the file holds only its name"):
        kimport.load(CASES / "tf28_named_activations" / "model.h5")

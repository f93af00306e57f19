"""A larger corpus of real files, run where a checkout has one beside it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import kimport
from kimport.testing import assert_matches

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"

pytestmark = [
    pytest.mark.skipif(not CORPUS.is_dir(), reason="there is no corpus beside the checkout"),
    pytest.mark.filterwarnings("ignore::kimport.KimportWarning"),
]


def cases():
    for settings in sorted(CORPUS.rglob("case.json")):
        folder = settings.parent
        yield pytest.param(folder, id=f"{folder.parent.name}/{folder.name}")


def engine_for(folder):
    """Three in four of the long series of near-duplicates run on the engine that need not compile."""
    series = re.fullmatch(r"tfkeras_(?:rnn|mlp|cnn2d)_(\d+)", folder.name)
    return "onnxruntime" if series and int(series[1]) % 4 else "jax"


@pytest.mark.parametrize("folder", list(cases()))
def test_case_matches(folder):
    assert_matches(folder, explain=False, engine=engine_for(folder))


def test_batch_normalization_matches_closely_in_both_layouts():
    case = CORPUS / "dl4j" / "cnn_batch_norm"
    x, expected = np.load(case / "input.npy"), np.load(case / "predictions.npy")
    for layout, given in ((None, x), ("channels_first", x.transpose(0, 3, 1, 2))):
        got = kimport.load(case / "model.h5", layout=layout).predict(given)
        np.testing.assert_allclose(got, expected, atol=1e-5, rtol=0)


def test_architectures_give_keras_shapes_and_counts():
    keys = ("input_shapes", "output_shapes", "parameters")
    for name, expected in json.loads((CORPUS / "configs" / "expected.json").read_text()).items():
        info = json.loads(json.dumps(kimport.inspect(CORPUS / "configs" / name).to_dict()))
        assert [info[key] for key in keys] == [expected[key] for key in keys], name

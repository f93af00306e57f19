import onnx
import pytest

import kimport.backends.onnx
import kimport.backends.torch
from tests.backends.exports.samples import write


@pytest.fixture(params=["onnx", "torch"])
def target(request):
    return request.param


@pytest.fixture
def run_export(target, tmp_path):
    """Export a graph to each target in turn, and run what was written."""
    backend = getattr(kimport.backends, target)

    def run(graph, params, arrays):
        write(backend, graph, params, tmp_path / "export")
        if target == "onnx":
            onnx.checker.check_model(tmp_path / "export", full_check=True)
        return backend.run(tmp_path / "export", arrays)

    return run

"""The ways to run a model: directly, or written to a file and read back."""

import importlib
import warnings
from collections.abc import Sequence
from pathlib import Path

from kimport.data.dataset import Array
from kimport.data.models import as_argument, as_list
from kimport.errors import InputError, KimportWarning
from kimport.execution.executor import join_batches
from kimport.loading import load
from kimport.model import Model
from kimport.writing.atomic import scratch_folder

SUFFIXES = {"safetensors": ".safetensors", "onnx": ".onnx", "torch": ""}  # of what `convert` can write
ROUTES = {"predict": None, "stored": "safetensors", "onnx": "onnx", "torch": "torch"}


def predict(model: Model, inputs: Sequence[Array], batch_size: int | None = None) -> list[Array]:
    """The outputs from the state that loading gives. The state of the caller's model stays as it is."""
    if model.graph.states:
        model = Model(model.network, model.params, model.settings, model.source, lowered=model.lowered)
    return as_list(model.predict(as_argument(inputs), batch_size))


def run(model: Model, inputs: Sequence[Array], via: str, batch_size: int | None = None) -> list[Array]:
    if via not in ROUTES:
        raise InputError(f"via must be one of {', '.join(ROUTES)}, not {via!r}")
    if (target := ROUTES[via]) is None:
        return predict(model, inputs, batch_size)
    with scratch_folder() as scratch:
        path = Path(scratch, f"model{SUFFIXES[target]}")
        if target == "safetensors":
            model.save(path)
        else:
            model.export(path, target)
        return run_written(model, path, target, inputs, batch_size)


def run_written(
    model: Model, path: Path, target: str, inputs: Sequence[Array], batch_size: int | None = None
) -> list[Array]:
    """Run what was written of `model`. An export's states go from batch to batch, as in `predict`."""
    if target == "safetensors":
        settings = model.settings
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", KimportWarning)  # loading the original gave them
            stored = load(path, engine=settings.engine, seed=settings.seed, limits=settings.limits)
        return predict(stored, inputs, batch_size)
    arrays = model.prepare(as_argument(inputs))
    run_export, count = importlib.import_module(f"kimport.backends.{target}").run, len(model.output_names)
    is_stateful, rows = bool(model.graph.states), len(arrays[0])
    step = batch_size or (is_stateful and model.network.input_layers[0].shape[0]) or rows
    batches: list[list[Array]] = []
    for start in range(0, rows, step):
        state = batches[-1][count:] if is_stateful and batches else []
        batches.append(run_export(path, [*(x[start : start + step] for x in arrays), *state]))
    return join_batches([results[:count] for results in batches])

"""The ways to run a model: directly, or written to a file and read back."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from kimport.data.dataset import Array
from kimport.data.models import as_argument, as_list, with_settings
from kimport.errors import InputError, KimportWarning
from kimport.execution.executor import run_batches
from kimport.execution.runnable import stateful_batch
from kimport.loading import load
from kimport.model import Model
from kimport.writing.atomic import scratch_folder
from kimport.writing.targets import ROUTES, STORED, Target


def predict(model: Model, inputs: Sequence[Array], batch_size: int | None = None) -> list[Array]:
    """The outputs from the state that loading gives. The state of the caller's model stays as it is."""
    fresh = with_settings(model) if model.graph.states else model
    return as_list(fresh.predict(as_argument(inputs), batch_size))


def run(model: Model, inputs: Sequence[Array], via: str, batch_size: int | None = None) -> list[Array]:
    if via not in ROUTES:
        raise InputError(f"via must be one of {', '.join(ROUTES)}, not {via!r}")
    if (target := ROUTES[via]) is None:
        return predict(model, inputs, batch_size)
    with scratch_folder() as scratch:
        path = Path(scratch, f"model{target.suffix}")
        if target is STORED:
            model.save(path)
        else:
            model.export(path, target.name)
        return run_written(model, path, target, inputs, batch_size)


def run_written(
    model: Model, path: Path, target: Target, inputs: Sequence[Array], batch_size: int | None = None
) -> list[Array]:
    """Run what was written of `model`. An export's states go from batch to batch, as in `predict`."""
    if target.holds_layers and target.runtime_for(path) is None:
        settings = model.settings
        with warnings.catch_warnings(action="ignore", category=KimportWarning):  # the original gave them
            stored = load(path, engine=settings.engine, seed=settings.seed, limits=settings.limits)
        return predict(stored, inputs, batch_size)
    arrays = model.prepare(as_argument(inputs))
    step = batch_size or stateful_batch(model) or len(arrays[0])
    if target.holds_layers:
        outputs: list[Array] = target.backend.run(path, arrays, step)
        return outputs
    count = len(model.output_names)

    def run_export(arguments: list[Array]) -> list[Array]:
        results: list[Array] = target.backend.run(path, arguments)
        return results if model.graph.states else results[:count]  # a streaming export's state is dropped

    return run_batches(run_export, arrays, step, count)[0]

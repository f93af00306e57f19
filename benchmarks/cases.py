"""python -m benchmarks.cases FOLDER"""

import time
import warnings
from pathlib import Path
from statistics import geometric_mean, median

import click
import numpy as np

import kimport
from benchmarks.engines import time_calls
from benchmarks.measure import PAUSE
from benchmarks.report import milliseconds, table, verdict
from kimport.data.models import as_argument
from kimport.verification.cases import Evidence, find_cases
from kimport.verification.verifying import read_trial

BATCHES = (1, 64)
_NOTICEABLE = 1e-3  # seconds of a call
_LONGEST = 10  # seconds that a batch may be expected to take


class LeftOut(Exception):
    """Why a case, or the rest of its batches, is not timed."""


def time_case(case, rounds, seconds):
    """Yields each batch size with the seconds of a call: on JAX, and on ONNX Runtime."""
    models = [kimport.load(case.model, engine=name, **case.load_options) for name in ("jax", "onnxruntime")]
    trial = read_trial(models[0], case.completed(Evidence()))
    if models[0].graph.states or not models[0].executor.can_split(
        models[0].prepare(as_argument(trial.inputs))
    ):
        raise LeftOut("its rows depend on each other")
    row_seconds = 0
    for batch in BATCHES:
        if row_seconds * batch > _LONGEST:
            raise LeftOut(f"a batch of {batch} would take over {_LONGEST} s")
        chosen = np.arange(batch) % len(trial.inputs[0])
        inputs, expected = ([x[chosen] for x in arrays] for arrays in (trial.inputs, trial.expected))
        for model in models:
            if not kimport.verify(model, as_argument(inputs), expected, **tolerances(case), explain=False).ok:
                raise LeftOut(f"it does not match Keras on {model.settings.engine}")
        turns = [[turn(model, as_argument(inputs), seconds) for model in models] for _ in range(rounds)]
        times = tuple(map(median, zip(*turns, strict=True)))
        row_seconds = max(times) / batch
        yield batch, times


def tolerances(case):
    return {"atol": case.settings.atol, "rtol": case.settings.rtol}


def turn(model, x, seconds):
    time.sleep(PAUSE)
    return median(time_calls(model.predict, x, seconds))


def report(times):
    """`times` maps a case's name and a batch size to the seconds on JAX and on ONNX Runtime."""
    ratios = {key: ours / theirs for key, (ours, theirs) in times.items()}
    targets = []
    for batch in BATCHES:
        if own := [ratio for (_, rows), ratio in ratios.items() if rows == batch]:
            targets.append(
                verdict(f"Batch {batch}, over {len(own)} models", geometric_mean(own), "at most", 1.1)
            )
    if slow := [key for key, (ours, _) in times.items() if ours > _NOTICEABLE]:
        name, batch = max(slow, key=ratios.get)
        targets.append(
            verdict(f"The worst over 1 ms: {name}, batch {batch}", ratios[name, batch], "at most", 2)
        )
    rows = [[*key, *map(milliseconds, pair), f"{ratios[key]:.2f}"] for key, pair in times.items()]
    summary = table(["Time / ONNX Runtime's", "Measured", "Target", "Met"], targets)
    return f"{summary}\n\n{table(['Case', 'Batch', 'JAX, ms', 'ONNX Runtime, ms', 'Ratio'], rows)}"


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option(
    "--seconds", type=click.FloatRange(0.01), default=0.04, show_default=True, help="Of each round."
)
def main(folders, rounds, seconds):
    """Time `predict` on JAX beside engine="onnxruntime", for every case at or below the folders."""
    warnings.simplefilter("ignore", kimport.KimportWarning)
    times = {}
    for case in (case for folder in folders for case in find_cases(folder)):
        name = case.folder.name
        try:
            for batch, pair in time_case(case, rounds, seconds):
                times[name, batch] = pair
                click.echo(f"{name}:{batch}: {' and '.join(map(milliseconds, pair))} ms", err=True)
        except (LeftOut, kimport.KimportError) as reason:
            click.echo(f"{name} is left out: {str(reason).splitlines()[0]}", err=True)
    click.echo(report(times))


if __name__ == "__main__":
    main()

"""python -m benchmarks.export --peers PYTHON"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import onnxruntime

import kimport
from benchmarks.engines import time_calls
from benchmarks.measure import ROOT, TOLERANCE, prepare_missing
from benchmarks.workloads import WORKLOADS

TF2ONNX = """
import sys, tf2onnx, tf_keras, tensorflow as tf
model = tf_keras.models.load_model(sys.argv[1], compile=False)
function = tf.function(lambda x: model(x, training=False))
tf2onnx.convert.from_function(function, [tf.TensorSpec(model.input_shape)], opset=17, output_path=sys.argv[2])
"""
_PAUSE = 0.05  # seconds for one session's threads to stop spinning before the other's turn


def open_checked(path, x, expected):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    error = np.abs(session.run(None, {name: x})[0] - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        raise SystemExit(f"{path} is off by {error:.2g}, so it is not timed")
    return lambda x: session.run(None, {name: x})


def time_running(folder, batch, scratch, rounds, seconds):
    """Seconds for a call of our export and of tf2onnx's, and their ratio: each the median over the rounds."""
    x, expected = (np.load(folder / name)[:batch] for name in ("input.npy", "expected.npy"))
    kimport.load(folder / "model.h5").export(scratch / "model.onnx")
    engines = [open_checked(parent / "model.onnx", x, expected) for parent in (scratch, folder)]

    def turn(engine):
        time.sleep(_PAUSE)
        return statistics.median(time_calls(engine, x, seconds))

    pairs = [[turn(engine) for engine in engines] for _ in range(rounds)]
    return np.median([[ours, theirs, ours / theirs] for ours, theirs in pairs], axis=0)


def time_converting(model, peers, scratch, rounds):
    """Likewise for a whole process that converts the model."""

    def turn(*command):
        start = time.perf_counter()
        subprocess.run([*command, scratch / "converted.onnx"], check=True, capture_output=True)
        return time.perf_counter() - start

    convert = (sys.executable, "-m", "kimport", "convert", model, "--no-check", "-o")
    pairs = [(turn(*convert), turn(peers, "-c", TF2ONNX, model)) for _ in range(rounds)]
    return np.median([[ours, theirs, ours / theirs] for ours, theirs in pairs], axis=0)


@click.command()
@click.option(
    "--peers",
    required=True,
    type=click.Path(exists=True, dir_okay=False),
    help="The Python of an environment that has benchmarks/requirements.txt installed.",
)
@click.option(
    "--models",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / "build" / "benchmarks",
    help="Where the models are written, and found again by the next run.",
)
@click.option("--rounds", type=click.IntRange(1), default=15, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.01), default=0.1, show_default=True, help="Of each round.")
@click.option("--conversions", type=click.IntRange(0), default=3, show_default=True, help="Of ResNet50.")
@click.argument(
    "only", nargs=-1, type=click.Choice([str(workload) for workload in WORKLOADS]), metavar="[MODEL:BATCH]..."
)
def main(peers, models, rounds, seconds, conversions, only):
    """Time kimport's ONNX export beside tf2onnx's: a call in ONNX Runtime, and converting ResNet50."""
    peers = os.path.abspath(peers)  # not resolved: a virtual environment's Python is a link
    workloads = [workload for workload in WORKLOADS if not only or str(workload) in only]
    prepare_missing(
        peers, models, {workload.model for workload in workloads} | ({"resnet50"} if conversions else set())
    )
    click.echo("| Workload | kimport | tf2onnx | Ratio |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for model, batch, _ in workloads:
            ours, theirs, ratio = time_running(models / model, batch, Path(scratch), rounds, seconds)
            click.echo(
                f"| {model}, batch {batch} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms | {ratio:.2f} |"
            )
        if conversions:
            ours, theirs, ratio = time_converting(
                models / "resnet50" / "model.h5", peers, Path(scratch), conversions
            )
            click.echo(f"| converting resnet50 | {ours:.2f} s | {theirs:.2f} s | {ratio:.3f} |")


if __name__ == "__main__":
    main()

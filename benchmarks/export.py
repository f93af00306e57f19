"""python -m benchmarks.export --peers PYTHON"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import click
import numpy as np
import onnxruntime

import kimport
from benchmarks import options
from benchmarks.measure import PAUSE, TOLERANCE, prepare_missing

TF2ONNX = """
import sys, tf2onnx, tf_keras, tensorflow as tf
model = tf_keras.models.load_model(sys.argv[1], compile=False)
function = tf.function(lambda x: model(x, training=False))
tf2onnx.convert.from_function(function, [tf.TensorSpec(model.input_shape)], opset=17, output_path=sys.argv[2])
"""
_TURN = 0.05  # seconds of calls in a round, at least


def cpu_clock():
    """Seconds of CPU used by this process and by the children that it has waited for."""
    return time.process_time() + sum(os.times()[2:4])


def timed(clock, function, *arguments, **options):
    start = clock()
    function(*arguments, **options)
    return clock() - start


def medians(pairs):
    """Our time, tf2onnx's, and their ratio: each the median over the rounds."""
    return np.median([[ours, theirs, ours / theirs] for ours, theirs in pairs], axis=0)


def open_checked(path, x, expected, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    run = partial(session.run, None, {session.get_inputs()[0].name: x})
    error = np.abs(run()[0] - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        raise SystemExit(f"{path} is off by {error:.2g}, so it is not timed")
    return run


def time_running(folder, batch, scratch, rounds, clock):
    x, expected = (np.load(folder / name)[:batch] for name in ("input.npy", "expected.npy"))
    kimport.load(folder / "model.h5").export(scratch / "model.onnx")
    threads = 1 if clock is cpu_clock else 0  # a waiting thread spins, which would count as work
    runs = [open_checked(parent / "model.onnx", x, expected, threads) for parent in (scratch, folder)]

    def turn(run):
        time.sleep(PAUSE)
        times = []
        while sum(times) < _TURN:
            times.append(timed(clock, run))
        return statistics.median(times)

    return medians([turn(run) for run in runs] for _ in range(rounds))


def time_converting(model, peers, scratch, rounds, clock):
    def turn(*command):
        return timed(
            clock, subprocess.run, [*command, scratch / "converted.onnx"], check=True, capture_output=True
        )

    convert = (sys.executable, "-m", "kimport", "convert", model, "--no-check", "-o")
    return medians((turn(*convert), turn(peers, "-c", TF2ONNX, model)) for _ in range(rounds))


@click.command()
@options.peers
@options.models
@click.option("--rounds", type=click.IntRange(1), default=15, show_default=True)
@click.option("--cpu-time", is_flag=True, help="For a busy machine: count CPU time, and call on one thread.")
@click.option("--conversions", type=click.IntRange(0), default=3, show_default=True, help="Of ResNet50.")
@options.only
def main(peers, models, rounds, cpu_time, conversions, only):
    """Time kimport's ONNX export beside tf2onnx's: a call in ONNX Runtime, and converting ResNet50."""
    peers = os.path.abspath(peers)  # not resolved: a virtual environment's Python is a link
    clock = cpu_clock if cpu_time else time.perf_counter
    workloads = options.chosen_workloads(only)
    prepare_missing(
        peers, models, {workload.model for workload in workloads} | ({"resnet50"} if conversions else set())
    )
    click.echo("| Workload | kimport | tf2onnx | Ratio |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for model, batch, _ in workloads:
            ours, theirs, ratio = time_running(models / model, batch, Path(scratch), rounds, clock)
            click.echo(
                f"| {model}, batch {batch} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms | {ratio:.2f} |"
            )
        if conversions:
            ours, theirs, ratio = time_converting(
                models / "resnet50" / "model.h5", peers, Path(scratch), conversions, clock
            )
            click.echo(f"| converting resnet50 | {ours:.2f} s | {theirs:.2f} s | {ratio:.3f} |")


if __name__ == "__main__":
    main()

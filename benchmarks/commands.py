"""python -m benchmarks.commands --peers PYTHON"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import numpy as np

from benchmarks import options
from benchmarks.engines import peak_bytes
from benchmarks.measure import ROOT, TOLERANCE, prepare_missing
from benchmarks.report import table, verdict

_CONVERTED = ("model.safetensors", "model.onnx", "model.keras")


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_bytes: int


def command(scratch, *arguments):
    """What one `kimport` command costs, with its compile cache in the scratch folder."""
    environment = os.environ | {"KIMPORT_CACHE_DIR": str(scratch / "cache")}
    started = time.perf_counter()
    line = [sys.executable, "-m", "kimport", *map(str, arguments)]
    process = subprocess.Popen(line, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"this failed: {' '.join(line)}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_bytes(usage))


def run(scratch, folder, *flags):
    """Of `kimport run` on one row, whose result is checked."""
    x, y = scratch / "x.npy", scratch / "y.npy"
    np.save(x, np.load(folder / "input.npy")[:1])
    cost = command(scratch, "run", folder / "model.h5", x, "-o", y, "--force", *flags)
    expected = np.load(folder / "expected.npy")[:1]
    if not np.abs(np.load(y) - expected).max() <= TOLERANCE * np.abs(expected).max():
        raise SystemExit(f"run gives a wrong result for {folder}")
    return cost


def convert(scratch, folder, name):
    cost = command(scratch, "convert", folder / "model.h5", "-o", scratch / name)
    (scratch / name).unlink()
    return cost


def start_up(scratch, folder, rounds):
    """The median cost of each way to run."""
    costs = {"First run": [], "Cached run": [], "ONNX Runtime engine": []}
    for _ in range(rounds):
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        for own, flags in zip(costs.values(), [(), (), ("--engine", "onnxruntime")], strict=True):
            own.append(run(scratch, folder, *flags))
    return {name: Cost(*map(median, zip(*own, strict=True))) for name, own in costs.items()}


def added_memory(models, measure):
    """The large model's peak beyond the smallest one's, as a multiple of its weights."""
    large, small = models / "large", models / "mlp"
    return (measure(large).peak_bytes - measure(small).peak_bytes) / (large / "model.h5").stat().st_size


@click.command()
@options.peers
@options.models
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(peers, models, rounds):
    """Measure whole commands: `run` of MobileNetV2, and the memory of `run` and `convert` for 478 MB."""
    prepare_missing(os.path.abspath(peers), models, {"mobilenet_v2", "mlp", "large"})
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        costs = start_up(scratch, models / "mobilenet_v2", rounds)
        delay = costs["Cached run"].seconds / costs["ONNX Runtime engine"].seconds
        running = added_memory(models, lambda folder: run(scratch, folder))
        targets = [
            verdict("A cached `run` of MobileNetV2 / the ONNX Runtime engine's", delay, "at most", 1.5),
            verdict("Added memory / weights: `run`", running, "at most", 1.3),
        ]
        for output in _CONVERTED:
            share = added_memory(models, lambda folder, output=output: convert(scratch, folder, output))
            targets.append(verdict(f"Added memory / weights: `convert -o {output}`", share, "at most", 2))
    click.echo(table(["Command", "Measured", "Target", "Met"], targets) + "\n")
    rows = [[way, f"{a:.2f}", f"{b:.2f}", f"{peak / 1e6:.0f}"] for way, (a, b, peak) in costs.items()]
    click.echo(table(["`run` of MobileNetV2", "Time, s", "Processor time, s", "Peak memory, MB"], rows))


if __name__ == "__main__":
    main()

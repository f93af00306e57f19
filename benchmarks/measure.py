"""Start each engine in turn, check its output, then time all of them in alternating rounds."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parent.parent
TOLERANCE = 1e-3  # of the largest expected value; fifty layers of untrained weights magnify rounding
PAUSE = 0.1  # seconds before the next engine's turn: ONNX Runtime's threads spin for up to 0.07


class Figures(NamedTuple):
    call: float  # seconds: the median of the rounds' medians
    start: float  # seconds from process start to first result
    peak_bytes: int  # resident, by the first result, with what its helper processes hold then
    error: float  # against tf_keras run eagerly, as a share of the largest output


class Engine:
    def __init__(self, stack, name, python, folder, batch):
        self.name = name
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [python, "-m", "benchmarks.engines", name, folder, str(batch)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        started = time.perf_counter()
        self.process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
        self.first = self._reply()
        self.start = time.perf_counter() - started
        helpers = psutil.Process(self.process.pid).children(recursive=True)
        self.first["peak_bytes"] += sum(helper.memory_full_info().uss for helper in helpers)
        if not self.first["error"] <= TOLERANCE:
            raise SystemExit(f"{name} is off by {self.first['error']:.2g} on {folder}, so it is not timed")

    def time(self, seconds):
        time.sleep(PAUSE)
        print(seconds, file=self.process.stdin, flush=True)
        return statistics.median(self._reply())

    def _reply(self):
        line = self.process.stdout.readline()
        if not line:
            self.log.seek(0)
            raise SystemExit(f"{self.name} stopped:\n{self.log.read()}")
        return json.loads(line)


def prepare_missing(peers, models, names):
    """Have the peers' Python write those of the named models that are not in the folder yet.

    kimport gets its bytecode too, as pip gave the peers theirs: $PYTHONDONTWRITEBYTECODE may be set.
    """
    for package in ("kimport", "benchmarks"):
        compileall.compile_dir(ROOT / package, quiet=1)
    missing = sorted(name for name in names if not (models / name / "expected.npy").exists())
    if missing:
        command = [peers, "-m", "benchmarks.prepare", models, *missing]
        environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
        subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr, check=True)


def measure(pythons, folder, batch, rounds, seconds):
    """Figures for each engine in `pythons`, which names the interpreter that runs it."""
    with ExitStack() as stack:
        engines = [Engine(stack, name, python, folder, batch) for name, python in pythons.items()]
        for engine in engines:
            engine.time(seconds / 2)  # warms it up
        times = zip(*([engine.time(seconds) for engine in engines] for _ in range(rounds)), strict=True)
        for engine in engines:
            engine.process.stdin.close()  # so that they shut down side by side
        return {
            engine.name: Figures(statistics.median(own), engine.start, **engine.first)
            for engine, own in zip(engines, times, strict=True)
        }

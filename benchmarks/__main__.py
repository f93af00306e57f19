"""python -m benchmarks --peers PYTHON"""

import os
import sys

import click

from benchmarks import options
from benchmarks.engines import ENGINES
from benchmarks.measure import measure, prepare_missing
from benchmarks.report import report


@click.command()
@options.peers
@options.models
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.01), default=0.2, show_default=True, help="Of each round.")
@options.only
def main(peers, models, rounds, seconds, only):
    """Time kimport beside ONNX Runtime, OpenVINO, Keras 3 on JAX and tf_keras, and print Markdown tables."""
    peers = os.path.abspath(peers)  # not resolved: a virtual environment's Python is a link
    workloads = options.chosen_workloads(only)
    prepare_missing(peers, models, {workload.model for workload in workloads})
    pythons = {engine: sys.executable if engine == "kimport" else peers for engine in ENGINES}
    results = {}
    for workload in workloads:
        figures = results[workload] = measure(
            pythons, models / workload.model, workload.batch, rounds, seconds
        )
        calls = (f"{name} {own.call * 1e3:.2f} ms (off by {own.error:.0e})" for name, own in figures.items())
        click.echo(f"{workload}: {', '.join(calls)}", err=True)
    click.echo(report(results))


if __name__ == "__main__":
    main()

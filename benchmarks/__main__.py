"""python -m benchmarks --peers PYTHON"""

import os
import sys
from pathlib import Path

import click

from benchmarks.engines import ENGINES
from benchmarks.measure import ROOT, measure, prepare_missing
from benchmarks.report import report
from benchmarks.workloads import WORKLOADS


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
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.01), default=0.2, show_default=True, help="Of each round.")
@click.argument(
    "only", nargs=-1, type=click.Choice([str(workload) for workload in WORKLOADS]), metavar="[MODEL:BATCH]..."
)
def main(peers, models, rounds, seconds, only):
    """Time kimport beside ONNX Runtime, Keras 3 on JAX and tf_keras, and print the tables as Markdown."""
    peers = os.path.abspath(peers)  # not resolved: a virtual environment's Python is a link
    workloads = [workload for workload in WORKLOADS if not only or str(workload) in only]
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

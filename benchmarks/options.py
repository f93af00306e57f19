"""The options that the benchmark commands share."""

from pathlib import Path

import click

from benchmarks.measure import ROOT
from benchmarks.workloads import WORKLOADS

peers = click.option(
    "--peers",
    required=True,
    type=click.Path(exists=True, dir_okay=False),
    help="The Python of an environment that has benchmarks/requirements.txt installed.",
)
models = click.option(
    "--models",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / "build" / "benchmarks",
    help="Where the models are written, and found again by the next run.",
)
only = click.argument(
    "only", nargs=-1, type=click.Choice([str(workload) for workload in WORKLOADS]), metavar="[MODEL:BATCH]..."
)


def chosen_workloads(names):
    return [workload for workload in WORKLOADS if not names or str(workload) in names]

"""Where the time of a call goes: python -m benchmarks.kernels MODEL INPUT.npy"""

import re
import tempfile
from collections import Counter
from pathlib import Path

import click
import jax
import numpy as np

import kimport


def kernel_seconds(call, repeats):
    """The time of each kind of XLA kernel in one call. Kernels that run side by side both count."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(repeats):
                call()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    seconds = Counter()
    for event in (event for plane in trace.planes for line in plane.lines for event in line.events):
        if "hlo_op" in dict(event.stats) and not event.name.startswith(("while", "call")):
            seconds[re.sub(r"[.\d]+$", "", event.name)] += event.duration_ns / 1e9 / repeats
    return seconds


@click.command()
@click.argument("model", type=click.Path(exists=True))
@click.argument("examples", type=click.Path(exists=True))
@click.option("--batch", type=click.IntRange(1), default=1, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=20, show_default=True)
def main(model, examples, batch, repeats):
    """Profile predict. Run it on one core (taskset -c 0): XLA does not trace the work that it hands on."""
    predict, x = kimport.load(model).predict, np.load(examples)[:batch]
    predict(x)
    seconds = kernel_seconds(lambda: predict(x), repeats)
    for kind, own in seconds.most_common():
        click.echo(f"{own * 1e3:9.3f} ms {own / seconds.total():4.0%}  {kind}")


if __name__ == "__main__":
    main()

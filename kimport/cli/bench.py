"""kimport bench"""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kimport.cli import options, terminal
from kimport.cli.command import Command, wants_json
from kimport.data.options import ReadOptions

if TYPE_CHECKING:
    from kimport.data.dataset import Array
    from kimport.model import Model

_FEWEST_CALLS = 5
_EXAMPLES = """
  kimport bench model.h5
  kimport bench model.h5 --batch-size 1 --batch-size 256
  kimport bench model.h5 input.npy --engine onnxruntime
"""


@click.command(cls=Command, examples=_EXAMPLES)
@options.model_argument
@click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=options.PATH)
@click.option(
    "--batch-size",
    "sizes",
    type=options.POSITIVE,
    multiple=True,
    metavar="N",
    help="May be repeated.  [default: 1, 32]",
)
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=2.0, metavar="S", help="For each size.  [default: 2]"
)
@options.reading
@options.loading
def bench(
    path: Path,
    inputs: Sequence[Path],
    sizes: Sequence[int],
    seconds: float,
    reading: ReadOptions,
    loading: dict[str, Any],
) -> None:
    """Time a model on this machine.

    Calls are NumPy in and out, on INPUT or on seeded random values. The first call includes compiling.
    """
    options.use_compile_cache()
    started = time.perf_counter()
    loading.setdefault("preprocess", "none")  # the scale of an image does not change the time
    model = options.open_model(path, loading)
    load_seconds = time.perf_counter() - started
    fixed = model.input_shapes[0][0]
    batches = (_batch(model, inputs, size, reading) for size in sizes or ([fixed] if fixed else [1, 32]))
    timings = [_timed(model, batch, seconds) for batch in batches]
    if wants_json():
        terminal.print_json(
            {"engine": model.settings.engine, "load_seconds": load_seconds, "batches": timings}
        )
        return
    click.echo(
        f"loaded in {_duration(load_seconds)}; engine {model.settings.engine}, {model.settings.dtype}\n"
    )
    terminal.print_table(
        ("batch", "first call", "median", "fastest", "rows a second", "calls"),
        (
            (
                row["batch_size"],
                *(_duration(row[f"{key}_seconds"]) for key in ("first", "median", "fastest")),
                f"{row['rows_per_second']:,.1f}",
                f"{row['calls']:,}",
            )
            for row in timings
        ),
    )


def _batch(model: Model, inputs: Sequence[Path], rows: int, reading: ReadOptions) -> list[Array]:
    import numpy as np

    from kimport.data.models import open_inputs, seeded_inputs

    if not inputs:
        return seeded_inputs(model, rows)
    datasets = open_inputs(model, inputs, reading)
    blocks = [next(dataset.blocks(1 if dataset.ragged else rows)) for dataset in datasets]
    return [np.resize(block, (rows, *block.shape[1:])) for block in blocks]


def _timed(model: Model, batch: list[Array], seconds: float) -> dict[str, float]:
    import statistics
    import timeit

    rows = len(batch[0])
    model.reset_states()
    call = timeit.Timer(partial(model.predict, model.prepare(batch), rows), setup="gc.enable()")
    first = call.timeit(1)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(call.timeit(1))
    median = statistics.median(times)
    return {
        "batch_size": rows,
        "first_seconds": first,
        "median_seconds": median,
        "fastest_seconds": min(times),
        "rows_per_second": rows / median,
        "calls": len(times),
    }


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"

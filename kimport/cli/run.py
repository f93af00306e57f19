"""kimport run"""

from __future__ import annotations

import gc
import itertools
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kimport.cli import destination, options, terminal
from kimport.cli.command import Command
from kimport.data.options import ReadOptions
from kimport.writing.atomic import scratch_folder

if TYPE_CHECKING:
    from kimport.data.dataset import Array, Dataset
    from kimport.model import Model

_DEFAULT_TOP = 5
_EXAMPLES = """
  kimport run model.h5 input.npy -o output.npy
  kimport run model.h5 data.h5:/x -o output.csv
  kimport run model.h5 table.csv --preprocess scaler.pkl --postprocess target.pkl
  kimport run model.h5 patients.csv --keep id --columns vitals=age,bmi --columns home=town
  kimport run model.h5 image=scans/ vitals=patients.csv --preprocess image=0-1 --skip-corrupt
  kimport run resnet.h5 photos/ --preprocess caffe --labels classes.txt --top 5
  kimport run resnet.h5 photos/ --outputs avg_pool -o features.npy
  kimport run model.h5 huge.npy -o output.npy --scheduler tcp://127.0.0.1:8786
"""


@click.command(cls=Command, examples=_EXAMPLES)
@options.model_argument
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=options.PATH)
@click.option("-o", "--output", type=options.PATH, help="A .npy, .npz, .csv, .tsv or .json file.")
@destination.force
@click.option(
    "--labels", "labels_file", type=options.PATH, help="Class names, one a line, as JSON or pickled."
)
@click.option("--top", type=options.POSITIVE, metavar="N", help="Print the N best classes of each example.")
@options.batch_size
@click.option("--shard", is_flag=True, help="Spread each batch over all local devices.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@options.reading_rows
@options.loading
def run(
    path: Path,
    inputs: Sequence[Path],
    output: Path | None,
    labels_file: Path | None,
    top: int | None,
    reading: ReadOptions,
    loading: dict[str, Any],
    **running: Any,
) -> None:
    """Predict for arrays, tables, text or images of any size.

    INPUT is .npy, .npz, an HDF5 dataset (data.h5:/x), CSV or TSV, lines of text, or images and folders.
    A model with several inputs takes a file for each, as NAME=FILE or in order, or
    one .npz or table for all.
    """
    from kimport.cli import results
    from kimport.data import labels
    from kimport.data.companions import check_none_forgotten
    from kimport.data.dataset import notes_of
    from kimport.data.outputs import RowLabels, check_writable, spool

    model = options.open_model(path, loading)
    if output:
        check_writable(output, len(model.output_names), bool(reading.keep))
    classes = labels.read_labels(labels_file, reading) if labels_file else None
    if top := top or (classes is not None and _DEFAULT_TOP):
        labels.check_classifier(model, classes)
    check_none_forgotten(path, model, inputs, loading)
    datasets = options.open_inputs(inputs, model, reading)
    rows = RowLabels.of(datasets, reading.keep)
    options.use_compile_cache()
    with ExitStack() as stack:
        draft = stack.enter_context(destination.writing(output, model)) if output else None
        # Beside the output, since a spooled file may become it.
        scratch = stack.enter_context(scratch_folder(draft and draft.parent))
        blocks = stack.enter_context(closing(_predicted(model, datasets, **running)))
        arrays = dict(zip(model.output_names, spool(blocks, scratch), strict=True))
        found = results.Results(arrays, rows, notes_of(datasets), classes, top or 0)
        if draft is None:
            found.print()
            return
        found.write(draft)
    found.announce(str(output))


def _predicted(
    model: Model, datasets: Sequence[Dataset], batch_size: int | None, shard: bool, scheduler: str | None
) -> Generator[list[Array], None, None]:
    """The outputs for one block of rows after another."""
    from kimport import dask
    from kimport.data import blocks

    size, total = blocks.block_rows(model, datasets, batch_size), datasets[0].rows
    inputs = blocks.input_blocks(datasets, size)
    if scheduler:
        dask.require_independent(blocks.rows_are_independent(model, datasets))
        results = dask.predict_blocks(model, inputs, scheduler, size)
    else:
        results = (
            blocks.predict_block(model, block, size if total > size else batch_size, start, shard)
            for start, block in zip(itertools.count(0, size), inputs)
        )
    with terminal.progress(total, "rows") as advance, closing(results):
        for start, outputs in zip(itertools.count(0, size), results):
            yield outputs
            advance(min(size, total - start))
            if start + size < total:
                gc.collect(1)  # a cycle may hold on to the block

"""kimport evaluate"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kimport.cli import destination, options, terminal
from kimport.cli.command import Command, wants_json
from kimport.data.options import ReadOptions
from kimport.errors import InputError
from kimport.writing.atomic import scratch_folder

if TYPE_CHECKING:
    from kimport.data.dataset import Array, Dataset
    from kimport.graph import Shape
    from kimport.model import Model

_EXAMPLES = """\b
Examples:
  kimport evaluate model.h5 x.npy y.npy
  kimport evaluate model.h5 --input data.h5:/x --expected data.h5:/y --loss mse
  kimport evaluate model.h5 x.npy y.npy -o each_example.csv
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@options.model_argument
@click.argument("files", metavar="[INPUT... TARGET]", nargs=-1, type=options.PATH)
@click.option(
    "--input", "inputs", type=options.PATH, multiple=True, help="In place of INPUT. One for each input."
)
@click.option(
    "--expected",
    "--target",
    "targets",
    type=options.PATH,
    multiple=True,
    help="In place of TARGET. One for each output.",
)
@click.option(
    "--loss", metavar="NAME", help="A Keras loss.  [default: the one that the model was trained with]"
)
@click.option(
    "-o", "--output", type=options.PATH, help="Each example's scores, as .csv, .tsv, .json or .npz."
)
@destination.force
@options.batch_size
@options.reading
@options.loading
def evaluate(
    path: Path,
    files: Sequence[Path],
    inputs: Sequence[Path],
    targets: Sequence[Path],
    loss: str | None,
    output: Path | None,
    batch_size: int | None,
    reading: ReadOptions,
    loading: dict[str, Any],
) -> None:
    """Score a model on labelled data, as Keras's evaluate does.

    TARGET holds the true classes or values. The loss includes regularization, and leaves out masked steps.
    """
    import kimport
    from kimport.data.models import as_argument
    from kimport.data.outputs import check_writable

    if not targets:
        files, targets = files[:-1], files[-1:]
    if not (inputs or files) or not targets:
        raise click.UsageError("give the inputs and the targets: MODEL INPUT TARGET")
    if output:
        check_writable(output, 2)
    model = options.open_model(path, loading)
    datasets = options.open_inputs([*files, *inputs], model, reading)
    x = as_argument([dataset.read() for dataset in datasets])
    truths = zip(_targets(model, targets, reading, datasets[0].rows), model.output_shapes, strict=True)
    y = as_argument([_truth(truth, shape, model) for truth, shape in truths])
    options.use_compile_cache()
    scores = kimport.evaluate(model, x, y, loss=loss, batch_size=batch_size)
    if output:
        columns = {"loss": scores.per_example_loss, "accuracy": scores.per_example_accuracy}
        found = {name: each for name, each in columns.items() if each is not None}
        _write(output, model, found, datasets[0].row_names)
    if wants_json():
        terminal.print_json(scores.to_dict())
        return
    parts = [*(scores.outputs.items() if len(scores.outputs) > 1 else ()), ("total", scores)]
    terminal.print_table(
        ("output", "loss", "accuracy"),
        (
            (name, f"{part.loss:.6g}", "" if part.accuracy is None else f"{part.accuracy:.2%}")
            for name, part in parts
        ),
    )
    if scores.penalty:
        click.echo(f"\nThe total includes {scores.penalty:.6g} of regularization.")


def _targets(model: Model, paths: Sequence[Path], reading: ReadOptions, rows: int) -> list[Dataset]:
    """Shaped as the outputs are, or else as class numbers."""
    from kimport.data.inputs import open_files
    from kimport.data.models import output_slots

    dense = output_slots(model)
    with suppress(InputError):
        datasets = open_files(paths, dense, reading.for_outputs())
        if all(dataset.rows == rows for dataset in datasets):
            return datasets
    sparse = [slot._replace(shape=(*slot.shape[:-1], 1)) for slot in dense]
    return open_files(paths, sparse, reading.for_outputs())


def _truth(targets: Dataset, shape: Shape, model: Model) -> Array:
    """Image files go in unscaled, which suits masks of class numbers."""
    terminal.note(*targets.notes)
    values = targets.read()
    scales_inputs = any(layer.raw_values for layer in model.network.input_layers)
    if targets.is_pictures and scales_inputs and values.max() > (shape[-1] or 1):
        raise InputError(
            f"the targets in {targets.origin} reach {values.max():g}, and may or may not have been scaled as "
            "the inputs are. Give them as an array, scaled as in training."
        )
    return values


def _write(path: Path, model: Model, columns: dict[str, Array], names: Sequence[str] | None) -> None:
    from kimport.data.outputs import WRITERS, spool

    with destination.writing(path, model) as draft, scratch_folder(draft.parent) as scratch:
        spooled = spool([list(columns.values())], scratch)
        WRITERS[path.suffix.lower()](draft, dict(zip(columns, spooled, strict=True)), names)

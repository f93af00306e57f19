"""kimport evaluate"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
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
    from kimport.data.outputs import RowLabels
    from kimport.graph import Shape
    from kimport.model import Model
    from kimport.training.evaluation import Evaluation

_EXAMPLES = """
  kimport evaluate model.h5 x.npy y.npy
  kimport evaluate model.h5 test.csv --target-column species --labels encoder.pkl
  kimport evaluate model.h5 test/ --preprocess 0-1    a folder for each class
  kimport evaluate model.h5 --input data.h5:/x --expected data.h5:/y --loss mse
  kimport evaluate model.h5 x.npy y.npy -o each_example.csv
"""


@click.command(cls=Command, examples=_EXAMPLES)
@options.model_argument
@click.argument("files", metavar="[INPUT...] [TARGET]", nargs=-1, type=options.PATH)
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
    "--target-column",
    "target_columns",
    multiple=True,
    metavar="[OUTPUT=]LIST",
    help="In place of TARGET: these columns of the input's table.",
)
@click.option("--labels", "labels_file", type=options.PATH, help="Class names, for targets that are names.")
@click.option(
    "--loss", metavar="NAME", help="A Keras loss.  [default: the one that the model was trained with]"
)
@click.option(
    "-o", "--output", type=options.PATH, help="Each example's scores, as .csv, .tsv, .json or .npz."
)
@destination.force
@options.batch_size
@options.reading_rows
@options.loading
def evaluate(
    path: Path,
    files: Sequence[Path],
    inputs: Sequence[Path],
    targets: Sequence[Path],
    target_columns: Sequence[str],
    labels_file: Path | None,
    loss: str | None,
    output: Path | None,
    batch_size: int | None,
    reading: ReadOptions,
    loading: dict[str, Any],
) -> None:
    """Score a model on labelled data, as Keras's evaluate does.

    TARGET holds the true classes or values. A folder of class folders needs none.
    The loss includes regularization, and leaves out masked steps.
    """
    import kimport
    from kimport.data.companions import check_none_forgotten
    from kimport.data.dataset import aligned, notes_of
    from kimport.data.labels import read_labels
    from kimport.data.models import as_argument
    from kimport.data.outputs import RowLabels, check_writable

    if targets and target_columns:
        raise click.UsageError("give the targets either as files or with --target-column")
    if not (targets or target_columns) and files and len(files) + len(inputs) > 1:
        files, targets = files[:-1], files[-1:]
    if not (paths := [*files, *inputs]):
        raise click.UsageError("give the inputs and the targets: MODEL INPUT TARGET")
    if output:
        check_writable(output, 2)  # losses and accuracies
    model = options.open_model(path, loading)
    labels = read_labels(labels_file, reading) if labels_file else None
    check_none_forgotten(path, model, paths, loading)
    datasets, truths = _examples(model, paths, targets, options.column_list(target_columns), labels, reading)
    terminal.note(*(note for note in notes_of(truths) if note not in notes_of(datasets)))
    both = aligned([*datasets, *truths])
    datasets, truths = both[: len(datasets)], both[len(datasets) :]
    rows = RowLabels.of(datasets, reading.keep)
    x = as_argument([dataset.read() for dataset in datasets])
    y = as_argument([_truth(*pair, model) for pair in zip(truths, model.output_shapes, strict=True)])
    options.use_compile_cache()
    scores = kimport.evaluate(model, x, y, loss=loss, batch_size=batch_size)
    if output:
        _write(output, model, scores, rows)
    if wants_json():
        terminal.print_json({**scores.to_dict(), "notes": notes_of(both)})
    else:
        _print(scores)


def _print(scores: Evaluation) -> None:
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


def _examples(
    model: Model,
    paths: Sequence[Path],
    target_files: Sequence[Path],
    columns: tuple[str, ...],
    labels: Sequence[str] | None,
    reading: ReadOptions,
) -> tuple[list[Dataset], list[Dataset]]:
    """The inputs and the targets."""
    from kimport.data import targets
    from kimport.data.columns import shared_out
    from kimport.data.models import output_slots

    slots = output_slots(model)
    if not columns:
        inputs = options.open_inputs(paths, model, reading)
        if target_files:
            return inputs, targets.from_files(
                target_files, slots, reading.for_outputs(), inputs[0].given_rows
            )
        return inputs, [targets.from_folders(paths, inputs, slots, labels)]
    as_targets = replace(reading, columns=columns, keep=())
    chosen = [column for slot in shared_out(slots, as_targets)[0] for column in slot.chosen] or columns
    inputs = options.open_inputs(paths, model, replace(reading, keep=(*chosen, *reading.keep)))
    return inputs, targets.from_columns(paths, inputs, slots, as_targets, labels)


def _truth(targets: Dataset, shape: Shape, model: Model) -> Array:
    """Image files go in unscaled, which suits masks of class numbers."""
    values = targets.read()
    scales_inputs = any(layer.raw_values for layer in model.network.input_layers)
    if targets.is_pictures and scales_inputs and values.max() > (shape[-1] or 1):
        raise InputError(
            f"the targets in {targets.origin} reach {values.max():g}, and may or may not have been scaled as "
            "the inputs are. Give them as an array, scaled as in training."
        )
    return values


def _write(path: Path, model: Model, scores: Evaluation, rows: RowLabels) -> None:
    from kimport.data.outputs import WRITERS, spool

    columns = {"loss": scores.per_example_loss}
    if scores.per_example_accuracy is not None:
        columns["accuracy"] = scores.per_example_accuracy
    with destination.writing(path, model) as draft, scratch_folder(draft.parent) as scratch:
        spooled = spool([list(columns.values())], scratch)
        WRITERS[path.suffix.lower()](draft, dict(zip(columns, spooled, strict=True)), rows)

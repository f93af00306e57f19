"""Predict for inputs of any size, a block of rows at a time."""

import math
from collections.abc import Iterator, Sequence

from kimport.data.dataset import Array, Dataset, check_same_rows
from kimport.data.models import as_argument, as_list
from kimport.errors import InputError
from kimport.execution.inputs import fitted_shape
from kimport.execution.runnable import stateful_batch
from kimport.model import Model

_BLOCK_BYTES = 8 << 20  # of inputs and outputs together
_MOST_ROWS = 1 << 16


def block_rows(model: Model, datasets: Sequence[Dataset], batch_size: int | None) -> int:
    """As many rows as suit the memory where rows are independent; else exactly the batches asked for."""
    first = datasets[0]
    check_same_rows(datasets)
    if any(dataset.ragged for dataset in datasets):
        return 1
    if not rows_are_independent(model, datasets):
        return batch_size or stateful_batch(model) or first.rows
    produced = sum(4 * math.prod(size or 1 for size in shape[1:]) for shape in model.output_shapes)
    row_bytes = produced + sum(dataset.row_bytes for dataset in datasets)
    fitting = 1 << max(_BLOCK_BYTES // max(row_bytes, 1), 1).bit_length() - 1
    return batch_size or min(fitting, _MOST_ROWS)


def rows_are_independent(model: Model, datasets: Sequence[Dataset]) -> bool:
    sample = [next(dataset.blocks(1)) for dataset in datasets]
    try:
        return model.rows_are_independent(as_argument(sample))
    except InputError:
        # Let the model word the error for the whole input, not for one row of it.
        for dataset, x, name in zip(datasets, model.graph.inputs, model.input_names, strict=True):
            fitted_shape(dataset.shape, x.shape, name, model.settings.layout)
        if any(x.shape[:1] != (None,) for x in model.graph.inputs):
            return False
        raise


def input_blocks(datasets: Sequence[Dataset], rows: int) -> Iterator[Sequence[Array]]:
    return zip(*(dataset.blocks(rows) for dataset in datasets), strict=True)


def predict_block(
    model: Model, inputs: Sequence[Array], batch_size: int | None = None, start: int = 0, shard: bool = False
) -> list[Array]:
    """`start` is the block's first row: with a seed, each block still gets draws of its own."""
    seed = None if model.settings.seed is None else model.settings.seed + start
    given = as_argument(inputs)
    return as_list(model.predict(given, batch_size, seed=seed, shard=shard))

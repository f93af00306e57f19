"""On a real cluster of two worker processes, bound to 127.0.0.1."""

import os
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import kimport

CASES = Path(__file__).parents[2] / "fixtures" / "cases"
X, Y = np.load(CASES / "digits" / "input.npy"), np.load(CASES / "digits" / "predictions.npy")


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    listening = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=60, **local, **listening) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def model():
    return kimport.load(CASES / "digits" / "model.h5")


def test_blocks_equal_predict_and_each_worker_compiles_once(client, model):
    client.wait_for_workers(2)
    client.run(lambda: kimport.dask._models.clear())  # another test may have run first
    lazy = kimport.dask.predict(model, da.from_array(X, chunks=(8, 4, 8, 1)))
    assert (lazy.shape, lazy.dtype, lazy.numblocks) == ((100, 10), np.float32, (13, 1))
    np.testing.assert_allclose(client.compute(lazy).result(), model.predict(X), atol=1e-6)
    counts = client.run(lambda: [h.model.executor.runner.compilations for h in kimport.dask._models.values()])
    assert [1] in counts.values() and all(each in ([], [1]) for each in counts.values())


@pytest.mark.parametrize("batch_size", [None, 6, 64])
def test_a_short_block_that_comes_first_costs_no_second_compilation(model, batch_size, monkeypatch):
    monkeypatch.setattr(kimport.dask, "_models", {})
    rows = da.from_array(X[:20], chunks=((3, 8, 8, 1), 8, 8, 1))
    lazy = kimport.dask.predict(model, rows, batch_size)
    results = [block.compute(scheduler="sync") for block in lazy.blocks]
    np.testing.assert_allclose(np.concatenate(results), Y[:20], atol=1e-5)
    assert [held.model.executor.runner.compilations for held in kimport.dask._models.values()] == [1]


def test_run_sends_a_file_to_the_workers(cli, client):
    cli(
        f"run digits/model.h5 digits/input.npy -o y.npy --batch-size 8 --scheduler {client.scheduler.address}"
    )
    np.testing.assert_allclose(np.load("y.npy"), Y, atol=1e-5)


def test_a_worker_may_die_midway(client, model, tmp_path):
    mark = tmp_path / "died"

    def fatal_once(block, block_id=None):
        if block_id[0] == 6 and not mark.exists():
            mark.touch()
            os._exit(1)
        return block

    rows = da.from_array(X, chunks=(8, 8, 8, 1)).map_blocks(fatal_once, meta=X[:0])
    np.testing.assert_allclose(client.compute(kimport.dask.predict(model, rows)).result(), Y, atol=1e-5)
    assert mark.exists()


def test_several_inputs_and_outputs_keep_their_structure():
    case = CASES / "tfk_dictionaries"
    model = kimport.load(case / "model.h5")
    with np.load(case / "input.npz") as bundle:
        inputs = dict(zip(model.input_names, bundle.values(), strict=True))
    lazy = kimport.dask.predict(model, {name: da.from_array(x, chunks=1) for name, x in inputs.items()})
    for name, expected in model.predict(inputs).items():
        np.testing.assert_allclose(lazy[name].compute(scheduler="sync"), expected, atol=1e-6)


def test_what_cannot_be_spread_is_refused_at_once(model):
    case = CASES / "k22tf_batch_statistics"
    with pytest.raises(kimport.InputError, match="affect each other"):
        kimport.dask.predict(kimport.load(case / "model.h5"), da.from_array(np.load(case / "input.npy")))
    with pytest.raises(kimport.InputError, match=r"built for \(batch, 8, 8, 1\)"):
        kimport.dask.predict(model, da.zeros((4, 5)))

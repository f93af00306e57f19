"""Chunks, threads, devices and what is compiled when."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kimport import InputError
from kimport.backends.forking import jax_is_running
from kimport.backends.jax import devices, options, runner
from kimport.backends.jax.batching import Split, choose_split, run_in_chunks
from kimport.backends.jax.footprint import Footprint
from kimport.backends.jax.options import compile_with, cpu_options
from kimport.graph import ops
from kimport.graph.ops import sources
from tests.backends.jax.support import Sketch


def dense(rows, width=5, without=()):
    """A runner, its input and the right output."""
    g = Sketch()
    y = g.linear(g.normal(rows, width), g.weight(width, 3) * 2)
    return g.runner(y, without=without), g.arrays[0], g.arrays[0] @ g.params["layer"]["w0"] * 2


def assert_runs(run, x, expected, **options):
    (y,) = run.run([x], **options)
    np.testing.assert_allclose(y, expected, atol=1e-3 if x.shape[1] > 100 else 1e-5)
    assert type(y) is np.ndarray and y.flags.writeable and y.dtype == np.float32


@pytest.mark.parametrize("batch_size", [1, 7, 32])
def test_a_short_last_batch_compiles_nothing(batch_size):
    run, x, expected = dense(100)
    for rows in (100, 65, batch_size, 3, 1):
        assert_runs(run, x[:rows], expected[:rows], batch_size=batch_size)
    assert run.compilations == 1


def test_batches_of_all_sizes_share_few_programs():
    run, x, expected = dense(64)
    for rows in range(1, 65):
        assert_runs(run, x[:rows], expected[:rows])
    assert run.compilations == 7


@pytest.mark.parametrize("without", [[], ["chunks"], ["inline_calls"], ["compiler_options"]])
def test_a_large_batch_gives_the_same_with_each_run_time_choice(without):
    assert_runs(*dense(9001, 1000, without))


def test_input_need_not_be_contiguous_and_is_left_alone():
    run, x, expected = dense(10)
    view = np.asfortranarray(x)[::-1]
    view.flags.writeable = False
    assert_runs(run, view, expected[::-1], batch_size=4)


def test_a_result_that_is_the_input_is_a_copy():
    g = Sketch()
    (y,) = g.run(g.normal(4, 16))
    assert np.array_equal(y, g.arrays[0]) and not np.shares_memory(y, g.arrays[0])


def test_rows_that_affect_each_other_are_neither_split_nor_padded():
    g = Sketch()
    x = g.normal(11, 3)
    (y,) = g.run(x - g.reduce("mean", x, 0, keepdims=True), batch_size=4)
    np.testing.assert_allclose(y, g.arrays[0] - g.arrays[0].mean(0), atol=1e-6)


def test_threads_share_one_compilation():
    run, x, expected = dense(40)
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda i: assert_runs(run, x[i : i + 32], expected[i : i + 32], batch_size=8), range(8))
        )
    assert run.compilations == 1


def test_weights_are_arguments_and_prepared_once_for_all_sizes(monkeypatch):
    folds, fold = [], sources.fold
    monkeypatch.setattr(sources, "fold", lambda op, *others: folds.append(op) or fold(op, *others))
    run, x, expected = dense(8)
    for rows in (1, 8):
        assert_runs(run, x[:rows], expected[:rows])
    assert (run.compilations, folds) == (2, [ops.Elementwise("multiply")])


def test_old_programs_make_room(monkeypatch):
    monkeypatch.setattr(runner, "_KEPT", 2)
    run, x, expected = dense(4)
    for rows in (1, 2, 4, 4, 1):
        assert_runs(run, x[:rows], expected[:rows])
    assert run.compilations == 4


def test_a_dropped_runner_frees_its_weights():
    run, x, _ = dense(2)
    run.run([x])
    placed = [weakref.ref(array) for array in run._store._placed.values()]
    del run
    gc.collect()
    assert [array() for array in placed] == [None]


def test_the_seed_fixes_the_draws():
    g = Sketch()
    x = g.normal(500, 2)
    run = g.runner(*(g.random("normal", g.sizes(x), "float32") for _ in range(2)))
    (a, b), (again, _), (other, _) = (run.run(g.arrays, seed=seed) for seed in (1, 1, 2**32 + 1))
    assert np.array_equal(a, again) and not np.allclose(a, other) and not np.allclose(a, b)
    assert abs(a.mean()) < 0.1 and abs(a.std() - 1) < 0.1


def test_running_out_of_memory_is_an_input_error():
    g = Sketch()
    x = g.normal(1, 1)
    with pytest.raises(InputError, match="not enough memory"):
        g.run(g.broadcast_to(x, [g.size(x, 0), 1 << 46]))


def test_no_global_setting_changes():
    before = dict(jax.config.values), dict(os.environ)
    g = Sketch("float64")
    g.run(g.normal(2, 2) + 1)
    assert (dict(jax.config.values), dict(os.environ)) == before


def test_this_jax_has_the_options_and_the_client():
    lowered = jax.jit(lambda x: x + 1).lower(1.0)
    g = Sketch()
    graph = g.graph(g.conv(g.normal(1, 4, 1), 1, (1,)))
    assert lowered.compile(cpu_options(graph, graph, on_one_core=True))(1.0) == 2
    own = [devices.inline_cpu(one_thread=choice) for choice in (False, True)]
    assert len({device.client for device in (*own, devices.default_device())}) == 3


def test_a_long_sum_keeps_its_digits():
    g = Sketch()
    (total,) = g.run(g.reduce("sum", g.given(np.full((1, 1 << 20, 2), 0.1, "float32")), 1))
    np.testing.assert_allclose(total, 0.1 * (1 << 20), rtol=1e-5)


def test_a_sum_of_short_sums_keeps_its_digits():
    g = Sketch()
    sums = g.reduce("sum", g.given(np.full((1, 1000, 1000), 0.1, "float32")), 2)
    np.testing.assert_allclose(g.run(g.reduce("mean", sums * 1, 1))[0], 100, rtol=1e-5)


def test_a_small_loop_with_a_barrier_compiles_at_the_first_try(monkeypatch, capfd):
    monkeypatch.setattr(options, "compile_with", lambda *_: pytest.fail("it compiles a second time"))
    g = Sketch()
    op = ops.Recurrent("simple", ops.Activation("tanh"), ops.Activation("sigmoid"))
    steps = g.emit(op, g.normal(16, 3, 1), g.weight(1, 1), g.weight(1, 1), None, None, None, None)[0]
    first = np.tanh(g.arrays[0][:, 0] * g.params["layer"]["w0"])
    np.testing.assert_allclose(g.run(steps)[0][:, 0], first, atol=1e-6)
    assert not capfd.readouterr().err


def test_brief_and_long_programs_share_their_prepared_weights():
    g = Sketch()
    # In chunks, the long one may run on the brief one's client.
    run = g.runner(g.linear(g.normal(1, 300), 2 * g.weight(300, 200)), without=["chunks"])
    x = g.generator.normal(size=4096 * 300 + 1).astype("float32")[1:].reshape(4096, 300)  # not aligned
    for rows in (x[:1], x):
        np.testing.assert_allclose(run.run([rows])[0], rows @ (2 * g.params["layer"]["w0"]), atol=1e-3)
    placed = list(run._store._placed.values())
    assert len(placed) == 2 and len({array.unsafe_buffer_pointer() for array in placed}) == 1


def test_jax_still_tells_privately_that_it_is_running():
    jax.devices()
    assert jax_is_running()


def test_an_option_that_xla_rejects_is_left_out():
    assert compile_with(jax.jit(lambda x: x + 1).lower(1.0), {"xla_cpu_of_another_year": True})(1.0) == 2


def test_a_maximum_keeps_nan_where_xla_refuses_the_options_as_a_whole():
    def largest(x):
        return jax.lax.fori_loop(0, 9, lambda _, y: jax.lax.optimization_barrier(y * y + 1), 0.0), x.max()

    g, x = Sketch(), np.arange(1 << 16, dtype="float32")
    graph, x[7] = g.graph(g.normal(1, 1)), np.nan
    compiled = compile_with(jax.jit(largest).lower(x), cpu_options(graph, graph, on_one_core=True))
    assert np.isnan(compiled(x)[1])


SHARDED = """
import numpy as np
from tests.backends.jax.support import Sketch
g = Sketch()
y = g.conv(g.normal(21, 6, 6, 3), 4, (3, 3))
run = g.runner(y)
for batch_size, devices in [(None, 4), (9, 4), (2, 2)]:
    np.testing.assert_allclose(run.run(g.arrays, shard=True, batch_size=batch_size), g.run(y), atol=1e-5)
    sharding, *_ = list(run._programs.values())[-1].fast.compiled.output_shardings
    assert len(sharding.device_set) == devices and not sharding.is_fully_replicated
"""


def test_a_thread_can_go_on_after_the_main_one_has_ended():
    script = (
        f"import threading, {__name__} as test\n"
        "def late():\n"
        "    threading.main_thread().join(); test.assert_runs(*test.dense(9001, 1000)); print('done')\n"
        "threading.Thread(target=late).start()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "done\n"


def test_a_batch_is_spread_over_all_local_devices():
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    subprocess.run([sys.executable, "-W", "error", "-c", SHARDED], env=environment, check=True)


@given(
    row=st.builds(Footprint, st.integers(1, 1 << 30), st.floats(0, 10, width=16), st.floats(0, 10)),
    rows=st.integers(1, 10**9),
    batch_size=st.none() | st.integers(1, 10**6),
    cores=st.none() | st.integers(1, 256),
)
def test_chunks_respect_the_batch_size_and_keep_memory_flat(row, rows, batch_size, cores):
    split = choose_split(row, rows, batch_size, cores)
    assert 1 <= split.rows <= (batch_size or split.rows) and split.rows < 2 * rows
    assert 1 <= split.threads <= (cores or 1)
    assert split == (1, 1) or split.rows * split.threads * row.largest_bytes <= 128 << 20


def test_a_slow_model_is_not_padded():
    assert choose_split(Footprint(1 << 10, 0.1, 0.01), 5, None, 1) == (1, 1)
    assert choose_split(Footprint(1 << 10, 0.1, 0.01), 16, None, 2) == (8, 2)


@pytest.mark.parametrize("failing", ["caller", "helper"])
def test_a_failure_in_one_thread_stops_the_others(failing):
    caller, both, calls = threading.current_thread(), threading.Barrier(2, timeout=60), []

    def function(chunk):
        calls.append(chunk)
        if len(calls) <= 2:
            both.wait()
        if (threading.current_thread() is caller) == (failing == "caller"):
            raise ZeroDivisionError
        return chunk

    x = np.zeros(10**6)
    with pytest.raises(ZeroDivisionError):
        run_in_chunks(function, [x], [x.copy()], Split(1, 2))
    assert len(calls) < len(x)

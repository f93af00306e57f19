"""The cache of compiled programs."""

import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

from kimport import InputError, KimportWarning
from kimport.backends.jax import cache, program
from kimport.backends.jax.fingerprint import fingerprint
from kimport.backends.jax.operations import Watch
from kimport.backends.jax.rewrites import extremes
from kimport.graph import ops
from tests.backends.jax.support import Sketch


@pytest.fixture
def folder(tmp_path):
    yield cache.enable(tmp_path / "cache")
    cache.disable()


def was_cached(offset=1.0, weight=2.0):
    """Run a new model, check its numbers, and say whether its program came from the cache."""
    g = Sketch()
    runner = g.runner(g.normal(2, 3) * g.weight(3) + offset)
    g.params["layer"]["w0"][:] = weight
    np.testing.assert_allclose(runner.run(g.arrays)[0], g.arrays[0] * weight + offset, atol=1e-6)
    return runner.cache_hits == 1


def test_a_program_serves_other_weights_but_not_other_constants(folder):
    assert [was_cached(), was_cached(), was_cached(weight=5.0), was_cached(offset=1.5)] == [
        False,
        True,
        True,
        False,
    ]


def test_large_constants_count_too(folder):
    for last in (0, 1):
        g, table = Sketch(), np.arange(50_000, dtype="float32")
        table[25_000] = last
        assert g.run(g.gather(g.constant(table), g.given(np.array([25_000])), 0))[0] == [last]


def test_a_stored_program_is_not_traced_again_and_keeps_its_alarms(folder, monkeypatch):
    def run(index):
        g = Sketch()
        table = g.weight(3, 2)
        runner = g.runner(
            g.apply(Watch(extremes.large, "too large"), g.given(np.array([[index]], "f"))) + table
        )
        return runner.run(g.arrays)[0] - g.params["layer"]["w0"]

    run(1)
    monkeypatch.setattr(program, "trace", None)
    np.testing.assert_allclose(run(2), 2, atol=1e-6)
    with pytest.raises(InputError, match="too large"):
        run(1000)


def test_the_fingerprint_tells_wiring_settings_and_functions_apart():
    def of(build):
        g = Sketch()
        a, b = g.normal(2, 2), g.normal(2, 2)
        return fingerprint(g.finish([a, b], [build(g, a, b)]), [a, b])

    builds = [
        lambda g, a, b: a - b,
        lambda g, a, b: b - a,
        lambda g, a, b: a + b,
        lambda g, a, b: g.random("normal", [2], "float32") - g.random("normal", [2], "float32"),
        lambda g, a, b: (draw := g.random("normal", [2], "float32")) - draw,
        lambda g, a, b: g.apply(ops.Softmax(0), a),
        lambda g, a, b: g.apply(ops.Softmax(1), a),
        lambda g, a, b: g.apply(Watch(extremes.large), a),
        lambda g, a, b: g.apply(Watch(extremes.uneven), a),
        lambda g, a, b: g.scan(lambda held, now: [held[0] + now[0]], [g.reduce("sum", a, 1)], [b])[0],
        lambda g, a, b: g.scan(lambda held, now: [held[0] * now[0]], [g.reduce("sum", a, 1)], [b])[0],
    ]
    digests = [of(build) for build in builds]
    assert len(set(digests) - {None}) == len(builds) and digests == [of(build) for build in builds]
    assert of(lambda g, a, b: g.apply(Watch(lambda x: x.any()), a)) is None  # its code may change unseen


def test_it_is_off_unless_enabled(folder):
    cache.disable()
    assert not was_cached() and not was_cached() and not list(folder.iterdir())


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:-100] + bytes([content[-100] ^ 1]) + content[-99:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    was_cached()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


def test_an_entry_under_another_name_is_not_used(folder):
    was_cached(offset=1.0), was_cached(offset=2.0)
    shutil.copy(*folder.iterdir())
    assert sorted([was_cached(offset=1.0), was_cached(offset=2.0)]) == [False, True]


def test_the_entries_used_longest_ago_go_and_nothing_else(folder):
    (folder / "mine.xla").write_bytes(bytes(1 << 20))
    was_cached(offset=1.0), was_cached(offset=2.0)
    entries = [entry for entry in folder.iterdir() if entry.stem != "mine"]
    for entry in entries:
        os.utime(entry, (0, 0))
    cache.enable(folder, max_bytes=int(2.5 * entries[0].stat().st_size))
    assert was_cached(offset=1.0) and not was_cached(offset=3.0)
    assert len(list(folder.iterdir())) == 3 and (folder / "mine.xla").exists()
    assert was_cached(offset=1.0) and not was_cached(offset=2.0)


def test_a_folder_that_vanishes_does_no_harm(folder):
    folder.rmdir()
    assert not was_cached()


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    was_cached()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    with pytest.warns(KimportWarning, match="other users can write"):
        cache.enable(folder)
    assert not was_cached()


def test_a_folder_that_cannot_be_made_gives_a_warning(folder):
    (folder / "file").touch()
    with pytest.warns(KimportWarning, match="not kept"):
        cache.enable(folder / "file" / "below")
    assert not was_cached()


def test_processes_share_it_even_when_they_race(tmp_path):
    script = f"import {__name__} as test; test.cache.enable(); print(test.was_cached())"
    options = {
        "env": os.environ | {"KIMPORT_CACHE_DIR": str(tmp_path)},
        "text": True,
        "stdout": subprocess.PIPE,
    }
    racers = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    assert "False\n" in [racer.communicate()[0] for racer in racers]
    assert [racer.returncode for racer in racers] == [0, 0] and len(list(tmp_path.iterdir())) == 1
    later = subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, check=True, **options)
    assert (later.stdout, later.stderr) == ("True\n", "")


def test_an_entry_that_loads_but_cannot_run_is_replaced(folder, monkeypatch):
    def without_code(*arguments):
        raise jax.errors.JaxRuntimeError("NOT_FOUND: Function not found")

    was_cached()
    (entry,) = folder.iterdir()
    first = entry.stat().st_ino
    os.link(entry, folder.parent / "held")  # so that its number is not given out again
    monkeypatch.setattr(cache.serialize_executable, "deserialize_and_load", lambda *_: without_code)
    was_cached()
    assert entry.stat().st_ino != first


def test_a_program_from_the_cache_of_jax_is_not_stored(tmp_path):
    script = f"""if True:
        import jax, {__name__} as test
        test.was_cached()
        jax.clear_caches()
        test.cache.enable()
        print(test.was_cached(), test.was_cached())"""
    settings = {
        "KIMPORT_CACHE_DIR": str(tmp_path / "own"),
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings, text=True)
    assert printed == "False False\n" and not list((tmp_path / "own").iterdir())


def test_the_processors_model_and_flags_count_but_not_its_clock(folder, monkeypatch):
    def on(model, flags, clock):
        description = folder.parent / f"{model}-{flags}-{clock}"
        description.write_text(f"model name\t: {model}\ncpu MHz\t\t: {clock}\nflags\t\t: {flags}\n")
        monkeypatch.setattr(cache, "_CPU_INFO", description)
        return was_cached()

    monkeypatch.setattr(cache, "_processor", cache._processor.__wrapped__)
    hits = [on("a", "avx", 1), on("a", "avx", 2), on("b", "avx", 1), on("a", "sse", 1)]
    assert hits == [False, True, False, False]

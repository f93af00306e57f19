import gc
import sys

import pytest

from kimport.collector import import_uncollected


@pytest.fixture
def large_module(tmp_path, monkeypatch):
    (tmp_path / "many_lists.py").write_text("lists = [[] for _ in range(50_000)]")
    monkeypatch.syspath_prepend(tmp_path)
    yield "many_lists"
    del sys.modules["many_lists"]


def test_a_large_import_leaves_nothing_young_and_nothing_frozen(large_module):
    if gc.get_freeze_count():
        pytest.skip("this Python freezes objects of its own")
    gc.collect(0)
    collections = sum(generation["collections"] for generation in gc.get_stats())
    import_uncollected(large_module)
    assert gc.isenabled() and not gc.get_freeze_count() and gc.get_count()[0] < 1000
    assert sum(generation["collections"] for generation in gc.get_stats()) == collections


def test_what_the_caller_froze_stays_frozen(large_module):
    gc.freeze()
    try:
        import_uncollected(large_module)
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()

from pathlib import Path

import pytest
from click.testing import CliRunner

from kimport.backends.jax import cache
from kimport.cli.group import kimport

CASES = Path(__file__).parents[2] / "fixtures" / "cases"


@pytest.fixture(autouse=True)
def workplace(tmp_path, tmp_path_factory, monkeypatch):
    """A folder to work in, with the fixtures in reach and a compile cache of the tests' own."""
    (tmp_path / "cases").symlink_to(CASES)
    (tmp_path / "digits").symlink_to(CASES / "digits")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KIMPORT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "compiled"))
    yield
    cache.disable()


@pytest.fixture
def cli():
    """Run a command line in this process, and check its exit status."""

    def run(line, status=0):
        result = CliRunner().invoke(kimport, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run

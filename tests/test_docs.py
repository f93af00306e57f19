"""Run the Python and shell blocks of the README and the docs. Fences such as `text` are only shown."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kimport.backends.jax import cache

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SHELLS = ("sh", "bash", "shell")
# Installing and testing are CI's own steps, and cannot run inside a test.
SETUP_LINE = re.compile(
    r"^(git clone|cd kimport|pip install|python3? -m (venv|pip)|(\.|source) \S*activate|make\b).*", re.M
)


def blocks(page):
    fences = (
        token for token in MarkdownIt().parse(page.read_text(encoding="utf-8")) if token.type == "fence"
    )
    return [fence for fence in fences if fence.info.strip() in ("python", *SHELLS)]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A stand-in for the repository's root, so that what the examples write lands elsewhere."""
    folder = tmp_path / "checkout"
    folder.mkdir()
    for name in ("fixtures", "docs", "benchmarks", "cli.py"):
        (folder / name).symlink_to(ROOT / name)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("KIMPORT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(folder)
    yield folder
    cache.disable()


def run_shell(script, variables):
    """`variables` is a file that carries the shell's variables from one block to the next."""
    framed = f'set -eao pipefail\n. "$0"\n{SETUP_LINE.sub("", script)}\nexport -p > "$0"'
    done = subprocess.run(["bash", "-c", framed, variables], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"


@pytest.mark.skipif(not shutil.which("bash"), reason="the shell examples need bash")
@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, checkout):
    namespace, variables = {"__name__": "__main__"}, checkout.parent / "variables.sh"
    variables.touch()
    for block in blocks(page):
        if block.info.strip() == "python":
            # The blank lines make a traceback's line numbers those of the page.
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
        else:
            run_shell(block.content, variables)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    tokens = (
        child
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8"))
        for child in token.children or ()
    )
    targets = [token.attrs["href"].partition("#")[0] for token in tokens if token.type == "link_open"]
    assert [target for target in targets if "://" not in target and not (page.parent / target).exists()] == []

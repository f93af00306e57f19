"""Run the Python and shell blocks of the README and the docs. Fences such as `text` are only shown.

`python -P tests/test_docs.py PAGE` runs one page in the working directory, as the tests do.
"""

import os
import re
import shutil
import subprocess
import sys
import warnings
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kimport import KimportWarning

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "fixtures" / "README.md", *MANUAL]
SHELLS = ("sh", "bash", "shell")
# Installing and testing are CI's own steps, and cannot run inside a test.
SETUP_LINE = re.compile(
    r"^(git clone|cd kimport|pip install|python3? -m (venv|pip)|(\.|source) \S*activate|make\b).*", re.M
)


@cache
def tokens(page):
    return MarkdownIt().parse(page.read_text(encoding="utf-8"))


def blocks(page):
    fences = (token for token in tokens(page) if token.type == "fence")
    return [fence for fence in fences if fence.info.strip() in ("python", *SHELLS)]


def inline(page, kind):
    return [child for token in tokens(page) for child in token.children or () if child.type == kind]


def links(page):
    """Each link within the project, as its file and its anchor."""
    targets = [link.attrs["href"].partition("#") for link in inline(page, "link_open")]
    return [
        ((page.parent / file).resolve() if file else page, anchor)
        for file, _, anchor in targets
        if "://" not in file
    ]


def anchors(page):
    headings = (text.content for start, text in pairwise(tokens(page)) if start.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def run_shell(script, variables):
    """`variables` is a file that carries the shell's variables from one block to the next."""
    framed = f'set -eao pipefail\n. "$0"\n{SETUP_LINE.sub("", script)}\nexport -p > "$0"'
    assert subprocess.run(["bash", "-c", framed, variables]).returncode == 0, script


def run_page(page):
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", KimportWarning)
    namespace, variables = {"__name__": "__main__"}, Path(".variables.sh").absolute()
    variables.touch()
    for block in blocks(page):
        if block.info.strip() == "python":
            # The blank lines make a traceback's line numbers those of the page.
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
        else:
            run_shell(block.content, variables)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The pages' commands share a compile cache, since most of them run the same model."""
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "KIMPORT_CACHE_DIR": str(tmp_path_factory.mktemp("cache")),
    }


@pytest.mark.skipif(not shutil.which("bash"), reason="the shell examples need bash")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=page_name)
def test_the_examples_run(page, tmp_path, environment):
    """In a process of its own, so that a page cannot lean on what another test has imported or set."""
    for name in ("fixtures", "docs", "benchmarks", "cli.py"):
        (tmp_path / name).symlink_to(ROOT / name)
    command = [sys.executable, "-P", __file__, page]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_to_a_file_and_a_heading(page):
    assert [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in MANUAL} <= {file for file, _ in links(ROOT / "README.md")}


@pytest.mark.parametrize("page", [ROOT / "CONTRIBUTING.md", ROOT / "docs" / "architecture.md"], ids=page_name)
def test_the_paths_that_contributors_are_given_exist(page):
    spans = (span.content for span in inline(page, "code_inline"))
    paths = [span for span in spans if re.fullmatch(r"[\w/]+(/|\.\w{2,3})", span) and "/" in span]
    assert paths
    assert [
        path for path in paths if not ((ROOT / path).exists() or (ROOT / "kimport" / path).exists())
    ] == []


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))

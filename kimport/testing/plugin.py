"""The pytest plugin. pytest imports it in every run, so the rest of kimport is imported only when needed."""

from __future__ import annotations

import argparse
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from kimport.errors import KimportError
from kimport.testing import Cases, assert_matches
from kimport.writing.targets import ROUTES


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kimport", "regression tests against Keras's outputs")
    group.addoption(
        "--kimport-cases", action="append", default=[], metavar="DIR", help="test each case folder below DIR"
    )
    group.addoption(
        "--kimport-via",
        action="append",
        choices=list(ROUTES),
        help="a route to run them by; default: predict",
    )
    group.addoption(
        "--kimport-option",
        action="append",
        default=[],
        type=_keyword,
        metavar="NAME=VALUE",
        help="any keyword of kimport.load or kimport.verify, such as script=train.py; VALUE is JSON or text",
    )


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"it takes NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> CaseTree | None:
    # isinstance would ask for `__class__`, which wakes a lazy object such as Django's settings.
    if not issubclass(type(obj), Cases):
        return None
    return CaseTree.from_parent(collector, name=name, cases=obj)


@pytest.hookimpl(tryfirst=True)  # before -k and other plugins choose among the items
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    config = session.config
    for folder in dict.fromkeys(config.getoption("kimport_cases")):
        path = config.invocation_params.dir / folder
        cases = Cases(
            path, config.getoption("kimport_via") or ["predict"], dict(config.getoption("kimport_option"))
        )
        name = Path(folder).as_posix()
        items += session.genitems(
            CaseTree.from_parent(session, name=name, nodeid=name, path=path, cases=cases)
        )


class CaseTree(pytest.Collector):
    def __init__(self, *, cases: Cases, **node: Any) -> None:
        super().__init__(**node)
        self.cases = cases

    def collect(self) -> Iterator[CaseTest]:
        from kimport.verification.cases import find_cases

        root = Path(self.cases.folder).resolve()
        found = list(find_cases(root))
        if not found:
            raise self.CollectError(f"there is no case folder at or below {root}")
        routes = [self.cases.via] if isinstance(self.cases.via, str) else list(dict.fromkeys(self.cases.via))
        for case in found:
            stem = root.name if case.folder == root else case.folder.relative_to(root).as_posix()
            for via in routes:
                name = stem if routes == ["predict"] else f"{stem}[{via}]"
                yield CaseTest.from_parent(self, name=name, folder=case.folder, via=via, cases=self.cases)


class CaseTest(pytest.Item):
    def __init__(self, *, folder: Path, via: str, cases: Cases, **node: Any) -> None:
        super().__init__(**node)
        self.folder, self.via, self.options = folder, via, cases.options

    def runtest(self) -> None:
        from kimport.verification.cases import Case

        target = ROUTES.get(self.via)
        if target and not target.holds_layers and "strings" in Case(self.folder).settings.tags:
            pytest.skip("an export cannot take or give strings")
        assert_matches(self.folder, via=self.via, **self.options)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, AssertionError | KimportError) and str(excinfo.value):
            command = shlex.join(["kimport", "verify", str(self.folder), "--via", self.via])
            flags = f", with the flags for {', '.join(self.options)}" if self.options else ""
            return f"{excinfo.value}\n\nTo run it again{flags}: {command}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

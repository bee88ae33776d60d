"""Has pytest run the test functions and classes in a namespace. Their source never reaches a file."""

import asyncio
import inspect
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest

from stepwell.sandbox.objects import ERRORS
from stepwell.sandbox.proxies import Proxy, Untestable

# The candidate can write to the current folder, so nothing may be read from it.
ISOLATED = ("--noconftest", "-c", os.devnull, "--rootdir", "/", "--assert=plain", "-s")
UNUSED_PLUGINS = (
    *("cacheprovider", "doctest", "faulthandler", "junitxml", "legacypath", "pastebin"),
    *("setuponly", "setupplan", "stepwise", "threadexception", "tmpdir", "unraisableexception"),
)

Report = Callable[[BaseException | None, int], None]


class Cases:
    """A pytest plugin."""

    def __init__(self, namespace: dict[str, Any], names: Sequence[str], done: int, report: Report) -> None:
        self._module = ModuleType("tests")
        vars(self._module).update({name: value for name, value in namespace.items() if not isinstance(value, Proxy)})
        self._names, self._done, self._report = names, done, report
        self._error: BaseException | None = None
        self._raised: BaseException | None = None
        self.left = -1

    def pytest_collection(self, session: pytest.Session) -> bool:
        module = pytest.Module.from_parent(session, path=Path("/tests.py"))
        module.obj = self._module
        items = [item for item in session.genitems(module) if _top_name(item) in self._names]
        session.items = [] if self._error else items[max(0, self._done - 1) :]
        self.left = len(session.items)
        if not self._done or not self.left:
            self._report(self._error, self.left)
        return True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._error = Untestable("pytest can't collect the tests")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        self._raised = call.excinfo.value if call.excinfo else None
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if isinstance(self._raised, pytest.FixtureLookupError):
            self._error = Untestable(f"the tests need a fixture named {self._raised.argname}")
        elif report.failed and self._error is None:
            self._error = self._raised if isinstance(self._raised, (*ERRORS, Untestable)) else AssertionError()

    def pytest_runtest_logfinish(self) -> None:
        self.left -= 1
        self._report(self._error, self.left)
        self._error = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if not inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        wanted = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(pyfuncitem.obj(**{name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}))
        return True

    @pytest.fixture
    def tmp_path(self) -> Iterator[Path]:
        """Unlike pytest's, it is removed at once, so that many cases don't fill the scratch folder."""
        with TemporaryDirectory() as folder:
            yield Path(folder)

    @pytest.fixture(scope="session")
    def tmp_path_factory(self) -> Any:
        return SimpleNamespace(mktemp=lambda basename, **_: Path(mkdtemp(prefix=basename)))

    @pytest.fixture
    def tmpdir(self, tmp_path: Path) -> Any:
        import py

        return py.path.local(tmp_path)  # noqa: PTH124

    @pytest.fixture
    def capfd(self, capsys: Any) -> Any:
        """The candidate's output arrives through `sys.stdout`."""
        return capsys


def _top_name(item: Any) -> str:
    node = item.listchain()[2]
    return getattr(node, "originalname", node.name)


def run_cases(namespace: dict[str, Any], names: Sequence[str], done: int, report: Report) -> None:
    unused = [f"-pno:{name}" for name in UNUSED_PLUGINS]
    pytest.main([*ISOLATED, *unused, "--tb=no"], plugins=[cases := Cases(namespace, names, done, report)])
    if cases.left:
        report(Untestable("pytest did not finish"), 0)

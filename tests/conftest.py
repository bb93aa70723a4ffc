import os
from pathlib import Path

import pytest

from tests.harness.processes import Service

pytest_plugins = ["tests.harness.bench", "tests.harness.demo"]


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference cases."""
    folder = os.environ.get("KINFOLD_SHARED_DIR")
    return Path(folder).resolve() if folder else pytest.skip("KINFOLD_SHARED_DIR is not set")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A real `kinfold serve`, shared by all tests."""
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="session")
def api(service):
    return service.api


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `--dist loadgroup` a file's tests stay together, and so share their fixtures."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failing test shows what the service logged as errors. With KINFOLD_NO_SKIPS, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("KINFOLD_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here: {report.longrepr}"
    if report.failed and (running := getattr(item, "funcargs", {}).get("service")):
        errors = [event.get("exception", event["message"]) for event in running.events(level="error")]
        report.sections += [("an error that the service logged", error) for error in errors[-2:]]
    return report

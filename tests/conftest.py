"""Fixtures for tests that need a real API server. Each pytest process starts at most one."""

from collections.abc import AsyncIterator, Generator, Iterator
from pathlib import Path

import pytest

from dev.api import Api
from dev.control_plane import ControlPlane
from dev.kubelet import Kubelet
from dev.processes import log_tail

# The size of each shared log when the test began.
LOG_OFFSETS = pytest.StashKey[dict[Path, int]]()


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
async def api(control_plane: ControlPlane, request: pytest.FixtureRequest) -> AsyncIterator[Api]:
    """An administrator's client for a cluster that has no nodes and no pods."""
    request.node.stash[LOG_OFFSETS] = {log: log.stat().st_size for log in control_plane.folder.glob("*.log")}
    async with control_plane.api() as client:
        yield client
        await client.clear()


@pytest.fixture
async def kubelet(api: Api) -> AsyncIterator[Kubelet]:
    async with Kubelet(api) as stand_in:
        yield stand_in


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Shows what the child processes logged during a test that failed."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", None) or {}
        folders = [fixtures["control_plane"].folder] if "control_plane" in fixtures else []
        folders += [fixtures["tmp_path"]] if "tmp_path" in fixtures else []
        offsets = item.stash.get(LOG_OFFSETS, {})
        for log in sorted(log for folder in folders for log in folder.rglob("*.log")):
            if tail := log_tail(log, 25, offsets.get(log, 0)):
                report.sections.append((str(log), tail))
    return report

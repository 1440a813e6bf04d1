from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from dev.api import Api
from dev.chart.release import DEFAULT_SCHEDULER, Release, until_routed
from dev.control_plane import ControlPlane


@pytest.fixture
async def release(control_plane: ControlPlane, api: Api, tmp_path: Path) -> AsyncIterator[Release]:
    """Not yet installed. Fails the test if a container made a call that the chart's RBAC refuses."""
    made = Release(control_plane, api, tmp_path)
    yield made
    refusals = [line for pod in made.pods for line in pod.refusals()]
    await made.uninstall()
    await until_routed(api, DEFAULT_SCHEDULER)
    assert not refusals

"""A late call about a pod that has ended leaves nothing behind, and the memory for that is bounded."""

import pytest

from dev.objects import gpu_pod
from extender.engine.engine import Engine
from extender.engine.events import PodEnded
from extender.engine.role import Role
from extender.model.settings import GpuCluster, Settings
from tests.unit.ledgers import decoded


@pytest.mark.parametrize(
    ("others", "seconds", "is_remembered"),
    [(0, 590, True), (0, 610, False), (9_999, 590, True), (10_000, 55, True), (10_000, 65, False)],
)
def test_an_ended_pod_is_remembered_for_ten_minutes_or_for_one_in_a_flood(others, seconds, is_remembered):
    engine = Engine(Settings(), GpuCluster(), Role())
    for uid in (*map(str, range(others)), "late"):
        engine.see(PodEnded(uid), 0)
    engine.filter(decoded(gpu_pod("late", uid="late")), [], seconds)
    assert (engine.waiting.get("late") is None) == is_remembered

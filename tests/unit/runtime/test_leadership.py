import pytest

from extender.cluster.api import ApiError
from extender.cluster.embedded import EmbeddedCluster
from extender.runtime.leadership import LEASES, STANDBY_SECONDS, Leadership

LEASE_SECONDS = 15


class Replica:
    def __init__(self, cluster: EmbeddedCluster, hostname: str) -> None:
        self.active = False
        self.trouble: str | None = None
        self.leadership = Leadership(cluster, ("system", "lease"), hostname, self, self.why_not_ready)

    def why_not_ready(self) -> str | None:
        return self.trouble


class Pair:
    """Two replicas. One's hostname starts with the other's."""

    def __init__(self) -> None:
        self.cluster = EmbeddedCluster()
        self.a, self.b = Replica(self.cluster, "pod-1"), Replica(self.cluster, "pod-10")
        self.now = 0

    async def run(self, seconds: int, holder: str | None) -> None:
        """`holder` is the kube-scheduler that renews the Lease meanwhile, if any does."""
        for _ in range(seconds):
            self.now += 1
            if holder is not None:
                spec = {
                    "holderIdentity": holder,
                    "renewTime": str(self.now),
                    "leaseDurationSeconds": LEASE_SECONDS,
                }
                metadata = {"namespace": "system", "name": "lease"}
                self.cluster.put({"kind": LEASES.kind, "metadata": metadata, "spec": spec})
            await self.a.leadership.sync(self.now)
            await self.b.leadership.sync(self.now)

    @property
    def active(self) -> tuple[bool, bool]:
        return self.a.active, self.b.active


async def test_only_the_replica_whose_scheduler_renews_the_lease_is_active():
    pair = Pair()
    await pair.run(3, None)
    assert pair.active == (False, False)
    await pair.run(3, "pod-1_uuid")
    assert pair.active == (True, False)
    await pair.run(1, "")
    assert pair.active == (False, False)
    await pair.run(1, "pod-10_uuid")
    assert pair.active == (False, True)
    await pair.run(LEASE_SECONDS, None)
    assert pair.active == (False, False)


async def test_leader_that_is_not_ready_steps_down_for_a_ready_standby():
    pair = Pair()
    await pair.run(5, "pod-1_uuid")
    assert pair.a.leadership.why_step_down() is None
    pair.a.trouble = "stale"
    assert pair.a.leadership.why_step_down() == "stale, and a standby is ready"
    await pair.run(5, "pod-10_uuid")
    assert pair.a.leadership.why_step_down() is None


async def test_nobody_steps_down_when_nobody_is_ready():
    pair = Pair()
    await pair.run(5, "pod-1_uuid")
    pair.a.trouble = pair.b.trouble = "stale"
    await pair.run(STANDBY_SECONDS + 1, "pod-1_uuid")
    assert pair.a.leadership.why_step_down() is pair.b.leadership.why_step_down() is None


async def test_leader_that_is_cut_off_stops_acting_and_steps_down(monkeypatch):
    async def unreachable(*_):
        raise ApiError(None, "no answer")

    pair = Pair()
    await pair.run(5, "pod-1_uuid")
    monkeypatch.setattr(pair.cluster, "get", unreachable)
    pair.a.trouble = "stale"
    with pytest.raises(ApiError):
        await pair.a.leadership.sync(pair.now + LEASE_SECONDS)
    assert not pair.a.active
    assert pair.a.leadership.why_step_down()

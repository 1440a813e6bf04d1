"""One pod of an install: the service and its kube-scheduler, behind a fault proxy of their own."""

from collections.abc import Sequence

from dev.control_plane import ControlPlane
from dev.fault_proxy import FaultProxy
from dev.objects import Json
from dev.service import Service, kube_scheduler

QUICK_ELECTION = {"leaseDuration": "3s", "renewDeadline": "2s", "retryPeriod": "400ms"}


class Replica:
    """An async context manager."""

    def __init__(
        self, plane: ControlPlane, name: str, settings: Json, command: Sequence[str], *, elected: bool
    ) -> None:
        self.proxy = FaultProxy(plane)
        self.service = Service(plane.folder, self.proxy.kubeconfig, settings, name=name, command=command)
        self._scheduler = kube_scheduler(self.service, plane.kubeconfig, edit=_hurry, leader_elect=elected)
        self._log_start = 0

    async def __aenter__(self) -> "Replica":
        await self.proxy.__aenter__()
        self.service.process.start()
        self.revive_scheduler()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()
        await self.proxy.__aexit__()

    @property
    def leads(self) -> bool:
        since_start = self._scheduler.log.read_bytes()[self._log_start :]
        return self._scheduler.running and b"successfully acquired lease" in since_start.lower()

    def kill(self) -> None:
        self._scheduler.kill()
        self.service.kill()

    def revive_scheduler(self) -> None:
        """kube-scheduler exits when it loses its Lease, and counts on the kubelet to start it again."""
        if not self._scheduler.running:
            self._log_start = self._scheduler.log.stat().st_size if self._scheduler.log.exists() else 0
            self._scheduler.start()


def _hurry(profile: Json) -> None:
    profile["leaderElection"].update(QUICK_ELECTION)
    profile["podMaxBackoffSeconds"] = 2

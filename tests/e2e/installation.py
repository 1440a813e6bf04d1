"""The service and its kube-scheduler, kept from one test to the next while their set-up is the same."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dev.control_plane import ControlPlane
from dev.objects import Json
from dev.polling import eventually
from dev.processes import Process, free_port
from dev.service import CARDLEDGER, Service, kube_scheduler

ProfileEdit = Callable[[Json], None]


class Installation:
    def __init__(self, plane: ControlPlane, scheduler_flags: Sequence[str] = ()) -> None:
        self._plane = plane
        self._scheduler_flags = scheduler_flags
        self._port = free_port()
        self._service: Service | None = None
        self._service_setup: object = None
        self._scheduler: Process | None = None
        self._scheduler_setup: object = None

    async def provide(
        self,
        settings: Json,
        kubeconfig: Path,
        edit_profile: ProfileEdit | None = None,
        command: Sequence[str] = CARDLEDGER,
    ) -> Service:
        service_setup = (settings, kubeconfig, command)
        if not (self._service and self._service.process.running and service_setup == self._service_setup):
            if self._service:
                self._service.kill()
            self._service = Service(
                self._plane.folder, kubeconfig, settings, port=self._port, command=command
            )
            self._service_setup = service_setup
            self._service.process.start()
        in_profile = (settings.get("schedulerName"), settings.get("timeouts", {}).get("bind"))
        scheduler_setup = (in_profile, edit_profile, command)
        if not (self._scheduler and self._scheduler.running and scheduler_setup == self._scheduler_setup):
            if self._scheduler:
                self._scheduler.kill()
            self._scheduler = kube_scheduler(
                self._service, self._plane.kubeconfig, edit=edit_profile, flags=self._scheduler_flags
            ).start()
            self._scheduler_setup = scheduler_setup
        await self._service.until_ready()
        self._scheduler.require_running()
        return self._service

    def stop_scheduler(self) -> None:
        if self._scheduler:
            self._scheduler.kill()

    async def until_empty(self) -> None:
        """Waits for the service to forget a cleared cluster. One that does not is never used again."""
        if not (service := self._service) or not service.process.running:
            return

        async def empty() -> bool:
            left = [*await service.nodes(), *await service.holds()]
            assert not left, left
            return True

        try:
            await eventually(empty, "the service to forget the deleted nodes and pods")
        except AssertionError:
            service.kill()
            raise

    def close(self) -> None:
        for process in (self._scheduler, self._service and self._service.process):
            if process:
                process.kill()

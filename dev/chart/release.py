"""The chart, installed with helm into the real API server."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dev import objects, records
from dev.api import Api, ApiError
from dev.chart.helm import CHART, Manifests, helm
from dev.chart.local_pod import LocalPod
from dev.control_plane import ControlPlane
from dev.objects import Json, name_of
from dev.polling import eventually
from dev.processes import LOOPBACK, free_port
from dev.service import CARDLEDGER

DEFAULT_SCHEDULER = "default-scheduler"


class Release:
    """Lives in a namespace of its own, so that no test meets an earlier one's Lease."""

    def __init__(
        self, plane: ControlPlane, api: Api, folder: Path, name: str = "cardledger", namespace: str = ""
    ) -> None:
        self.name = name
        self.webhook_port, self.api_port = free_port(), free_port()
        self.namespace = namespace or f"install-{self.webhook_port}"
        self.manifests = Manifests("")
        self.pods: list[LocalPod] = []
        # Stands for the image of the replicas that start next.
        self.command: Sequence[str] = CARDLEDGER
        # By a container's port, the local one that the replica behind the Service must have.
        self.ports: dict[int, int] = {}
        self._plane = plane
        self._api = api
        self._folder = folder

    async def install(self, values: Json | None = None, *flags: str, chart: Path = CHART) -> "Release":
        """Installs or upgrades."""
        values = dict(values or {})
        values["webhook"] = {**values.get("webhook", {}), "port": self.webhook_port}
        # The last release's chart has no such value.
        if chart == CHART:
            values["apiService"] = {**values.get("apiService", {}), "port": self.api_port}
        await self._helm(
            "upgrade", "--install", "--create-namespace", self.name, chart, *flags, values=values
        )
        return await self.read_back()

    async def roll_back(self) -> "Release":
        await self._helm("rollback", self.name)
        return await self.read_back()

    async def read_back(self) -> "Release":
        self.manifests = Manifests(await self._helm("get", "manifest", self.name))
        for service in self.manifests.all("Service"):
            # No kube-proxy runs here. The API server still checks the certificate against the Service's name.
            local = {"spec": {"type": "ExternalName", "externalName": LOOPBACK}}
            await self._api.patch("Service", name_of(service), local, self.namespace)
        return self

    async def uninstall(self) -> None:
        for pod in self.pods:
            pod.kill()
        await self._helm("uninstall", "--ignore-not-found", self.name)
        # No garbage collector runs here.
        for each in await self._api.items("APIService"):
            if (each["spec"].get("service") or {}).get("namespace") == self.namespace:
                await self._api.delete("APIService", name_of(each))

    async def token(self) -> str:
        return await self._api.service_account_token(self.manifests.pod["serviceAccountName"], self.namespace)

    async def new_pod(self, *, behind_service: bool = True, extender_server: str | None = None) -> LocalPod:
        """A replica, not yet started. One replica at a time can be the one that the Service reaches."""
        name = f"{self.namespace}-{len(self.pods)}"
        token = await self.token()
        kubeconfigs = {
            container: self._plane.write_kubeconfig(f"{name}-{container}", token=token, server=server)
            for container, server in {"extender": extender_server, "kube-scheduler": None}.items()
        }
        declared = self.manifests.containers["extender"]["ports"]
        called = [each["containerPort"] for each in declared if each["name"] != "status"]
        ports = {port: port for port in called} | self.ports if behind_service else {}
        pod = LocalPod(self.manifests.pod, self._folder / name, kubeconfigs, ports, self.command)
        await pod.mount_volumes(self._api, self.namespace)
        self.pods.append(pod)
        return pod

    async def run(self, *containers: str, behind_service: bool = True) -> LocalPod:
        """Starts a replica with these containers, or all, and waits until it is ready."""
        pod = await self.new_pod(behind_service=behind_service)
        for name in containers or self.manifests.containers:
            pod.start(name)
        await pod.until_ready()
        return pod

    async def roll_out(self, values: Json) -> LocalPod:
        """An upgrade, with the new replica in place of the old ones."""
        # Stopped first, since the upgrade may take away rights that only they use.
        await self.stop()
        await self.install(values)
        return await self.run()

    async def stop(self) -> None:
        for pod in self.pods:
            await asyncio.gather(*(asyncio.to_thread(each.terminate) for each in pod.processes.values()))

    async def lease_holder(self) -> str | None:
        lease = await self._api.find("Lease", "cardledger", self.namespace)
        return lease["spec"].get("holderIdentity") if lease else None

    async def _helm(self, *arguments: str | Path, values: Json | None = None) -> str:
        target = (f"--kubeconfig={self._plane.kubeconfig}", f"--namespace={self.namespace}")
        return await asyncio.to_thread(helm, *arguments, *target, values=values)


def users_pod(name: str, *containers: Json, **fields: Any) -> Json:
    """As people write it: limits only, and no scheduler named."""
    limits_only = [{**each, "resources": {"limits": each["resources"]["limits"]}} for each in containers]
    return objects.pod(name, *limits_only, **{"schedulerName": DEFAULT_SCHEDULER, **fields})


def users_gpu_pod(name: str, gpumem: int = 1000, **fields: Any) -> Json:
    return users_pod(name, objects.container(gpus=1, gpumem=gpumem), **fields)


async def dry_run(api: Api, pod: Json) -> Json:
    """The pod as admission leaves it."""
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
    return await api.request("POST", path, pod, {"dryRun": "All"})


async def until_routed(api: Api, scheduler_name: str, **fields: Any) -> None:
    """The API server learns of a webhook, its certificate or its removal through a watch of its own."""

    async def is_routed() -> bool:
        try:
            admitted = await dry_run(api, users_gpu_pod("probe", **fields))
        except ApiError as error:
            raise AssertionError(error) from error
        return bool(admitted["spec"]["schedulerName"] == scheduler_name)

    await eventually(is_routed, f"GPU pods to go to {scheduler_name}")


async def running(api: Api, pod: Json) -> Json:
    async def check() -> Json:
        current: Json = await api.get("Pod", name_of(pod), pod["metadata"]["namespace"])
        assert records.phase_of(current) == "Running", current["status"]
        return current

    found: Json = await eventually(check, f"{name_of(pod)} to run", timeout=90)
    return found

"""The real kubelet, isolated, on a runtime that runs nothing."""

from typing import Self

import yaml

from dev.api import Api
from dev.binaries import binary
from dev.node.machine import KUBECONFIG, PLUGIN_SOCKETS, Machine
from dev.node.rpc import serve
from dev.node.runtime import Runtime
from dev.objects import GPU
from dev.polling import eventually
from dev.service import START_SECONDS

RUNTIME_SOCKET = "/run/runtime.sock"
# Only what needs privileges or a real machine is turned off. Every interval keeps its default.
CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{RUNTIME_SOCKET}",
    "featureGates": {"KubeletInUserNamespace": True},
    "enableServer": False,
    "readOnlyPort": 0,
    "healthzPort": 0,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/volume-plugins",
}


class RealKubelet:
    """An async context manager for the runtime, which outlasts a restart of the kubelet."""

    def __init__(self, api: Api, machine: Machine) -> None:
        self._api = api
        self._machine = machine
        self._runtime = Runtime()
        self.launches = self._runtime.launches
        machine.write("/config/kubelet.yaml", yaml.safe_dump(CONFIG))
        machine.make_folder("/run")
        flags = [
            "--config=/config/kubelet.yaml",
            f"--kubeconfig={KUBECONFIG}",
            f"--hostname-override={machine.name}",
            "--v=2",
        ]
        self._process = machine.install("kubelet", binary("kubelet"), flags)

    async def __aenter__(self) -> Self:
        self._server = await serve(self._machine.path(RUNTIME_SOCKET), self._runtime.services())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._server.stop(None)

    async def start(self) -> None:
        self._process.start()

    async def kill(self) -> None:
        await self._process.crash()

    async def until_ready(self) -> None:
        checkpoint = self._machine.path(f"{PLUGIN_SOCKETS}/kubelet_internal_checkpoint")

        async def ready() -> bool:
            self._process.require_running()
            # The kubelet reports at once on turning Ready, and then every 10 s. With the network held
            # back until it has stored the plugin's devices, that first report has them.
            self._runtime.network_ready = checkpoint.exists() and GPU in checkpoint.read_text()
            status = (await self._api.find("Node", self._machine.name) or {}).get("status", {})
            conditions = {each["type"]: each["status"] for each in status.get("conditions", [])}
            return conditions.get("Ready") == "True" and status["allocatable"].get(GPU, "0") != "0"

        await eventually(ready, "the kubelet to report its GPUs", timeout=START_SECONDS)

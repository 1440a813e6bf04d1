"""HAMi's real device plugin, isolated, on a fake NVML."""

import asyncio
import signal
import subprocess
from pathlib import Path

import yaml

from dev.api import Api
from dev.node.machine import KUBECONFIG, PLUGIN_SOCKETS, Machine, hand_over
from dev.node.parts import CARD_MEMORY, CARD_SLOTS, CARDS
from dev.objects import GPU, GPU_CORES, GPU_MEMORY, GPU_PERCENT
from dev.polling import eventually
from dev.service import START_SECONDS

# How often a kubelet looks for containers that have ended.
RELIST_SECONDS = 1
# What HAMi's chart puts in its device ConfigMap by default, without the MIG layouts.
DEVICE_CONFIG = {
    "resourceCountName": GPU,
    "resourceMemoryName": GPU_MEMORY,
    "resourceMemoryPercentageName": GPU_PERCENT,
    "resourceCoreName": GPU_CORES,
    "defaultGPUNum": 1,
    "deviceSplitCount": CARD_SLOTS,
    "deviceMemoryScaling": 1,
    "deviceCoreScaling": 1,
    "libCudaLogLevel": 1,
}


class HamiPlugin:
    def __init__(self, api: Api, machine: Machine, program: Path) -> None:
        self._api = api
        self._machine = machine
        machine.write("/config/devices.yaml", yaml.safe_dump({"nvidia": DEVICE_CONFIG}))
        machine.write("/config/config.json", '{"nodeconfig": []}')
        env = {
            "NODE_NAME": machine.name,
            "KUBECONFIG": KUBECONFIG,
            "HOOK_PATH": "/hook",
            "LD_LIBRARY_PATH": "/opt",
        }
        flags = ["--config-file=/config/devices.yaml", "--mig-strategy=none"]
        self._process = machine.install("hami-plugin", program, flags, env)
        library, source = machine.path("/opt/libnvidia-ml.so.1"), Path(__file__).with_name("nvml.c")
        sizes = [f"-DCARDS={CARDS}", f"-DCARD_MEMORY={CARD_MEMORY}"]
        subprocess.run(["cc", "-shared", "-fPIC", *sizes, "-o", library, source], check=True)
        hand_over(library)

    async def start(self) -> None:
        """As its DaemonSet would, only on a node whose kubelet has come up."""

        async def kubelet_is_up() -> bool:
            listens = self._machine.path(f"{PLUGIN_SOCKETS}/kubelet.sock").exists()
            return listens and await self._api.find("Node", self._machine.name) is not None

        await eventually(kubelet_is_up, timeout=START_SECONDS)
        self._process.start()
        self._supervisor = asyncio.create_task(self._restart_after_crashes())

    async def _restart_after_crashes(self) -> None:
        """Its pod would be restarted too. Version 2.9 panics when the kubelet restarts."""
        while True:
            await asyncio.sleep(RELIST_SECONDS)
            if not self._process.running:
                self._process.start()

    async def kill(self) -> None:
        self._supervisor.cancel()
        await self._process.crash()

    def pause(self) -> None:
        self._process.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.signal(signal.SIGCONT)

    def fail_card(self, index: int) -> None:
        self._machine.write(f"/run/failed-card-{index}", "")

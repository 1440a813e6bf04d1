"""Runs the chart's pod without a container engine."""

import base64
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import aiohttp
import yaml

from dev.api import Api
from dev.binaries import binary
from dev.objects import Json
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port
from dev.service import CARDLEDGER

UNDER_HOSTNAME = (
    "import socket; socket.gethostname = lambda: {!r}; from extender.cli.main import main; main()"
)
START_SECONDS = 120
MAIN_PORT = 8888
ADDRESS = re.compile(r"(?:127\.0\.0\.1|(?<=listen=)):(\d+)")


class LocalPod:
    """The rendered commands and environment, as local processes.

    Three things stand in for what a kubelet gives a pod: folders for its volumes, free loopback
    ports for its network, and a kubeconfig for its ServiceAccount's token.
    """

    def __init__(
        self,
        spec: Json,
        folder: Path,
        kubeconfigs: dict[str, Path],
        ports: dict[int, int],
        command: Sequence[str] = CARDLEDGER,
    ) -> None:
        self._command = command
        self.spec = spec
        self.processes: dict[str, Process] = {}
        self._containers = {each["name"]: each for each in spec["containers"]}
        self._folder = folder
        self._kubeconfigs = kubeconfigs
        self._ports = ports

    async def mount_volumes(self, api: Api, namespace: str) -> None:
        """Call it again to bring the files up to date."""
        for volume in self.spec["volumes"]:
            folder = self._folder / volume["name"]
            folder.mkdir(parents=True, exist_ok=True)
            if "configMap" in volume:
                source = await api.get("ConfigMap", volume["configMap"]["name"], namespace)
                for name, text in source["data"].items():
                    (folder / name).write_text(self._local_file(text))
            elif "secret" in volume:
                source = await api.get("Secret", volume["secret"]["secretName"], namespace)
                for name, encoded in source["data"].items():
                    (folder / name).write_bytes(base64.b64decode(encoded))

    def start(self, name: str, *, hostname: str | None = None) -> None:
        """Local processes share one host name, so `hostname` lets an extender pass for another pod's."""
        container = self._containers[name]
        program, *arguments = (self._local_argument(container, word) for word in container["command"])
        if program == "cardledger":
            renamed = (sys.executable, "-c", UNDER_HOSTNAME.format(hostname))
            start = self._command if hostname is None else renamed
            command = [*start, *arguments, f"--kubeconfig={self._kubeconfigs[name]}"]
        else:
            command = [str(binary(program)), *arguments]
        declared = {each["name"]: each.get("value", "") for each in container.get("env", [])}
        self.processes[name] = Process(command, self._folder / f"{name}.log", env=declared).start()

    def kill(self) -> None:
        for process in self.processes.values():
            process.kill()

    def port(self, declared: int | str) -> int:
        """The local port for a container's port number or name."""
        named = {
            port["name"]: port["containerPort"]
            for container in self._containers.values()
            for port in container.get("ports", [])
        }
        number = named[declared] if isinstance(declared, str) else declared
        if number not in self._ports:
            self._ports[number] = free_port()
        return self._ports[number]

    async def passes(self, container: str, probe: str) -> bool:
        """Runs one of the rendered probes, such as `readinessProbe`."""
        target = self._containers[container][probe]["httpGet"]
        return await self.status(target["path"], target["port"]) == 200

    async def status(self, path: str, port: int | str = "status", method: str = "GET") -> int | None:
        """None if nothing answers."""
        try:
            async with aiohttp.request(method, f"http://{LOOPBACK}:{self.port(port)}{path}") as response:
                return response.status
        except aiohttp.ClientError:
            return None

    async def get(self, path: str) -> Json:
        url = f"http://{LOOPBACK}:{self.port(MAIN_PORT)}{path}"
        async with aiohttp.request("GET", url, raise_for_status=True) as response:
            answer: Json = await response.json()
            return answer

    async def scrape(self, token: str | None = None) -> str:
        url = f"http://{LOOPBACK}:{self.port('status')}/metrics"
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with aiohttp.request("GET", url, headers=headers, raise_for_status=True) as response:
            return await response.text()

    async def metric(self, name: str) -> float:
        (value,) = re.findall(rf"^{name}\b.* (\S+)$", await self.scrape(), re.MULTILINE)
        return float(value)

    async def until_ready(self) -> None:
        """Waits for the readiness probe, and for the ledger too."""

        async def is_ready() -> bool:
            for process in self.processes.values():
                process.require_running()
            return await self.passes("extender", "readinessProbe") and await self.status("/readyz") == 200

        await eventually(is_ready, "the pod to be ready", timeout=START_SECONDS)

    def refusals(self) -> list[str]:
        """Log lines that show a call which RBAC did not allow."""
        lines = (line for each in self.processes.values() for line in each.log.read_text().splitlines())
        return [line for line in lines if "is forbidden" in line]

    def _local_argument(self, container: Json, word: str) -> str:
        for mount in container["volumeMounts"]:
            if f"={mount['mountPath']}" in word:
                return word.replace(mount["mountPath"], str(self._folder / mount["name"]), 1)
        return self._local_addresses(word)

    def _local_file(self, text: str) -> str:
        content = yaml.safe_load(self._local_addresses(text))
        if content.get("kind") == "KubeSchedulerConfiguration":
            content["clientConnection"]["kubeconfig"] = str(self._kubeconfigs["kube-scheduler"])
        return yaml.safe_dump(content)

    def _local_addresses(self, text: str) -> str:
        return ADDRESS.sub(lambda found: f"{LOOPBACK}:{self.port(int(found[1]))}", text)

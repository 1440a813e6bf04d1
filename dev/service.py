"""`cardledger serve` and its kube-scheduler, as child processes."""

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import aiohttp
import yaml

from dev.binaries import binary
from dev.objects import Json, name_of
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port

CARDLEDGER = (str(Path(sys.executable).with_name("cardledger")),)
START_SECONDS = 120


class Service:
    """One instance of the service. After `kill` it starts again on the same port."""

    def __init__(
        self,
        folder: Path,
        kubeconfig: Path | None,
        settings: Json | None = None,
        *,
        name: str = "cardledger",
        port: int | None = None,
        command: Sequence[str] = CARDLEDGER,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.settings = settings or {}
        self.command = command
        self.port = port or free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.settings_file = folder / f"{name}-settings.yaml"
        self.settings_file.write_text(yaml.safe_dump(self.settings))
        sources = [f"--config={self.settings_file}", *([f"--kubeconfig={kubeconfig}"] if kubeconfig else [])]
        serve = [*command, "serve", *sources, f"--listen={LOOPBACK}:{self.port}", *flags]
        self.process = Process(serve, folder / f"{name}.log", env=env)

    async def start(self) -> "Service":
        self.process.start()
        await self.until_ready()
        return self

    def kill(self) -> None:
        self.process.kill()

    async def restart(self) -> None:
        self.kill()
        await self.start()

    async def until_ready(self) -> None:
        await eventually(self.is_ready, f"{self.name} to be ready", timeout=START_SECONDS)

    async def is_ready(self) -> bool:
        self.process.require_running()
        try:
            async with aiohttp.request("GET", f"{self.url}/readyz") as response:
                return response.status == 200
        except aiohttp.ClientError:
            return False

    async def get(self, path: str) -> Any:
        async with aiohttp.request("GET", self.url + path, raise_for_status=True) as response:
            return await (response.json() if response.content_type == "application/json" else response.text())

    async def post(self, path: str, body: Json) -> Any:
        async with aiohttp.request("POST", self.url + path, json=body, raise_for_status=True) as response:
            return await response.json()

    async def nodes(self) -> dict[str, Json]:
        return {each["name"]: each for each in (await self.get("/api/v1/nodes"))["nodes"]}

    async def holds(self) -> list[Json]:
        return list((await self.get("/api/v1/holds"))["holds"])

    async def used_memory(self, node_name: str) -> list[int]:
        """MiB booked or held on each card of a node; empty while the service does not know the node."""
        cards = (await self.nodes()).get(node_name, {}).get("cards", [])
        return [card["usedMemory"] for card in sorted(cards, key=lambda card: card["index"])]

    async def filter(self, pod: Json, *node_names: str) -> tuple[list[str], dict[str, str]]:
        """Calls as kube-scheduler would. Returns the nodes passed, and the reason for each other."""
        reply = await self.post("/filter", {"Pod": pod, "Nodes": None, "NodeNames": node_names})
        assert not reply.get("Error"), reply
        refused = {**(reply.get("FailedNodes") or {}), **(reply.get("FailedAndUnresolvableNodes") or {})}
        return reply.get("NodeNames") or [], refused

    async def bind(self, pod: Json, node_name: str) -> str:
        """Calls as kube-scheduler would. Returns the error, which is empty on success."""
        metadata = pod["metadata"]
        identity = {"PodName": name_of(pod), "PodNamespace": metadata["namespace"], "PodUID": metadata["uid"]}
        return (await self.post("/bind", {**identity, "Node": node_name})).get("Error") or ""


def logged_errors(folder: Path) -> set[str]:
    """From every service that ran there. One that fails in the background logs it and carries on."""
    logs = (
        settings.with_name(settings.name.replace("-settings.yaml", ".log"))
        for settings in folder.glob("*-settings.yaml")
    )
    lines = (line for log in logs if log.exists() for line in log.read_text(errors="replace").splitlines())
    return {line for line in lines if '"level":"error"' in line}


def printed_profile(service: Service, kubeconfig: Path) -> str:
    flags = [f"--url={service.url}", f"--kubeconfig={kubeconfig}", f"--config={service.settings_file}"]
    command = [*service.command, "scheduler-config", *flags]
    printed = subprocess.run(
        command, capture_output=True, text=True, cwd=service.settings_file.parent, check=False
    )
    assert printed.returncode == 0, printed.stderr
    return printed.stdout


def kube_scheduler(
    service: Service,
    kubeconfig: Path,
    *,
    edit: Callable[[Json], None] | None = None,
    leader_elect: bool = False,
    flags: Sequence[str] = (),
) -> Process:
    """kube-scheduler for this service, not yet started, on the printed profile as it is or after `edit`."""
    profile = printed_profile(service, kubeconfig)
    if edit:
        parsed = yaml.safe_load(profile)
        edit(parsed)
        profile = yaml.safe_dump(parsed)
    profile_file = service.settings_file.with_name(f"{service.name}-profile.yaml")
    profile_file.write_text(profile)
    command = [str(binary("kube-scheduler")), f"--config={profile_file}", "--secure-port=0", *flags]
    if not leader_elect:
        # A successor would have to wait for a killed leader's Lease to run out.
        command.append("--leader-elect=false")
    return Process(command, profile_file.with_name(f"{service.name}-kube-scheduler.log"))

"""The files and processes of a node whose programs are real."""

import asyncio
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil
import yaml

from dev.control_plane import ControlPlane
from dev.node.isolation import NOBODY
from dev.processes import Process

ISOLATE = (sys.executable, "-I", str(Path(__file__).with_name("isolation.py")))
KUBECONFIG = "/config/kubeconfig"
PLUGIN_SOCKETS = "/var/lib/kubelet/device-plugins"


class IsolatedProcess(Process):
    """A program inside its namespaces. The child process proper only relays its connections."""

    def signal(self, number: signal.Signals) -> None:
        self._program().send_signal(number)

    async def crash(self) -> None:
        """kill -9. Returns once nothing of the program is left."""
        if self.running:
            self.signal(signal.SIGKILL)
        while self.running:
            await asyncio.sleep(0.01)

    def _program(self) -> psutil.Process:
        (supervisor,) = psutil.Process(self.pid).children()
        (program,) = supervisor.children()
        return program


class Machine:
    """A context manager for the folder that a node's programs see as `/`."""

    def __init__(self, plane: ControlPlane, name: str, root: Path | None = None) -> None:
        self.name = name
        # Not in the control plane's folder: its owner is another, and a socket's path must be short.
        self.root = root or _new_root()
        self._plane = plane
        self._processes: list[Process] = []
        config = yaml.safe_load(plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["certificate-authority"] = "/config/ca.crt"
        self.write("/config/ca.crt", plane.ca_file.read_text())
        self.write(KUBECONFIG, yaml.safe_dump(config))
        self.make_folder(PLUGIN_SOCKETS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        shutil.rmtree(self.root, ignore_errors=True)

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def make_folder(self, inside: str) -> None:
        folder = self.root
        for part in Path(inside).parts[1:]:
            folder /= part
            folder.mkdir(exist_ok=True)
            hand_over(folder)

    def write(self, inside: str, text: str) -> None:
        self.make_folder(str(Path(inside).parent))
        self.path(inside).write_text(text)
        hand_over(self.path(inside))

    def install(
        self,
        name: str,
        program: Path,
        flags: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        under: Sequence[str] = (),
    ) -> IsolatedProcess:
        """Not yet started. The program is copied, as its own folder may be closed to other users."""
        self.make_folder("/opt")
        hand_over(Path(shutil.copy(program, self.path(f"/opt/{name}"))))
        variables = [f"{key}={value}" for key, value in {"PATH": "/usr/sbin:/usr/bin", **(env or {})}.items()]
        return self.process(name, ["/usr/bin/env", "-i", *variables, *under, f"/opt/{name}", *flags])

    def process(self, name: str, command: Sequence[str]) -> IsolatedProcess:
        """Not yet started."""
        process = IsolatedProcess(
            [*self._isolation(), *command], self._plane.folder / f"{self.name}-{name}.log"
        )
        self._processes.append(process)
        return process

    def _isolation(self) -> Sequence[str]:
        return [*ISOLATE, str(self.root), str(self._plane.port)]


def hand_over(path: Path) -> None:
    """Gives a file to the user that the isolated programs run as."""
    if os.getuid() == 0:
        os.chown(path, NOBODY, NOBODY)


def _new_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="cardledger-node-", dir="/tmp"))
    hand_over(root)
    return root


def run_isolated(port: int, *command: str) -> subprocess.CompletedProcess[str]:
    """Runs one of the system's programs on an empty root."""
    root = _new_root()
    try:
        return subprocess.run(
            [*ISOLATE, root, str(port), *command], capture_output=True, text=True, check=False
        )
    finally:
        shutil.rmtree(root)


@functools.cache
def why_no_isolation() -> str | None:
    if sys.platform != "linux":
        return "the kubelet needs Linux"
    trial = run_isolated(0, "/usr/bin/env", "true")
    return f"this system gives no private namespaces: {trial.stderr.strip()}" if trial.returncode else None

"""A reader's terminal, beside a sandbox."""

import asyncio
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

from dev.binaries import REPOSITORY
from dev.polling import eventually
from dev.processes import LOOPBACK, Process, free_port


class Terminal:
    """Works in a folder of its own, which looks like the checkout."""

    def __init__(self, folder):
        self.folder = folder
        (folder / ".cache").mkdir()
        for name in ("config", "charts", "Dockerfile"):
            (folder / name).symlink_to(REPOSITORY / name)
        self.failures = []
        self.variables = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        command = [sys.executable, "-m", "dev.sandbox", folder / ".cache/sandbox.env"]
        self.sandbox = Process(command, folder / "sandbox.log", cwd=REPOSITORY, env={"TMPDIR": str(folder)})

    def announced(self):
        """What the sandbox has printed."""
        self.sandbox.require_running()
        return self.sandbox.log.read_text()

    @contextmanager
    def carrying_on(self, page):
        """Notes a failure, so that one run shows all that is wrong."""
        try:
            yield
        except (AssertionError, ChildProcessError) as error:
            self.failures.append(f"{page}: {error}")

    async def run(self, script, typed=None):
        options = {"cwd": self.folder, "env": self.variables, "input": typed, "text": True}
        done = await asyncio.to_thread(subprocess.run, _bash(script), capture_output=True, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    @asynccontextmanager
    async def serving(self, command):
        """Runs a `cardledger serve` on a free port, and gives its URL."""
        address = f"{LOOPBACK}:{free_port()}"
        script = f"exec {shlex.join(shlex.split(command, comments=True))} --listen {address}"
        service = Process(_bash(script), self.folder / f"serve-{address}.log", env=self.variables).start()

        def is_serving():
            service.require_running()
            return '"message":"serving"' in service.log.read_text()

        try:
            await eventually(is_serving, command)
            yield f"http://{address}"
        finally:
            await asyncio.to_thread(service.terminate)


def _bash(script):
    return ["bash", "-euo", "pipefail", "-c", f"source .cache/sandbox.env\n{script}"]

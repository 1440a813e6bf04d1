"""`make sandbox`, used as its own instructions say."""

import asyncio
import json
import re
import subprocess
import sys

import pytest

from tests.harness.binaries import REPOSITORY
from tests.harness.objects import container, manifest
from tests.harness.polling import eventually
from tests.harness.processes import Process


class Sandbox:
    def __init__(self, folder):
        self.folder, self.environment = folder, folder / "sandbox.env"
        command = [sys.executable, "-m", "tests.harness.sandbox", self.environment]
        self.process = Process(command, folder / "sandbox.log", cwd=REPOSITORY, env={"TMPDIR": str(folder)})

    def printed(self):
        self.process.require_running()
        return self.process.log.read_text()

    async def shell(self, script, typed=None):
        """In a second terminal, which has sourced what the sandbox wrote."""
        command = ["bash", "-euo", "pipefail", "-c", f"source {self.environment}\n{script}"]
        env = {"HOME": str(self.folder), "PATH": "/usr/bin:/bin"}
        options = {"cwd": REPOSITORY, "env": env, "input": typed, "text": True, "capture_output": True}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout


@pytest.fixture
async def sandbox(tmp_path):
    started = Sandbox(tmp_path)
    started.process.start()
    try:
        await eventually(lambda: "Ctrl-C" in started.printed(), "the instructions", timeout=300)
        yield started
    finally:
        status = started.process.terminate()
    assert status == 0


async def test_the_printed_commands_run_the_examples_and_ordinary_workloads_run_too(sandbox):
    _, apply, *looks = re.findall(r"^  (.+)$", sandbox.printed(), re.MULTILINE)
    await sandbox.shell(apply)
    await eventually(lambda: sandbox.printed().count(" runs on ") == 12, "all but the largest", timeout=60)
    assert "CUDA_DEVICE_MEMORY_LIMIT_0=40960m" in sandbox.printed()
    seen = await sandbox.shell("\n".join(looks))
    assert re.search(r"too-large .* Pending", seen)
    assert "204800" in seen.replace(",", "")

    labels = {"app": "store"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container(gpumem=1000)]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    await sandbox.shell(
        "kubectl apply -f -", json.dumps(manifest("apps/v1", "StatefulSet", "store", spec=spec))
    )
    await sandbox.shell("kubectl run no-gpu --image=ubuntu:24.04")
    await eventually(lambda: all(f"/{name} runs on" in sandbox.printed() for name in ("store-0", "no-gpu")))

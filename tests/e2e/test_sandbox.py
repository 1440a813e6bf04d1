"""`make sandbox`, used as its own instructions say."""

import asyncio
import re
import subprocess
import sys

from tests.harness.binaries import REPOSITORY
from tests.harness.polling import eventually
from tests.harness.processes import Process


async def test_the_printed_commands_run_the_example_pods(tmp_path):
    sandbox = Process(
        [sys.executable, "-m", "tests.harness.sandbox"], tmp_path / "sandbox.log", cwd=REPOSITORY
    )

    def printed(text):
        sandbox.require_running()
        return sandbox.log.read_text().count(text)

    sandbox.start()
    try:
        await eventually(lambda: printed("Ctrl-C"), "the instructions", timeout=300)
        export, apply, *looks = re.findall(r"^  (.+)$", sandbox.log.read_text(), re.MULTILINE)

        async def shell(*commands):
            script = " && ".join([export, *commands])
            options = {"shell": True, "cwd": REPOSITORY, "text": True, "env": {"HOME": str(tmp_path)}}
            return await asyncio.to_thread(subprocess.check_output, script, **options)

        await shell(apply)
        await eventually(lambda: printed(" runs on ") == 7, "all but the pod that is too large", timeout=60)
        assert printed("CUDA_DEVICE_MEMORY_LIMIT_0=40960m")
        seen = await shell(*looks)
        assert re.search(r"too-large .* Pending", seen)
        assert "204800" in seen.replace(",", "")
    finally:
        status = sandbox.terminate()
    assert status == 0

"""HAMi's release, for the pages that start from one."""

import asyncio
import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from dev.processes import free_port

CHART = os.environ.get("HAMI_CHART") or str(Path(__file__).with_name("hami_chart"))
_END_HOOKS = """
for pod in $(kubectl -n kube-system get pods -l job-name --field-selector status.phase=Running -o name); do
  kubectl -n kube-system patch $pod --subresource status --patch '{"status": {"phase": "Succeeded"}}' || true
done
"""


@asynccontextmanager
async def hami_installed(terminal):
    """The real chart's hooks are Jobs. No container runs, so their pods are ended here."""

    async def end_hooks():
        while "HAMI_CHART" in os.environ:
            await terminal.run(_END_HOOKS)
            await asyncio.sleep(0.5)

    terminal.variables["HAMI_CHART"] = CHART
    ending = asyncio.create_task(end_hooks())
    # Its webhook has no server, and may fail. This keeps the API server's calls on loopback.
    url = "scheduler.admissionWebhook.customURL"
    try:
        await terminal.run(
            f"helm install hami $HAMI_CHART -n kube-system --set {url}.enabled=true,{url}.port={free_port()}"
        )
        yield
    finally:
        ending.cancel()
        with suppress(asyncio.CancelledError):
            await ending

"""`check` on a real API server, which audits every call."""

import asyncio
import json
import subprocess

from dev.control_plane import ControlPlane
from dev.objects import GPU, LOCK, gpu_pod, node
from dev.service import CARDLEDGER
from tests.e2e.test_missing_rights import reader_of
from tests.unit.check.test_findings import device_config

POLICY = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n"


async def test_it_only_lists_and_what_it_may_not_read_is_unchecked(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    flags = [f"--audit-policy-file={tmp_path}/policy.yaml", f"--audit-log-path={tmp_path}/audit.jsonl"]

    async def check(account, resources):
        kubeconfig = plane.write_kubeconfig(account, token=await reader_of(api, account, resources))
        command = [*CARDLEDGER, "check", "--json", f"--kubeconfig={kubeconfig}"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        found = json.loads(done.stdout)
        return (
            done.returncode,
            found["verdict"],
            [each["code"] for each in found["findings"]],
            len(found["unchecked"]),
        )

    with ControlPlane(tmp_path / "plane", apiserver_flags=flags) as plane:
        async with plane.api() as api:
            await api.create_all([node("n", 16000), gpu_pod("waiting", 1000)])
            assert await check("check-all", ["*"]) == (0, "clean", [], 0)
            await api.create(device_config(resourceCountName=f"{GPU}s"))
            assert (await check("check-few", ["nodes", "pods"]))[:3] == (0, "incomplete", [])
            assert (await check("check-no-pods", ["nodes"]))[:2] == (2, "incomplete")
            await api.annotate("Node", "n", {LOCK: "2026-01-01T00:00:00Z,default,gone"})
            assert await check("check-again", ["*"]) == (
                1,
                "blocked",
                ["SettingsMisreadPods", "LockLeftBehind"],
                0,
            )
    calls = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    assert {call["verb"] for call in calls if ":check-" in call["user"].get("username", "")} == {"list"}

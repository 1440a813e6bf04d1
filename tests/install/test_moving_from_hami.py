"""Follows docs/moving-from-hami.md, with the values files that the page gives."""

import re
import textwrap

import yaml

from tests.harness import records
from tests.harness.auditor import Auditor
from tests.harness.binaries import REPOSITORY
from tests.harness.objects import Json, already_bound, manifest, node
from tests.install.release import DEFAULT_SCHEDULER, dry_run, running, until_routed, users_gpu_pod

HAMI = "hami-scheduler"


def guide_values(file: str) -> Json:
    guide = (REPOSITORY / "docs" / "moving-from-hami.md").read_text()
    (block,) = re.findall(rf"^( *# {re.escape(file)}\n.*?)```", guide, re.MULTILINE | re.DOTALL)
    return yaml.safe_load(textwrap.dedent(block))


def test_no_step_of_the_guide_evicts():
    files = ("canary", "canary-by-label", "all-pods", "switch", "rollback")
    assert {guide_values(f"{file}.yaml")["settings"]["preemption"] for file in files} == {"report"}


async def test_canary_switch_and_rollback(api, kubelet, release):
    nodes = [node(owner, 16000, labels={"gpu-scheduler": owner}) for owner in ("hami", "cardledger")]
    auditor = Auditor(kubelet)
    auditor.know(*await api.create_all(nodes))
    await api.ensure(manifest("v1", "Namespace", "canary"))
    veteran = already_bound(users_gpu_pod("veteran", 6000, schedulerName=HAMI), "hami", (0, 6000, 0))
    veteran = await running(api, await api.create(veteran))

    await release.roll_out(guide_values("canary.yaml"))
    await until_routed(api, "cardledger", namespace="canary")
    assert (await dry_run(api, users_gpu_pod("outside")))["spec"]["schedulerName"] == DEFAULT_SCHEDULER
    # Packing alone would choose HAMi's node, which is fuller.
    canary = await running(api, await api.create(users_gpu_pod("canary", 9000, namespace="canary")))
    assert records.node_of(canary) == "cardledger"

    await release.install(guide_values("canary-by-label.yaml"))
    await until_routed(api, "cardledger", labels={"gpu-scheduler": "cardledger"})
    await until_routed(api, DEFAULT_SCHEDULER, namespace="canary")

    await release.install(guide_values("all-pods.yaml"))
    await until_routed(api, "cardledger")
    pending = await api.create(users_gpu_pod("pending", 10000, schedulerName=HAMI))
    gated = await api.create(
        users_gpu_pod("gated", 7000, schedulerName=HAMI, schedulingGates=[{"name": "g"}])
    )

    await release.roll_out(guide_values("switch.yaml"))
    assert records.node_of(await running(api, pending)) == "hami"
    await api.patch("Pod", "gated", {"spec": {"schedulingGates": None}})
    assert records.node_of(await running(api, gated)) == "cardledger"

    await until_routed(api, "cardledger")
    straggler = await api.create(users_gpu_pod("straggler", 7000))
    await release.roll_out(guide_values("rollback.yaml"))
    await until_routed(api, DEFAULT_SCHEDULER)
    await api.delete("Pod", "gated")
    await running(api, straggler)
    assert not await api.items("Pod", fieldSelector="spec.schedulerName=cardledger,status.phase=Pending")

    await release.uninstall()
    after = await api.get("Pod", "veteran")
    assert (after["spec"], after["status"]) == (veteran["spec"], veteran["status"])
    assert after["metadata"]["annotations"] == veteran["metadata"]["annotations"]
    assert set(auditor.removals) == {"gated"}
    assert not auditor.complaints

"""Follows docs/moving-from-hami.md, with the values files that the page gives."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import textwrap
import uuid

import pytest
import yaml

from dev import records
from dev.api import ApiError
from dev.auditor import Auditor
from dev.binaries import REPOSITORY, binary
from dev.chart.helm import Manifests, helm
from dev.chart.release import DEFAULT_SCHEDULER, dry_run, running, until_routed, users_gpu_pod
from dev.control_plane import ControlPlane
from dev.objects import (
    ALLOCATED,
    BIND_PHASE,
    TO_ALLOCATE,
    Json,
    already_bound,
    container,
    manifest,
    name_of,
    node,
    pod,
)
from dev.polling import eventually
from dev.processes import LOOPBACK, free_port
from dev.workloads.examples import path_of

HAMI = "hami-scheduler"
WEBHOOKS = "MutatingWebhookConfiguration"
GUIDE = (REPOSITORY / "docs" / "moving-from-hami.md").read_text()


def guide_values(file: str) -> Json:
    (block,) = re.findall(rf"^( *# {re.escape(file)}\n.*?)```", GUIDE, re.MULTILINE | re.DOTALL)
    return yaml.safe_load(textwrap.dedent(block))


def test_no_step_of_the_guide_evicts():
    files = ("canary", "canary-by-label", "all-pods", "switch", "rollback")
    assert {guide_values(f"{file}.yaml")["settings"]["preemption"] for file in files} == {"report"}


async def test_the_rollback_finds_the_pods_that_hami_would_under_count(api, control_plane):
    inits = {
        "gpu-sidecar": [container("s", gpus=1, sidecar=True)],
        "cpu-sidecar": [container("s", cpu=1, sidecar=True), container("bare", sidecar=True)],
        "gpu-init": [container("i", gpus=1)],
        "plain": [],
    }
    await api.create_all(
        pod(name, container(gpus=1), init=init, nodeName="n1") for name, init in inits.items()
    )
    await api.create(pod("waiting", container(), init=inits["gpu-sidecar"]))
    (command,) = re.findall(r"kubectl (get pods[^\n]*go-template='.*?')", GUIDE, re.DOTALL)
    kubectl = [binary("kubectl"), f"--kubeconfig={control_plane.kubeconfig}", *shlex.split(command)]
    assert await asyncio.to_thread(subprocess.check_output, kubectl) == b"n1 default gpu-sidecar\n"


@pytest.mark.skipif("HAMI_CHART" not in os.environ, reason="HAMI_CHART names no folder with HAMi's chart")
def test_hamis_chart_goes_off_and_on_again_with_no_restart_of_its_plugin(tmp_path):
    # The plugin's DaemonSet is privileged. It is only stored: no controller or kubelet runs.
    plane = ControlPlane(tmp_path, apiserver_flags=["--allow-privileged=true"])
    target = (f"--kubeconfig={plane.kubeconfig}", "--namespace=kube-system")

    def upgrade(values: Json) -> Manifests:
        # The hooks are Jobs, which nothing runs here.
        flags = ("--install", "--reuse-values", "--no-hooks", *target)
        helm("upgrade", "hami", os.environ["HAMI_CHART"], *flags, values=values)
        return Manifests(helm("get", "manifest", "hami", *target))

    def plugin(manifests: Manifests) -> Json:
        return manifests.named("DaemonSet", "hami-device-plugin")

    def webhook(manifests: Manifests) -> Json:
        return manifests.one("MutatingWebhookConfiguration")["webhooks"][0]

    with plane:
        before = upgrade({})
        canary, off, on = (upgrade(guide_values(f"hami-{step}.yaml")) for step in ("canary", "off", "on"))
        disabled = upgrade({"scheduler": {"admissionWebhook": {"enabled": False}}})
    assert plugin(before) == plugin(canary) == plugin(off) == plugin(on) != plugin(disabled)
    assert [each.one("Deployment")["spec"]["replicas"] for each in (canary, off, on)] == [1, 0, 1]
    assert (
        "--node-label-selector=gpu-scheduler=hami" in canary.containers["vgpu-scheduler-extender"]["command"]
    )
    assert webhook(canary)["namespaceSelector"]["matchExpressions"][-1]["values"] == ["canary"]
    # Before 2.9 the chart takes no selector, and the guide deletes the webhook by hand.
    takes_selector = "objectSelector" in helm("show", "values", os.environ["HAMI_CHART"])
    assert webhook(off)["objectSelector"]["matchExpressions"] == [
        {"key": "hami.io/webhook", "operator": operator, "values": ["ignore"]}
        for operator in (("NotIn", "In") if takes_selector else ("NotIn",))
    ]
    assert webhook(on) == webhook(before)
    # That right is what makes HAMi's plugin a writer under the admission policy.
    (role,) = [each for each in before.all("ClusterRole") if name_of(each).endswith("device-plugin-monitor")]
    assert any("nodes" in rule["resources"] and "patch" in rule["verbs"] for rule in role["rules"])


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
    assert after["metadata"]["annotations"] == veteran["metadata"]["annotations"] | {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    assert set(auditor.removals) == {"gated"}
    assert not auditor.complaints


def later_hamis_webhook(*selector: Json) -> Json:
    """After 2.10 it denies a change to its annotations on a pod of another scheduler.

    Here the API server does that judging, and a call that it cannot make stands for the denial.
    """
    changed = " || ".join(
        f"object.metadata.?annotations[?'{key}'] != oldObject.metadata.?annotations[?'{key}']"
        for key in (BIND_PHASE, TO_ALLOCATE, ALLOCATED)
    )
    denied = f"request.operation == 'UPDATE' && object.spec.schedulerName != '{HAMI}' && ({changed})"
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["pods"],
    }
    opt_out = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}
    webhook = {
        "name": "vgpu.hami.io",
        "clientConfig": {"url": f"https://{LOOPBACK}:{free_port()}/webhook"},
        "rules": [rule],
        "objectSelector": {"matchExpressions": [opt_out, *selector]},
        "matchConditions": [{"name": "denied", "expression": denied}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return manifest("admissionregistration.k8s.io/v1", WEBHOOKS, "hami-webhook", webhooks=[webhook])


async def test_the_guides_patches_let_a_later_hamis_plugin_serve_our_pods(api, control_plane):
    canary, rollback = map(
        shlex.split, re.findall(r"kubectl (patch mutating.*?\]')", GUIDE.replace("\\\n", ""), re.DOTALL)
    )
    await api.create(
        already_bound(users_gpu_pod("ours", 1000, schedulerName="cardledger"), "n1", (0, 1000, 0))
    )

    async def plugin_may_write() -> bool:
        change = {"metadata": {"annotations": {BIND_PHASE: uuid.uuid4().hex}}}
        try:
            return bool(await api.patch("Pod", "ours", change))
        except ApiError:
            return False

    async def is_denied() -> bool:
        return not await plugin_may_write()

    async def follow(words) -> Json:
        command = [binary("kubectl"), f"--kubeconfig={control_plane.kubeconfig}", *words, "--output=json"]
        return json.loads(await asyncio.to_thread(subprocess.check_output, command))["webhooks"][0]

    await api.create(as_shipped := later_hamis_webhook())
    try:
        await eventually(is_denied)
        limited = await follow(canary)
        await eventually(plugin_may_write)
        await api.request("DELETE", path_of(as_shipped))
        off = guide_values("hami-off.yaml")["scheduler"]["admissionWebhook"]["objectSelector"]
        await api.create(later_hamis_webhook(*off["matchExpressions"]))
        assert await follow(rollback) | {"clientConfig": None} == limited | {"clientConfig": None}
    finally:
        await api.request("DELETE", path_of(as_shipped))

"""Who may write the records of a pod's cards: the webhook and the policy, on the real API server."""

import asyncio
import json
import subprocess
from contextlib import AsyncExitStack

import pytest

from dev import records
from dev.api import Api, ApiError
from dev.binaries import binary
from dev.chart.helm import HelmError, template
from dev.chart.release import dry_run, running, until_routed, users_gpu_pod, users_pod
from dev.kubelet import Kubelet
from dev.objects import (
    ALLOCATED,
    ASSIGNED_NODE,
    BIND_PHASE,
    TO_ALLOCATE,
    annotations_of,
    container,
    gpu_pod,
    manifest,
    node,
    pod,
    with_metadata,
)
from dev.polling import eventually
from dev.saved_manifest import EARLIER_RUN, USERS_OWN
from extender.web.admission import RECORD

GUARDED = {"admissionPolicy": {"enabled": True}}
NOT_A_WRITER = "403.*only admissionPolicy.writers may"
PODS = "/api/v1/namespaces/default/pods"
RBAC = "rbac.authorization.k8s.io/v1"
# HAMi's chart gives its device plugin the first two. The stand-in is the kubelet too, which needs the rest.
NODE_RULES = [
    {"resources": ["pods"], "verbs": ["get", "create", "watch", "list", "update", "patch"]},
    {"resources": ["nodes"], "verbs": ["get", "update", "list", "patch"]},
    {"resources": ["pods", "nodes", "pods/status", "nodes/status", "events"], "verbs": ["*"]},
]
SCHEDULER_RULES = [{"resources": ["pods", "pods/binding"], "verbs": ["*"]}]


def saved(original):
    return with_metadata(original, annotations=EARLIER_RUN | USERS_OWN, labels={ASSIGNED_NODE: "old"})


def binding(name, **metadata):
    target = {"kind": "Node", "name": "n1"}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name, **metadata}, "target": target}


@pytest.fixture
async def account(api, control_plane):
    """`await account(name, rules)` is a client for that ServiceAccount of kube-system."""

    async def sign_in(name, rules):
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}]
        role = {"kind": "ClusterRole", "name": name}
        await api.ensure(manifest("v1", "ServiceAccount", name, "kube-system"))
        await api.ensure(manifest(RBAC, "ClusterRole", name, rules=[{"apiGroups": [""], **r} for r in rules]))
        await api.ensure(manifest(RBAC, "ClusterRoleBinding", name, subjects=subjects, roleRef=role))
        token = await api.service_account_token(name, "kube-system")
        return await clients.enter_async_context(Api(control_plane.url, token, control_plane.ca_file))

    async with AsyncExitStack() as clients:
        yield sign_in


@pytest.fixture
async def guarded(api, release):
    """The chart with the policy in force. The administrator is no writer, so `api` plays a pod's owner."""

    async def policy_is(in_force):
        try:
            await dry_run(api, saved(pod("probe", labels={"hami.io/webhook": "ignore"})))
        except ApiError as error:
            return in_force and error.status == 403
        return not in_force

    await release.install(GUARDED)
    await release.run()
    await until_routed(api, "cardledger")
    await eventually(lambda: policy_is(True), "the policy to be in force")
    yield release
    await release.uninstall()
    await eventually(lambda: policy_is(False), "the policy to be gone")


def test_the_chart_and_the_webhook_agree_on_what_a_record_is():
    assert template(GUARDED).count(f'key.matches("^({RECORD.pattern})$")') == 2


async def test_a_new_pod_loses_an_earlier_runs_records(api, kubelet, release):
    await api.create(node("n1", 16000))
    await release.install()
    cpu = saved(users_pod("cpu", container(cpu=1)))
    # No replica answers yet, which must not hold up a pod that is not ours.
    await dry_run(api, cpu)
    await release.run()
    await until_routed(api, "cardledger")

    for original in (cpu, saved(users_gpu_pod("gpu")), saved(users_gpu_pod("x", schedulerName="volcano"))):
        admitted = await dry_run(api, original)
        assert (annotations_of(admitted), admitted["metadata"].get("labels", {})) == (USERS_OWN, {})
    only_label = users_pod("label", container(), labels={ASSIGNED_NODE: "old"})
    assert not (await dry_run(api, only_label))["metadata"].get("labels")

    bound = await running(api, await api.create(saved(users_gpu_pod("again", 3000))))
    assert kubelet.env(bound)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "3000m"

    async def is_labelled_anew():
        return (await api.get("Pod", "again"))["metadata"].get("labels") == {ASSIGNED_NODE: "n1"}

    await eventually(is_labelled_anew)


async def test_pods_run_and_are_preempted_while_their_owner_cannot_touch_the_records(api, account, guarded):
    await api.create(node("n1", 16000))
    await api.ensure(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000))
    async with Kubelet(await account("hami-device-plugin", NODE_RULES)) as kubelet:
        await running(api, await api.create(saved(users_gpu_pod("victim", 12000))))
        urgent = await running(
            api, await api.create(users_gpu_pod("urgent", 12000, priorityClassName="high"))
        )
        assert kubelet.env(urgent)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "12000m"

        async def is_labelled():
            return ASSIGNED_NODE in (await api.get("Pod", "urgent"))["metadata"].get("labels", {})

        await eventually(is_labelled)

    edits = [
        *({"annotations": {key: "edited"}} for key in EARLIER_RUN),
        *({"annotations": {key: None}} for key in (ALLOCATED, TO_ALLOCATE, BIND_PHASE)),
        {"annotations": None},
        {"labels": {ASSIGNED_NODE: "other"}},
        {"labels": None},
    ]
    await api.patch("Pod", "urgent", {"metadata": {"labels": {"hami.io/webhook": "ignore"}}})
    for metadata in edits:
        for status in (False, True):
            with pytest.raises(ApiError, match=NOT_A_WRITER):
                await api.patch("Pod", "urgent", {"metadata": metadata}, status=status)

    await api.annotate("Pod", "urgent", USERS_OWN)
    await api.patch("Pod", "urgent", {"status": {"phase": "Succeeded"}}, status=True)
    await api.delete("Pod", "urgent")


async def test_hamis_own_writes_pass_and_nobody_elses_binding_carries_records(api, account, guarded):
    scheduler = await account("hami-scheduler", SCHEDULER_RULES)
    plugin = await account("hami-device-plugin", NODE_RULES)
    await api.create(users_gpu_pod("theirs", schedulerName="hami-scheduler"))

    for path in (f"{PODS}/theirs/binding", "/api/v1/namespaces/default/bindings"):
        for metadata in ({"annotations": {ALLOCATED: ";"}}, {"labels": {ASSIGNED_NODE: "n1"}}):
            with pytest.raises(ApiError, match=NOT_A_WRITER):
                await api.request("POST", path, binding("theirs", **metadata))
    await api.create(pod("cpu", schedulerName="default-scheduler"))
    await api.request("POST", f"{PODS}/cpu/binding", binding("cpu", annotations={"note": "x"}))

    # The merge patches of HAMi 2.10: its filter and bind, then its plugin's Allocate, MIG note and results.
    cards = "GPU-n1-0,NVIDIA,1000,0:;"
    chosen = {ASSIGNED_NODE: "n1", "hami.io/vgpu-time": "1", ALLOCATED: cards, TO_ALLOCATE: cards}
    await scheduler.patch(
        "Pod", "theirs", {"metadata": {"annotations": chosen, "labels": {ASSIGNED_NODE: "n1"}}}
    )
    await scheduler.annotate("Pod", "theirs", {BIND_PHASE: "allocating", "hami.io/bind-time": "1"})
    await scheduler.request("POST", f"{PODS}/theirs/binding", binding("theirs"))
    for written in (
        {TO_ALLOCATE: ";"},
        {"hami.io/vgpu-mig-allocations": "[]"},
        {BIND_PHASE: "failed"},
        {BIND_PHASE: "success"},
    ):
        assert written.items() <= annotations_of(await plugin.annotate("Pod", "theirs", written)).items()


async def test_a_gpu_pod_cannot_go_past_the_schedulers_that_book(api, guarded):
    opted_out = {"labels": {"hami.io/webhook": "ignore"}}
    refused = [
        users_gpu_pod("p", **opted_out),
        users_gpu_pod("p", schedulerName="volcano"),
        users_pod("p", container(), init=[container("setup", gpus=1)], **opted_out),
        gpu_pod("p", 1000, nodeName="n1", **opted_out),
    ]
    for each in refused:
        with pytest.raises(ApiError, match=r"403.*needs a scheduler that books its cards"):
            await dry_run(api, each)
    with pytest.raises(ApiError, match=NOT_A_WRITER):
        await dry_run(api, saved(gpu_pod("p", 1000, schedulerName="hami-scheduler", nodeName="n1")))
    await dry_run(api, gpu_pod("p", 1000, **opted_out))
    await dry_run(api, users_pod("p", container(gpus=0), nodeName="n1", **opted_out))
    await dry_run(api, pod("p", {"name": "bare", "image": "pause"}, schedulerName="volcano"))

    await guarded.install({"admissionPolicy": {"enabled": True, "otherSchedulerNames": ["volcano"]}})
    await until_routed(api, "volcano", schedulerName="volcano")


async def test_kubectl_can_apply_and_replace_whatever_leaves_the_records_alone(
    api, account, control_plane, guarded, tmp_path
):
    async def kubectl(obj, *words):
        target = [f"--kubeconfig={control_plane.kubeconfig}", f"--cache-dir={tmp_path}"]
        command = [binary("kubectl"), *target, *words, "--filename=-"]
        options = {"input": json.dumps(obj), "capture_output": True, "text": True}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        return done.stderr if done.returncode else "passed"

    clean = users_gpu_pod("web", annotations=USERS_OWN, schedulerName="cardledger")
    old = saved(clean)
    await api.create(node("n1", 16000))
    async with Kubelet(await account("hami-device-plugin", NODE_RULES)):
        assert await kubectl(old, "apply") == "passed"
        shares = records.shares_of(await running(api, old))

        async def is_labelled():
            return ASSIGNED_NODE in (await api.get("Pod", "web"))["metadata"].get("labels", {})

        await eventually(is_labelled)

    assert "Take an earlier run's records out of the manifest" in await kubectl(old, "apply")
    # kubectl would now remove the records, since the manifest that it applied last had them.
    assert "kubectl apply set-last-applied" in await kubectl(clean, "apply")
    assert await kubectl(clean, "apply", "set-last-applied") == "passed"
    assert await kubectl(clean, "apply") == "passed"
    assert await kubectl(with_metadata(clean, labels={"new": "x"}), "apply") == "passed"
    assert await kubectl(clean, "apply", "--server-side", "--force-conflicts") == "passed"

    current = await api.get("Pod", "web")
    assert "admissionPolicy.writers" in await kubectl(saved(current), "replace")
    assert await kubectl(current, "replace") == "passed"
    assert records.shares_of(await api.get("Pod", "web")) == shares


async def test_an_install_that_would_lock_the_device_plugin_out_fails(api, release):
    labels = {"app.kubernetes.io/component": "hami-device-plugin"}
    spec = {"serviceAccountName": "vgpu-plugin", "containers": [container()]}
    daemons = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    }
    plugin = with_metadata(manifest("apps/v1", "DaemonSet", "plugin", "default", spec=daemons), labels=labels)
    await api.create(plugin)
    try:
        with pytest.raises(HelmError, match="writers lacks system:serviceaccount:default:vgpu-plugin"):
            await release.install(GUARDED)
    finally:
        await api.request("DELETE", "/apis/apps/v1/namespaces/default/daemonsets/plugin")

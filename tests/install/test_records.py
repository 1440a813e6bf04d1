"""Who may write the records of a pod's cards: the webhook and the policy, on the real API server."""

import asyncio
import json
import subprocess
from contextlib import AsyncExitStack, suppress

import pytest

from dev.accounts import account_token, cluster_role
from dev.api import Api, ApiError
from dev.binaries import binary
from dev.chart.helm import render, template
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
    name_of,
    node,
    pod,
    with_metadata,
)
from dev.polling import eventually
from dev.saved_manifest import EARLIER_RUN, USERS_OWN
from extender.web.records import RECORD

GUARDED = {"admissionPolicy": {"enabled": True}}
NOT_A_WRITER = "403.*only those who may patch nodes, and admissionPolicy.writers, may"
PODS = "/api/v1/namespaces/default/pods"
# HAMi's chart gives its device plugin the first two. The stand-in is the kubelet too, which needs the rest.
NODE_RULES = [
    {"resources": ["pods"], "verbs": ["get", "create", "watch", "list", "update", "patch"]},
    {"resources": ["nodes"], "verbs": ["get", "update", "list", "patch"]},
    {"resources": ["pods", "nodes", "pods/status", "nodes/status", "events"], "verbs": ["*"]},
]
# More than any built-in role gives a namespace's users.
OWNER_RULES = [{"resources": ["pods", "pods/status", "pods/binding", "bindings"], "verbs": ["*"]}]
SCHEDULER_RULES = [*OWNER_RULES, {"resources": ["nodes"], "verbs": ["get", "list", "patch", "watch"]}]
# With a node, or past the webhook, a pod keeps the records that it brings.
BORN_BOUND = {"schedulerName": "hami-scheduler", "nodeName": "n1"}


def saved(original):
    return with_metadata(original, annotations=EARLIER_RUN | USERS_OWN, labels={ASSIGNED_NODE: "old"})


def binding(name, **metadata):
    target = {"kind": "Node", "name": "n1"}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name, **metadata}, "target": target}


@pytest.fixture
async def account(api, control_plane):
    """`await account(name, rules)` is a client for that ServiceAccount of kube-system."""

    async def sign_in(name, rules):
        token = await account_token(api, name, await cluster_role(api, name, rules))
        return await clients.enter_async_context(Api(control_plane.url, token, control_plane.ca_file))

    async with AsyncExitStack() as clients:
        yield sign_in


@pytest.fixture
async def owner(account):
    return await account("pods-owner", OWNER_RULES)


@pytest.fixture
async def guarded(api, owner, release):
    """The chart with its default values, and the policy in force."""

    async def policy_is(in_force):
        try:
            await dry_run(owner, saved(pod("probe", **BORN_BOUND)))
        except ApiError as error:
            return in_force and "records the pod's cards" in str(error)
        return not in_force

    await release.install()
    await release.run()
    await until_routed(api, "cardledger")
    await eventually(lambda: policy_is(True), "the policy to be in force")
    yield release
    await release.uninstall()
    await eventually(lambda: policy_is(False), "the policy to be gone")


async def labelled(api, name):
    async def check():
        current = await api.get("Pod", name)
        return ASSIGNED_NODE in current["metadata"].get("labels", {}) and current

    return await eventually(check, "the last of the records")


def records_of(obj):
    metadata = obj["metadata"]
    annotations = {key: value for key, value in annotations_of(obj).items() if RECORD.fullmatch(key)}
    return annotations, metadata.get("labels", {}).get(ASSIGNED_NODE)


def test_the_chart_and_the_webhook_agree_on_what_a_record_is():
    assert template().count(f'key.matches("^({RECORD.pattern})$")') == 3


@pytest.mark.parametrize(("enabled", "rules"), [(None, 1), (True, 2), (False, 0)])
def test_one_value_chooses_the_rules(enabled, rules):
    policies = render({"admissionPolicy": {"enabled": enabled}}).all("ValidatingAdmissionPolicy")
    assert sum(len(each["spec"]["validations"]) for each in policies) == rules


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


async def test_pods_run_and_are_preempted_while_their_owner_cannot_touch_the_records(
    api, account, owner, guarded
):
    await api.create(node("n1", 16000))
    await api.ensure(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000))
    async with Kubelet(await account("hami-device-plugin", NODE_RULES)) as kubelet:
        await running(api, await api.create(saved(users_gpu_pod("victim", 12000))))
        urgent = await running(
            api, await api.create(users_gpu_pod("urgent", 12000, priorityClassName="high"))
        )
        assert kubelet.env(urgent)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "12000m"
        written = records_of(await labelled(api, "urgent"))

    changes = [
        {"annotations": {ALLOCATED: written[0][ALLOCATED].replace("12000", "1")}},
        *({"annotations": {key: "edited"}} for key in EARLIER_RUN if key != "hami.io/bind-time"),
        {"labels": {ASSIGNED_NODE: "other"}},
    ]
    removals = [
        *({"annotations": {key: None}} for key in (ALLOCATED, TO_ALLOCATE, BIND_PHASE)),
        {"annotations": None},
        {"labels": None},
        {"annotations": EARLIER_RUN},
    ]

    async def are_refused(edits, *, status=False):
        for metadata in edits:
            with pytest.raises(ApiError, match=NOT_A_WRITER):
                await owner.patch("Pod", "urgent", {"metadata": metadata}, status=status)

    await owner.patch("Pod", "urgent", {"metadata": {"labels": {"hami.io/webhook": "ignore"}}})
    await are_refused(changes)
    await are_refused(changes + removals, status=True)
    for metadata in removals:
        assert records_of(await owner.patch("Pod", "urgent", {"metadata": metadata})) == written
    await guarded.stop()
    await are_refused(changes + removals)

    await owner.annotate("Pod", "urgent", USERS_OWN)
    await owner.patch("Pod", "urgent", {"status": {"phase": "Succeeded"}}, status=True)
    await api.delete("Pod", "urgent")


async def test_hamis_own_writes_pass_and_nobody_elses_binding_carries_records(api, account, owner, guarded):
    scheduler = await account("hami-scheduler", SCHEDULER_RULES)
    plugin = await account("hami-device-plugin", NODE_RULES)
    await api.create(users_gpu_pod("theirs", schedulerName="hami-scheduler"))

    for path in (f"{PODS}/theirs/binding", "/api/v1/namespaces/default/bindings"):
        with pytest.raises(ApiError, match=NOT_A_WRITER):
            await owner.request("POST", path, binding("theirs", annotations={ALLOCATED: ";"}))
    await api.create(pod("cpu", schedulerName="default-scheduler"))
    await owner.request("POST", f"{PODS}/cpu/binding", binding("cpu", annotations={"note": "x"}))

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


async def test_other_vendors_plugins_and_listed_writers_need_no_right_on_nodes(api, account, owner, guarded):
    scheduler = await account("hami-scheduler", SCHEDULER_RULES)
    await api.create(pod("dcu", schedulerName="hami-scheduler"))
    chosen = dict.fromkeys(
        ("hami.io/dcu-devices-allocated", "hami.io/dcu-devices-to-allocate"), "DCU-0,DCU,1,0:;"
    )
    await scheduler.annotate("Pod", "dcu", chosen | {BIND_PHASE: "allocating", ASSIGNED_NODE: "n1"})
    served = await owner.annotate(
        "Pod", "dcu", {"hami.io/dcu-devices-to-allocate": None, BIND_PHASE: "success"}
    )
    assert annotations_of(served).keys() == {"hami.io/dcu-devices-allocated", BIND_PHASE, ASSIGNED_NODE}

    await guarded.install({"admissionPolicy": {"writers": ["system:serviceaccount:kube-system:pods-owner"]}})

    async def may_write():
        with suppress(ApiError):
            return await owner.annotate("Pod", "dcu", {ALLOCATED: ";"})

    await eventually(may_write)


async def test_controllers_and_restores_make_pods_of_saved_manifests(api, control_plane, owner, guarded):
    await api.create(node("n1", 16000))
    control_plane.start_controllers()
    saved_pod = with_metadata(saved(users_gpu_pod("p", 3000)), labels={"app": "saved"})
    metadata = {key: saved_pod["metadata"][key] for key in ("labels", "annotations")}
    spec = {
        "selector": {"matchLabels": {"app": "saved"}},
        "template": {"metadata": metadata, "spec": saved_pod["spec"]},
    }
    async with Kubelet(api) as kubelet:
        await api.create(manifest("apps/v1", "ReplicaSet", "web", "default", spec=spec))
        (made,) = await eventually(lambda: api.items("Pod", "default"))
        await running(api, made)
        backup = await labelled(api, name_of(made))

        # As Velero restores a pod: all of it but its identity, its owners and its node.
        metadata = {"name": "restored", "namespace": "default", "annotations": annotations_of(backup)}
        restored = backup | {"metadata": metadata, "spec": backup["spec"] | {"nodeName": ""}, "status": {}}
        bound = await running(api, await owner.create(restored))
        assert kubelet.env(bound)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "3000m"
        assert not kubelet.mix_ups

    # A pod that this install does not take loses them too, or the policy would refuse it.
    not_ours = saved(users_gpu_pod("p", labels={"hami.io/webhook": "ignore"}))
    assert records_of(await dry_run(owner, not_ours)) == ({}, None)
    # A restore with an administrator's rights may keep a pod on its node, with its cards.
    assert records_of(await dry_run(api, saved(gpu_pod("p", 1000, **BORN_BOUND)))) == (EARLIER_RUN, "old")
    with pytest.raises(ApiError, match=NOT_A_WRITER):
        await dry_run(owner, saved(gpu_pod("p", 1000, **BORN_BOUND)))


async def test_a_gpu_pod_goes_past_the_schedulers_that_book_only_until_the_second_rule_is_on(api, guarded):
    async def is_refused():
        try:
            await dry_run(api, users_gpu_pod("p", schedulerName="volcano"))
        except ApiError:
            return True

    assert not await is_refused()
    await guarded.install(GUARDED)
    await eventually(is_refused)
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
    await dry_run(api, gpu_pod("p", 1000, **opted_out))
    await dry_run(api, users_pod("p", container(gpus=0), nodeName="n1", **opted_out))
    await dry_run(api, pod("p", {"name": "bare", "image": "pause"}, schedulerName="volcano"))

    await guarded.install({"admissionPolicy": {"enabled": True, "otherSchedulerNames": ["volcano"]}})
    await until_routed(api, "volcano", schedulerName="volcano")


async def test_kubectl_can_apply_and_replace_and_the_records_stay(api, control_plane, guarded, tmp_path):
    config = control_plane.write_kubeconfig("owner", token=await account_token(api, "pods-owner"))

    async def kubectl(obj, *words):
        command = [
            binary("kubectl"),
            f"--kubeconfig={config}",
            f"--cache-dir={tmp_path}",
            *words,
            "--filename=-",
        ]
        options = {"input": json.dumps(obj), "capture_output": True, "text": True}
        done = await asyncio.to_thread(subprocess.run, command, **options)
        assert done.returncode == 0, done.stderr
        return done.stderr

    clean = users_gpu_pod("web", annotations=USERS_OWN, schedulerName="cardledger")
    old = saved(clean)
    await api.create(node("n1", 16000))
    async with Kubelet(api):
        await kubectl(old, "apply")
        await running(api, old)
        written = records_of(await labelled(api, "web"))

    assert "keeps the annotations that record its cards" in await kubectl(old, "apply")
    # kubectl now removes the records, since the manifest that it applied last had them.
    assert "keeps the annotations" in await kubectl(clean, "apply")
    assert await kubectl(with_metadata(clean, labels={"new": "x"}), "apply") == ""
    await kubectl(old, "apply", "--server-side", "--force-conflicts")
    await kubectl(clean, "apply", "--server-side", "--force-conflicts")

    assert await kubectl(await api.get("Pod", "web"), "replace") == ""
    await kubectl(saved(await api.get("Pod", "web")), "replace")
    await kubectl(await api.get("Pod", "web") | {"metadata": clean["metadata"]}, "replace")
    assert records_of(await api.get("Pod", "web")) == written

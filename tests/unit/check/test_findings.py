"""Each finding of `check`, raised on a dump through the command."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from typer.testing import CliRunner

from dev.fleet import STOCK, mig_node, stock_node, with_instance
from dev.objects import (
    ALLOCATED,
    GPU,
    LOCK,
    REGISTER,
    already_bound,
    card,
    container,
    gpu_pod,
    guarantee,
    manifest,
    node,
    pod,
    with_metadata,
)
from extender.check import hami_release, neighbours, nodes, pods, quotas, report, snapshot, teams
from extender.check.findings import Finding
from extender.cli.main import app
from extender.devices.lock import Holder, format_lock
from extender.model.settings import GpuCluster, Settings
from tests.unit.ledgers import quota, running

NODE = node("n", 16000)
# As HAMi's chart has it.
NVIDIA = {
    "resourceCountName": GPU,
    "resourceMemoryName": "nvidia.com/gpumem",
    "resourceMemoryPercentageName": "nvidia.com/gpumem-percentage",
    "resourceCoreName": "nvidia.com/gpucores",
    "resourcePriorityName": "nvidia.com/priority",
    "overwriteEnv": False,
    "defaultMemory": 0,
    "defaultGPUNum": 1,
    "memoryFactor": 1,
    "gpuCorePolicy": "default",
    "runtimeClassName": "",
}
VENDORS = {"amd": {"resourceCountName": "amd.com/gpu"}, "vnpus": [{"resourceName": "huawei.com/Ascend910B3"}]}
OPT_OUT = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}


def config_map(name, **data):
    return manifest("v1", "ConfigMap", name, "kube-system", data=data)


def device_config(**changes):
    text = yaml.safe_dump({"nvidia": NVIDIA | changes, **VENDORS})
    return config_map("hami-scheduler-device", **{"device-config.yaml": text})


def node_config(**options):
    return config_map(
        "hami-device-plugin", **{"config.json": json.dumps({"nodeconfig": [{"name": "n", **options}]})}
    )


def webhook(configuration, name, *expressions, operations=("CREATE",)):
    rules = [{"operations": list(operations), "resources": ["pods"]}]
    hook = {"name": name, "rules": rules, "objectSelector": {"matchExpressions": [OPT_OUT, *expressions]}}
    return manifest(
        "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", configuration, webhooks=[hook]
    )


def arm(name):
    return {"key": "arm", "operator": "In", "values": [name]}


def dra(kind, **spec):
    return manifest("resource.k8s.io/v1", kind, "nvidia", spec=spec)


def offering(described, **changes):
    amounts = {key: value for key, value in (described["status"]["allocatable"] | changes).items() if value}
    return described | {"status": {"allocatable": amounts}}


NOW = 1_800_000_000.0


def locked(holder, age=0):
    return with_metadata(NODE, annotations={LOCK: format_lock(Holder("default", holder), NOW - age)})


def hard(**limits):
    return manifest("v1", "ResourceQuota", "team", "default", spec={"hard": limits})


AUTOSCALER = config_map("cluster-autoscaler-status", status="")
WHOLE = already_bound(gpu_pod("whole"), "n", (0, 16000, 0))
SIDECAR = with_metadata(
    pod(
        "p", container(gpus=1, gpumem=1), init=[container("s", gpus=1, gpumem=1, sidecar=True)], nodeName="n"
    ),
    annotations={ALLOCATED: "GPU-n-0,NVIDIA,1,0:;" * 2},
)
# The finding, the objects, the settings, and what it must say.
CASES = [
    (
        teams.UNKNOWN_MODEL,
        [NODE],
        {"teams": {"t": {"namespaces": ["x"], "cards": {"L40S": {"cap": 1}}}}},
        "Team t teams.t.cards.L40S matches no card",
    ),
    (
        teams.EXCEEDED,
        [NODE],
        {"teams": {"t": {"namespaces": ["x"], "cards": {"l4": {"guarantee": 2}}}}},
        "add up to 2 cards, and the cluster has 1",
    ),
    (
        teams.IGNORED,
        [NODE, guarantee("x", 1000)],
        {"teams": {"t": {"namespaces": ["x"]}}},
        "the namespace is in team t",
    ),
    (
        nodes.UNREADABLE,
        [with_metadata(NODE, annotations={REGISTER: "[{"})],
        {},
        f"Node n {REGISTER} cannot be read",
    ),
    (
        nodes.UNREADABLE,
        [offering(node("n", labels=STOCK), **{GPU: "8"})],
        {"stockNodeSelector": STOCK},
        "lacks the label",
    ),
    (nodes.OLD_MIG, [node("n", card(40960, mode="mig"))], {}, "Node n GPU-n-0"),
    (
        nodes.OTHER_NAME,
        [offering(NODE, **{GPU: None, "example.com/vgpu": "10"})],
        {},
        "Node n no allocatable nvidia.com/gpu",
    ),
    (nodes.NO_PLUGIN, [offering(NODE, **{GPU: "0"})], {}, "Node n"),
    (nodes.UNHEALTHY, [node("n", 16000, card(16000, healthy=False))], {}, "Node n GPU-n-1"),
    (nodes.NOT_SELECTED, [NODE, node("cpu")], {"nodeSelector": {"gpu": "on"}}, "Node n"),
    (nodes.STOCK_NOT_SELECTED, [stock_node("s", 8)], {}, "Node s it offers nvidia.com/gpu"),
    (nodes.HAMI_AS_STOCK, [NODE], {"stockNodeSelector": {}}, "Node n"),
    (nodes.IDLE_CORDON, [with_metadata(NODE, annotations={"hami.io/device-cordon": "0"})], {}, "has '0'"),
    (nodes.LOCK_LEFT, [locked("gone")], {}, "Node n pod default/gone has ended"),
    (
        nodes.LOCK_LEFT,
        [locked("r"), running("r", "n", 1) | {"status": {"phase": "Running"}}],
        {},
        "needs it no more",
    ),
    (nodes.LOCK_LEFT, [locked("r", 610), running("r", "n", 1)], {}, "for 10 minutes"),
    (pods.UNREADABLE, [NODE, already_bound(gpu_pod("p", 1), "n")], {}, "Pod default/p on n"),
    (
        pods.COUNTED_OTHERWISE,
        [NODE, already_bound(gpu_pod("p"), "n", (0, 0, 0))],
        {},
        "Pod default/p it is recorded with 0 MiB",
    ),
    (pods.COUNTED_OTHERWISE, [NODE, SIDECAR], {}, "sidecar"),
    (pods.COUNTED_OTHERWISE, [NODE, running("p", "n", 1, card=7)], {}, "does not register GPU-n-7"),
    (pods.COUNTED_OTHERWISE, [mig_node("n"), running("p", "n", 4864)], {}, "no MIG placement"),
    (
        pods.BOOKED_OTHERWISE,
        [NODE, already_bound(gpu_pod("p", 400), "n", (0, 4000, 0))],
        {},
        "4000 MiB, and would get 400",
    ),
    (pods.OVERBOOKED, [NODE, running("a", "n", 9000), running("b", "n", 9000)], {}, "18000 of 16000 MiB"),
    (
        pods.OVERBOOKED,
        [mig_node("n"), *(with_instance(gpu_pod(name, 1), "n", "1g.5gb", 0) for name in "ab")],
        {},
        "overlap, for default/a, default/b",
    ),
    (pods.REFUSED, [NODE, gpu_pod("p", "1M")], {}, "Pod default/p InvalidRequest"),
    (pods.REFUSED, [NODE, gpu_pod("p", 17000)], {}, "even an empty one: 1/1 CardInsufficientMemory"),
    (pods.REFUSED, [stock_node("s", 1), gpu_pod("p", 1)], {"stockNodeSelector": STOCK}, "CardNotShared"),
    (pods.REFUSED, [NODE, gpu_pod("p", 7000), quota(memory=6000)], {}, "ResourceQuotaNotFit"),
    (pods.NOT_SERVED, [NODE, gpu_pod("p", 1, schedulerName="hami-scheduler")], {}, "Pod default/p"),
    (quotas.UNREADABLE, [NODE, quota(cores="500m")], {}, "ResourceQuota default/team"),
    (quotas.READ_OTHERWISE, [NODE, quota(memory="200M")], {}, "as a size, 191 MiB"),
    (quotas.READ_OTHERWISE, [NODE, hard(**{"requests.nvidia.com/gpumem": "6000"})], {}, "HAMi ignores it"),
    (quotas.READ_OTHERWISE, [NODE, quota(memory=0)], {}, "as no limit"),
    (quotas.READ_OTHERWISE, [NODE, quota(memory=1, scopes=["Terminating"])], {}, "scopes"),
    (quotas.READ_OTHERWISE, [NODE, quota(memory=1), quota("other", memory=2)], {}, "only the last"),
    (
        hami_release.GARBLED,
        [NODE, config_map("hami", **{"device-config.yaml": "nvidia: ["})],
        {},
        "ConfigMap kube-system/hami",
    ),
    (
        hami_release.MISREAD,
        [NODE, device_config(memoryFactor=10)],
        {},
        "memoryFactor is 10, but memoryFactor is 1",
    ),
    (hami_release.DIFFERENT, [NODE, device_config()], {"defaultMemory": 4096}, "defaultMemory is 0"),
    (hami_release.DIFFERENT, [NODE, device_config(defaultGPUNum=2)], {}, "GPU_LIMITS=nvidia.com/gpu=2"),
    (hami_release.DIFFERENT, [NODE, device_config(defaultMemory=4096)], {"defaultMemory": 1024}, "is 4096"),
    (
        hami_release.OVER_PLUGIN_DEFAULTS,
        [NODE, device_config(defaultMemory=4096)],
        {},
        "defaultMemory is 4096",
    ),
    (
        hami_release.OVER_PLUGIN_DEFAULTS,
        [NODE, device_config(defaultCores=10)],
        {"defaultCores": 20},
        "is 10",
    ),
    (
        hami_release.OVER_PLUGIN_DEFAULTS,
        [NODE, device_config(defaultCores=10)],
        {"defaultCores": 10, "wholeCardCores": True},
        "wholeCardCores books 100",
    ),
    (
        neighbours.GUARDS_UPDATES,
        [NODE, webhook("hami-webhook", "vgpu.hami.io", operations=["CREATE", "UPDATE"])],
        {},
        "hami-webhook",
    ),
    (
        nodes.IDLE_CORDON,
        [with_metadata(stock_node("s", 2), annotations={"hami.io/device-cordon": "s/nvidia.com/gpu/0"})],
        {"stockNodeSelector": STOCK},
        "closes nothing on a stock node, where the kubelet picks the cards",
    ),
    (
        quotas.STRAY_KEY,
        [NODE, hard(**{"limits.nvidia.com/gpu-mem": "1"})],
        {},
        "mean limits.nvidia.com/gpumem?",
    ),
    (quotas.STRAY_KEY, [NODE, hard(**{"nvidia.com/gpucores": "1"})], {}, "mean limits.nvidia.com/gpucores?"),
    (
        quotas.STRAY_KEY,
        [NODE, hard(**{"requests.nvidia.com/gpucore": "1"})],
        {},
        "mean limits.nvidia.com/gpucores?",
    ),
    (quotas.STRAY_KEY, [NODE, hard(**{"limits.nvidia.com/gpumem-percentage": "1"})], {}, "the keys are"),
    (quotas.READ_OTHERWISE, [NODE, hard(**{"limits.nvidia.com/gpu": "1"})], {}, "HAMi ignores it"),
    (hami_release.UNSAFE_OPTION, [NODE, node_config(enableGetPreferredAllocation=True)], {}, "for node n"),
    (
        hami_release.OTHER_VENDOR,
        [with_metadata(NODE, annotations={"hami.io/node-dcu-register": "x"})],
        {},
        "Node n hami.io/node-dcu-register",
    ),
    (
        hami_release.OTHER_VENDOR,
        [offering(NODE, **{"huawei.com/Ascend910B3": "8"}), device_config()],
        {},
        "Ascend910B3",
    ),
    (neighbours.SECOND_WEBHOOK, [NODE, webhook("hami-webhook", "vgpu.hami.io")], {}, "hami-webhook"),
    (
        neighbours.SECOND_WEBHOOK,
        [NODE, webhook("a", "pods.cardledger.io", arm("a")), webhook("b", "pods.cardledger.io")],
        {},
        "Configuration b",
    ),
    (neighbours.DRA_WEBHOOK, [NODE, webhook("hami-dra-webhook", "mutate.hami.io")], {}, "hami-dra-webhook"),
    (neighbours.DEVICE_CLASS, [NODE, dra("DeviceClass", extendedResourceName=GPU)], {}, "DeviceClass nvidia"),
    (
        neighbours.DRA_DRIVER,
        [NODE, dra("ResourceSlice", driver="gpu.nvidia.com", nodeName="n")],
        {},
        "Node n gpu.nvidia.com",
    ),
    (neighbours.SCALE_UP, [NODE, AUTOSCALER], {}, "cluster-autoscaler-status"),
    (neighbours.SCALE_UP, [with_metadata(NODE, labels={"karpenter.sh/nodepool": "gpu"})], {}, "Karpenter"),
    (neighbours.SCALE_DOWN, [NODE, AUTOSCALER, WHOLE], {"guardScaleDown": False}, "Pod default/whole on n"),
]


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr("extender.cli.check.time", SimpleNamespace(time=lambda: NOW))
    for name in ("GPU_LIMITS", "GPU_REQUESTS"):
        monkeypatch.delenv(name, raising=False)

    def run(objects, settings=None, *flags):
        (tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": objects}))
        (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings or {}))
        files = (f"--cluster={tmp_path}/dump.json", f"--config={tmp_path}/settings.yaml")
        result = CliRunner().invoke(app, ["check", *files, *flags], catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout) if flags else result.stdout

    return run


@pytest.mark.parametrize(
    ("finding", "objects", "settings", "words"), CASES, ids=[each[0].code for each in CASES]
)
def test_a_finding_names_its_objects_and_its_remedy(check, finding, objects, settings, words):
    status, found = check(objects, settings, "--json")
    (own,) = [each for each in found["findings"] if each["code"] == finding.code]
    assert words in " ".join(f"{each['name']} {each['detail']}" for each in own["objects"])
    assert own["remedy"]
    assert (status, found["verdict"]) == (
        (1, "blocked") if finding.severity == "blocker" else (0, "warnings")
    )


def test_an_object_that_cannot_be_decoded_is_a_blocker():
    """A dump that has one is refused as a whole, so this is what a live cluster gives."""
    seen = snapshot.Snapshot()
    seen.add("Node", json.dumps(NODE | {"spec": {"taints": 1}}).encode())
    (found,) = report.check(seen, Settings(), GpuCluster(), 0).findings
    assert (found.code, found.objects[0].name) == (report.GARBLED.code, "Node n")


def test_every_finding_has_a_case_and_a_row_in_the_docs():
    modules = (hami_release, neighbours, nodes, pods, quotas, report, teams)
    findings = {each for module in modules for each in vars(module).values() if isinstance(each, Finding)}
    assert findings == {case[0] for case in CASES} | {report.GARBLED}
    page = (Path(__file__).parents[3] / "docs/reference/hami.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (Blocker|Warning) \|", page, re.MULTILINE)
    assert sorted(rows) == sorted((each.code, each.severity.title()) for each in findings)


def test_a_sound_fleet_is_clean(check):
    objects = [
        locked("starting"),
        mig_node("m"),
        stock_node("s", 8),
        offering(node("amd"), **{"example.com/fpga": "1"}),
        running("starting", "n", 16000),
        *(with_instance(gpu_pod(f"i{start}", 4000), "m", "1g.5gb", start) for start in range(7)),
        already_bound(gpu_pod("whole", gpus=8), "s"),
        gpu_pod("waits-for-room", 9000),
        quota(memory="2M"),
        hard(**{f"requests.{each}": "1" for each in (GPU, "nvidia.com/mig-1g.5gb", "amd.com/gpu")})
        | {"metadata": {"name": "kubernetes-own", "namespace": "default"}},
    ]
    assert check(objects, {"stockNodeSelector": STOCK}) == (0, "4 nodes and 10 pods: clean.\n")
    objects += [
        device_config(),
        node_config(enablegetpreferredallocation=False),
        webhook("hami-webhook", "vgpu.hami.io", OPT_OUT | {"operator": "In"}),
        webhook("istio", "sidecar.istio.io"),
        *(webhook(name, "pods.cardledger.io", arm(name)) for name in "ab"),
        dra("ResourceSlice", driver="compute-domain.nvidia.com", nodeName="n"),
    ]
    assert check(objects, {"stockNodeSelector": STOCK}, "--json")[1]["verdict"] == "clean"


def test_the_printed_settings_match_hami(check):
    changes = {
        "resourceMemoryName": "example.com/mem",
        "memoryFactor": 4,
        "overwriteEnv": True,
        "runtimeClassName": "nvidia",
    }
    status, text = check(objects := [NODE, device_config(**changes, defaultCores=10)])
    printed = yaml.safe_load(text.split("The settings that match HAMi\n")[1].split("\n\n")[0])
    assert (status, text.splitlines()[-1]) == (1, "1 node and 0 pods: 1 blocker, 1 warning.")
    assert check(objects, printed, "--json")[1]["verdict"] == "clean"


@pytest.mark.parametrize(
    ("flags", "policies"),
    [
        ([], {"nodePolicy": "binpack"}),
        (
            ["--node-scheduler-policy=spread", "--gpu-scheduler-policy", "binpack"],
            {"nodePolicy": "spread", "cardPolicy": "binpack"},
        ),
    ],
)
def test_the_settings_that_place_pods_as_hami_does_are_printed(check, flags, policies):
    labels = {"app.kubernetes.io/component": "hami-scheduler"}
    scheduler = pod("hami", container() | {"command": ["scheduler", *flags]}, labels=labels, nodeName="n")
    _, text = check(objects := [NODE, device_config(), scheduler])
    printed = yaml.safe_load(text.split("place pods as HAMi does\n")[1].split("\n\n")[0])
    assert printed == policies | {"keepInitShares": False}
    assert check(objects, printed, "--json")[1]["placement"] == {}


def test_a_dump_of_a_cluster_with_hami_but_without_its_configuration_is_not_clean(check):
    plugin = pod("plugin", labels={"app.kubernetes.io/component": "hami-device-plugin"}, nodeName="n")
    status, found = check([NODE, plugin], {}, "--json")
    assert (status, found["verdict"], len(found["unchecked"])) == (0, "incomplete", 2)


def test_a_clusters_text_cannot_steer_the_terminal(check):
    _, text = check([NODE, device_config(runtimeClassName="\x1b[2J")])
    assert "\x1b" not in text

"""The installed chart on the real control plane, with only its ServiceAccount's rights."""

import pytest
import yaml

from dev import records
from dev.api import Api, ApiError
from dev.chart.helm import HelmError
from dev.chart.release import (
    DEFAULT_SCHEDULER,
    Release,
    dry_run,
    running,
    until_routed,
    users_gpu_pod,
    users_pod,
)
from dev.control_plane import ControlPlane
from dev.objects import (
    ASSIGNED_NODE,
    GPU,
    REQUIRED_TOPOLOGY,
    Json,
    already_bound,
    container,
    gpu_pod,
    manifest,
    node,
)
from dev.polling import eventually
from tests.simulation.commands import EXAMPLE

TAINT = {"key": GPU, "value": "true", "effect": "NoSchedule"}
TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
OPT_OUT = {"hami.io/webhook": "ignore"}


def gpu_tolerations(pod: Json) -> list[Json]:
    return [each for each in pod["spec"]["tolerations"] if each.get("key") == GPU]


async def scheduling_message(api: Api, name: str) -> str:
    conditions = (await api.get("Pod", name))["status"].get("conditions", [])
    return "".join(each.get("message", "") for each in conditions)


async def test_plain_gpu_pod_runs_with_its_limit(api, kubelet, release):
    await api.create(node("n1", 16000, taints=[TAINT]))
    await release.install()
    replica = await release.run()
    await until_routed(api, "cardledger")

    theirs = {"key": "team", "operator": "Exists"}
    created = await api.create(users_pod("train", container(gpumem=3000), tolerations=[theirs]))
    await api.create(users_pod("sibling", container(cpu=1), schedulerName="cardledger"))

    bound = await running(api, created)
    assert records.node_of(bound) == "n1"
    assert kubelet.env(bound)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "3000m"
    assert theirs in bound["spec"]["tolerations"]
    assert gpu_tolerations(bound) == [TOLERATION]

    async def is_labelled() -> bool:
        return ASSIGNED_NODE in (await api.get("Pod", "train"))["metadata"].get("labels", {})

    async def sibling_is_repelled() -> bool:
        return "untolerated taint" in await scheduling_message(api, "sibling")

    await eventually(is_labelled)
    await eventually(sibling_is_repelled)

    privileged = {**container(gpus=1, gpumem=1000), "securityContext": {"privileged": True}}
    with pytest.raises(ApiError, match="limits could not be enforced"):
        await api.create(users_pod("privileged", privileged))
    with pytest.raises(ApiError, match="Use a nodeSelector"):
        await api.create(users_gpu_pod("pinned", nodeName="n1"))

    assert await replica.status("/bind", method="POST") in (404, 405)
    assert await replica.status("/webhook", method="POST") in (404, 405)


async def test_while_the_webhook_is_down_only_our_pods_are_turned_away(api, release):
    await api.ensure(
        {**manifest("v1", "Namespace", ""), "metadata": {"name": "opted-out", "labels": OPT_OUT}}
    )
    await release.install({"settings": {"webhook": {"overwriteEnv": True}}})

    async def is_turned_away(pod: Json) -> bool:
        try:
            await dry_run(api, pod)
        except ApiError as error:
            # Controllers and clients retry a 500; a denial would be a 403.
            assert error.status == 500 and "failed calling webhook" in str(error)
            return True
        return False

    await eventually(lambda: is_turned_away(users_gpu_pod("gpu")))
    ours = [
        users_pod("share", container(percent=0)),
        users_pod("init", container(), init=[container("setup", gpus=1)]),
        users_pod("named", container(gpus=1), schedulerName="cardledger"),
        users_pod("unused-share", container(gpus=0, gpumem=1000)),
        users_pod("topology", container(cpu=1), annotations={REQUIRED_TOPOLOGY: "rack"}),
    ]
    others = [
        users_pod("cpu", container(cpu=1), annotations={"note": "x"}),
        users_pod("bare", container()),
        users_pod("zero", container(gpus=0, gpumem=0)),
        users_gpu_pod("other-scheduler", schedulerName="volcano"),
        users_gpu_pod("opted-out", labels=OPT_OUT),
        users_gpu_pod("in-opted-out", namespace="opted-out"),
    ]
    assert [pod for pod in ours + others if await is_turned_away(pod)] == ours

    await release.run("extender")
    await until_routed(api, "cardledger")
    assert {(await dry_run(api, pod))["spec"]["schedulerName"] for pod in ours} == {"cardledger"}
    (cpu,) = (await dry_run(api, others[0]))["spec"]["containers"]
    assert cpu["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}]


async def test_cluster_declared_cpu_only_refuses_gpu_pods_and_warns_of_cards(api, release):
    await api.create(node("n1", 16000))
    await release.install({"env": {"GPU_LIMITS": ""}})
    replica = await release.run("extender")

    async def is_refused() -> bool:
        try:
            await dry_run(api, users_gpu_pod("gpu"))
        except ApiError as error:
            return error.status == 403 and "declared CPU-only" in str(error)
        return False

    await eventually(is_refused)
    await api.create(users_pod("cpu", container(cpu=1)))
    await eventually(lambda: "GPU_LIMITS is empty" in replica.processes["extender"].log.read_text())


async def test_default_count_and_no_duplicate_of_the_api_servers_own_toleration(tmp_path):
    with ControlPlane(tmp_path / "plane", admission_plugins=["ExtendedResourceToleration"]) as plane:
        async with plane.api() as api:
            release = await Release(plane, api, tmp_path).install({"env": {"GPU_LIMITS": f"{GPU}=2"}})
            try:
                await release.run("extender")
                await until_routed(api, "cardledger")
                counted = await dry_run(api, users_gpu_pod("counted"))
                defaulted = await dry_run(api, users_pod("defaulted", container(gpumem=1000)))
            finally:
                await release.uninstall()
    assert gpu_tolerations(counted) == gpu_tolerations(defaulted) == [TOLERATION]
    resources = defaulted["spec"]["containers"][0]["resources"]
    assert resources["limits"][GPU] == resources["requests"][GPU] == "2"


async def test_shadow_runs_on_read_only_rights(api, control_plane, release):
    await api.create(node("n1", 16000))
    await release.install({"shadow": True})
    replica = await release.run()

    assert (await dry_run(api, users_gpu_pod("untouched")))["spec"]["schedulerName"] == DEFAULT_SCHEDULER
    await api.create(
        already_bound(gpu_pod("theirs", 4000, schedulerName="hami-scheduler"), "n1", (0, 4000, 0))
    )

    async def follows_the_cluster() -> bool:
        return (await replica.get("/api/v1/nodes"))["nodes"][0]["cards"][0]["usedMemory"] == 4000

    await eventually(follows_the_cluster)
    assert (await replica.get("/api/v1/shadow"))["findings"]["agreed"] == 1
    async with Api(control_plane.url, await release.token(), control_plane.ca_file) as shadow:
        with pytest.raises(ApiError, match="403"):
            await shadow.annotate("Node", "n1", {"note": "x"})


async def test_two_arms_install_side_by_side(api, control_plane, kubelet, release, tmp_path):
    def arm(name: str) -> Json:
        return yaml.safe_load((EXAMPLE / f"values-{name}.yaml").read_text())

    await api.create(node("n1", 81920, 81920))
    await release.install(arm("a"))
    second = Release(control_plane, api, tmp_path, "second")
    try:
        with pytest.raises(HelmError, match=r"ClusterRole \S*arm-a\S* in namespace .* exists"):
            await second.install(arm("a"))
        await second.install(arm("b"))
        for name, each in {"a": release, "b": second}.items():
            await each.run()
            await until_routed(api, f"arm-{name}", labels={"arm": name})
        probes = yaml.safe_load_all((EXAMPLE / "pods.yaml").read_text())
        created = await api.create_all(
            each | {"metadata": each["metadata"] | {"namespace": "default"}} for each in probes
        )
        ran = [await running(api, pod) for pod in created]
        assert [pod["spec"]["schedulerName"] for pod in ran] == ["arm-a", "arm-b"]
        assert [records.shares_of(pod)["main"][0].memory for pod in ran] == [81920, 512]
        assert not kubelet.mix_ups
    finally:
        await second.uninstall()

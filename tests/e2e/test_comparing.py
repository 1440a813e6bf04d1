"""Live arms and the shadow, on the example in config/ab."""

import json
from contextlib import asynccontextmanager

import yaml

from dev import records
from dev.objects import card, gpu_pod, name_of, node
from dev.polling import eventually
from dev.service import Service, kube_scheduler
from tests.simulation.commands import EXAMPLE, compared, outcome

A100 = 81920
ARM_B = yaml.safe_load((EXAMPLE / "b.yaml").read_text())


def probe(name, scheduler):
    *_, example = yaml.safe_load_all((EXAMPLE / "empty.yaml").read_text())
    built = gpu_pod(name, schedulerName=scheduler)
    built["spec"]["containers"][0]["resources"] = example["spec"]["containers"][0]["resources"]
    return built


def booked(pod):
    ((share,),) = records.shares_of(pod).values()
    return share.memory


@asynccontextmanager
async def second_arm(cluster, control_plane, folder):
    """Arm B, behind a kube-scheduler of its own. The cluster's own service is arm A."""
    settings = {**ARM_B, "schedulerName": "arm-b", "nodePolicy": "pack"}
    service = Service(folder, control_plane.kubeconfig, settings, name="arm-b")
    cluster.auditor.other_arms["arm-b"] = settings
    scheduler = kube_scheduler(service, control_plane.kubeconfig)
    try:
        scheduler.start()
        yield await service.start()
    finally:
        scheduler.kill()
        service.kill()


async def show_the_example(cluster):
    for scheduler, expected in {"cardledger": A100, "arm-b": 512}.items():
        (alone,) = await cluster.run(probe(f"alone-{scheduler}", scheduler))
        assert booked(alone) == expected
        await cluster.delete(alone)
        await cluster.gone(alone)
    await cluster.run(gpu_pod("tenant", 80000))
    a, b = await cluster.submit(probe("probe-a", "cardledger"), probe("probe-b", "arm-b"))
    await cluster.refused(a, "CardInsufficientMemory")
    assert booked(*await cluster.running(b)) == 512
    for pod, reason, arm in ((a, "FilteringFailed", "cardledger"), (b, "BindingSucceed", "arm-b")):
        assert (await cluster.event(pod, reason))["source"]["component"] == arm
    await cluster.delete(a)


async def race_for_every_card(cluster):
    await cluster.add_nodes(*(node(f"race-{number}", 16000, card(16000, slots=2)) for number in range(3)))
    arms = ("cardledger", "arm-b")
    await cluster.submit(*(gpu_pod(f"racer-{n}", 4000, schedulerName=arms[n % 2]) for n in range(24)))

    def winners():
        running = (pod for pod in cluster.pods if records.phase_of(pod) == "Running")
        return [pod["spec"]["schedulerName"] for pod in running if name_of(pod).startswith("racer")]

    await eventually(lambda: len(winners()) >= 18, "the cards to fill")
    await cluster.until_at_rest()
    assert (len(winners()), set(winners())) == (18, set(arms))


async def test_two_live_arms_share_the_cards(start, control_plane, tmp_path):
    cluster = await start(node("gpu-1", A100))
    async with second_arm(cluster, control_plane, tmp_path) as arm_b:
        await show_the_example(cluster)
        await race_for_every_card(cluster)
        for service, arm in ((cluster.service, "cardledger"), (arm_b, "arm-b")):
            assert f'cardledger_binds_total{{outcome="bound",scheduler="{arm}"}}' in await service.get(
                "/metrics"
            )


async def test_a_shadow_compares_records_and_writes_nothing(start, proxy, tmp_path):
    cluster = await start(node("gpu-1", A100))
    # Under the live scheduler's own name it has every reason to write, and all the rights.
    shadow = Service(tmp_path, proxy.kubeconfig, ARM_B, flags=["--shadow", f"--record={tmp_path / 'day'}"])
    try:
        await shadow.start()
        await cluster.run(probe("alone", "cardledger"))
        await cluster.delete("alone")
        await cluster.gone("alone")
        await cluster.run(gpu_pod("tenant", 80000))
        (waiting,) = await cluster.submit(probe("probe", "cardledger"))
        assert await shadow.filter(waiting, "gpu-1") == (["gpu-1"], {})
        assert "shadow" in await shadow.bind(waiting, "gpu-1")

        async def full_report():
            report = await shadow.get("/api/v1/shadow")
            assert report["compared"] == 3, json.dumps(report)
            return report

        report = await eventually(full_report, "three comparisons")
    finally:
        shadow.kill()
    assert not proxy.writes
    ours = outcome("gpu-1", ("GPU-gpu-1-0", 512))
    assert [(each["pod"], each["finding"], each["shadow"]) for each in report["differences"]] == [
        ("default/probe", "couldPlace", ours),
        ("default/alone", "differentAmounts", ours),
    ]
    offline = compared(
        f"--a={EXAMPLE / 'a.yaml'}", f"--b={EXAMPLE / 'b.yaml'}", f"--recording={tmp_path / 'day'}"
    )
    assert [(each["difference"], each["b"]) for each in offline["differences"]] == [
        ("amounts", ours),
        ("onlyB", ours),
    ]

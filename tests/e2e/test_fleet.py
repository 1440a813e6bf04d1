"""Shared, MIG and stock nodes in one cluster, behind the real kube-scheduler."""

from dev import instances, records
from dev.fleet import MODE, STOCK, mig_node, stock_node
from dev.objects import RACK, container, gpu_pod, in_group, name_of, node, pod

MIG = {MODE: "mig"}


async def test_a_group_preemptions_and_a_crash_across_all_three(start, priorities):
    cluster = await start(
        node("shared", 16000, block="x", rack="a"),
        mig_node("mig", block="x", rack="b"),
        *(stock_node(name, 2, block="x", rack="c") for name in ("stock-1", "stock-2")),
        settings={"stockNodeSelector": STOCK},
    )
    low = {"priorityClassName": "low"}
    two = pod(
        "two", container(gpus=2, gpumem=4000), init=[container("fetch", gpus=1, gpumem=4000)], annotations=MIG
    )
    two["spec"]["priorityClassName"] = "high"
    await cluster.run(two)
    await cluster.run(
        gpu_pod("share", 9000, annotations={MODE: "hami-core"}),
        gpu_pod("medium", 9000, annotations=MIG, **low),
        gpu_pod("whole", gpus=2, nodeSelector={"kubernetes.io/hostname": "stock-1"}, **low),
    )
    await cluster.submit(gpu_pod("misplaced", 1000, nodeSelector=STOCK))
    await cluster.refused("misplaced", "CardNotShared (the pod asks for a share")

    cluster.kubelet.keep_terminating("medium", "whole")
    group = in_group(
        [gpu_pod(f"g{rank}", gpus=2, priorityClassName="high") for rank in range(2)], "g", required=RACK
    )
    await cluster.submit(gpu_pod("large", 19000, annotations=MIG, priorityClassName="high"), *group)
    for victim in ("medium", "whole"):
        await cluster.terminating(victim)
    await cluster.service.restart()
    # A slice is free for it, but the plugin would fail it while the victim's instance is in use.
    await cluster.submit(gpu_pod("small", 4000, annotations=MIG))
    await cluster.refused("small", "default/medium is terminating")
    cluster.kubelet.let_go("medium", "whole")

    large, small, *members = await cluster.running("large", "small", *group)
    assert [each.profile for own in (large, small) for each in instances.lasting_shares(own)] == [
        "3g.20gb",
        "1g.5gb",
    ]
    assert sorted(map(records.node_of, members)) == ["stock-1", "stock-2"]
    assert set(cluster.auditor.removals) == {"medium", "whole"}
    assert {name_of(each) for each in cluster.pods if not records.node_of(each)} == {"misplaced"}
    await cluster.until_at_rest()

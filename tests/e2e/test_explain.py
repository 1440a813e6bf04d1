"""`explain` beside the real kube-scheduler."""

from dev.cluster import why_waiting
from dev.objects import container, gpu_pod, name_of, node, pod
from dev.polling import eventually


async def test_following_the_explanation_starts_the_pod(start):
    cluster = await start(node("n1", 16000), node("n2", 16000))
    listener = container(host_port=8080)
    on = {name: {"kubernetes.io/hostname": name} for name in ("n1", "n2")}
    await cluster.run(
        gpu_pod("train", 12000, nodeSelector=on["n1"]), pod("web", listener, nodeSelector=on["n2"])
    )
    await cluster.submit(pod("wide", container(gpus=1, gpumem=9000, host_port=8080)))
    await cluster.refused("wide", "CardInsufficientMemory")

    async def explained():
        told = await cluster.service.get("/api/v1/explain/default/wide")
        assert len(told["refusals"]) == 2
        return told

    await eventually(lambda: "free ports" in why_waiting(cluster.pod("wide")))
    told = await eventually(explained)
    # kube-scheduler's message would only repeat the refusals.
    assert not any("free ports" in note for note in told["notes"])
    assert "needs 9000 MiB; the most free on one card is 4000, on n1" in told["summary"]
    assert {each["reason"]: each["examples"] for each in told["refusals"]} == {
        "CardInsufficientMemory": ["n1"],
        "HostPortInUse": ["n2"],
    }
    assert "It would fit on n1 once default/train ends." in told["remedies"]
    await cluster.delete("train")
    await cluster.running("wide")
    assert (await cluster.service.get("/api/v1/explain/default/wide"))["place"]["node"] == "n1"


async def test_the_nodes_that_plan_asks_for_let_the_pods_bind_and_one_fewer_does_not(start):
    cluster = await start(node("n0", 16000, 16000))
    await cluster.run(gpu_pod("resident", 16000, gpus=2))
    pods = await cluster.submit(*(gpu_pod(f"p{at}", size) for at, size in enumerate([9000] * 5 + [3500] * 2)))
    for each in pods:
        await cluster.refused(each, "CardInsufficientMemory")
    (option,) = (await cluster.service.get("/api/v1/plan"))["nodes"]
    assert (option["like"], option["count"]) == ("n0", 3)
    *first, last = (node(f"n{at + 1}", 16000, 16000) for at in range(option["count"]))
    await cluster.add_nodes(*first)
    await eventually(lambda: len(cluster.placements) == len(pods), "all but one to bind")
    (left,) = {name_of(each) for each in pods} - cluster.placements.keys()
    await cluster.still_refused(left, "CardInsufficientMemory")
    await cluster.add_nodes(last)
    await cluster.running(*pods)

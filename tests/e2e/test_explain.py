"""`explain` beside the real kube-scheduler."""

from tests.harness.objects import container, gpu_pod, node, pod
from tests.harness.polling import eventually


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
        assert any("free ports" in note for note in told["notes"])
        return told

    told = await eventually(explained)
    assert "needs 9000 MiB; the most free on one card is 4000, on n1" in told["summary"]
    assert {each["reason"]: each["examples"] for each in told["refusals"]} == {
        "CardInsufficientMemory": ["n1"],
        "NodeNotOffered": ["n2"],
    }
    assert "It would fit on n1 once default/train ends." in told["remedies"]
    await cluster.delete("train")
    await cluster.running("wide")
    assert (await cluster.service.get("/api/v1/explain/default/wide"))["place"]["node"] == "n1"

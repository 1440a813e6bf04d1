"""A write meant for a waiting pod must not change it once it is bound: that would fail a MIG pod."""

import pytest

from dev.objects import gpu_pod
from extender.cluster.api import ApiError, annotate_waiting_pod, fetch_pod
from extender.cluster.embedded import EmbeddedCluster
from extender.cluster.kubernetes import connect
from extender.workloads.kinds import read_pod


@pytest.fixture(params=["kubernetes", "embedded"])
async def cluster(request, api, control_plane):
    made = await api.create(gpu_pod("p", 4000))
    if request.param == "embedded":
        yield EmbeddedCluster([made])
        return
    real = await connect(control_plane.kubeconfig)
    yield real
    await real.close()


async def test_an_annotation_for_a_waiting_pod_lands_only_while_it_waits(cluster):
    waiting = read_pod(await fetch_pod(cluster, "default", "p"))
    await annotate_waiting_pod(cluster, waiting, {"cardledger.io/wake": "early"})
    await cluster.bind("default", "p", "n1", {"uid": waiting.uid})

    with pytest.raises(ApiError, match="default/p is bound already") as refused:
        await annotate_waiting_pod(cluster, waiting, {"cardledger.io/wake": "late"})

    pod = await fetch_pod(cluster, "default", "p")
    assert refused.value.is_conflict
    assert (pod.spec.node_name, pod.metadata.annotations["cardledger.io/wake"]) == ("n1", "early")

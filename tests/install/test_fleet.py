"""The chart in a cluster with no HAMi, and with HAMi's resources under other names."""

import pytest

from dev import records
from dev.api import ApiError
from dev.chart.release import DEFAULT_SCHEDULER, dry_run, running, users_pod
from dev.fleet import STOCK, stock_node
from dev.objects import container
from dev.polling import eventually

NAMES = {"count": "a.io/n", "memory": "a.io/mem"}


def asking(resource, count="1", **fields):
    return users_pod("p", container() | {"resources": {"limits": {resource: count}}}, **fields)


async def test_stock_nodes_and_other_names(api, kubelet, release):
    kubelet.know(stock := stock_node("s", 2, instances={"1g.5gb": 1}))
    await api.create(stock)
    settings = {"stockNodeSelector": STOCK, "resourceNames": NAMES}
    await release.install({"settings": settings, "admissionPolicy": {"enabled": True}})
    await release.run()

    async def scheduler_of(pod):
        return (await dry_run(api, pod))["spec"]["schedulerName"]

    async def is_routed():
        return await scheduler_of(asking("a.io/mem", "400")) == "cardledger"

    await eventually(is_routed, "the webhook to take pods")
    assert await scheduler_of(asking("nvidia.com/mig-1g.5gb")) == "cardledger"
    assert await scheduler_of(asking("nvidia.com/gpumem")) == DEFAULT_SCHEDULER
    with pytest.raises(ApiError, match="needs a scheduler that books its cards"):
        await dry_run(api, asking("a.io/n", schedulerName="other"))
    assert await scheduler_of(asking("a.io/n", schedulerName="other", nodeSelector=STOCK)) == "other"
    bound = await running(api, await api.create(asking("nvidia.com/gpu", "2")))
    assert (records.node_of(bound), bound["spec"]["schedulerName"]) == ("s", "cardledger")

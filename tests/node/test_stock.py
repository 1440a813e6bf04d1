"""A stock node: the real kubelet, with a device plugin that only counts."""

from contextlib import AsyncExitStack

from dev import records, recount
from dev.cluster import why_waiting
from dev.fleet import STOCK, stock_node
from dev.node.counting_plugin import CountingPlugin
from dev.node.machine import Machine
from dev.node.real_kubelet import RealKubelet
from dev.objects import gpu_pod, in_group, name_of
from dev.polling import eventually


async def test_each_card_goes_to_one_pod_and_the_kubelet_rejects_none(
    api, control_plane, installation, isolation
):
    service = await installation.provide({"stockNodeSelector": STOCK}, control_plane.kubeconfig)

    async def pods():
        return {name_of(each): each for each in await api.items("Pod")}

    async def running(*names):
        found = {name: why_waiting(each) for name, each in (await pods()).items()}
        assert {name for name, state in found.items() if state.startswith("Running")} == set(names), found
        return True

    async with AsyncExitStack() as stack:
        machine = stack.enter_context(Machine(control_plane, "stock"))
        kubelet, plugin = (
            await stack.enter_async_context(RealKubelet(api, machine)),
            CountingPlugin(api, machine, 4),
        )
        for program in (kubelet, plugin):
            await program.start()
            stack.push_async_callback(program.kill)
        await kubelet.until_ready()
        # GPU Feature Discovery's part.
        await api.patch(
            "Node", "stock", {"metadata": {"labels": stock_node("stock", 4)["metadata"]["labels"]}}
        )
        await eventually(lambda: service.used_memory("stock"), "the service to know the node")

        await api.create_all([gpu_pod("share", 1000), gpu_pod("pair", gpus=2)])
        await eventually(lambda: running("pair"), "the pair to run")
        await api.create_all(in_group([gpu_pod(f"g{rank}") for rank in range(3)], "g"))

        async def refused():
            found = await pods()
            return "CardNotShared" in why_waiting(found["share"]) and any(
                "GroupNotFit" in why_waiting(each) for each in found.values()
            )

        await eventually(refused, "the share and the group to be refused")
        await api.delete("Pod", "pair", grace=1)
        await eventually(lambda: running("g0", "g1", "g2"), "the group to run")

        given = [launch.env["NVIDIA_VISIBLE_DEVICES"].split(",") for launch in kubelet.launches]
        assert list(map(len, given)) == [2, 1, 1, 1]
        assert len({card for (card,) in given[1:]}) == 3
        nodes, bound = await api.items("Node"), list(filter(records.node_of, (await pods()).values()))
        assert [each for pod in bound for each in recount.wrong_on_stock(pod)] + recount.locks_left(
            nodes
        ) == []
        assert recount.ledger_differences(await service.nodes(), nodes, bound) == []

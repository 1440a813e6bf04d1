"""`explain` leads with the cause and the next step, and says nothing twice."""

import pytest

from dev.objects import gpu_pod, in_group, node
from dev.polling import eventually
from tests.explain.served import ONE_POOL, reserving
from tests.explain.test_commands import run
from tests.unit.ledgers import running


@pytest.mark.parametrize(
    ("pods", "cause", "step"),
    [
        (
            [gpu_pod("p", 9000)],
            "No node has room",
            "It would fit on n1 if it asked for nvidia.com/gpumem: 4000",
        ),
        ([gpu_pod("p", "lots")], "InvalidRequest", "Correct the pod"),
        (
            [gpu_pod("p", 1, schedulingGates=[{"name": "x"}])],
            "kube-scheduler leaves it",
            "Wait for the controller",
        ),
        (in_group([gpu_pod("p", 9000)], "g", size=2), "g, is not ready", "Create any member"),
        ([gpu_pod("p", 1)], "It fits on 1 of 1 node", "Wait a moment"),
    ],
)
async def test_the_first_three_lines(serve, pods, cause, step):
    site = await serve(node("n1", 16000), running("train", "n1", 12000), *pods)
    printed = await run("explain", "default/p", "--url", site.url)
    name, said, then = printed.partition("\n\n")[0].splitlines()
    assert (name, cause in said, then.startswith(f"Next: {step}")) == ("default/p: waiting", True, True), (
        printed
    )
    assert printed.count(step) == 1


async def test_a_reservation_or_a_coming_node_is_to_be_waited_for(serve):
    site = await reserving(serve)
    assert (await site.explain("wide"))["nextStep"].startswith(
        "Wait for the cards that are reserved for it on n1, by"
    )
    site = await serve(gpu_pod("p", 9000), settings=ONE_POOL)
    await eventually(lambda: site.engine.scale_ups.current)
    assert "Next: Wait. The autoscaler has yet to give 1 node" in await run(
        "explain", "default/p", "--url", site.url
    )
    assert "Asked of the autoscaler\n  - 1 node of pool pool=l4, since" in await run(
        "plan", "--url", site.url
    )


def taint(key):
    return {"key": key, "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        ({"unschedulable": True}, "Uncordon n1: it has room."),
        (
            {"unschedulable": True, "taints": [taint("team")]},
            "Uncordon n1, and tolerate the taint team of n1",
        ),
        (
            {"taints": [taint("node.kubernetes.io/unreachable")]},
            "Mend n1, which is marked node.kubernetes.io/unr",
        ),
        ({"taints": [taint("karpenter.sh/disrupted")]}, "Add a node"),
    ],
)
async def test_a_nodes_state_is_never_to_be_tolerated(serve, spec, remedy):
    site = await serve(node("n1", 16000) | {"spec": spec}, gpu_pod("p", 9000))
    (said,) = (await site.explain("p"))["remedies"]
    assert said.startswith(remedy)


@pytest.mark.parametrize(
    ("gpumem", "message", "is_shown"),
    [
        (9000, "0/1 nodes are available: 1 1/1 CardInsufficientMemory.", False),
        (9000, "0/1 nodes are available: 1 Insufficient cpu.", False),
        (1000, "0/1 nodes are available: 1 1/1 CardInsufficientMemory.", False),
        (1000, "0/1 nodes are available: 1 node(s) exceed a plugin's limit.", True),
        (9000, "0/1 nodes are available: 1 Insufficient nvidia.com/gpumem.", True),
        (9000, 'Post "http://127.0.0.1:8888/filter": connection refused', True),
    ],
)
async def test_kube_schedulers_message_shows_only_where_it_adds_something(serve, gpumem, message, is_shown):
    said = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    site = await serve(node("n1", 8000), gpu_pod("p", gpumem) | {"status": said})
    assert any(message in note for note in (await site.explain("p"))["notes"]) == is_shown

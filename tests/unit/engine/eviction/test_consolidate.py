"""A pool's node whose pods can all go elsewhere is emptied, once."""

import pytest

from dev.objects import already_bound, manifest, pod
from tests.unit.queueing import CARD, Busy, cards, job, movable, on, owned

POOL = {"pool": "l4"}
QUARTER = CARD // 4


def pooled(*objects, queue=(), node_fields=(), **settings):
    """`a` is the node to empty, and `b` has room beside a pod that stays."""
    nodes = cards("a", 1, labels=POOL, **dict(node_fields)), cards("b", 1, labels=POOL)
    queue = {"moves": "evict", **dict(queue)}
    fixed = on("b", 0, "fixed", QUARTER)
    return Busy(*nodes, fixed, *objects, queue=queue, **{"nodePools": [{"selector": POOL}], **settings})


def movers(count=2, **fields):
    return [movable(on("a", 0, f"mover-{at}", QUARTER, **fields)) for at in range(count)]


def idle(cluster, seconds):
    """The simulation ticks only while something waits."""
    for _ in range(seconds // 10):
        cluster.run(10)


@pytest.mark.parametrize("policy", ["pack", "binpack", "spread"])
def test_it_is_emptied_after_a_quiet_time_and_nothing_comes_back(policy):
    cluster = pooled(*movers(), owned(already_bound(pod("agent"), "a"), "DaemonSet"), nodePolicy=policy)
    cluster.termination_seconds, cluster.replacement_seconds = 30, 1
    idle(cluster, 590)
    assert not cluster.evicted
    idle(cluster, 20)
    cluster.add(job("newcomer", QUARTER))
    idle(cluster, 7200)
    assert sorted(cluster.evicted) == ["mover-0", "mover-1"]
    assert [cluster.node_of(name) for name in ("mover-0", "mover-1", "newcomer")] == ["b"] * 3
    assert ("mover-0", "Moved") in cluster.events
    cluster.add(job("whole"))
    assert cluster.node_of("whole") == "a"


def budget():
    selector = {"matchLabels": {"app": "web"}}
    made = manifest("policy/v1", "PodDisruptionBudget", "web", "default", spec={"selector": selector})
    return made | {"status": {"disruptionsAllowed": 1}}


VOLUME = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
LEFT_ALONE = {
    "one pod is not movable": lambda: pooled(*movers(), on("a", 0, "stays", QUARTER)),
    "a pod with no cards pins it": lambda: pooled(*movers(), already_bound(pod("bare"), "a")),
    "not all fit": lambda: pooled(*movers(4)),
    "only an empty node has room": lambda: pooled(*movers(4), cards("c", 1, labels=POOL)),
    "a volume": lambda: pooled(*movers(**VOLUME)),
    "a budget": lambda: pooled(*movers(labels={"app": "web"}), budget()),
    "exempt": lambda: pooled(*movers(), preemptionExempt={"namespaces": ["default"]}),
    "too young": lambda: pooled(*movers(), queue={"minRuntime": 7200}),
    "only reported": lambda: pooled(*movers(), queue={"moves": "report"}),
    "in no pool": lambda: pooled(*movers(), nodePools=[{"selector": {"pool": "other"}}]),
    "its owner keeps it": lambda: pooled(
        *movers(), node_fields={"annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    ),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_no_pod_is_moved_in_vain(case):
    cluster = LEFT_ALONE[case]()
    idle(cluster, 1300)
    assert not cluster.evicted


def test_of_two_nodes_that_could_take_each_others_pods_the_cheaper_goes_within_the_rate():
    pods = [
        movable(on(name, 0, f"{name}-{at}", 1000))
        for name, count in zip("abc", (3, 1, 2), strict=True)
        for at in range(count)
    ]
    nodes = [cards(name, 1, labels=POOL) for name in "abc"]
    cluster = Busy(*nodes, *pods, queue={"moves": "evict", "movesPerHour": 1}, nodePools=[{"selector": POOL}])
    idle(cluster, 3600)
    assert cluster.evicted == ["b-0"]
    idle(cluster, 12000)
    assert (len({each.spec.node_name for each in cluster.pods.values()}), len(cluster.evicted)) == (1, 3)


def test_a_node_opens_again_if_a_pod_cannot_be_evicted():
    cluster = pooled(*movers())
    cluster.denies = lambda pod: bool(pod.spec.node_name)
    idle(cluster, 630)
    assert not (cluster.evicted or cluster.engine.ledger.holds)

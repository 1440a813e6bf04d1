"""Ranking nodes, holding cards and keeping within quota."""

import pytest

from dev.objects import CARD_POLICY, NODE_POLICY, already_bound, card, container, gpu_pod, node, pod
from extender.ledger.allocation import Kind
from extender.ledger.node_state import Flow
from extender.model.refusal import Reason
from extender.model.settings import Settings
from tests.unit.ledgers import add, card_indexes, hold, judge, placer_of, quota, request_of, running

SOFT_TAINT = {"key": "spot", "effect": "PreferNoSchedule"}


def three_nodes():
    nodes = [node(name, 16000) for name in ("half", "empty", "full")]
    return placer_of(*nodes, running("a", "half", 8000), running("b", "full", 12000))


@pytest.mark.parametrize(
    ("policy", "order"), [("binpack", ["full", "half", "empty"]), ("spread", ["empty", "half", "full"])]
)
def test_node_policies(policy, order):
    assert judge(three_nodes(), gpu_pod("p", 1000, annotations={NODE_POLICY: policy})).passed == order


def test_cpu_pods_prefer_nodes_without_cards_then_idle_ones():
    busy = already_bound(pod("old", container(cpu=60)), "busy")
    placer = placer_of(node("cards", 16000), node("busy"), node("idle"), busy)
    assert judge(placer, pod("p")).passed == ["idle", "busy", "cards"]


def test_crowded_nodes_rank_low_and_soft_tainted_ones_lower():
    placer = three_nodes()
    add(placer.ledger, node("full", 16000, taints=[SOFT_TAINT]))
    placer.ledger.set_flow("half", Flow(crowding=3))
    assert judge(placer, gpu_pod("p", 1)).passed == ["empty", "half", "full"]
    tolerant = gpu_pod("p", 1, tolerations=[{"key": "spot", "operator": "Exists"}])
    assert judge(placer, tolerant).passed == ["full", "empty", "half"]


def test_a_stuck_lock_refuses_gpu_pods_only():
    placer = placer_of(node("n", 16000))
    placer.ledger.set_flow("n", Flow(stuck=Reason.NODE_LOCK_STUCK.because("held by a/b")))
    assert judge(placer, gpu_pod("p")).refused == {"n": "NodeLockStuck: held by a/b"}
    assert judge(placer, pod("p")).passed == ["n"]


@pytest.mark.parametrize(
    ("with_percentage", "default_memory", "in_mib"),
    [(gpu_pod("p", 4000, percent=100), 0, 4000), (gpu_pod("p", percent=0), 512, 512)],
)
def test_a_percentage_never_enters_a_score(with_percentage, default_memory, in_mib):
    # Scored as 100%, the empty card would win under spread; scored as 0 MiB, it would too.
    settings = Settings(default_memory=default_memory, node_policy="binpack")
    placer = placer_of(node("n", 4000, 80000), running("old", "n", 1, card=1))
    assert request_of(with_percentage, settings) == request_of(gpu_pod("p", in_mib), settings)
    allocation = hold(placer, with_percentage, "n", settings=settings)
    assert (card_indexes(allocation.grants), allocation.uses[0].memory) == ([[1]], in_mib)


@pytest.mark.parametrize(("count", "passed", "refused"), [(100, 50, 50), (102, 8, 0)])
def test_above_100_nodes_the_answer_is_a_shortlist(count, passed, refused):
    placer = placer_of(*(node(f"n{i}", 16000 if i % 2 else 100) for i in range(count)))
    verdict = judge(placer, gpu_pod("p", 1000))
    assert (len(verdict.passed), len(verdict.refused)) == (passed, refused)
    assert len(judge(placer, gpu_pod("p", 1000), complete=True).passed) == count // 2
    assert len(judge(placer, gpu_pod("p", 20000)).refused) == count


def test_a_card_takes_pods_until_its_memory_is_gone():
    placer = placer_of(node("n", card(46068, slots=30)))
    outcomes = [hold(placer, gpu_pod(f"p{i}", 2000), "n") for i in range(24)]
    assert (len(placer.ledger.holds), outcomes[-1]) == (23, "1/1 CardInsufficientMemory")


def test_holds_take_pod_slots():
    placer = placer_of(node("n", cpu=100, pods=1))
    hold(placer, pod("first"), "n")
    assert hold(placer, pod("second"), "n") == "NodeNoPodSlot"
    assert hold(placer, pod("first"), "n", Kind.BINDING).kind is Kind.BINDING


def test_held_cards_are_kept_while_they_fit_and_swapped_when_they_do_not():
    placer, asking = placer_of(node("n", 16000, 16000)), gpu_pod("p", 8000)
    hold(placer, asking, "n")
    add(placer.ledger, running("other", "n", 8000))
    assert card_indexes(hold(placer, asking, "n").grants) == [[0]]
    add(placer.ledger, running("one-more", "n", 1))
    assert card_indexes(hold(placer, asking, "n").grants) == [[1]]


def test_a_hold_moves_with_its_pod():
    placer = placer_of(node("a", 16000), node("b", 16000))
    hold(placer, gpu_pod("p"), "a")
    hold(placer, gpu_pod("p"), "b")
    assert judge(placer, gpu_pod("q")).passed == ["a"]


def test_a_kept_hold_follows_a_change_to_the_mutex_policy():
    placer = placer_of(node("n", 16000))
    hold(placer, gpu_pod("p", 1), "n")
    hold(placer, gpu_pod("p", 1, annotations={CARD_POLICY: "mutex"}), "n", Kind.BINDING)
    assert hold(placer, gpu_pod("q", 1), "n") == "1/1 ExclusiveDeviceAllocateConflict"


def test_later_holds_that_use_up_the_cores_do_not_shut_out_an_earlier_one():
    placer = placer_of(node("n", 16000))
    for name, cores in (("first", 0), ("second", 50), ("third", 50)):
        hold(placer, gpu_pod(name, 1, cores=cores), "n")
    assert hold(placer, gpu_pod("first", 1), "n", Kind.BINDING).kind is Kind.BINDING
    assert hold(placer, gpu_pod("fourth", 1), "n") == "1/1 CardComputeUnitsExhausted"


def test_a_room_yields_only_to_a_higher_priority_and_only_as_a_last_resort():
    placer = placer_of(node("n", 16000, 8000))
    hold(placer, gpu_pod("preemptor", 16000, priority=5), "n", Kind.NOMINATED)
    assert hold(placer, gpu_pod("p", 9000, priority=5), "n") == "2/2 CardInsufficientMemory"
    assert card_indexes(hold(placer, gpu_pod("q", 8000, priority=6), "n").grants) == [[1]]
    assert card_indexes(hold(placer, gpu_pod("r", 9000, priority=6), "n").grants) == [[0]]


def over(used, asked, limit, name="team", key="gpumem"):
    figures = f"used {used}, asked {asked}, limit {limit}"
    return f"ResourceQuotaNotFit: limits.nvidia.com/{key} of quota {name}: {figures}"


def two_shares(mib):
    return [container(name, gpus=1, gpumem=mib) for name in "ab"]


QUOTA_REFUSALS = {
    "every card": (over(0, 4000, 3000), gpu_pod("p", 2000, gpus=2), quota(memory="3k")),
    "every container": (over(0, 4000, 3000), pod("p", *two_shares(2000)), quota(memory=3000)),
    "a percentage": (over(0, 8000, 7999), gpu_pod("p", percent=50), quota(memory=7999)),
    "a whole card": (over(0, 16000, 8192), gpu_pod("p"), quota(memory="8Gi")),
    "0 blocks": (over(0, 1, 0), gpu_pod("p", 1), quota(memory=0)),
    "cores": (
        over(60, 50, 100, key="gpucores"),
        gpu_pod("p", 1, cores=50),
        quota(cores=100),
        running("a", "n", 1, 60),
    ),
    "an unlimited pod": (over(16000, 1, 16000), gpu_pod("p", 1), quota(memory=16000), running("a", "n", 0)),
    "the tightest": (over(0, 20, 10, "b"), gpu_pod("p", 20), quota("a", memory=15), quota("b", memory=10)),
    "an unreadable limit": (
        over(0, 1, 0) + " (limits.nvidia.com/gpumem is '1500m', which is not a whole number)",
        gpu_pod("p", 1),
        quota(memory="1500m"),
    ),
}


@pytest.mark.parametrize("case", QUOTA_REFUSALS.values(), ids=QUOTA_REFUSALS)
def test_quota_refusals(case):
    refusal, asking, *objects = case
    placer = placer_of(node("n", 16000, 16000), *objects)
    assert judge(placer, asking).refused == {"n": refusal}
    assert hold(placer, asking, "n") == refusal


def test_holds_count_against_quota_but_not_against_their_own_pod():
    placer = placer_of(node("a", 16000), node("b", 16000), quota(memory=3000))
    hold(placer, gpu_pod("p", 3000), "a")
    assert hold(placer, gpu_pod("q", 1), "b") == over(3000, 1, 3000)
    assert hold(placer, gpu_pod("p", 3000), "b").node == "b"
    assert hold(placer, gpu_pod("q", 1, namespace="other"), "b").node == "b"
    assert hold(placer, pod("cpu"), "b").node == "b"


def test_a_share_takes_the_smaller_card_where_the_quota_allows_no_other():
    placer = placer_of(node("n", 80000, 16000), quota(memory=8000))
    assert card_indexes(hold(placer, gpu_pod("p", percent=50), "n").grants) == [[1]]


def by_class(operator, *values):
    return {
        "scopeSelector": {
            "matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]
        }
    }


ELSEWHERE = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaces": ["x"]}]}}


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 5}, {}),
        ({"scopes": ["NotTerminating"]}, {}, {"activeDeadlineSeconds": 5}),
        ({"scopes": ["BestEffort"]}, {"cpu": 0}, {"cpu": 1}),
        ({"scopes": ["NotBestEffort", "NotTerminating"]}, {"cpu": 1}, {}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, {"affinity": ELSEWHERE}, {}),
        (by_class("In", "high"), {"priorityClassName": "high"}, {"priorityClassName": "low"}),
        (by_class("NotIn", "high"), {}, {"priorityClassName": "high"}),
        (by_class("Exists"), {"priorityClassName": "low"}, {}),
        (by_class("DoesNotExist"), {}, {"priorityClassName": "low"}),
    ],
)
def test_a_scoped_quota_counts_and_caps_only_the_pods_in_its_scope(scope, inside, outside):
    bound = [running("in", "n", 70, **inside), running("out", "n", 500, **outside)]
    placer = placer_of(node("n", 16000), quota(memory=100, **scope), *bound)
    assert judge(placer, gpu_pod("p", 31, **inside)).refused == {"n": over(70, 31, 100)}
    assert judge(placer, gpu_pod("p", 31, **outside)).passed == ["n"]


def test_taints_that_have_come_and_gone_are_forgotten():
    def tainted(name, stamp):
        return node(
            name, 8000, taints=[{"key": "candidate", "value": str(stamp), "effect": "PreferNoSchedule"}]
        )

    placer = placer_of(tainted("a", 0), tainted("b", 0), node("c", 8000))
    for stamp in range(1, 30):
        add(placer.ledger, tainted("a", stamp), tainted(f"gone-{stamp}", -stamp))
        assert judge(placer, gpu_pod("p")).passed[0] == "c"
        placer.ledger.remove_node(f"gone-{stamp}")
    assert len(placer.ledger.columns.taint_sets) == 2
    tolerant = gpu_pod("p", tolerations=[{"key": "candidate", "value": "0"}])
    assert judge(placer, tolerant).passed == ["b", "c", "a"]

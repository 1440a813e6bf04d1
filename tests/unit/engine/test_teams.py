"""Teams: caps and guarantees by model, priority between and within teams, and fair turns."""

import random
from collections import Counter

import pytest

from dev import dra
from dev.fleet import STOCK, stock_node
from dev.objects import card, gpu_pod, guarantee, in_group, node, with_metadata
from extender.engine.events import ObjectSeen, PastUseRead
from extender.engine.work import finish
from extender.explain.card_time import CardTime
from extender.model import kube
from extender.model.errors import InputError
from extender.model.settings import parse_settings
from tests.unit.engine.test_claims import Claiming
from tests.unit.ledgers import quota
from tests.unit.queueing import CARD, Busy, cards, job, on, owned

A100, L4, L40S = "NVIDIA A100-SXM4-80GB", "NVIDIA L4", "NVIDIA L40S"
SYSTEM = 2_000_000_000


def of_model(name, model, count):
    return node(name, *[card(CARD, model=model)] * count)


def only(model, pod):
    return with_metadata(pod, annotations={"nvidia.com/use-gputype": model})


def team(*namespaces, weight=1, **limits):
    return {"namespaces": namespaces, "weight": weight, "cards": limits}


def jobs(prefix, count, namespace, **fields):
    return [owned(job(f"{prefix}{at}", namespace=namespace, **fields)) for at in range(count)]


def running(node_name, places, namespace, **fields):
    return [owned(on(node_name, at, f"{namespace}{at}", namespace=namespace, **fields)) for at in places]


def nodes_of(cluster):
    return Counter(cluster.node_of(name) for name in {each.metadata.name for each in cluster.pods.values()})


def test_a_cap_on_one_model_spans_the_namespaces_and_leaves_the_other_models():
    nodes = of_model("a", A100, 8), of_model("l4", L4, 2), of_model("l40s", L40S, 2)
    cluster = Busy(*nodes, teams={"t": team("x", "y", a100={"cap": 3}, L4={"cap": 1})})
    cluster.add(*jobs("x", 4, "x"), *jobs("y", 4, "y"))
    assert nodes_of(cluster) == {"a": 3, "l4": 1, "l40s": 2, None: 2}
    cluster.add(only("A100", job("late", namespace="x")))
    told = cluster.explain("late")
    assert "would pass its team's cap: a100 cards of team t: used 3, asked 1, cap 3" in told.summary
    assert "Raise teams.t.cards.a100.cap from 3 to 4" in told.remedies[0]
    assert "TeamCapReached" in {each.reason for each in told.refusals}


def test_every_key_that_matches_applies_and_a_share_counts_for_its_larger_part():
    cluster = Busy(of_model("a", A100, 4), teams={"t": team("x", A100={"cap": 3}, all={"cap": 1})})
    cluster.add(job("half", 1000, cores=50, namespace="x"), *jobs("q", 3, "x", gpumem=CARD // 4))
    assert cluster.started.keys() == {"half", "q0", "q1"}
    cluster.end("half")
    assert cluster.node_of("q2") == "a"


def test_a_cap_holds_on_a_node_of_two_models_on_stock_nodes_and_beside_a_quota():
    mixed = node("m", card(CARD, model=A100), card(CARD, model=A100), CARD)
    cluster = Busy(mixed, *jobs("x", 3, "x"), teams={"t": team("x", A100={"cap": 1})})
    assert len(cluster.started) == 2
    cluster = Busy(cards("n", 4), quota(memory=CARD), teams={"t": team("default", "y", all={"cap": 3})})
    cluster.add(*jobs("d", 2, "default"), *jobs("y", 3, "y"))
    assert cluster.started.keys() == {"d0", "y0", "y1"}
    cluster = Busy(stock_node("s", 4), stockNodeSelector=STOCK, teams={"t": team("default", all={"cap": 3})})
    cluster.add(gpu_pod("two", gpus=2), gpu_pod("more", gpus=2), gpu_pod("one", gpus=1))
    assert cluster.started.keys() == {"two", "one"}


def test_cards_under_dra_are_capped_reclaimed_and_counted_in_card_hours():
    teams = {"t": team("default", all={"cap": 2}), "u": team("lab", all={"guarantee": 2})}
    pods = [dra.claiming(f"p{at}", "one") for at in range(3)]
    templates = [dra.template("one", dra.request(), namespace=name) for name in ("default", "lab")]
    cluster = Claiming(dra.dra_node("n"), dra.nvidia_slice("n", 3), *templates, *pods, teams=teams)
    assert "would pass its team's cap" in cluster.explain("p2").summary
    meter = CardTime(cluster.engine)
    for now in 0, 3600:
        finish(meter.tend(now), now)
    assert [(account[0], seconds) for account, seconds in meter.totals.today.items()] == [("t", 7200)]
    cluster.add(*(dra.claiming(f"owed{at}", "one", namespace="lab") for at in range(2)), wait=60)
    assert (len(cluster.evicted), cluster.node_of("owed0"), cluster.node_of("owed1")) == (1, "n", "n")


def test_a_group_over_its_cap_on_one_model_takes_another_or_is_told_of_the_cap():
    limits = {"t": team("x", A100={"cap": 2})}
    cluster = Busy(of_model("a", A100, 3), of_model("l", L4, 8), teams=limits)
    cluster.add(*in_group(jobs("g", 3, "x"), "g"))
    assert nodes_of(cluster) == {"l": 3}
    cluster.add(*in_group([only("A100", each) for each in jobs("h", 3, "x")], "h"))
    assert "would pass its team's cap" in cluster.explain("h0").summary


def test_a_namespace_takes_its_use_along_when_its_labels_move_it_into_a_team():
    selected = {"namespaceSelector": {"matchLabels": {"team": "t"}}, "cards": {"all": {"cap": 2}}}
    cluster = Busy(cards("n", 4), *running("n", range(2), "x"), teams={"t": selected})

    def label(**labels):
        seen = kube.Namespace(kube.Metadata("x", labels=labels))
        cluster.engine.see(ObjectSeen(kube.Namespace, "", "x", seen), cluster.now)

    label(team="t")
    cluster.add(job("third", namespace="x"))
    assert not cluster.started
    label()
    cluster.run(1)
    assert cluster.started.keys() == {"third"}


@pytest.mark.parametrize("priority", [0, 1000])
def test_a_guarantee_comes_back_from_a_namespace_in_no_team_once_and_on_its_own_model(priority):
    lent = [*running("a", range(2), "stray", priority=priority), *running("l", [2], "other")]
    teams = {"t": team("x", A100={"guarantee": 1})}
    cluster = Busy(
        of_model("a", A100, 2), of_model("l", L4, 3), *running("l", range(2), "x"), *lent, teams=teams
    )
    cluster.termination_seconds = 30
    cluster.add(*jobs("w", 2, "x"), wait=15)
    cluster.restart()
    cluster.run(7200)
    assert (cluster.node_of("w0"), cluster.node_of("w1")) == ("a", None)
    assert [name for name in cluster.evicted if name.startswith("stray")] in (["stray0"], ["stray1"])
    # Its replacement's priority still counts against pods that no guarantee covers.
    assert len(cluster.evicted) == 1 + bool(priority)


def test_a_job_that_only_partly_fits_its_guarantee_is_a_borrower_and_leaves_once():
    teams = {"five": team("a", all={"guarantee": 5}), "three": team("b", all={"guarantee": 3})}
    cluster = Busy(
        cards("n", 8), job("one", namespace="a"), owned(job("big", gpus=4, namespace="b")), teams=teams
    )
    cluster.add(owned(job("four", gpus=4, namespace="a")), wait=7200)
    assert cluster.evicted == ["big"]
    assert (cluster.node_of("four"), cluster.node_of("big")) == ("n", None)


def test_with_no_guarantee_nothing_is_reclaimed():
    cluster = Busy(cards("n", 2), *running("n", range(2), "b"), teams={"t": team("a", weight=100)})
    cluster.add(job("w", namespace="a"), wait=7200)
    assert not cluster.evicted


def test_a_reclaim_spares_a_pod_with_no_card():
    cluster = Busy(
        node("n", CARD, cpu="4"), gpu_pod("web", gpus=0, cpu="4", namespace="b"), guarantee("a", CARD)
    )
    cluster.add(job("w", cpu="1", namespace="a"), wait=600)
    assert not cluster.evicted


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8))
def test_evictions_never_go_in_circles_and_each_team_gets_what_it_is_owed(seed):
    chance, owed = random.Random(seed), {"a": 4, "b": 3, "c": 1}
    teams = {name: team(name, all={"guarantee": count}) for name, count in owed.items()}
    cluster = Busy(cards("n", 8), teams=teams)
    cluster.termination_seconds = chance.choice([0, 30])
    for at in range(12):
        fields = {"gpus": chance.choice([1, 1, 2, 4]), "priority": chance.choice([0, 0, 5, 10])}
        cluster.add(
            owned(job(f"p{at}", namespace=chance.choice("abcz"), **fields)), wait=chance.choice([1, 60])
        )
    cluster.run(3600)
    settled = len(cluster.evicted)
    cluster.run(3600)
    assert len(cluster.evicted) == settled
    used = Counter()
    for each in cluster.engine.ledger.allocations.values():
        used[each.pod.namespace] += len(each.uses) * (each.kind == "bound")
    waiting = ((each.shape.namespace, each.cards) for each in cluster.engine.jobs)
    assert all(used[name] + asked > owed.get(name, 0) for name, asked in waiting)


@pytest.mark.parametrize(
    ("owed", "rival", "priority", "evicted"),
    [
        (4, "b", 1000, False),
        (1, "b", 1000, False),
        (0, "b", 1, True),
        (4, "b", SYSTEM, True),
        (4, "a2", 1, True),
    ],
)
def test_priority_pushes_no_other_team_below_its_guarantee(owed, rival, priority, evicted):
    teams = {"t": team("a", "a2", all={"guarantee": owed})}
    cluster = Busy(cards("n", 4), job("trainer", gpus=4, namespace="a"), teams=teams)
    cluster.add(job("urgent", namespace=rival, priority=priority), wait=600)
    assert cluster.evicted == ["trainer"] * evicted


def test_priority_takes_what_a_team_has_borrowed_and_no_more():
    cluster = Busy(cards("n", 3), *running("n", range(3), "a"), teams={"t": team("a", all={"guarantee": 2})})
    cluster.add(*jobs("u", 3, "b", priority=5), wait=600)
    assert (len(cluster.evicted), len(cluster.started)) == (1, 1)


def test_kube_scheduler_is_refused_a_victim_within_a_guarantee_and_a_borrower_goes_instead():
    teams = {"t": team("a", all={"guarantee": 1})}
    pods = on("n", 0, "kept", namespace="a", cpu="2"), on("n", 1, "lent", namespace="z", cpu="2", priority=1)
    cluster = Busy(cards("n", 3, cpu="4"), *pods, teams=teams)
    cluster.offered_to = lambda pod: [] if len(cluster.pods) == 3 else ["n"]
    cluster.add(job("urgent", namespace="b", cpu="2", priority=5))
    asking = cluster.engine.preempt(cluster.pod("urgent"), {"n": [cluster.pod("kept").uid]}, cluster.now)
    assert finish(asking, cluster.now) == {}
    cluster.run(30)
    assert (cluster.evicted, cluster.node_of("urgent")) == (["lent"], "n")


@pytest.mark.parametrize("grouped", [False, True])
def test_priority_makes_room_under_the_teams_own_cap_on_another_node(grouped):
    teams = {"t": team("a", "a2", A100={"cap": 3})}
    pods = [*running("m", range(3), "a"), *running("l", [0], "a2"), *running("n", [2], "other", priority=-5)]
    cluster = Busy(of_model("m", A100, 3), of_model("n", A100, 3), of_model("l", L4, 1), *pods, teams=teams)
    cluster.termination_seconds = 30
    urgent = jobs("u", 2, "a2", priority=5, nodeSelector={"kubernetes.io/hostname": "n"})
    cluster.add(*(in_group(urgent, "g") if grouped else urgent), wait=15)
    cluster.restart()
    cluster.run(600)
    assert cluster.started.keys() == {"u0", "u1"}
    assert [name[:1] + str(len(name)) for name in cluster.evicted] == ["a2", "a2"]


def test_under_the_cap_a_pod_of_its_own_goes_before_another_teams_and_none_in_vain():
    teams = {"t": team("a", all={"cap": 1})}
    cluster = Busy(cards("n", 2), *running("n", [0], "a"), *running("n", [1], "z", priority=-5), teams=teams)
    cluster.add(job("too-wide", gpus=2, namespace="a", priority=9), wait=60)
    assert not cluster.evicted
    cluster.add(job("urgent", namespace="a", priority=5), wait=60)
    assert (cluster.evicted, cluster.node_of("urgent")) == (["a0"], "n")


@pytest.mark.parametrize("flooded_for", [1, 7200])
def test_a_flood_does_not_take_every_freed_card(flooded_for):
    cluster = Busy(cards("n", 16), *running("n", range(16), "flood"), *jobs("f", 200, "flood"))
    cluster.run(flooded_for)
    cluster.add(*jobs("late", 2, "other"))
    assert cluster.explain("late0").turn.place == 1
    cluster.end(*(f"flood{at}" for at in range(6)), wait=5)
    assert cluster.started.keys() == {"late0", "late1", "f0", "f1", "f2", "f3"}


def test_a_burst_of_freed_cards_is_shared_by_weight():
    teams = {"light": team("a"), "heavy": team("b", weight=3)}
    cluster = Busy(cards("n", 8), job("whole", gpus=8), teams=teams)
    cluster.add(*jobs("a", 8, "a"), *jobs("b", 8, "b"))
    cluster.end("whole")
    assert Counter(name[0] for name in cluster.started) == {"w": 1, "a": 2, "b": 6}


@pytest.mark.parametrize(("half_life", "first"), [(86400, "b0"), (0, "a0")])
def test_past_use_counts_until_it_fades(half_life, first):
    cluster = Busy(cards("n", 1), on("n", 0, "before", namespace="a"), queue={"halfLife": half_life})
    cluster.run(3600)
    cluster.add(*jobs("a", 1, "a"))
    cluster.add(*jobs("b", 1, "b"))
    cluster.end("before")
    assert cluster.started.keys() == {first}


def test_past_use_halves_in_a_half_life_and_is_taken_over_from_a_record():
    cluster = Busy(cards("n", 1), queue={"halfLife": 1000})
    cluster.engine.see(PastUseRead({"a": 800}, cluster.now - 2000), cluster.now)
    assert cluster.engine.teams.past_use(cluster.now) == pytest.approx({"a": 200})


def test_a_guarantee_of_a_model_that_the_job_cannot_use_gives_it_no_turn():
    teams = {"t": team("a", A100={"guarantee": 1})}
    cluster = Busy(of_model("a", A100, 1), of_model("l", L4, 1), on("l", 0, "first"), teams=teams)
    cluster.add(only("L4", job("old", namespace="b")))
    cluster.add(only("L4", job("young", namespace="a")))
    cluster.end("first")
    assert cluster.started.keys() == {"old"}


def test_a_reservation_is_kept_when_the_teams_order_shifts():
    pods = *running("n", [0], "a"), *running("n", range(1, 4), "b")
    cluster = Busy(cards("n", 4), *pods, queue={"reserveAfter": 60, "halfLife": 0})
    cluster.add(job("wide", gpus=4, namespace="a"), *jobs("w", 100, "b"), wait=120)
    for name in ("b1", "b2", "b3"):
        cluster.end(name, wait=600)
    assert cluster.explain("wide").turn.place > 100
    cluster.end("a0")
    assert cluster.started.keys() == {"wide"}


def test_a_team_that_is_always_ahead_cannot_starve_a_reservation_with_new_jobs():
    cluster = Busy(cards("n", 2), *running("n", range(2), "a"), queue={"reserveAfter": 60})
    cluster.add(job("wide", gpus=2, namespace="a"), wait=30)
    cluster.add(job("early", namespace="b"), wait=600)
    cluster.add(job("late", namespace="b"), wait=600)
    for name in "a0", "early", "a1":
        cluster.end(name, wait=5)
    assert list(cluster.started) == ["early", "wide"]


def test_a_borrowers_reservation_does_not_hold_up_a_guarantee():
    teams = {"t": team("a", all={"guarantee": 1})}
    cluster = Busy(
        cards("n", 2), on("n", 0, "x"), job("wide", gpus=2), queue={"reserveAfter": 0}, teams=teams
    )
    cluster.add(job("owed", namespace="a"), wait=5)
    assert cluster.started.keys() == {"owed"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{a: {namespaces: [x]}, b: {namespaces: [y, x]}}", "namespace x is in two teams, a and b"),
        (
            "{a: {namespaces: [x], cards: {L4: {guarantee: 3, cap: 2}}}}",
            "L4.guarantee is 3, above its cap of 2",
        ),
        ("{a: {namespaces: [x], cards: {L4: {guarantee: 3}, all: {cap: 0}}}}", "above its cap of 0 for all"),
        ("{a: {namespaces: [x], cards: {L4: {cap: 8Gi}}}}", "teams.a.cards.L4.cap is '8Gi'; write a number"),
        ("{a: {namespaces: [x], cards: {L4: {limit: 1}}}}", "unknown key 'teams.a.cards.L4.limit'"),
        ("{a: {namespaces: [x], cards: {'*': {cap: 1}}}}", "write a model"),
        ("{a: {namespaces: [x], weight: 0}}", "teams.a.weight is '0'"),
        ("{a: }", "needs namespaces or a namespaceSelector"),
        ("{a b: {namespaces: [x]}}", "a key of teams is 'a b'"),
        ("{a: {namespaceSelector: {team: a}}}", "unknown key 'teams.a.namespaceSelector.team'"),
        ("{a: {namespaceSelector: {}}, b: {namespaceSelector: {matchLabels: {k: v}}}}", "in team a too"),
    ],
)
def test_bad_teams_are_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_settings(f"teams: {text}")

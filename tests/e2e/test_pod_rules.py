"""Ordinary manifests, with their affinities, owners and budgets, behind the real kube-scheduler."""

import asyncio
from collections import Counter

import pytest

from dev import records
from dev.fault_proxy import EVICTION
from dev.objects import (
    BLOCK,
    HOSTNAME,
    RACK,
    already_bound,
    container,
    gpu_pod,
    in_group,
    name_of,
    pod,
)
from dev.pod_rules import apart, following_a_launcher, one_per_node, spread
from dev.polling import eventually
from tests.e2e.racks import nodes_of, rack, refused_whole, workers

pytestmark = pytest.mark.usefixtures("priorities")

TRAIN = {"labels": {"app": "train"}}
URGENT = {"priorityClassName": "high"}
POLICIES = "/apis/admissionregistration.k8s.io/v1"


def tenants(nodes, cards=1, **fields):
    return [
        already_bound(
            gpu_pod(f"on-{name}-{card}", 16000, priorityClassName="low", **fields), name, (card, 16000, 0)
        )
        for name in map(name_of, nodes)
        for card in range(cards)
    ]


async def test_of_two_interleaved_groups_that_repel_each_other_one_runs_whole(start):
    cluster = await start(*rack("a", 6, 16000, 16000))
    groups = {name: one_per_node(workers(name, 6), "train", "anti-affinity") for name in ("first", "second")}
    for pair in zip(*groups.values(), strict=True):
        await cluster.submit(*pair)
    winner = next(iter(await eventually(lambda: cluster.placements))).partition("-")[0]
    await cluster.running(*groups.pop(winner))
    assert set(nodes_of(cluster, *groups.values())) == {None}
    await cluster.until_at_rest()


async def test_hard_spread_is_met_in_one_rack_or_nobody_binds(start):
    cluster = await start(*rack("a", 2, 16000, 16000, 16000), *rack("b", 4, 16000, 16000))
    too_many = workers("large", 5, **TRAIN, **spread("train"))
    await cluster.submit(*too_many)
    await refused_whole(cluster, too_many, "TopologySpreadExceeded")
    group = await cluster.run(*workers("train", 4, **TRAIN, **spread("train")))
    assert sorted(nodes_of(cluster, group)) == ["b1", "b2", "b3", "b4"]


async def test_members_spread_by_rack_and_node_bind_in_an_order_that_works(start):
    cluster = await start(*rack("a", 2, *[16000] * 4), *rack("b", 2, *[16000] * 4))
    group = workers("train", 8, required=BLOCK, **TRAIN, **spread("train", RACK, HOSTNAME))
    assert set(Counter(nodes_of(cluster, await cluster.run(*group))).values()) == {2}


async def test_workers_that_require_their_launcher_evict_and_bind_beside_it(start):
    cluster = await start(*rack("a", 1, 16000), *(roomy := rack("b", 1, 16000, 16000)))
    await cluster.run_already(*tenants(roomy))
    group = following_a_launcher([gpu_pod(f"worker-{at}", **URGENT) for at in (0, 1)], "launcher")
    assert nodes_of(cluster, await cluster.run(*in_group(group, "train"))) == ["b1"] * 3


@pytest.mark.parametrize("rule", ["anti-affinity", "port", "spread"])
async def test_four_urgent_replicas_that_exclude_each_other_evict_four_pods(start, rule):
    cluster = await start(*(nodes := rack("a", 6, 16000, 16000)))
    await cluster.run_already(*tenants(nodes, 2))
    await cluster.run(*one_per_node([gpu_pod(f"urgent-{at}", **URGENT) for at in range(4)], "web", rule))
    assert len(cluster.removed) == 4


async def test_replicas_for_which_kube_scheduler_evicts_take_a_rack_each(start):
    cluster = await start(*(nodes := [*rack("a", 3, 16000, cpu=4), *rack("b", 1, 16000, cpu=4)]))
    for name in map(name_of, nodes):
        level = "low" if name < "b" else "middle"
        await cluster.run_already(
            already_bound(pod(f"hog-{name}", container(cpu=4), priorityClassName=level), name)
        )
    await cluster.run(
        *(gpu_pod(f"urgent-{at}", cpu=4, **URGENT, **TRAIN, **apart("train", RACK)) for at in (0, 1))
    )
    assert len(cluster.removed) == 2


async def test_a_group_evicts_the_pods_that_hold_its_port(start):
    cluster = await start(*rack("a", 2, 16000))
    holders = [already_bound(pod(f"holder-{name}", priorityClassName="low"), name) for name in ("a1", "a2")]
    await cluster.run_already(*one_per_node(holders, "holder", "port"))
    await cluster.run(*one_per_node(workers("train", 2, **URGENT), "train", "port"))


async def test_a_throttled_eviction_is_tried_again(start, proxy):
    cluster = await start(*(nodes := rack("a", 2, 16000)), through=proxy)
    await cluster.run_already(*in_group(tenants(nodes), "victims"))
    # Both dry runs and the first eviction pass.
    passing, throttled = proxy.hold(EVICTION, 3), proxy.fail(EVICTION, 429, 2)
    passing.released.set()
    await cluster.run(gpu_pod("urgent", **URGENT))
    await cluster.gone("on-a1-0", "on-a2-0")
    assert throttled.struck == 2


@pytest.mark.parametrize("reason", ["Invalid", "RequestEntityTooLarge"], ids=["422", "413"])
async def test_a_policy_that_denies_the_binding_costs_no_victim(start, api, reason):
    cluster = await start(*(nodes := rack("a", 1, 16000)))
    await cluster.run_already(*tenants(nodes))
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    message = f"not this one: {reason}"
    denial = {
        "expression": "!object.metadata.name.startsWith('forbidden')",
        "message": message,
        "reason": reason,
    }
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [denial],
        },
        "validatingadmissionpolicybindings": {"policyName": "forbid", "validationActions": ["Deny"]},
    }

    async def is_in_force():
        binding = {"metadata": {"name": "forbidden"}, "target": {"name": "a1"}}
        (outcome,) = await asyncio.gather(
            api.request("POST", "/api/v1/namespaces/default/pods/forbidden/binding", binding),
            return_exceptions=True,
        )
        return message in str(outcome)

    try:
        for plural, spec in specs.items():
            await api.request("POST", f"{POLICIES}/{plural}", {"metadata": {"name": "forbid"}, "spec": spec})
        await eventually(is_in_force)
        await cluster.submit(gpu_pod("forbidden", **URGENT))
        assert message in await cluster.refused("forbidden", "BindingDenied")
        assert (cluster.removed, await cluster.service.holds()) == (set(), [])
    finally:
        for plural in specs:
            await api.request("DELETE", f"{POLICIES}/{plural}/forbid")


@pytest.mark.parametrize("mode", ["evict", "report"])
async def test_an_urgent_pod_that_must_wait_makes_a_handful_of_events(start, api, mode):
    cluster = await start(
        *(nodes := rack("a", 8, 16000)), settings={} if mode == "evict" else {"preemption": mode}
    )
    await cluster.run_already(*tenants(nodes))
    (waiting,) = await cluster.submit(gpu_pod("urgent", 16001 if mode == "evict" else 16000, **URGENT))
    messages = set()
    for change in range(6):
        await api.annotate("Node", "a1", {"example.com/change": str(change)})
        await asyncio.sleep(0.5)
        messages.add(await cluster.refused(waiting, "CardInsufficientMemory"))
    events = await api.items("Event", fieldSelector=f"involvedObject.uid={records.uid_of(waiting)}")
    assert (len(messages), cluster.removed) == (1, set())
    assert len(events) <= 5

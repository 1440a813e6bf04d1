"""How many nodes each pool lacks, by the steps and the count of `plan`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from extender.engine.view import EngineView, PendingPod
from extender.engine.what_if import WhatIf
from extender.engine.work import Work
from extender.explain.capacity.causes import misfits
from extender.explain.capacity.plan import at_deadlines, copy_cluster
from extender.explain.capacity.pools import Pool, read_pools
from extender.explain.capacity.purchase import nodes_needed
from extender.explain.capacity.shapes import new_node
from extender.explain.capacity.waiters import find_waiters
from extender.model.node import NodeFacts
from extender.model.request import Request
from extender.model.rules import node_rules
from extender.model.words import counted

# Of one pool at a time. The rest are asked for as these come.
_MOST_NODES = 256
# A pod is told only why its first pools are passed over.
_MOST_CAUSES = 4
# kube-scheduler may take this long to bring a pod to a new node, which must not be removed meanwhile.
_RETRY_SECONDS = 60

# Why a pool is not asked on a pod's behalf, given the pool's name and the pod's UID. None if it is.
Objection = Callable[[str, str], str | None]


@dataclass
class Lack:
    pool: Pool
    # The nodes to ask for, and the UIDs of the pods whose jobs need one of them.
    new: list[NodeFacts] = field(default_factory=list)
    lacking: set[str] = field(default_factory=set)
    # The same, with the jobs that the pool's starting nodes are enough for.
    pods: list[str] = field(default_factory=list)
    # The existing nodes that all those would take; and the sound ones that would stand empty even so.
    taken: set[str] = field(default_factory=set)
    idle: list[str] = field(default_factory=list)
    # By UID, the pods that fit one of its empty nodes already, and that node.
    fitting: dict[str, str] = field(default_factory=dict)


@dataclass
class Demand:
    lacks: list[Lack]
    # These three are as in `NodesCounted`.
    passed_over: set[str]
    setbacks: dict[str, str]
    kept: set[str]


def count_demand(
    engine: EngineView, objection: Objection, last_shapes: Mapping[str, list[NodeFacts]], now: float
) -> Work[Demand]:
    """Moves and cordons are left out: nobody may ever act on those."""
    causes: dict[str, list[str]] = {uid: [] for uid in engine.waiting}
    waiters = yield from find_waiters(engine, now)
    # An autoscaler counts rightly for a job with no cards, and may know of cheaper nodes.
    jobs = waiters.lacking_room = [job for job in waiters.lacking_room if any(map(_asks_for_cards, job))]
    cluster = (yield from copy_cluster(engine, waiters, now)) if jobs else None
    rules, created = {node_rules(entry.pod.spec) for job in jobs for entry in job}, engine.scale_ups.created
    pools = yield from read_pools(cluster.engine if cluster else engine, created, rules, last_shapes, now)
    lacks = [Lack(pool) for pool in pools]
    if cluster is None:
        return Demand(lacks, set(causes), {}, set())
    started = yield from cluster.settle()
    places = {pod.uid: cluster.engine.ledger.allocations[pod.uid].node for pod in started}
    for lack in lacks:
        lack.fitting = {uid: name for uid, name in places.items() if name in lack.pool.empty}
    left = list(cluster.engine.waiting.values())
    for facts in (facts for pool in pools for facts in pool.starting.values()):
        cluster.put_node(facts)
        yield None
    yield from cluster.settle()
    yield from at_deadlines(cluster, now)
    for lack in lacks:
        if not (left := [each for each in left if each.uid not in cluster.engine.ledger.allocations]):
            break
        # Only to bring back the pods that the last pool left out: a fork keeps all those before it alive.
        if {each.uid for each in left} != cluster.engine.waiting.keys():
            cluster = yield from cluster.fork(left)
        yield from _leave_out(cluster, lack.pool, objection, causes)
        yield from _buy(cluster, lack, causes)
    for lack in lacks:
        yield from _attribute(cluster, lack, jobs)
    served = {uid for lack in lacks for uid in lack.pods}
    placed = cluster.engine.ledger.allocations
    setbacks = {
        uid: " ".join(each[:_MOST_CAUSES])
        for uid, each in causes.items()
        if each and (uid in served or uid not in placed)
    }
    young = now - engine.settings.timeouts.scale_up - _RETRY_SECONDS
    kept = {name for lack in lacks for name in lack.taken & lack.pool.empty}
    for lack in lacks:
        awaited = (name for uid, name in lack.fitting.items() if not objection(lack.pool.name, uid))
        kept.update(name for name in awaited if created.get(name, 0) > young)
    return Demand(lacks, causes.keys() - served, setbacks, kept)


def _asks_for_cards(entry: PendingPod) -> bool:
    return isinstance(entry.request, Request) and bool(entry.request.asks)


def _leave_out(cluster: WhatIf, pool: Pool, objection: Objection, causes: dict[str, list[str]]) -> Work[None]:
    fresh = [new_node(like, 0) for like in pool.shapes]
    for job in list(cluster.engine.jobs):
        yield None
        if cause := objection(pool.name, job.first.uid) if fresh else _no_shape(pool):
            could_help = not (fresh and any(misfits(job, fresh)))
            for entry in job.members:
                causes.get(entry.uid, []).extend([cause] * could_help)
                cluster.end(entry.uid)


def _no_shape(pool: Pool) -> str:
    return f"Pool {pool.name} has no sound node to go by, so it needs a shape in the setting nodePools."


def _buy(cluster: WhatIf, lack: Lack, causes: dict[str, list[str]]) -> Work[None]:
    pool, limit = lack.pool, lack.pool.spec.max_nodes
    allowed = _MOST_NODES if limit is None else min(_MOST_NODES, max(0, limit - len(pool.nodes)))
    for like in pool.shapes:
        count, helped = yield from nodes_needed(cluster, like, allowed - len(lack.new))
        new = [new_node(like, 1 + number) for number in range(min(count, allowed - len(lack.new)))]
        for facts in new:
            cluster.put_node(facts)
            yield None
        yield from cluster.settle()
        for facts in new:
            # Part of a group's nodes is of no use.
            if len(new) == count or cluster.engine.ledger.node(facts.name).allocations:
                lack.new.append(facts)
            else:
                cluster.remove_node(facts.name)
        if len(new) < count and limit is not None and allowed < _MOST_NODES:
            cause = f"Pool {pool.name} may have only {counted(limit, 'node')}, by its maxNodes."
            for uid in helped & cluster.engine.waiting.keys() & causes.keys():
                causes[uid] += [cause] * (cause not in causes[uid])


def _attribute(cluster: WhatIf, lack: Lack, jobs: list[list[PendingPod]]) -> Work[None]:
    ledger, pool, new = cluster.engine.ledger, lack.pool, {each.name for each in lack.new}
    existing = {node.name for node in pool.nodes}
    for job in jobs:
        yield None
        uids = [each.uid for each in job]
        nodes = {ledger.allocations[uid].node for uid in uids if uid in ledger.allocations}
        if not (nodes.isdisjoint(new) and nodes.isdisjoint(pool.starting)):
            lack.pods += uids
            lack.lacking.update(() if nodes.isdisjoint(new) else uids)
            lack.taken |= nodes & existing
    usual = pool.taint_keys
    lack.idle = [
        node.name
        for node in pool.nodes
        if node.facts and node.cards_refusal() is None and not any(card.closed for card in node.cards)
        if all(each.key in usual or each.effect == "PreferNoSchedule" for each in node.facts.taints)
        if not (any(node.uses()) or any(ledger.node(node.name).uses()))
    ]

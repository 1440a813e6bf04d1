"""The plan: what starts by itself, what uncordoning and moves would start, and the nodes for the rest."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from extender.engine.view import EngineView
from extender.engine.what_if import WhatIf
from extender.engine.work import Work
from extender.explain.capacity.causes import causes_of
from extender.explain.capacity.pools import shapes_of_empty_pools
from extender.explain.capacity.purchase import nodes_needed
from extender.explain.capacity.shapes import describe_shape, find_shapes, is_imagined, uncordoned
from extender.explain.capacity.waiters import MOST_JOBS, Waiters, find_waiters
from extender.explain.nodes import domain_levels
from extender.explain.reports import Asked, MoreNodes, Move, MovePlan, Plan, Soon, Uncordon, Unhelped
from extender.explain.scale_ups import asked_report, setbacks
from extender.ledger.allocation import Kind
from extender.model.kube import format_time
from extender.model.node import NodeFacts
from extender.model.pod import PodFacts
from extender.model.rules import node_rules
from extender.model.words import counted

_MOST_SHAPES = 24
# No new node would be there much sooner.
_SOON_SECONDS = 900


def make_plan(engine: EngineView, now: float) -> Work[Plan]:
    """Each step takes those before it as done. It changes nothing in the engine."""
    waiters = yield from find_waiters(engine, now)
    plan = Plan(engine.role.stale, _names(waiters.held), [], [], [], [])
    if waiters.lacking_room:
        cluster = yield from copy_cluster(engine, waiters, now)
        plan.starting.extend(_names((yield from cluster.settle())))
        plan.soon.extend((yield from at_deadlines(cluster, now)))
        plan.asked.extend((yield from _scaling_up(engine, cluster)))
        plan.uncordon.extend((yield from _uncordoning(cluster)))
        plan.moves.extend((yield from _moving(engine, cluster)))
        yield from _buying(cluster, plan, waiters, now)
        plan.notes.extend(setbacks(engine))
    plan.unhelped.extend(Unhelped(cause, _names(pods)) for cause, pods in waiters.causes.items())
    if plan.moves and engine.settings.queue.moves != "evict":
        plan.notes.insert(0, "The moves are only reported until the setting queue.moves is evict.")
    if not engine.role.active:
        plan.notes.append("This replica does not lead, so it knows of no holds or moves.")
    if waiters.left_out:
        left_out = counted(waiters.left_out, "pod")
        plan.notes.append(f"It covers the first {MOST_JOBS} pods and groups, and leaves out {left_out}.")
    return plan


def copy_cluster(engine: EngineView, waiters: Waiters, now: float) -> Work[WhatIf]:
    """The cluster as it will be once the terminating pods have gone."""
    cluster = WhatIf(engine, now)
    cluster.engine.placer.full_account = 0
    for entry in (entry for job in waiters.lacking_room for entry in job):
        # It may have got its place since the pods were sorted.
        if entry.uid in cluster.engine.ledger.allocations:
            waiters.held.append(entry.facts)
        else:
            cluster.add(entry.pod)
        yield None
    yield from cluster.queue_up()
    for uid in list(cluster.engine.ledger.terminating):
        cluster.end(uid)
        yield None
    return cluster


def at_deadlines(cluster: WhatIf, now: float) -> Work[list[Soon]]:
    engine, ends, found = cluster.engine, list[tuple[float, str]](), []
    for node in engine.ledger.nodes if engine.jobs else ():
        yield None
        for uid, each in node.allocations.items():
            end = engine.end_of(each, now) if each.kind is Kind.BOUND else None
            ends += [(max(now, end), uid)] if end is not None and end <= now + _SOON_SECONDS else []
    for end, together in groupby(sorted(ends), key=itemgetter(0)):
        for _, uid in together:
            cluster.end(uid)
            yield None
        if started := (yield from cluster.settle()):
            found.append(Soon(format_time(end), _names(started)))
    return found


def _scaling_up(engine: EngineView, cluster: WhatIf) -> Work[list[Asked]]:
    found = []
    for scale_up in engine.scale_ups.current:
        for facts in scale_up.nodes:
            cluster.put_node(facts)
            yield None
        found.append(asked_report(scale_up, _names((yield from cluster.settle()))))
    return found


def _uncordoning(cluster: WhatIf) -> Work[list[Uncordon]]:
    """Only the nodes that a pod would then take stay open."""
    ledger, cordoned = cluster.engine.ledger, dict[str, NodeFacts]()
    for node in ledger.nodes.copy() if cluster.engine.jobs else ():
        yield None
        if node.facts is not None and (opened := uncordoned(node.facts)) != node.facts:
            cordoned[node.name] = node.facts
            cluster.put_node(opened)
    started = yield from cluster.settle()
    taken = {ledger.allocations[pod.uid].node for pod in started} & cordoned.keys()
    for name in cordoned.keys() - taken:
        cluster.put_node(cordoned[name])
        yield None
    return [Uncordon(sorted(taken), _names(started))] if started else []


def _moving(engine: EngineView, cluster: WhatIf) -> Work[list[MovePlan]]:
    """Makes the moves that the queue has found, where they still work after those for the jobs ahead."""
    found = []
    for uid in [job.first.uid for job in cluster.engine.jobs]:
        yield None
        job = engine.job_of.get(uid) if uid in cluster.engine.waiting else None
        if job and (places := job.moves) and (olds := cluster.move(places)):
            moves = [Move(str(old.pod), old.node, new.node) for old, new in zip(olds, places, strict=True)]
            found += [MovePlan(_names(started), moves)] if (started := (yield from cluster.settle())) else []
    return found


def _buying(cluster: WhatIf, plan: Plan, waiters: Waiters, now: float) -> Work[None]:
    """A shape that helps only some of the pods is a last resort."""
    engine, tried = cluster.engine, []
    real = [node for node in engine.ledger.nodes if not is_imagined(node.name)]
    rules = {node_rules(entry.pod.spec) for entry in engine.waiting.values()}
    shapes: Sequence[NodeFacts] = ()
    described = shapes_of_empty_pools(engine, real)
    if engine.jobs:
        shapes = [
            *(yield from find_shapes(real, rules, len(domain_levels(engine.settings)))),
            *described.values(),
        ]
    for like in shapes[:_MOST_SHAPES]:
        count, started = yield from nodes_needed(cluster, like)
        tried += [(like, count, started)] if started else []
    helped = {uid for _, _, started in tried for uid in started}
    options = []
    for like, count, started in tried:
        leaves = _names(
            each.facts for uid, each in engine.waiting.items() if uid in helped and uid not in started
        )
        cards = count * len(like.cards)
        starts = _names(each.facts for uid, each in engine.waiting.items() if uid in started)
        pool = next((name for name, shape in described.items() if shape is like), None)
        options.append(
            MoreNodes(like.name, count, describe_shape(like), cards, len(started), leaves, starts, pool)
        )
    options.sort(key=lambda each: (len(each.leaves), each.count, each.cards))
    plan.nodes.extend([each for each in options if not each.leaves] or options)
    for pod, cause in (yield from causes_of(engine, shapes, helped, now)):
        waiters.causes.setdefault(cause, []).append(pod)
    if plan.nodes and plan.nodes[0].leaves:
        plan.notes.append("No one shape takes all of the pods. Add the nodes of one, then ask again.")
    if (more := len(shapes) - _MOST_SHAPES) > 0:
        plan.notes.append(f"It tries the {_MOST_SHAPES} commonest shapes of node, and leaves out {more}.")


def _names(pods: Iterable[PodFacts]) -> list[str]:
    return [str(pod) for pod in pods]

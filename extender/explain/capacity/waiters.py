"""Sorts the waiting pods into those that lack only room, and those that no node would help."""

import math
from dataclasses import dataclass, field

from extender.engine.eligibility import has_hidden_needs, lacks_totals
from extender.engine.engine import Engine
from extender.engine.groups.group import Group
from extender.engine.pending import PendingPod
from extender.engine.queue.order import Rank
from extender.engine.work import Work
from extender.explain.capacity.model import Waiter, lasts
from extender.explain.causes import gate_verdict, group_verdict
from extender.explain.gangs import gang_of
from extender.explain.trial import volume_trouble
from extender.model.pod import PodFacts
from extender.model.refusal import Refusal
from extender.model.rules import node_rules
from extender.placement.candidates import NodeSet
from extender.placement.groups.gang import Member

MOST_WAITERS = 2000


@dataclass
class Waiters:
    # In the order in which they would get room.
    lacking_room: list[Waiter] = field(default_factory=list)
    # Pods for which room is held already.
    held: list[PodFacts] = field(default_factory=list)
    causes: dict[str, list[PodFacts]] = field(default_factory=dict)
    # How many pods lie beyond `MOST_WAITERS`.
    left_out: int = 0


def find_waiters(engine: Engine, now: float) -> Work[Waiters]:
    found, seen = Waiters(), set[str]()
    order = engine.queue.order

    def rank(entry: PendingPod) -> Rank:
        """A pod that has yet to be refused would join the end of the queue."""
        job = order.by_uid.get(entry.uid)
        return order.rank(job) if job else (-entry.facts.priority, True, math.inf, 0)

    for entry in sorted(engine.pending.by_uid.values(), key=rank):
        yield None
        if entry.uid in seen or engine.pending.get(entry.uid) is None:
            continue
        together = engine.groups.placed_with(entry, now)
        seen.update(each.uid for each in together)
        pods, held = [each.facts for each in together], engine.ledger.holds.get(entry.uid)
        if held is not None and lasts(held):
            found.held += pods
        elif len(found.lacking_room) >= MOST_WAITERS:
            found.left_out += len(pods)
        elif isinstance(waiter := _waiter(engine, together, now), Waiter):
            found.lacking_room.append(waiter)
        else:
            found.causes.setdefault(waiter, []).extend(pods)
    return found


def _waiter(engine: Engine, entries: list[PendingPod], now: float) -> Waiter | str:
    """Or the sentence that says what it lacks, if that is not room."""
    for entry in entries:
        if entry.pod.spec.scheduling_gates:
            return gate_verdict(entry)
        if trouble := volume_trouble(entry):
            return f"kube-scheduler offers it no node: {trouble}"
    first = entries[0]
    if isinstance(first.request, Refusal):
        return str(first.request)
    if (group := engine.groups.group_of(first, now)) is not None:
        return _group_waiter(engine, group, now)
    member = Member(first.facts, first.request, NodeSet(0))
    return Waiter((member,), (node_rules(first.pod.spec),), None, (first.facts,), _withheld(engine, first))


def _group_waiter(engine: Engine, group: Group, now: float) -> Waiter | str:
    if (gang := gang_of(engine, group, now)) is None:
        spec = group.spec(now)
        refusal = spec if isinstance(spec, Refusal) else group.refusal
        return group_verdict(str(group), refusal) if refusal else f"{group} has yet to be planned."
    waiting = group.members.waiting
    entries = [waiting.get(each.pod.uid) or group.members.expected[each.pod.uid] for each in gang.members]
    rules = tuple(node_rules(entry.pod.spec) for entry in entries)
    pods = tuple(entry.facts for entry in entries if entry.uid in waiting)
    return Waiter(gang.members, rules, gang, pods, _withheld(engine, entries[0]))


def _withheld(engine: Engine, entry: PendingPod) -> frozenset[str]:
    """The nodes that kube-scheduler did not offer, although they had what it counts."""
    if not has_hidden_needs(entry.pod) or entry.candidates is None or isinstance(entry.request, Refusal):
        return frozenset()
    nodes = zip(engine.ledger.nodes, entry.candidates.mask(engine.ledger).tolist(), strict=True)
    return frozenset(
        node.name for node, offered in nodes if not offered and not lacks_totals(node, entry.request)
    )

"""Groups as the read-only API reports them."""

from itertools import islice

from extender.engine.view import EngineView, GroupSpec, Members, PendingPod
from extender.engine.work import Work
from extender.explain.reports import GroupMember, GroupReport
from extender.ledger.allocation import Kind
from extender.model.limits import MAX_CARD_AMOUNT
from extender.model.pod import PodFacts
from extender.model.request import Request
from extender.model.rules import node_rules
from extender.placement.candidates import NodeSet
from extender.placement.rules import admitting
from extender.workloads.kinds import WORKLOADS

_MOST_LISTED = 256
_MOST_KINDS = 16
# By these a controller names its workload on each pod, even on a lone one, which is no group.
_WORKLOAD_LABELS = {
    "batch.kubernetes.io/job-name",
    *(mark for each in WORKLOADS.values() for mark in each.marks),
}


def group_name(pod: PodFacts) -> str | None:
    """The name by which the API finds the pod's group."""
    key = pod.group
    return None if key is None else f"{key.kind}/{key.namespace}/{key.name}"


def group_title(engine: EngineView, pod: PodFacts) -> str | None:
    """The pod's group as its user knows it: a RayJob, say, and not the RayCluster that was made of it."""
    group = engine.groups.get(pod.uid)
    return None if group is None else _title(group.members)


def is_in_group_called(engine: EngineView, pod: PodFacts, name: str) -> bool:
    return name in names_of_job(engine, pod)


def names_of_job(engine: EngineView, pod: PodFacts) -> tuple[str, ...]:
    """Those by which a user may know the pod's workload."""
    if (group := engine.groups.get(pod.uid)) is None:
        # A Deployment's pods bear its name, and then their template's hash.
        revision = pod.labels.get("pod-template-hash")
        deployment = revision and pod.name.rpartition(f"-{revision}-")[0]
        named = (pod.group.name if pod.group else None, deployment, *map(pod.labels.get, _WORKLOAD_LABELS))
        return tuple(sorted(set(filter(None, named))))
    return tuple(sorted({group.members.key.name, group.members.title[1], group.members.object_key[2]}))


def hardest_member(engine: EngineView, entry: PendingPod, now: float) -> PendingPod:
    """Of the waiting pods of the entry's group: one that fits nowhere even alone, with the most cards."""
    if (group := engine.group_of(entry, now)) is None:
        return entry
    kinds = {each.request: each for each in (*group.members.waiting.values(), entry)}

    def ease(each: PendingPod) -> tuple[bool, int]:
        if not isinstance(request := each.request, Request):
            return False, -MAX_CARD_AMOUNT
        nodes = NodeSet.of(admitting(engine.ledger, node_rules(each.pod.spec)))
        return engine.placer.fits_among(each.facts, request, nodes), -sum(ask.count for ask in request.asks)

    return min(islice(kinds.values(), _MOST_KINDS), key=ease)


def _title(members: Members) -> str:
    kind, name = members.title
    return f"{kind} {members.key.namespace}/{name}"


def group_report(
    engine: EngineView, kind: str, namespace: str, name: str, now: float
) -> Work[GroupReport | None]:
    """None for a group that has no bound or waiting pod."""
    if (group := engine.group_named(kind, namespace, name)) is None:
        return None
    spec, members = group.spec(now), []
    for uid in list(group.members.records):
        yield None
        if (allocation := engine.ledger.allocations.get(uid)) is not None:
            is_bound = allocation.kind is Kind.BOUND
            members.append(
                GroupMember(namespace, allocation.pod.name, "bound" if is_bound else "held", allocation.node)
            )
        elif (entry := engine.waiting.get(uid)) is not None:
            members.append(GroupMember(namespace, entry.facts.name, "waiting", None))
    # Those that need attention come first, and worker-2 before worker-10.
    members.sort(key=lambda each: (each.state != "waiting", len(each.pod), each.pod))
    size = spec.size if isinstance(spec, GroupSpec) else None
    bound = sum(each.state == "bound" for each in members)
    report = GroupReport(
        engine.role.stale, size, len(members), bound, members[:_MOST_LISTED], _title(group.members)
    )
    return report if members else None

"""Groups as the read-only API reports them."""

from extender.engine.view import EngineView, GroupSpec, Members
from extender.engine.work import Work
from extender.explain.reports import GroupMember, GroupReport
from extender.ledger.allocation import Kind
from extender.model.pod import PodFacts

_MOST_LISTED = 256


def group_name(pod: PodFacts) -> str | None:
    """The name by which the API finds the pod's group."""
    key = pod.group
    return None if key is None else f"{key.kind}/{key.namespace}/{key.name}"


def group_title(engine: EngineView, pod: PodFacts) -> str | None:
    """The pod's group as its user knows it: a RayJob, say, and not the RayCluster that was made of it."""
    group = engine.groups.get(pod.uid)
    return None if group is None else _title(group.members)


def is_in_group_called(engine: EngineView, pod: PodFacts, name: str) -> bool:
    if (group := engine.groups.get(pod.uid)) is None:
        return pod.group is not None and pod.group.name == name
    return name in (group.members.key.name, group.members.title[1], group.members.object_key[2])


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

"""Groups as the read-only API reports them."""

from extender.engine.engine import Engine
from extender.engine.groups.members import GroupSpec
from extender.engine.work import Work
from extender.explain.reports import GroupMember, GroupReport
from extender.ledger.claim import Kind
from extender.model.pod import PodFacts

_MOST_LISTED = 256


def group_name(pod: PodFacts) -> str | None:
    """The name by which the API finds the pod's group."""
    key = pod.group
    return None if key is None else f"{key.kind}/{key.namespace}/{key.name}"


def group_report(
    engine: Engine, kind: str, namespace: str, name: str, now: float
) -> Work[GroupReport | None]:
    """None for a group that has no bound or waiting pod."""
    if (group := engine.groups.named(kind, namespace, name)) is None:
        return None
    spec, members = group.spec(now), []
    for uid in list(group.members.records):
        yield None
        if (claim := engine.ledger.claims.get(uid)) is not None:
            is_bound = claim.kind is Kind.BOUND
            members.append(
                GroupMember(namespace, claim.pod.name, "bound" if is_bound else "held", claim.node)
            )
        elif (entry := engine.pending.get(uid)) is not None:
            members.append(GroupMember(namespace, entry.facts.name, "waiting", None))
    # Those that need attention come first, and worker-2 before worker-10.
    members.sort(key=lambda each: (each.state != "waiting", len(each.pod), each.pod))
    size = spec.size if isinstance(spec, GroupSpec) else None
    bound = sum(each.state == "bound" for each in members)
    report = GroupReport(engine.role.stale, size, len(members), bound, members[:_MOST_LISTED])
    return report if members else None

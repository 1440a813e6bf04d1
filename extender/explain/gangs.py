"""A waiting group as a question for the planner, whatever kube-scheduler last offered."""

from extender.engine.eligibility import has_hidden_needs
from extender.engine.engine import Engine
from extender.engine.groups.group import Group
from extender.engine.pending import PendingPod
from extender.model.rules import node_rules
from extender.placement.candidates import NodeSet
from extender.placement.groups.gang import Gang
from extender.placement.rules import admitting


def gang_of(engine: Engine, group: Group, now: float) -> Gang | None:
    """None while it lacks more than room. It is valid until the next `yield`."""
    return group.gang_for_eviction(now, lambda entry: reach_of(engine, entry))


def reach_of(engine: Engine, entry: PendingPod) -> NodeSet:
    """The nodes that kube-scheduler would offer if they had room. Only its offer tells of volumes."""
    if has_hidden_needs(entry.pod) and entry.candidates is not None:
        return entry.candidates
    return NodeSet.of(admitting(engine.ledger, node_rules(entry.pod.spec)))

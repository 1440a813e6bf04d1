"""The feasible nodes: those that kube-scheduler offers for a pod, as far as that can be told beforehand."""

import numpy as np

from extender.engine.cache.pending import PendingPod
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Mask, Rows
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.model.kube import Pod
from extender.model.names import NO_DEVICES
from extender.model.pod import PodFacts, has_hidden_claims, has_hidden_needs, why_unschedulable
from extender.model.request import Request
from extender.model.rules import node_rules
from extender.placement.candidates import NodeSet
from extender.placement.feasibility import feasible
from extender.placement.rules import Rules, admitting, is_reachable, rules_for, suits


def admitted(ledger: Ledger, pod: Pod) -> Mask:
    """By taints and node labels. It is shared, so never changed."""
    return admitting(ledger, node_rules(pod.spec))


def foreseen(ledger: Ledger, entry: PendingPod, *, sure: bool = False) -> NodeSet:
    """Those that it would offer if they had room. `sure` leaves out any that a volume may forbid."""
    nodes = admitted(ledger, entry.pod)
    if sure and has_hidden_needs(entry.pod):
        known = entry.candidates.mask(ledger) if entry.candidates else np.zeros_like(nodes)
        return NodeSet.of(nodes & (known | _past_volumes(ledger, entry)))
    return NodeSet.of(nodes & ~entry.withheld.mask(ledger) if entry.withheld else nodes)


def note_withheld(ledger: Ledger, entry: PendingPod) -> None:
    """Just after a call: the nodes that kube-scheduler keeps from the pod though they have what it counts."""
    if not isinstance(entry.request, Request):
        return
    nodes = _with_room(ledger, entry) & admitted(ledger, entry.pod)
    if entry.is_predicted:
        # It may count a claim that is about to be freed, so its silence proves less.
        if not _names_volumes(entry):
            return
        nodes &= feasible(ledger, entry.request)
    if entry.withheld is not None:
        nodes |= entry.withheld.mask(ledger)
    entry.withheld = NodeSet.of(nodes & ~entry.candidates.mask(ledger) if entry.candidates else nodes, ledger)


def _with_room(ledger: Ledger, entry: PendingPod) -> Mask:
    """For a pod slot, CPU and all else that kube-scheduler counts."""
    nodes: Mask = ledger.columns.free("pods") > 0
    for name, value in entry.asked.host:
        nodes &= ledger.columns.free(name) >= value
    return nodes


def _past_volumes(ledger: Ledger, entry: PendingPod) -> Mask:
    """The nodes that, by kube-scheduler's message, suit the volumes of a pod which it refused for devices.

    It judges a node's CPU, then its volumes, then its devices; and again without the pods of lower priority.
    """
    nodes = np.zeros(len(ledger.columns), np.bool_)
    if entry.is_predicted and not (has_hidden_claims(entry.pod) or _names_volumes(entry)):
        as_it_is, _, without_victims = (why_unschedulable(entry.pod) or "").partition("preemption:")
        if NO_DEVICES in as_it_is:
            nodes |= _with_room(ledger, entry)
        if NO_DEVICES in without_victims:
            nodes |= ledger.columns.lowest_priority < entry.facts.priority
    return nodes


def lacks_devices(entry: PendingPod) -> bool:
    """Whether kube-scheduler has refused a pod with claims for want of room, as far as we can tell."""
    said = why_unschedulable(entry.pod) if entry.is_predicted else None
    return said is not None and (NO_DEVICES in said or not has_hidden_needs(entry.pod))


def _names_volumes(entry: PendingPod) -> bool:
    said = (why_unschedulable(entry.pod) or "").lower()
    return "volume" in said or "disk" in said


def as_offered(ledger: Ledger, pod: Pod, facts: PodFacts, withheld: NodeSet | None = None) -> Rows:
    """The rows for a filter call, where there is no kube-scheduler. Room is the engine's to judge."""
    nodes = admitted(ledger, pod) & ~withheld.mask(ledger) if withheld else admitted(ledger, pod)
    if (rules := rules_for(ledger, facts, _is_bound)) is not None and not rules.unknown:
        # A group's plan judges its affinities itself.
        nodes = nodes & (rules.allowed() if facts.group is None else ~rules.repelled())
    return np.flatnonzero(nodes)


def not_yet_offered(ledger: Ledger, pod: Pod, facts: PodFacts) -> tuple[Mask, bool]:
    """The nodes that only its affinity or spread closes for now, and whether any is open."""
    rules, suited = Rules(ledger, facts, _is_bound), admitted(ledger, pod)
    return suited & rules.unmet(), bool((suited & rules.allowed()).any())


def can_make_room(node: NodeState, pod: Pod) -> bool:
    """No victim ever leaves an unreachable node, whatever the preemptor tolerates."""
    return node.facts is not None and is_reachable(node.facts) and suits(node, pod)


def lacks_totals(node: NodeState, request: Request) -> bool:
    """Whether the node is short of something that kube-scheduler counts."""
    slots = sum(card.slots - load.slots for card, load in zip(node.cards, node.loads, strict=True))
    return (
        not node.free("pods")
        or any(value > node.free(name) for name, value in request.host)
        or sum(ask.count for ask in request.asks) > slots
    )


def leans(pod: PodFacts) -> bool:
    """Whether another pod's arrival can open a node to it."""
    return pod.rules is not None and bool(pod.rules.leaning_terms)


def _is_bound(allocation: Allocation) -> bool:
    return allocation.kind is Kind.BOUND

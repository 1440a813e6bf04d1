"""Nodes, requests and quotas, each read by the source that serves it."""

import msgspec

from extender.devices.dra.source import with_claimed, with_published
from extender.devices.host import host_request
from extender.devices.sources import DEFAULT_SOURCE, SOURCES, source_serving
from extender.model import names
from extender.model.errors import InputError
from extender.model.kube import Node, Pod, ResourceQuota, Taint, UnreadablePod
from extender.model.node import NodeFacts
from extender.model.quantity import amount
from extender.model.quota import Quota, read_limits
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.settings import Settings

_LARGEST_AMOUNT = 2**63 - 1
_CORDON_TAINT = Taint(names.UNSCHEDULABLE, "", "NoSchedule")


def read_node(node: Node, settings: Settings) -> NodeFacts:
    """Never fails: a node that cannot be read offers nothing, and says why."""
    labels = {names.HOSTNAME: node.metadata.name} | node.metadata.labels
    serving = source_serving(labels, settings)
    source, placed = serving or DEFAULT_SOURCE, all(level in labels for level in settings.topology_levels)
    allocatable, problem = _read_allocatable(node)
    facts = NodeFacts(
        name=node.metadata.name,
        allocatable=allocatable,
        labels=labels,
        taints=(*node.spec.taints, _CORDON_TAINT) if node.spec.unschedulable else node.spec.taints,
        path=tuple(labels[level] for level in settings.topology_levels) if placed else None,
        source=source.name,
        allocator=source.allocators[0].name,
        count_resource=source.count_resource(settings),
    )
    try:
        facts = source.with_cards(facts, node)
    except InputError as error:
        problem = str(error)
    refusal = _cards_refusal(facts, problem, serving is not None)
    return with_published(msgspec.structs.replace(facts, cards_refusal=refusal), node.published, settings)


def _read_allocatable(node: Node) -> tuple[dict[str, int], str | None]:
    """The amounts that can be read, and what is wrong with any other."""
    allocatable, problem = {}, None
    for name, value in node.status.allocatable.items():
        try:
            allocatable[name] = amount(name, value)
        except InputError as error:
            problem = f"allocatable {error}"
    return allocatable, problem


def _cards_refusal(facts: NodeFacts, problem: str | None, selected: bool) -> Refusal | None:
    if not selected:
        return Reason.NODE_NOT_SELECTED.because("its labels do not match the nodeSelector setting")
    if problem is not None:
        return Reason.NODE_UNREADABLE.because(problem)
    if not facts.cards:
        return Refusal(Reason.NODE_UNREGISTERED)
    resource = facts.count_resource
    # A card may be booked under a resource of its own.
    if not any(facts.allocatable.get(name) for name in (resource, *(card.booked_as for card in facts.cards))):
        return Reason.NODE_NO_PLUGIN.because(f"allocatable {resource} is 0")
    return None


def resolve_request(pod: Pod, settings: Settings) -> Request:
    """Raises `InputError`, naming the field and value, where the pod cannot be read."""
    if isinstance(pod, UnreadablePod):
        raise InputError(pod.cause)
    for source in SOURCES:
        if (request := source.read_request(pod, settings)).asks:
            break
    if pod.spec.resource_claims and pod.spec.scheduler_name == settings.shares_scheduler_name:
        raise InputError(f"the scheduler {pod.spec.scheduler_name} allocates no claims")
    if pod.spec.claimed is not None:
        request = with_claimed(request, pod, pod.spec.claimed, settings)
    host = host_request(pod, settings)
    if beyond := [name for name, value in host if value > _LARGEST_AMOUNT]:
        raise InputError(f"its containers' requests for {beyond[0]} add up to more than any node can have")
    return msgspec.structs.replace(request, host=host)


def read_quota(quota: ResourceQuota, settings: Settings) -> Quota | None:
    """None for a quota that limits nothing of ours."""
    return read_limits(quota, settings)

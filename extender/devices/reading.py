"""Nodes, requests and quotas, each read by the source that serves it."""

import msgspec

from extender.devices.host import host_request
from extender.devices.sources import ASKED, SOURCES
from extender.model import names
from extender.model.errors import InputError
from extender.model.kube import Node, Pod, ResourceQuota, Taint, UnreadablePod
from extender.model.node import Card, NodeFacts
from extender.model.quantity import amount
from extender.model.quota import Quota, read_limits
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.model.settings import Settings

_LARGEST_AMOUNT = 2**63 - 1
_CORDON_TAINT = Taint(names.UNSCHEDULABLE, "", "NoSchedule")


def read_node(node: Node, settings: Settings) -> NodeFacts:
    """Never fails: a node that cannot be read offers nothing, and says why."""
    meta, source = node.metadata, next(each for each in SOURCES.values() if each.serves(node, settings))
    allocatable, problem = _read_allocatable(node)
    cards: tuple[Card, ...] = ()
    try:
        cards = source.read_cards(node)
    except InputError as error:
        problem = str(error)
    labels = {names.HOSTNAME: meta.name} | meta.labels
    selected, resource = source.is_selected(labels, settings), source.count_resource(settings)
    placed = all(level in labels for level in settings.topology_levels)
    return NodeFacts(
        name=meta.name,
        allocatable=allocatable,
        cards=cards,
        cards_refusal=_cards_refusal(cards, allocatable, resource, problem, selected),
        links=source.read_links(meta.annotations, cards),
        labels=labels,
        taints=(*node.spec.taints, _CORDON_TAINT) if node.spec.unschedulable else node.spec.taints,
        path=tuple(labels[level] for level in settings.topology_levels) if placed else None,
        source=source.name,
        count_resource=resource,
        warnings=source.node_warnings(node, cards),
    )


def _read_allocatable(node: Node) -> tuple[dict[str, int], str | None]:
    """The amounts that can be read, and what is wrong with any other."""
    allocatable, problem = {}, None
    for name, value in node.status.allocatable.items():
        try:
            allocatable[name] = amount(name, value)
        except InputError as error:
            problem = f"allocatable {error}"
    return allocatable, problem


def _cards_refusal(
    cards: tuple[Card, ...], allocatable: dict[str, int], resource: str, problem: str | None, selected: bool
) -> Refusal | None:
    if not selected:
        return Reason.NODE_NOT_SELECTED.because("its labels do not match the nodeSelector setting")
    if problem is not None:
        return Reason.NODE_UNREADABLE.because(problem)
    if not cards:
        return Refusal(Reason.NODE_UNREGISTERED)
    if not any(allocatable.get(card.pool or resource) for card in cards):
        return Reason.NODE_NO_PLUGIN.because(f"allocatable {resource} is 0")
    return None


def resolve_request(pod: Pod, settings: Settings) -> Request:
    """Raises `InputError`, naming the field and value, where the pod cannot be read."""
    if isinstance(pod, UnreadablePod):
        raise InputError(pod.cause)
    for source in ASKED:
        if (request := source.read_request(pod, settings)).asks:
            break
    host = host_request(pod, settings)
    if beyond := [name for name, value in host if value > _LARGEST_AMOUNT]:
        raise InputError(f"its containers' requests for {beyond[0]} add up to more than any node can have")
    return msgspec.structs.replace(request, host=host)


def read_quota(quota: ResourceQuota, settings: Settings) -> Quota | None:
    """None for a quota that limits neither card memory nor cores."""
    return read_limits(quota, settings)

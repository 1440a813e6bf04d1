"""What a node offers, read once from its object."""

import msgspec

from extender.model import names
from extender.model.cards import Card, Links, parse_cards, parse_links
from extender.model.errors import InputError
from extender.model.kube import Node, Taint
from extender.model.quantity import amount
from extender.model.refusal import Reason, Refusal
from extender.model.selectors import has_labels
from extender.model.settings import Settings

_CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    # CPU in millicores, the rest in units; `pods` is the number of pod slots.
    allocatable: dict[str, int]
    cards: tuple[Card, ...] = ()
    # Why none of the cards may be booked. Pods with no GPU are not affected.
    cards_refusal: Refusal | None = None
    links: Links | None = None
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    # The value of each topology level, widest first; None unless the node has them all.
    path: tuple[str, ...] | None = ()


def read_node(node: Node, settings: Settings) -> NodeFacts:
    """Never fails: a node that cannot be read offers nothing, and says why."""
    meta = node.metadata
    allocatable, problem = _read_allocatable(node)
    cards: tuple[Card, ...] = ()
    try:
        cards = parse_cards(meta.annotations.get(names.REGISTER, ""), meta.annotations.get(names.CORDON, ""))
    except InputError as error:
        problem = str(error)
    labels = {names.HOSTNAME: meta.name} | meta.labels
    refusal = _cards_refusal(cards, allocatable, problem, has_labels(labels, settings.node_selector))
    placed = all(level in labels for level in settings.topology_levels)
    return NodeFacts(
        name=meta.name,
        allocatable=allocatable,
        cards=cards,
        cards_refusal=refusal,
        links=parse_links(meta.annotations, cards),
        labels=labels,
        taints=(*node.spec.taints, _CORDON_TAINT) if node.spec.unschedulable else node.spec.taints,
        path=tuple(labels[level] for level in settings.topology_levels) if placed else None,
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
    cards: tuple[Card, ...], allocatable: dict[str, int], problem: str | None, selected: bool
) -> Refusal | None:
    if not selected:
        return Reason.NODE_NOT_SELECTED.because("its labels do not match the nodeSelector setting")
    if problem is not None:
        return Reason.NODE_UNREADABLE.because(problem)
    if not cards:
        return Refusal(Reason.NODE_UNREGISTERED)
    if not allocatable.get(names.GPU):
        return Reason.NODE_NO_PLUGIN.because(f"allocatable {names.GPU} is 0")
    return None

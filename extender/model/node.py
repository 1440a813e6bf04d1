"""What a node offers, read once from its object."""

import msgspec

from extender.model import names
from extender.model.cards import Card, Links, parse_cards, parse_links
from extender.model.errors import InputError
from extender.model.kube import Node, Taint
from extender.model.quantity import amount
from extender.model.reasons import Reason
from extender.model.selectors import has_labels
from extender.model.settings import Settings

_CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class NodeFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    # CPU in millicores, the rest in units; `pods` is the number of pod slots.
    allocatable: dict[str, int]
    cards: tuple[Card, ...] = ()
    # Why none of the cards may be booked. Pods with no GPU are not affected.
    cards_refusal: str | None = None
    links: Links | None = None
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    # The value of each topology level, widest first; None unless the node has them all.
    path: tuple[str, ...] | None = ()


def read_node(node: Node, settings: Settings) -> NodeFacts:
    """Never fails: a node that cannot be read offers nothing, and says why."""
    meta = node.metadata
    allocatable: dict[str, int] = {}
    cards: tuple[Card, ...] = ()
    try:
        allocatable = {name: amount(name, value) for name, value in node.status.allocatable.items()}
        cards = parse_cards(meta.annotations.get(names.REGISTER, ""), meta.annotations.get(names.CORDON, ""))
        refusal = _cards_refusal(cards, allocatable, has_labels(meta.labels, settings.node_selector))
    except InputError as error:
        refusal = Reason.NODE_UNREADABLE.because(str(error))
    labels = {names.HOSTNAME: meta.name} | meta.labels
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


def _cards_refusal(cards: tuple[Card, ...], allocatable: dict[str, int], selected: bool) -> str | None:
    if not selected:
        return Reason.NODE_NOT_SELECTED.because("its labels do not match the nodeSelector setting")
    if not cards:
        return Reason.NODE_UNREGISTERED.value
    if not allocatable.get(names.GPU):
        return Reason.NODE_NO_PLUGIN.because(f"allocatable {names.GPU} is 0")
    return None

"""HAMi as a source of cards: shared ones, and those in MIG mode."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from extender.devices import hami
from extender.devices.allocator import Allocator
from extender.devices.hami import request
from extender.devices.hami.cards import cordon_warnings, parse_cards, parse_links
from extender.devices.hami.mig.allocator import Instances
from extender.devices.hami.mig.rule import MigCard
from extender.devices.hami.shares.allocator import Shares
from extender.model.kube import Node
from extender.model.node import NodeFacts
from extender.model.selectors import has_labels
from extender.model.settings import Settings


class Hami:
    name = hami.NAME
    allocators: Sequence[Allocator[Any]] = (Shares(), Instances())
    node_annotations: Sequence[str] = (hami.REGISTER, hami.CORDON, hami.LINKS)
    pod_annotations: Sequence[str] = (
        *request.ANNOTATIONS,
        hami.ALLOCATED,
        hami.ASSIGNED_NODE,
        hami.MIG_ALLOCATIONS,
    )

    asks_for_cards = staticmethod(request.asks_for_cards)
    read_request = staticmethod(request.read_request)

    def serves(self, labels: Mapping[str, str], settings: Settings) -> bool:
        return has_labels(labels, settings.node_selector)

    def count_resource(self, settings: Settings) -> str:
        return settings.resource_names.count

    def with_cards(self, facts: NodeFacts, node: Node) -> NodeFacts:
        annotations = node.metadata.annotations
        cards = parse_cards(annotations.get(hami.REGISTER, ""), annotations.get(hami.CORDON, ""))
        return replace(
            facts,
            cards=cards,
            allocator=Instances.name if cards and isinstance(cards[0], MigCard) else Shares.name,
            links=parse_links(annotations, cards),
            warnings=cordon_warnings(node, cards),
        )

"""What a source of cards must tell, and the table of those that exist."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from extender.devices.allocator import Allocator
from extender.devices.dra.allocator import Claims
from extender.devices.hami.source import Hami
from extender.devices.stock.source import Stock
from extender.model.kube import Container, Node, Pod
from extender.model.names import MAINTENANCE
from extender.model.node import NodeFacts
from extender.model.request import Request
from extender.model.settings import Settings


class Source(Protocol):
    """Reads a device plugin's cards, and what pods ask of it. What cannot be read raises `InputError`."""

    name: str
    # The first is for a node whose cards are unknown.
    allocators: Sequence[Allocator[Any]]
    # All that it reads. A change to any other annotation is ignored, and a recording leaves it out.
    node_annotations: Sequence[str]
    pod_annotations: Sequence[str]

    def serves(self, labels: Mapping[str, str], settings: Settings) -> bool: ...

    def count_resource(self, settings: Settings) -> str: ...

    def with_cards(self, facts: NodeFacts, node: Node) -> NodeFacts:
        """Adds the cards, and all else that it knows of the node."""

    def asks_for_cards(self, container: Container, settings: Settings) -> bool: ...

    def read_request(self, pod: Pod, settings: Settings) -> Request:
        """The pod's asks and preferences, without what it takes of the node itself."""


# It also reads the nodes that no source serves, since their pods count against quotas.
DEFAULT_SOURCE: Source = Hami()
# The first that serves a node, or that a pod asks, has it.
SOURCES: tuple[Source, ...] = (Stock(), DEFAULT_SOURCE)

ALLOCATORS = {allocator.name: allocator for source in SOURCES for allocator in source.allocators}
# DRA's cards are in no node's own object, so `reading.py` lays them over what a source has read.
ALLOCATORS[Claims.name] = Claims()
DEFAULT_ALLOCATOR = DEFAULT_SOURCE.allocators[0]
NODE_ANNOTATIONS = (MAINTENANCE, *(key for source in SOURCES for key in source.node_annotations))
POD_ANNOTATIONS = tuple(key for source in SOURCES for key in source.pod_annotations)


def source_serving(labels: Mapping[str, str], settings: Settings) -> Source | None:
    return next((source for source in SOURCES if source.serves(labels, settings)), None)


def source_asked_by(container: Container, settings: Settings) -> Source | None:
    """None for an ordinary CPU container."""
    return next((source for source in SOURCES if source.asks_for_cards(container, settings)), None)


def may_reach_hami(node_selector: Mapping[str, str], asked: Collection[Source], settings: Settings) -> bool:
    """If not, the pod needs no booking to start, and has no limits to escape."""
    return DEFAULT_SOURCE in asked and source_serving(node_selector, settings) in (DEFAULT_SOURCE, None)

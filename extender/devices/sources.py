"""What a source of cards must tell, and the table of those that exist."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from extender.devices.hami.source import Hami, HamiMig
from extender.devices.stock import Stock
from extender.model.grants import Grants
from extender.model.kube import Container, Node, Pod
from extender.model.mig import CreatedInstance
from extender.model.node import Card, Links
from extender.model.request import CardPolicy, Request
from extender.model.settings import Settings


class Source(Protocol):
    """A device plugin, as the scheduler meets it. What cannot be read raises `InputError`."""

    name: str
    # All that it reads. A change to any other annotation is ignored, and a recording leaves it out.
    node_annotations: Sequence[str]
    pod_annotations: Sequence[str]
    # Matches the pod annotations that only a scheduler or the plugin writes; empty if there are none.
    records: str
    # Whether a node takes one GPU pod at a time, under the node lock.
    needs_lock: bool
    # Whether a hand-over fails if its pod is patched meanwhile, or another GPU pod of the node terminates.
    is_easily_disturbed: bool
    # The label that names a bound pod's node, and the one by which a pod has the webhook ignore it.
    node_label: str | None
    opt_out_label: str

    def serves(self, node: Node, settings: Settings) -> bool: ...

    def is_selected(self, labels: Mapping[str, str], settings: Settings) -> bool:
        """Whether the cards of a node that it serves are ours to book."""

    def count_resource(self, settings: Settings) -> str: ...

    def read_cards(self, node: Node) -> tuple[Card, ...]: ...

    def read_links(self, annotations: Mapping[str, str], cards: tuple[Card, ...], /) -> Links | None: ...

    def node_warnings(self, node: Node, cards: tuple[Card, ...], /) -> tuple[str, ...]: ...

    def asks_for_cards(self, container: Container, settings: Settings) -> bool: ...

    def read_request(self, pod: Pod, settings: Settings) -> Request:
        """The pod's asks and preferences, without what it takes of the node itself."""

    def read_card_policy(self, annotations: Mapping[str, str], default: str) -> CardPolicy: ...

    def recorded_grants(self, pod: Pod, settings: Settings) -> Grants: ...

    def created_instances(self, pod: Pod) -> tuple[CreatedInstance, ...]: ...

    def binding_annotations(self, pod: Pod, node: str, grants: Grants, now: float) -> dict[str, str]: ...

    def was_served(self, pod: Pod) -> bool:
        """Whether the plugin has handed all of the bound pod's cards over, and so will release the lock."""

    def early_choice(self, pod: Pod) -> tuple[str, str] | None:
        """The node that the source's own scheduler chose for an unbound pod, and a mark of that choice."""

    def cannot_be_fenced(self, pod: Pod, settings: Settings) -> bool:
        """Whether that scheduler is binding the pod, in a way that no write of ours can stop."""

    def container_variables(
        self, container: Container, settings: Settings, *, has_gpu: bool
    ) -> dict[str, str]:
        """The environment that the webhook sets."""


# It serves every node that no other source does, so it comes last.
DEFAULT_SOURCE: Source = Hami()
_IN_TURN: tuple[Source, ...] = (Stock(), HamiMig(), DEFAULT_SOURCE)
SOURCES = {source.name: source for source in _IN_TURN}

# Those that have a way of their own to be asked. The others are asked as the default is.
ASKED = (SOURCES[Stock.name], DEFAULT_SOURCE)

NODE_ANNOTATIONS = tuple(dict.fromkeys(key for each in SOURCES.values() for key in each.node_annotations))
POD_ANNOTATIONS = tuple(dict.fromkeys(key for each in SOURCES.values() for key in each.pod_annotations))


def source_asked_by(container: Container, settings: Settings) -> Source | None:
    """None for an ordinary CPU container."""
    return next((source for source in ASKED if source.asks_for_cards(container, settings)), None)

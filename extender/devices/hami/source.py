"""HAMi as a source of cards: shared ones, and those in MIG mode."""

from collections.abc import Mapping, Sequence

from extender.devices import hami
from extender.devices.hami import admission, booking, cards, mig, request
from extender.model.grants import Grants
from extender.model.kube import Container, Node, Pod
from extender.model.node import Card, Links
from extender.model.request import Request
from extender.model.selectors import has_labels
from extender.model.settings import Settings


class Hami:
    name = "hami"
    node_annotations: Sequence[str] = (hami.REGISTER, hami.CORDON, hami.LINKS)
    pod_annotations: Sequence[str] = (
        *request.ANNOTATIONS,
        hami.ALLOCATED,
        hami.ASSIGNED_NODE,
        hami.MIG_ALLOCATIONS,
    )
    records = "hami[.]io/(vgpu-(node|time|mig-allocations)|bind-(phase|time)|.+-(allocated|to-allocate))"
    needs_lock = True
    is_easily_disturbed = False
    node_label: str | None = hami.ASSIGNED_NODE
    opt_out_label = "hami.io/webhook"

    read_card_policy = staticmethod(request.read_card_policy)
    created_instances = staticmethod(mig.created_instances)
    was_served = staticmethod(booking.was_served)
    early_choice = staticmethod(booking.early_choice)
    cannot_be_fenced = staticmethod(booking.cannot_be_fenced)
    container_variables = staticmethod(admission.container_variables)

    def serves(self, node: Node, settings: Settings) -> bool:
        """Any node: one whose plugin has yet to register its cards looks like one that has none."""
        return True

    def is_selected(self, labels: Mapping[str, str], settings: Settings) -> bool:
        return has_labels(labels, settings.node_selector)

    def count_resource(self, settings: Settings) -> str:
        return settings.resource_names.count

    def read_cards(self, node: Node) -> tuple[Card, ...]:
        return cards.read_cards(node)

    def read_links(self, annotations: Mapping[str, str], registered: tuple[Card, ...], /) -> Links | None:
        return cards.parse_links(annotations, registered)

    def node_warnings(self, node: Node, registered: tuple[Card, ...], /) -> tuple[str, ...]:
        return cards.cordon_warnings(node, registered)

    def asks_for_cards(self, container: Container, settings: Settings) -> bool:
        return request.asks_for_cards(container, settings)

    def read_request(self, pod: Pod, settings: Settings) -> Request:
        return request.read_request(pod, settings)

    def recorded_grants(self, pod: Pod, settings: Settings) -> Grants:
        return booking.recorded_grants(pod, settings)

    def binding_annotations(self, pod: Pod, node: str, grants: Grants, now: float) -> dict[str, str]:
        return booking.binding_annotations(pod, node, grants, now)


class HamiMig(Hami):
    """The plugin in MIG mode, from 2.10. Each Allocate first reconciles the instances of the whole node."""

    name = "hami-mig"
    is_easily_disturbed = True

    def serves(self, node: Node, settings: Settings) -> bool:
        return '"migProfiles"' in node.metadata.annotations.get(hami.REGISTER, "")

    def recorded_grants(self, pod: Pod, settings: Settings) -> Grants:
        return booking.recorded_grants(pod, settings, on_mig=True)

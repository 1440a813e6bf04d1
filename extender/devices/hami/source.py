"""HAMi as a source of cards."""

from collections.abc import Sequence

from extender.devices import hami
from extender.devices.hami import admission, booking, cards, request
from extender.model.kube import Node
from extender.model.settings import Settings


class Hami:
    name = "hami"
    count_resource = hami.GPU
    card_resources: Sequence[str] = hami.CARD_RESOURCES
    quota_keys = (f"limits.{hami.GPU_MEMORY}", f"limits.{hami.GPU_CORES}")
    node_annotations: Sequence[str] = (hami.REGISTER, hami.CORDON, hami.LINKS)
    pod_annotations: Sequence[str] = (*request.ANNOTATIONS, hami.ALLOCATED, hami.ASSIGNED_NODE)
    records = "hami[.]io/(vgpu-(node|time|mig-allocations)|bind-(phase|time)|.+-(allocated|to-allocate))"
    needs_lock = True
    node_label: str | None = hami.ASSIGNED_NODE
    opt_out_label = "hami.io/webhook"

    read_cards = staticmethod(cards.read_cards)
    read_links = staticmethod(cards.parse_links)
    asks_for_cards = staticmethod(request.asks_for_cards)
    read_request = staticmethod(request.read_request)
    read_card_policy = staticmethod(request.read_card_policy)
    recorded_grants = staticmethod(booking.recorded_grants)
    binding_annotations = staticmethod(booking.binding_annotations)
    was_served = staticmethod(booking.was_served)
    early_choice = staticmethod(booking.early_choice)
    cannot_be_fenced = staticmethod(booking.cannot_be_fenced)
    container_variables = staticmethod(admission.container_variables)

    def serves(self, node: Node, settings: Settings) -> bool:
        """Any node: one whose plugin has yet to register its cards looks like one that has none."""
        return True

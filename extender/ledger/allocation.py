"""What one pod takes of one node."""

import enum
import sys
from typing import Any

import msgspec

from extender.devices.allocator import Allocator
from extender.devices.host import host_request
from extender.devices.sources import DEFAULT_ALLOCATOR
from extender.model.errors import InputError
from extender.model.grants import CardUse, Grants, Record, is_initialised, largest_use, peak_use
from extender.model.kube import Pod, UnreadablePod
from extender.model.mig import CreatedInstance
from extender.model.pod import PodFacts
from extender.model.refusal import Refusal
from extender.model.request import Amounts, Request
from extender.model.settings import Settings
from extender.workloads.kinds import read_pod


class Kind(enum.StrEnum):
    BOUND = "bound"
    # A single pod's hold, from its last filter or prioritize call until its bind.
    SINGLE = "single"
    # The pod's bind is in line for the node lock, or under way.
    BINDING = "binding"
    GROUP = "group"
    # Kept for a preemptor. It overlaps its victims until they are gone.
    NOMINATED = "room"
    # What HAMi's scheduler has booked on a pod that it has yet to bind.
    HAMI = "hami"
    # Freed room that is due to a waiting pod, until kube-scheduler brings the pod.
    OFFERED = "offered"
    # Reserved for a job that has waited too long. It overlaps the pods that have yet to end.
    RESERVED = "reserved"
    # A moved pod's new place, until its replacement is bound.
    DESTINATION = "move"
    # A DRA claim that has devices and no bound pod, under a UID of its own.
    CLAIM = "claim"
    # A whole node that is to be empty by some time.
    MAINTENANCE = "maintenance"
    # A whole node whose pods are being moved, so that an autoscaler can remove it.
    EMPTYING = "emptying"

    @property
    def is_stand_in(self) -> bool:
        """Such an allocation stands in for a pod, under a UID of its own."""
        return self in _STAND_INS

    @property
    def is_reserved(self) -> bool:
        """Whether a reservation keeps it."""
        return self.is_stand_in or self is Kind.NOMINATED or self is Kind.OFFERED


_STAND_INS = frozenset((Kind.RESERVED, Kind.DESTINATION, Kind.MAINTENANCE, Kind.EMPTYING))


class Allocation(msgspec.Struct, frozen=True, gc=False):
    pod: PodFacts
    node: str
    kind: Kind
    host: Amounts = ()
    grants: Grants = ()
    uses: tuple[CardUse, ...] = ()
    # The mutex policy: no other pod may join its cards.
    exclusive: bool = False
    # Why the pod's cards are unknown. It may then hold any card of its node.
    unreadable: str | None = None
    created: tuple[CreatedInstance, ...] = ()
    expires: float | None = None
    # Orders the allocations that this process made; None for those read from the cluster.
    turn: int | None = None
    # The pod's annotation has changed since it was bound, so the allocation can only grow.
    edited: bool = False
    # Its cards follow from `host`, and have no record.
    implied: bool = False
    # No priority may take the hold: its Binding is being written, or its group has started.
    firm: bool = False
    # It takes all of its node's cards, of whatever kind, and this is what other pods are told.
    closure: Refusal | None = None

    @property
    def yields(self) -> bool:
        """Whether a pod of higher priority may take its place without an eviction."""
        return self.kind not in (Kind.BOUND, Kind.HAMI, Kind.CLAIM) and not self.firm

    @property
    def promised_turn(self) -> int | None:
        """None if kube-scheduler knows of it; or will by then, as with the members before it in a plan."""
        return self.turn if self.kind is Kind.GROUP or self.kind.is_reserved else None


def granted_allocation(pod: PodFacts, node: str, kind: Kind, request: Request, grants: Grants) -> Allocation:
    """An allocation on cards that the fit rule chose."""
    exclusive = bool(grants) and request.card_policy.exclusive
    return Allocation(pod, node, kind, request.host, grants, peak_use(grants), exclusive)


def recorded_allocation(
    pod: Pod, node: str, settings: Settings, allocator: Allocator[Any] = DEFAULT_ALLOCATOR
) -> Allocation:
    """A booking of the cards that the pod has on record."""
    host: Amounts = ()
    record, unreadable = Record(), pod.cause if isinstance(pod, UnreadablePod) else None
    try:
        host = host_request(pod, settings)
        record = allocator.read_record(pod, settings)
    except InputError as error:
        unreadable = str(error)
    grants, exclusive = record.grants, record.exclusive
    uses = (
        peak_use(grants, initialised=not settings.keep_init_shares and is_initialised(pod)) if grants else ()
    )
    return Allocation(
        read_pod(pod), sys.intern(node), Kind.BOUND, host, grants, uses, exclusive, unreadable, record.created
    )


def after_update(held: Allocation, recorded: Allocation, allocator: Allocator[Any]) -> Allocation:
    """A bound pod's allocation after a change to the pod. Editing an annotation never frees anything."""
    changed = recorded.grants != held.grants or (recorded.unreadable is None) != (held.unreadable is None)
    exclusive = held.exclusive or recorded.exclusive
    if held.implied:
        return msgspec.structs.replace(recorded, implied=True)
    if not (changed or held.edited):
        return msgspec.structs.replace(recorded, exclusive=exclusive, turn=held.turn)
    uses = largest_use((*held.uses, *recorded.uses))
    # Where a garbled record fails other pods, it does so for as long as it is there.
    is_about_plugin = allocator.is_easily_disturbed or not uses
    return msgspec.structs.replace(
        held,
        pod=recorded.pod,
        host=recorded.host,
        uses=uses,
        exclusive=exclusive,
        edited=True,
        unreadable=recorded.unreadable if is_about_plugin else held.unreadable,
    )


def is_unlimited(allocation: Allocation) -> bool:
    """Whether an older HAMi recorded 0 MiB, so that the pod runs with no memory limit."""
    return any(use.memory is None for use in allocation.uses)

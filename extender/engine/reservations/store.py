"""The one store of reservations: it books their cards, ends them in time, and keeps their record."""

import copy
import weakref
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Generic, TypeVar

from msgspec.structs import replace

from extender.engine.cache.cache import Part
from extender.engine.effects import Record
from extender.engine.work import Work
from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.node_state import NodeState
from extender.ledger.reservation import Reservation, stand_in
from extender.ledger.views import vacated
from extender.model import kube
from extender.model.pod import PodFacts
from extender.model.record import Recorded, format_record, has_record, parse_record
from extender.model.refusal import Reason, Refusal
from extender.model.request import Request
from extender.placement.fit import fits, named_grants

R = TypeVar("R", bound=Reservation)


@dataclass
class Purpose(Part, Generic[R]):
    """One reason to reserve. Its class attributes are its row in the table of reservations."""

    _store: "Reservations"
    kind: ClassVar[Kind]
    # What a pod is told that only such a reservation keeps off a node. Empty leaves it the cards' reasons.
    refusal: ClassVar[str] = ""
    # Whether a replica that does not lead keeps it too. Otherwise it is read at the start of a term.
    is_followed: ClassVar[bool] = False
    # Whether a fork keeps it. One that ends sooner than a node could come is no reason to buy one.
    is_inherited: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.by_key: dict[Hashable, R] = {}
        self._store.purposes[self.kind] = self
        # In a cycle, each fork's whole ledger would stay in memory until the collector's rare full round.
        self._store = weakref.proxy(self._store)

    def review(self, reservation: R, now: float) -> None:
        """At each tick before it expires. It may release the reservation."""

    def expire(self, reservation: R, now: float) -> None:
        self._store.release(reservation)

    def recorded(self, reservation: R, uid: str) -> Recorded | None:
        """For one of the pods that it is `recorded_on`."""

    def restore(self, uid: str, recorded: Recorded, now: float) -> None:
        """From that pod's record, which says where and is not trusted."""

    def _named(self, uid: str, recorded: Recorded) -> Allocation | None:
        """The waiting pod's own request on the recorded cards, if they can be its."""
        entry, node = self._pending.get(uid), self._ledger.node(recorded.node)
        if entry is None or node.facts is None or isinstance(entry.request, Refusal):
            return None
        if (grants := named_grants(node, entry.request, recorded.cards)) is None:
            return None
        return granted_allocation(entry.facts, node.name, self.kind, entry.request, grants)


@dataclass
class Reservations(Part):
    purposes: dict[Kind, Purpose[Any]] = field(default_factory=dict)
    # Whether this process leads, and has read the records. It is then their author.
    in_term: bool = False
    # By UID: the reservations that are to be on a pod's record, and the records as the watch shows them.
    _recorded: dict[str, list[Reservation]] = field(default_factory=dict)
    _seen: dict[str, tuple[Recorded, ...]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Reservation]:
        return iter([each for purpose in self.purposes.values() for each in purpose.by_key.values()])

    def make(self, reservation: Reservation, *, write: bool = True) -> None:
        """In place of any with its key."""
        pods = {pod.uid: pod for pod in reservation.recorded_on}
        if (before := self.purposes[reservation.kind].by_key.get(reservation.key)) is not None:
            self.release(before, write=False)
            pods |= {pod.uid: pod for pod in before.recorded_on}
        reservation.held = self._book(reservation)
        self._file(reservation)
        self.write(pods.values() if write else ())

    def extend(self, more: Reservation, reservation: Reservation | None) -> None:
        """Adds a further member's cards to a reservation that is being restored, or starts it with them."""
        if reservation is None:
            self.make(more, write=False)
            return
        reservation.allocations += more.allocations
        reservation.owners |= more.owners
        reservation.held += self._book(more)
        reservation.recorded_on += more.recorded_on
        for pod in more.recorded_on:
            self._recorded.setdefault(pod.uid, []).append(reservation)

    def release(self, reservation: Reservation, *, write: bool = True) -> None:
        """The record of a pod that is being bound is left for later, as a write would upset its bind."""
        del self.purposes[reservation.kind].by_key[reservation.key]
        self._ledger.reservations.pop(reservation, None)
        for each in reservation.held:
            self._holds.release(reservation.kind, each.pod.uid)
        for pod in reservation.recorded_on:
            self._recorded[pod.uid].remove(reservation)
            if not self._recorded[pod.uid]:
                del self._recorded[pod.uid]
        self.write(reservation.recorded_on if write else ())

    def write(self, pods: Iterable[PodFacts]) -> None:
        for pod in pods:
            if self.is_author(pod.uid):
                self._emit(Record(pod))

    def is_author(self, uid: str) -> bool:
        if (entry := self._pending.get(uid)) is None:
            return self.in_term and uid in self._ledger.allocations
        return (
            self.in_term
            and self._role.active
            and (entry.called or self._settings.serves(entry.pod.spec.scheduler_name))
        )

    def annotations(self, uid: str) -> dict[str, str | None]:
        recorded = (self.purposes[each.kind].recorded(each, uid) for each in self._recorded.get(uid, ()))
        return format_record(list(filter(None, recorded)))

    def is_spent(self, uid: str) -> bool:
        """Whether any record that the pod carries is of no more use."""
        return self.in_term and uid not in self._recorded

    def see(self, pod: kube.Pod, now: float) -> None:
        """While we are its author, a change to the record is our own echo or a user's edit."""
        before, annotations = self._seen.pop(pod.uid, ()), pod.metadata.annotations
        if has_record(annotations):
            self._seen[pod.uid] = parse_record(annotations)
        if self._seen.get(pod.uid, ()) != before and not self.is_author(pod.uid):
            for each in list(self._recorded.get(pod.uid, ())):
                if self.purposes[each.kind].is_followed:
                    self.release(each, write=False)
            self._restore(pod.uid, now, followed=True)

    def forget(self, uid: str) -> None:
        self._seen.pop(uid, None)

    def follow_role(self, now: float) -> None:
        """Another replica may have led since our last term, so each term starts from the records."""
        if self.in_term == (self._role.active and self._role.loaded):
            return
        for each in self:
            if not self.purposes[each.kind].is_followed:
                self.release(each, write=False)
        self.in_term = not self.in_term
        for uid in list(self._seen) if self.in_term else ():
            self._restore(uid, now, followed=False)
            if uid not in self._recorded and (entry := self._pending.get(uid)) is not None:
                self.write([entry.facts])

    def tend(self, now: float) -> Work[None]:
        for reservation in self:
            purpose = self.purposes[reservation.kind]
            if purpose.by_key.get(reservation.key) is reservation:
                (purpose.review if now < reservation.until else purpose.expire)(reservation, now)
            now = yield None

    def refusal(self, node: NodeState, request: Request) -> Refusal | None:
        """For a node that refuses a pod: the refusal, if only what is kept for others is in the way."""
        kept = [each for each in node.allocations.values() if each.kind.is_stand_in]
        if kept and fits(vacated(node, kept), request):
            return node.closure or Reason.NODE_RESERVED.because(self.purposes[kept[0].kind].refusal)
        return None

    def inherit(self, origin: "Reservations") -> None:
        """For a fork, whose ledger has their cards already. A pod's own hold needs no reservation there."""
        self.in_term = True
        for each in origin:
            if not self.purposes[each.kind].is_inherited:
                for held in each.held:
                    self._holds.release(each.kind, held.pod.uid)
            elif each.kind.is_stand_in:
                self._file(type(each)(**{f.name: copy.copy(getattr(each, f.name)) for f in fields(each)}))

    def _book(self, reservation: Reservation) -> list[Allocation]:
        kind, own = reservation.kind, reservation.allocations
        return [self._holds.reserve(kind, stand_in(each) if kind.is_stand_in else each) for each in own]

    def _file(self, reservation: Reservation) -> None:
        self.purposes[reservation.kind].by_key[reservation.key] = reservation
        if reservation.kind.is_stand_in:
            self._ledger.reservations[reservation] = None
        for pod in reservation.recorded_on:
            self._recorded.setdefault(pod.uid, []).append(reservation)

    def _restore(self, uid: str, now: float, *, followed: bool) -> None:
        for recorded in self._seen.get(uid, ()):
            for kind, purpose in self.purposes.items():
                if recorded.kind == kind and purpose.is_followed == followed:
                    purpose.restore(uid, replace(recorded, since=min(now, recorded.since)), now)

"""Pods that stand for a leader's workers until those are created, so that room can be held for them."""

from contextlib import suppress

from msgspec.structs import replace

from extender.devices.sources import SOURCES
from extender.engine.groups.members import Members
from extender.engine.groups.records import MemberRecord, MemberState
from extender.engine.pending import PendingPod, PendingPods
from extender.model.errors import InputError
from extender.model.group import Seat
from extender.model.kube import Pod, Toleration
from extender.model.refusal import Refusal
from extender.model.settings import Settings

# A role, and one of its replicas.
Replica = tuple[str, int | None]


def replica_of(seat: Seat) -> Replica:
    return seat.role, seat.replica


class Placeholders:
    """A leader has them until the first of its workers is bound, by when all of those have come."""

    def __init__(self, members: Members, pending: PendingPods) -> None:
        self._members, self._pending = members, pending
        self.leaders: dict[Replica, Pod] = {}
        self.by_seat: dict[Seat, str] = {}

    def see(self, pod: Pod, record: MemberRecord) -> bool:
        """For a member whose record has changed. Returns whether its replica's placeholders may have."""
        members, replica = self._members, replica_of(record.seat)
        if record.is_leader and members.is_ours(record.scheduler) and not self._has_begun(replica):
            if record.state in (MemberState.WAITING, MemberState.BOUND):
                self.leaders[replica] = pod
                return True
        elif record.state is MemberState.WAITING:
            return False
        return self.leaders.pop(replica, None) is not None

    def forget(self, uid: str, record: MemberRecord) -> bool:
        """As `see`, for a member that is gone."""
        leader = self.leaders.get(replica := replica_of(record.seat))
        if leader is not None and leader.uid == uid:
            del self.leaders[replica]
        return leader is not None

    def wanted(self, replica: Replica, now: float) -> list[PendingPod]:
        """One for each of the leader's workers, whether or not that exists."""
        members, leader = self._members, self.leaders.get(replica)
        layout = members.layout
        if leader is None or (members.known and not layout):
            return []
        with suppress(InputError):
            pods = members.workload.followers(leader, layout)
            entries = [
                self._pending.read(_as_admitted(pod, leader, self._pending.settings), now) for pod in pods
            ]
            # Copies of a leader that asks for no card would say nothing of where its workers fit.
            return [
                each for each in entries if layout or isinstance(each.request, Refusal) or each.request.asks
            ]
        return []

    def leaders_go_ahead(self, *, out_of_patience: bool) -> bool:
        """Whether some leader is to be bound though its workers do not exist."""
        members = self._members
        layout = members.layout
        return any(
            members.workload.must_go_first(leader, layout) or (out_of_patience and members.live == 1)
            for leader in self.leaders.values()
            if leader.uid in members.waiting
        )

    def _has_begun(self, replica: Replica) -> bool:
        return any(
            replica_of(record.seat) == replica and not record.is_leader
            for record in self._members.records.values()
            if record.state not in (MemberState.WAITING, MemberState.EXPECTED)
        )


def _as_admitted(pod: Pod, leader: Pod, settings: Settings) -> Pod:
    """Admission will give it a priority and tolerations, which its template lacks."""
    for_cards = (Toleration(each.count_resource(settings), "Exists", effect="NoSchedule") for each in SOURCES)
    tolerations = tuple(dict.fromkeys((*pod.spec.tolerations, *leader.spec.tolerations, *for_cards)))
    spec = replace(
        pod.spec,
        node_name="",
        scheduler_name=leader.spec.scheduler_name,
        priority=leader.spec.priority,
        tolerations=tolerations,
    )
    return replace(pod, spec=spec)

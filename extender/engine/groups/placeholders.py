"""Pods that stand for a leader's workers, or a later stage, until those are created, to hold their room."""

from contextlib import suppress

from msgspec.structs import replace

from extender.devices.sources import SOURCES
from extender.engine.cache.pending import PendingPod, PendingPods
from extender.engine.groups.members import Members
from extender.engine.groups.records import MemberRecord, MemberState
from extender.model.errors import InputError
from extender.model.group import Seat
from extender.model.kube import Pod, Toleration
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.refusal import Refusal
from extender.model.settings import Settings

# A role, and one of its replicas.
Replica = tuple[str, int | None]
_PLACED = (MemberState.WAITING, MemberState.BOUND)


def replica_of(seat: Seat) -> Replica:
    return seat.role, seat.replica


class Placeholders:
    """A replica has them until the first of its workers is bound, by when all of those have come.

    `see`, `forget` and `review` return the replicas whose placeholders may have changed.
    """

    def __init__(self, members: Members, pending: PendingPods) -> None:
        self._members, self._pending = members, pending
        self.leaders: dict[Replica, Pod] = {}
        self.by_seat: dict[Seat, str] = {}
        # The roles that will be created once earlier ones run, and their pods by replica.
        self._awaited_roles: set[str] = set()
        self._awaited: dict[Replica, list[Pod]] = {}
        # Those pods are modelled on it.
        self._member: Pod | None = None

    def see(self, pod: Pod, record: MemberRecord) -> set[Replica]:
        """For a member whose record has changed."""
        members, replica = self._members, replica_of(record.seat)
        is_placed_by_us = record.state in _PLACED and members.is_ours(record.scheduler)
        if is_placed_by_us and members.workload.has_stages:
            self._member = self._member or pod
        changed = self._follow_stages()
        if record.is_leader and is_placed_by_us and replica not in self._begun():
            self.leaders[replica] = pod
            changed.add(replica)
        elif record.is_leader or _has_begun(record):
            ended = (self.leaders.pop(replica, None), self._awaited.pop(replica, None))
            changed |= {replica} if any(ended) else set()
        return changed

    def forget(self, uid: str, record: MemberRecord) -> set[Replica]:
        """For a member that is gone."""
        leader = self.leaders.get(replica := replica_of(record.seat))
        if leader is not None and leader.uid == uid:
            del self.leaders[replica]
        return self._follow_stages() | ({replica} if leader or replica in self._awaited else set())

    def review(self) -> set[Replica]:
        """For a change to the workload's object."""
        before = {*self.leaders, *self._awaited}
        self._awaited_roles, self._awaited = set(), {}
        return before | self._follow_stages()

    def wanted(self, replica: Replica, now: float) -> list[PendingPod]:
        """One for each pod that the replica is to have, whether or not that exists."""
        members, leader = self._members, self.leaders.get(replica)
        layout, model = members.layout, leader or self._member
        if model is None or (members.known and not layout):
            return []
        with suppress(InputError):
            pods = members.workload.followers(leader, layout) if leader else self._awaited.get(replica, [])
            entries = [self._pending.read(_as_admitted(pod, model, members.settings), now) for pod in pods]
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

    def _follow_stages(self) -> set[Replica]:
        members = self._members
        if self._member is None or (roles := _awaited_roles(members)) == self._awaited_roles:
            return set()
        changed = {replica for replica in self._awaited if replica[0] not in roles}
        for replica in changed:
            del self._awaited[replica]
        begun = self._begun()
        for name in roles - self._awaited_roles:
            for pod in members.workload.awaited(self._member, name, members.role(name)):
                if (replica := replica_of(members.workload.seat(pod))) not in begun:
                    self._awaited.setdefault(replica, []).append(pod)
                    changed.add(replica)
        self._awaited_roles = roles
        return changed

    def _begun(self) -> set[Replica]:
        return {replica_of(record.seat) for record in self._members.records.values() if _has_begun(record)}


def _has_begun(record: MemberRecord) -> bool:
    """Whether the pod ends its replica's placeholders. One with no index can take no placeholder's seat."""
    is_unplaced = record.state in (MemberState.WAITING, MemberState.EXPECTED)
    return not record.is_leader and (not is_unplaced or record.seat.index is None)


def _awaited_roles(members: Members) -> set[str]:
    """Those that have only to wait until roles that exist, or are awaited themselves, are ready."""
    roles = members.layout.roles if members.layout else {}
    if sum(role.minimum for role in roles.values()) > MAX_GROUP_SIZE:
        return set()
    live, succeeded = members.by_role(_PLACED), members.by_role((MemberState.SUCCEEDED,))
    ended = {name for name, role in roles.items() if (succeeded[name] or role.succeeded) and not live[name]}
    awaited: set[str] = set()
    for name, role in roles.items():
        if (awaits := role.awaits) is None or succeeded[name] or role.succeeded:
            continue
        scheduler, running = awaits.template.spec.scheduler_name, set(awaits.ready) - ended
        is_ours = scheduler in ("", "default-scheduler") or members.settings.serves(scheduler)
        is_due = running and all(live[each] or each in awaited for each in running)
        if is_ours and is_due and ended.issuperset(awaits.complete):
            awaited.add(name)
    return awaited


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

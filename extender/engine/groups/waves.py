"""Which of a group's pods are its minimum, and in what order the others follow."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from extender.engine.cache.pending import PendingPod
from extender.engine.groups.members import Members
from extender.engine.groups.records import LIVE, SETTLED, MemberRecord, MemberState

# What comes and goes as one: a pod by its UID, or a role's replica.
_Unit = str | tuple[str, int]


@dataclass(frozen=True)
class Wave:
    """Pods that get their holds together."""

    entries: list[PendingPod]
    # The placeholders that are planned with them.
    expected: list[PendingPod]
    is_beyond_minimum: bool = False
    # For a replica that is of use only whole: how many of its pods have yet to be created.
    lacking: int = 0

    @property
    def everyone(self) -> list[PendingPod]:
        return [*self.entries, *self.expected]


def next_waves(members: Members, size: int, held: Collection[str]) -> list[Wave]:
    """The rest of the minimum; or once that is bound, each role's next pod or replica, to try in turn."""
    records, quorum = members.records, members.quorum(members.stage, size)

    def precedence(entry: PendingPod) -> tuple[object, ...]:
        seat = records[entry.uid].seat
        role = members.role(seat.role)
        replica = seat.replica or 0 if role.whole_replicas else 0
        can_wait = not (role.hosts_rendezvous and seat.index == role.first_index)
        created = entry.pod.metadata.creation_timestamp or ""
        return can_wait, entry.uid not in held, replica, entry.candidates is None, created, seat.index or 0

    waiting = [each for each in members.waiting.values() if quorum.includes(records[each.uid].seat.role)]
    expected = [
        each
        for each in members.expected.values()
        if quorum.includes(name := records[each.uid].seat.role) or members.role(name).awaits
    ]
    waiting.sort(key=precedence)
    needed = quorum.choose(
        ((records[each.uid].seat.role, each) for each in waiting), members.by_role(SETTLED)
    )
    if needed or expected or not waiting:
        return [Wave(needed, expected)]
    batches: dict[_Unit, list[PendingPod]] = {}
    for entry in waiting:
        batches.setdefault(_unit(members, entry.uid), []).append(entry)
    present = Counter(_unit(members, uid) for uid, record in records.items() if record.state in LIVE)
    firsts: dict[tuple[str, bool], Wave] = {}
    for unit, entries in batches.items():
        role = records[entries[0].uid].seat.role
        lacking = 0 if isinstance(unit, str) else max(0, members.role(role).replica_size - present[unit])
        firsts.setdefault((role, bool(lacking)), Wave(entries, [], True, lacking))
    return sorted(firsts.values(), key=lambda wave: bool(wave.lacking))


def beyond_minimum(members: Members) -> dict[str, list[str]]:
    """By UID, each bound pod that the group can do without, with the UIDs of those that must go with it."""
    if (layout := members.layout) is None or not layout.gives_size or layout.is_evicted_whole:
        return {}
    bound = {uid: record for uid, record in members.records.items() if record.state is MemberState.BOUND}
    in_order = [(bound[uid].seat.role, uid) for uid in sorted(bound, key=lambda uid: _seniority(bound[uid]))]
    needed = {
        uid for stage in members.stages() for uid in members.quorum(stage, 0).choose(in_order, Counter())
    }
    units: dict[_Unit, list[str]] = {}
    for uid in bound:
        units.setdefault(_unit(members, uid), []).append(uid)
    return {uid: unit for unit in units.values() if needed.isdisjoint(unit) for uid in unit}


def _unit(members: Members, uid: str) -> _Unit:
    seat = members.records[uid].seat
    is_whole = members.role(seat.role).whole_replicas
    return (seat.role, seat.replica) if is_whole and seat.replica is not None else uid


def _seniority(record: MemberRecord) -> tuple[int, int]:
    """Pods with no index stay in the order in which they were seen."""
    return record.seat.replica or 0, record.seat.index or 0

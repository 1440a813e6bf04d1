"""Who is in a group, and what its members say about it."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from extender.engine.cache.pending import PendingPod
from extender.engine.groups.quorum import Quorum
from extender.engine.groups.records import LIVE, SETTLED, MemberRecord, MemberState
from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership, Mode, Position, Seat, Section, Slices, Topology
from extender.model.refusal import Reason, Refusal
from extender.model.settings import Settings
from extender.workloads.catalog import Known, ObjectKey
from extender.workloads.kinds import WORKLOADS
from extender.workloads.topology import require_slices_within
from extender.workloads.workload import FIRST_STAGE, Layout, Role

_ANYWHERE = Topology(Mode.UNCONSTRAINED)
# For pods of a role that the object does not name.
_OPTIONAL = Role(0)


class GroupSpec(msgspec.Struct, frozen=True):
    """What the members agree on. `size` is None if none of them gives it."""

    size: int | None
    topology: Topology
    slices: Slices | None
    # By name, where there are several. The group as a whole is then unconstrained.
    sections: dict[str, Section] = {}


class Part(NamedTuple):
    """A pod's place in the plain group that comes nearest to its own, which is how a recording keeps it."""

    name: str
    # How many live pods make it whole.
    size: int | None
    rank: int | None


class Members:
    """Pods that have failed or are terminating are not in it."""

    def __init__(self, key: GroupKey, object_key: ObjectKey, settings: Settings, known: Known | None) -> None:
        self.key, self.object_key = key, object_key
        self.workload = WORKLOADS[key.kind]
        self.settings = settings
        self.known = known
        self.records: dict[str, MemberRecord] = {}
        self.waiting: dict[str, PendingPod] = {}
        # Waiting too, but placed singly: the minimum is bound, and nothing ties them to it.
        self.loose: dict[str, PendingPod] = {}
        self.expected: dict[str, PendingPod] = {}
        self._spec: GroupSpec | Refusal | None = None
        self._full_stages: set[str] = set()
        # Tallies, so that each of a large group's calls need not go through all of its members.
        self._statements: Counter[Membership | Refusal] = Counter()
        # By state, scheduler, role and whether they lead.
        self._states: Counter[tuple[MemberState, str, str, bool]] = Counter()

    def __str__(self) -> str:
        return " ".join(self.title)

    @property
    def title(self) -> tuple[str, str]:
        """The kind and the name by which its user knows it."""
        resources = self.workload.resources
        kind = resources[0].kind if resources else self.key.kind
        return (self.known and self.known.parent) or (kind, self.key.name)

    def put(self, uid: str, record: MemberRecord | None, entry: PendingPod | None = None) -> bool:
        """None removes the pod. Returns whether anything changed; if so, `sort_out` is due."""
        old, record = self.records.get(uid), record and self._ranked(record)
        home = self._home_of(record)
        for each in (self.waiting, self.loose, self.expected):
            if each is home and entry is not None:
                each[uid] = entry
            else:
                each.pop(uid, None)
        if old == record:
            return False
        for each_record, sign in ((old, -1), (record, 1)):
            if each_record is not None:
                self._tally(each_record, sign)
        self._statements, self._states, self._spec = +self._statements, +self._states, None
        if record is None:
            del self.records[uid]
        else:
            self.records[uid] = record
        return True

    def learn(self, known: Known | None) -> None:
        """`sort_out` is due afterwards, with `anew`."""
        self.known = known
        self.records.update({uid: self._ranked(record) for uid, record in self.records.items()})

    def sort_out(self, *, anew: bool = False) -> list[PendingPod]:
        """Brings `loose` up to date, and returns the pods that have just joined it."""
        were_loose, stages = self.loose, self.stages() if self.is_sized_by_object else ()
        full = {stage for stage in stages if not self.quorum(stage, 0).places(self.by_role(SETTLED))}
        if full == self._full_stages and not anew:
            return []
        entries, self._full_stages = self.waiting | self.loose, full
        self.loose = {uid: entry for uid, entry in entries.items() if self._is_loose(self.records[uid])}
        self.waiting = {uid: entry for uid, entry in entries.items() if uid not in self.loose}
        return [entry for uid, entry in self.loose.items() if uid not in were_loose]

    def count(self, state: MemberState, *, ours_only: bool = False) -> int:
        return sum(
            count
            for (each, scheduler, _, _), count in self._states.items()
            if each is state and (not ours_only or self.is_ours(scheduler))
        )

    def by_role(self, states: Collection[MemberState]) -> Counter[str]:
        counts = Counter[str]()
        for (state, _, role, _), count in self._states.items():
            if state in states:
                counts[role] += count
        return counts

    @property
    def live(self) -> int:
        return self.by_role(LIVE).total()

    @property
    def started(self) -> bool:
        """Bound members tie the rest to their domain."""
        return self.count(MemberState.BOUND, ours_only=True) > 0

    @property
    def under_way(self) -> bool:
        """Too late for "all or nothing" in this stage. A leader that went ahead does not make it so."""
        stage = self.stage
        return any(
            state is MemberState.BOUND and not leads and self.role(role).stage == stage and self.is_ours(by)
            for state, by, role, leads in self._states
        )

    @property
    def layout(self) -> Layout | None:
        return self.known.layout if self.known else None

    @property
    def is_sized_by_object(self) -> bool:
        return self.layout is not None and self.layout.gives_size

    @property
    def is_no_group(self) -> bool:
        """Whether its object says that the pods are placed singly: it has opted out, or has no GPU."""
        return self.known is not None and self.known.layout is None and self.known.error is None

    def is_left_alone(self, uid: str) -> bool:
        """Whether that member, or all of its workload, is to be treated as a single pod."""
        return self.is_no_group or self.records[uid].state is MemberState.OPTED_OUT

    def role(self, name: str) -> Role:
        return self.layout.roles.get(name, _OPTIONAL) if self.layout else _OPTIONAL

    def stages(self) -> list[str]:
        roles = self.layout.roles.values() if self.layout else ()
        return list(dict.fromkeys((*(role.stage for role in roles), FIRST_STAGE)))

    @property
    def stage(self) -> str:
        """The stage whose turn it is: the first that has pods to place, and lacks its minimum if any does."""
        unplaced = self.by_role((MemberState.WAITING, MemberState.EXPECTED))
        wanting = {self.role(name).stage for name in unplaced}
        return min(self.stages(), key=lambda stage: (stage not in wanting, stage in self._full_stages))

    @property
    def has_minimum(self) -> bool:
        """Whether the pods that still wait are all beyond the minimum that its object gives."""
        return self.stage in self._full_stages

    def quorum(self, stage: str, size: int) -> Quorum:
        """`size` is what the pods say, and counts only if the object does not."""
        layout, succeeded = self.layout, self.by_role((MemberState.SUCCEEDED,))
        if layout and layout.gives_size:
            return Quorum.of_stage(layout, stage, succeeded)
        # A group that succeeded whole has freed its name.
        return Quorum({"": Role(size, completions=size)}, 0, Counter({"": succeeded.total() % size}))

    def is_ours(self, scheduler: str) -> bool:
        """Whether that scheduler's pods come to us too."""
        return self.settings.serves(scheduler) or any(
            key[:2] == (MemberState.WAITING, scheduler) for key in self._states
        )

    def is_anchor(self, record: MemberRecord) -> bool:
        return record.state is MemberState.BOUND and self.is_ours(record.scheduler)

    def position(self, says: Membership, spec: GroupSpec, section: Section | None = None) -> Position:
        shared = self.layout.cells if self.layout else ()
        return Position(section or spec.sections.get(says.section), (*shared, *says.cells))

    def part(self, seat: Seat, says: Membership) -> Part:
        """A plain group has one stage and one domain, so a role that needs its own is one by itself."""
        role = self.role(seat.role)
        if self.workload.domain_per_role and self.layout and self.layout.asks_for_topology:
            return Part(seat.role, role.minimum or 1, self._rank(seat, seat.role))
        is_sized = says.size or self.is_sized_by_object
        size = self.quorum(role.stage, says.size or 0).missing(Counter()) if is_sized else None
        return Part(role.stage, size, self._rank(seat, says.section))

    def spec(self) -> GroupSpec | Refusal:
        """A refusal says which member cannot be read, or on what the members disagree."""
        if self._spec is None:
            try:
                self._spec = self._agree(self.settings.topology_levels)
            except InputError as error:
                self._spec = Reason.GROUP_INVALID.because(f"{self}: {error}")
        return self._spec

    def _agree(self, levels: Sequence[str]) -> GroupSpec:
        by_section: dict[str, list[Membership]] = {}
        for statement in self._statements:
            if isinstance(statement, Refusal):
                raise InputError(statement.detail)
            by_section.setdefault(statement.section, []).append(statement)
        sizes = {each.size for alike in by_section.values() for each in alike if each.size is not None}
        _require_one(self.workload.size_name, [str(size) for size in sizes])
        size = next(iter(sizes), None)
        sections = {name: _section(name, alike, levels) for name, alike in by_section.items()}
        if len(sections) != 1:
            return GroupSpec(size, _ANYWHERE, None, sections)
        (only,) = sections.values()
        return GroupSpec(size, only.topology, only.slices)

    def _tally(self, record: MemberRecord, sign: int) -> None:
        self._states[record.state, record.scheduler, record.seat.role, record.is_leader] += sign
        if record.state is not MemberState.SUCCEEDED:
            says = record.membership
            about_all = (
                says if isinstance(says, Refusal) else replace(says, rank=None, is_leader=False, cells=())
            )
            self._statements[about_all] += sign

    def _ranked(self, record: MemberRecord) -> MemberRecord:
        says = record.membership
        if isinstance(says, Refusal) or (rank := self._rank(record.seat, says.section)) == says.rank:
            return record
        return replace(record, membership=replace(says, rank=rank))

    def _rank(self, seat: Seat, section: str) -> int | None:
        """A role with a section of its own counts from 0, so that its slices do too."""
        if seat.index is None:
            return None
        role = self.role(seat.role)
        first = 0 if section == seat.role else role.first_rank
        return first + (seat.replica or 0) * role.replica_size + seat.index - role.first_index

    def _home_of(self, record: MemberRecord | None) -> dict[str, PendingPod] | None:
        if record is not None and record.state is MemberState.WAITING:
            return self.loose if self._is_loose(record) else self.waiting
        return self.expected if record is not None and record.state is MemberState.EXPECTED else None

    def _is_loose(self, record: MemberRecord) -> bool:
        says, role = record.membership, self.role(record.seat.role)
        if role.stage not in self._full_stages or role.whole_replicas or isinstance(says, Refusal):
            return False
        statements = (each for each in self._statements if isinstance(each, Membership))
        return not self.position(says, GroupSpec(None, _ANYWHERE, None)).cells and not any(
            each.section == says.section and (each.slices or each.topology not in (None, _ANYWHERE))
            for each in (says, *statements)
        )


def _section(name: str, statements: list[Membership], levels: Sequence[str]) -> Section:
    topologies = {each.topology for each in statements if each.topology is not None}
    slicings = {each.slices for each in statements if each.slices is not None}
    _require_one("topology", [_topology_text(each, levels) for each in topologies])
    _require_one("slices", [f"{each.size} per {levels[each.level]}" for each in slicings])
    topology, slices = next(iter(topologies), _ANYWHERE), next(iter(slicings), None)
    require_slices_within(topology, slices, levels)
    return Section(name, topology, slices)


def _topology_text(topology: Topology, levels: Sequence[str]) -> str:
    return topology.mode if topology.level is None else f"{topology.mode} {levels[topology.level]}"


def _require_one(subject: str, answers: list[str]) -> None:
    if len(answers) > 1:
        raise InputError(f"its members disagree on {subject}: {' and '.join(sorted(answers)[:4])}")

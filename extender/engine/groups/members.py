"""Who is in a group, and what its members say about it."""

import enum
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from extender.engine.pending import PendingPod
from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership, Mode, Slices, Topology
from extender.model.refusal import Reason, Refusal
from extender.model.settings import Settings
from extender.workloads.kinds import WORKLOADS
from extender.workloads.topology import require_slices_within
from extender.workloads.workload import GroupSize


class MemberState(enum.Enum):
    WAITING = enum.auto()
    BOUND = enum.auto()
    # Unbound, and another scheduler's to place.
    FOREIGN = enum.auto()
    # Kueue chooses its place, so it is placed singly.
    PINNED = enum.auto()
    SUCCEEDED = enum.auto()


class MemberRecord(msgspec.Struct, frozen=True, gc=False):
    state: MemberState
    # A refusal says why the pod cannot be read.
    membership: Membership | Refusal
    scheduler: str


class GroupSpec(msgspec.Struct, frozen=True):
    """What the members agree on. `size` is None if none of them gives it."""

    size: int | None
    topology: Topology
    slices: Slices | None


class Members:
    """Pods that have failed or are terminating are not in it."""

    def __init__(
        self,
        key: GroupKey,
        settings: Settings,
        sizes: Mapping[GroupKey, GroupSize],
        unreadable: Mapping[object, Refusal],
    ) -> None:
        self.key = key
        self.workload = WORKLOADS[key.kind]
        self.settings = settings
        self._sizes, self._unreadable = sizes, unreadable
        self._spec: GroupSpec | Refusal | None = None
        self.records: dict[str, MemberRecord] = {}
        self.waiting: dict[str, PendingPod] = {}
        # Tallies, so that each of a large group's calls need not go through all of its members.
        self._statements: Counter[Membership | Refusal] = Counter()
        self._states: Counter[tuple[MemberState, str]] = Counter()

    def put(self, uid: str, record: MemberRecord | None, entry: PendingPod | None = None) -> bool:
        """None removes the pod. Returns whether anything changed."""
        old = self.records.get(uid)
        if record is not None and record.state is MemberState.WAITING and entry is not None:
            self.waiting[uid] = entry
        else:
            self.waiting.pop(uid, None)
        if old == record:
            return False
        for each, sign in ((old, -1), (record, 1)):
            if each is not None:
                self._states[each.state, each.scheduler] += sign
                if each.state is not MemberState.SUCCEEDED:
                    self._statements[_about_group(each.membership)] += sign
        self._statements, self._states, self._spec = +self._statements, +self._states, None
        if record is None:
            del self.records[uid]
        else:
            self.records[uid] = record
        return True

    def count(self, state: MemberState, *, ours_only: bool = False) -> int:
        return sum(
            count
            for (each, scheduler), count in self._states.items()
            if each is state and (not ours_only or self.is_ours(scheduler))
        )

    @property
    def live(self) -> int:
        return len(self.records) - self.count(MemberState.SUCCEEDED)

    def size_from_controller(self) -> GroupSize | None:
        return self._sizes.get(self.key)

    def succeeded(self, size: int) -> int:
        """How many pods that succeeded count toward the size."""
        seen, known = self.count(MemberState.SUCCEEDED), self.size_from_controller()
        # A controller remembers deleted pods. Any other group that succeeded whole has freed its name.
        return max(seen, known.succeeded) if known else seen % size

    def expected(self, size: int) -> int:
        """How many live pods make the group whole."""
        known = self.size_from_controller()
        return min(size, (known.completions if known else size) - self.succeeded(size))

    def is_ours(self, scheduler: str) -> bool:
        """Whether that scheduler's pods come to us too."""
        return self.settings.serves(scheduler) or (MemberState.WAITING, scheduler) in self._states

    def is_anchor(self, record: MemberRecord) -> bool:
        return record.state is MemberState.BOUND and self.is_ours(record.scheduler)

    def spec(self) -> GroupSpec | Refusal:
        """A refusal says which member or controller cannot be read, or on what the members disagree."""
        if refusal := self._unreadable.get((self.workload.controller, self.key.namespace, self.key.name)):
            return refusal
        if self._spec is None:
            try:
                self._spec = self._agree(self.settings.topology_levels)
            except InputError as error:
                self._spec = Reason.GROUP_INVALID.because(f"{self.key}: {error}")
        return self._spec

    def _agree(self, levels: Sequence[str]) -> GroupSpec:
        statements = []
        for statement in self._statements:
            if isinstance(statement, Refusal):
                raise InputError(statement.detail)
            statements.append(statement)
        sizes = {each.size for each in statements if each.size is not None}
        topologies = {each.topology for each in statements if each.topology is not None}
        slicings = {each.slices for each in statements if each.slices is not None}
        _require_one(self.workload.size_name, [str(size) for size in sizes])
        _require_one("topology", [_topology_text(each, levels) for each in topologies])
        _require_one("slices", [f"{each.size} per {levels[each.level]}" for each in slicings])
        topology, slices = next(iter(topologies), Topology(Mode.UNCONSTRAINED)), next(iter(slicings), None)
        require_slices_within(topology, slices, levels)
        return GroupSpec(next(iter(sizes), None), topology, slices)


def _about_group(membership: Membership | Refusal) -> Membership | Refusal:
    return (
        membership
        if isinstance(membership, Refusal)
        else Membership(membership.size, None, membership.topology, membership.slices)
    )


def _topology_text(topology: Topology, levels: Sequence[str]) -> str:
    return topology.mode if topology.level is None else f"{topology.mode} {levels[topology.level]}"


def _require_one(subject: str, answers: list[str]) -> None:
    if len(answers) > 1:
        raise InputError(f"its members disagree on {subject}: {' and '.join(sorted(answers)[:4])}")

"""Who is in a group, and what its members say about it."""

import enum
from collections import Counter
from collections.abc import Sequence

import msgspec

from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership, Mode, Slices, Topology
from extender.model.refusal import Reason, Refusal
from extender.model.settings import Settings
from extender.service.pending import Pending
from extender.workloads.kinds import WORKLOADS
from extender.workloads.topology import require_slices_within
from extender.workloads.workload import GroupSize


class Standing(enum.Enum):
    WAITING = enum.auto()
    BOUND = enum.auto()
    # Unbound, and another scheduler's to place.
    FOREIGN = enum.auto()
    # Kueue chooses its place, so it is placed singly.
    PINNED = enum.auto()
    SUCCEEDED = enum.auto()


class Entrant(msgspec.Struct, frozen=True, gc=False):
    standing: Standing
    # A refusal says why the pod cannot be read.
    says: Membership | Refusal
    scheduler: str


class Terms(msgspec.Struct, frozen=True):
    """What the members agree on. `size` is None if none of them gives it."""

    size: int | None
    topology: Topology
    slices: Slices | None


class Roster:
    """Pods that have failed or are terminating are not in it."""

    def __init__(self, key: GroupKey, settings: Settings) -> None:
        self.key = key
        self.workload = WORKLOADS[key.kind]
        self._settings = settings
        self._terms: Terms | Refusal | None = None
        self.entrants: dict[str, Entrant] = {}
        self.waiting: dict[str, Pending] = {}
        # Tallies, so that each of a large group's calls need not go through all of its members.
        self._statements: Counter[Membership | Refusal] = Counter()
        self._standings: Counter[tuple[Standing, str]] = Counter()

    def put(self, uid: str, entrant: Entrant | None, entry: Pending | None = None) -> bool:
        """None removes the pod. Returns whether anything changed."""
        old = self.entrants.get(uid)
        if entrant is not None and entrant.standing is Standing.WAITING and entry is not None:
            self.waiting[uid] = entry
        else:
            self.waiting.pop(uid, None)
        if old == entrant:
            return False
        for each, sign in ((old, -1), (entrant, 1)):
            if each is not None:
                self._standings[each.standing, each.scheduler] += sign
                if each.standing is not Standing.SUCCEEDED:
                    self._statements[_about_group(each.says)] += sign
        self._statements, self._standings, self._terms = +self._statements, +self._standings, None
        if entrant is None:
            del self.entrants[uid]
        else:
            self.entrants[uid] = entrant
        return True

    def count(self, standing: Standing, *, fellows_only: bool = False) -> int:
        return sum(
            count
            for (each, scheduler), count in self._standings.items()
            if each is standing and (not fellows_only or self.is_fellow(scheduler))
        )

    @property
    def live(self) -> int:
        return len(self.entrants) - self.count(Standing.SUCCEEDED)

    def succeeded(self, size: int, known: GroupSize | None) -> int:
        """How many pods that succeeded count toward the size."""
        seen = self.count(Standing.SUCCEEDED)
        # A controller remembers deleted pods. Any other group that succeeded whole has freed its name.
        return max(seen, known.succeeded) if known else seen % size

    def expected(self, size: int, known: GroupSize | None) -> int:
        """How many live pods make the group whole."""
        return min(size, (known.completions if known else size) - self.succeeded(size, known))

    def is_fellow(self, scheduler: str) -> bool:
        """Whether that scheduler's pods come to us too."""
        return self._settings.serves(scheduler) or (Standing.WAITING, scheduler) in self._standings

    def is_anchor(self, entrant: Entrant) -> bool:
        return entrant.standing is Standing.BOUND and self.is_fellow(entrant.scheduler)

    def terms(self) -> Terms | Refusal:
        """A refusal says which member cannot be read, or on what the members disagree."""
        if self._terms is None:
            try:
                self._terms = self._agree(self._settings.topology_levels)
            except InputError as error:
                self._terms = Reason.GROUP_INVALID.because(f"{self.key}: {error}")
        return self._terms

    def _agree(self, levels: Sequence[str]) -> Terms:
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
        return Terms(next(iter(sizes), None), topology, slices)


def _about_group(says: Membership | Refusal) -> Membership | Refusal:
    return says if isinstance(says, Refusal) else Membership(says.size, None, says.topology, says.slices)


def _topology_text(topology: Topology, levels: Sequence[str]) -> str:
    return topology.mode if topology.level is None else f"{topology.mode} {levels[topology.level]}"


def _require_one(subject: str, answers: list[str]) -> None:
    if len(answers) > 1:
        raise InputError(f"its members disagree on {subject}: {' and '.join(sorted(answers)[:4])}")

"""Who is in a group, and what its members say about it."""

import enum
from collections import Counter
from collections.abc import Sequence

import msgspec

from extender.model import names
from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership, Mode, Slices, Source, Topology
from extender.service.pending import Pending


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
    # A string says why the pod cannot be read.
    says: Membership | str
    scheduler: str


class Terms(msgspec.Struct, frozen=True):
    """What the members agree on. `size` is None if none of them gives it."""

    size: int | None
    topology: Topology
    slices: Slices | None


class Roster:
    """Pods that have failed or are terminating are not in it."""

    def __init__(self, key: GroupKey) -> None:
        self.key = key
        self.entrants: dict[str, Entrant] = {}
        self.waiting: dict[str, Pending] = {}
        # Tallies, so that each of a large group's calls need not go through all of its members.
        self._statements: Counter[Membership | str] = Counter()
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
        self._statements, self._standings = +self._statements, +self._standings
        if entrant is None:
            del self.entrants[uid]
        else:
            self.entrants[uid] = entrant
        return True

    def count(self, standing: Standing, *, fellows_only: bool = False) -> int:
        """Fellows go through the same kube-scheduler as a waiting member."""
        return sum(
            count
            for (each, scheduler), count in self._standings.items()
            if each is standing and (not fellows_only or self.is_fellow(scheduler))
        )

    def is_fellow(self, scheduler: str) -> bool:
        return (Standing.WAITING, scheduler) in self._standings

    def terms(self, levels: Sequence[str]) -> Terms:
        """Raises `InputError` where a member cannot be read, or members disagree."""
        statements = []
        for statement in self._statements:
            if isinstance(statement, str):
                raise InputError(statement)
            statements.append(statement)
        sizes = {each.size for each in statements if each.size is not None}
        topologies = {each.topology for each in statements if each.topology is not None}
        slicings = {each.slices for each in statements if each.slices is not None}
        counted = names.GROUP_COUNT if self.key.source is Source.PLAIN else "size"
        _require_one(counted, [str(size) for size in sizes])
        _require_one("topology", [_topology_text(each, levels) for each in topologies])
        _require_one("slices", [f"{each.size} per {levels[each.level]}" for each in slicings])
        topology, slices = next(iter(topologies), Topology(Mode.UNCONSTRAINED)), next(iter(slicings), None)
        if slices and topology.level is not None and slices.level < topology.level:
            raise InputError(f"the slice level {levels[slices.level]} is wider than {levels[topology.level]}")
        return Terms(next(iter(sizes), None), topology, slices)


def _about_group(says: Membership | str) -> Membership | str:
    return says if isinstance(says, str) else Membership(says.size, None, says.topology, says.slices)


def _topology_text(topology: Topology, levels: Sequence[str]) -> str:
    return topology.mode if topology.level is None else f"{topology.mode} {levels[topology.level]}"


def _require_one(subject: str, answers: list[str]) -> None:
    if len(answers) > 1:
        raise InputError(f"its members disagree on {subject}: {' and '.join(sorted(answers)[:4])}")

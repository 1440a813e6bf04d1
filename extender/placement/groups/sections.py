"""Plans a group whose parts each need a domain of their own: one after another, and all or none."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Integers, Mask
from extender.ledger.ledger import View
from extender.ledger.views import Snapshot
from extender.model.group import Cell, Mode, Position
from extender.model.refusal import Reason, Refusal
from extender.placement.groups.capacity import copies
from extender.placement.groups.check import RunningQuota, over_quota, unfit_members
from extender.placement.groups.filling import Fit
from extender.placement.groups.gang import Anchor, Gang, Member
from extender.placement.groups.planner import Planner

K = TypeVar("K", bound=Hashable)
# How many domains may be tried in vain. Past it the group is refused, never over-booked.
_MOST_FAILURES = 64
# The number of a node that is in no domain.
_OUTSIDE = 0


def planner_for(
    view: View, gang: Gang, by_policy: Fit, quota: RunningQuota, within: Mask | None = None
) -> "Planner | SectionPlanner":
    is_one_piece = all(member.position == Position() for member in gang.members)
    return (Planner if is_one_piece else SectionPlanner)(view, gang, by_policy, quota, within)


class SectionPlanner:
    """As `Planner`. Each step is given the allocations so far, and returns them with its own, or None."""

    def __init__(
        self, view: View, gang: Gang, by_policy: Fit, quota: RunningQuota, within: Mask | None = None
    ) -> None:
        self._view, self._gang, self._by_policy, self._quota = view, gang, by_policy, quota
        self._within = np.ones(len(view.columns), np.bool_) if within is None else within
        self._positions = {member.pod.uid: member.position for member in gang.members}
        self._values: dict[str, Integers] = {}
        self._failures = 0
        # Words the last setback, given the levels' names.
        self._refusal: Callable[[Sequence[str]], Refusal] | None = None

    def plan(self) -> list[Allocation] | None:
        refusal = over_quota(self._view, self._gang.members, self._quota)
        sections = [
            part if section is None else replace(part, topology=section.topology, slices=section.slices)
            for section, part in _split(self._gang, lambda position: position.section).items()
        ]
        sections.sort(key=_hardest_first)
        for order in () if refusal else (sections, sections[::-1])[: len(sections)]:
            allocations: list[Allocation] | None = []
            for part in order:
                allocations = (
                    None if allocations is None else self._plan_cells(part, self._within, 0, allocations)
                )
            if allocations is not None:
                unfit = unfit_members(self._view, self._gang.members, allocations, self._quota)
                if (refusal := next(iter(unfit.values()), None)) is None:
                    return allocations
        if (final := refusal) is not None:
            self._refusal = lambda _: final
        return None

    def refusal(self, level_names: Sequence[str]) -> Refusal:
        """Why `plan` found nothing."""
        assert self._refusal is not None
        return self._refusal(level_names)

    def _plan_cells(
        self, gang: Gang, within: Mask, depth: int, done: list[Allocation]
    ) -> list[Allocation] | None:
        """`depth` counts the cells that `within` has settled."""
        cells = _split(gang, lambda position: _cell_at(position, depth))
        if list(cells) == [None]:
            return self._plan_piece(gang, within, done)
        scopes: Iterator[Mask] = iter([within])
        if gang.topology.mode is Mode.REQUIRED and gang.topology.level is not None:
            domains = self._view.domains
            numbers = (domains.numbers[gang.topology.level] + 1) * domains.labelled
            scopes = self._domains(gang, numbers, within, done)
        for scope in scopes:
            allocations: list[Allocation] | None = done
            for cell, part in sorted(cells.items(), key=lambda item: (item[0] is None, not item[1].anchors)):
                if allocations is not None and cell is None:
                    allocations = self._plan_piece(part, scope, allocations)
                elif allocations is not None and cell is not None:
                    allocations = self._plan_cell(cell, part, scope, depth, allocations)
            if allocations is not None:
                return allocations
        if gang.topology.mode is Mode.REQUIRED:
            self._note(gang, "no domain of the level that it requires has room for all of its pods")
        return None

    def _plan_cell(
        self, cell: Cell, gang: Gang, within: Mask, depth: int, done: list[Allocation]
    ) -> list[Allocation] | None:
        values, rows = self._label_values(cell.label), self._view.rows
        placed = [(_position(anchor), anchor.node) for anchor in self._gang.anchors]
        placed += [(self._positions[each.pod.uid], each.node) for each in done]
        taken = [
            values[rows[node]]
            for position, node in placed
            if (other := _cell_at(position, depth)) and other.label == cell.label and other != cell
            if node in rows
        ]
        for scope in self._domains(gang, values, within & ~np.isin(values, taken), done):
            if (allocations := self._plan_cells(gang, scope, depth + 1, done)) is not None:
                return allocations
        count = len(gang.members) + len(gang.anchors)
        self._note(gang, f"no {cell.label} of its own has room for {count} pods that must share one")
        return None

    def _plan_piece(self, gang: Gang, within: Mask, done: list[Allocation]) -> list[Allocation] | None:
        planner = Planner(self._after(done), gang, self._by_policy, self._quota, within)
        if (allocations := planner.plan()) is not None:
            return done + allocations
        self._failures += 1
        self._refusal = lambda levels: _about(gang, planner.refusal(levels))
        return None

    def _domains(self, gang: Gang, numbers: Integers, within: Mask, done: list[Allocation]) -> Iterator[Mask]:
        """The domain that the anchors have chosen, or else those that might do, tightest first."""
        view, rows = self._after(done), self._view.rows
        homes = Counter(int(numbers[rows[anchor.node]]) for anchor in gang.anchors if anchor.node in rows)
        del homes[_OUTSIDE]
        if homes:
            yield within & (numbers == homes.most_common(1)[0][0])
            return
        possible, tightness = np.arange(numbers.max() + 1) != _OUTSIDE, []
        for (request, offered), count in Counter((m.request, m.candidates) for m in gang.members).items():
            room = np.bincount(numbers, copies(view, request) * (offered.mask(view) & within))
            possible &= room >= count
            tightness.append(room / count)
        order = np.argsort(min(tightness, key=np.sum), kind="stable")
        for number in order[possible[order]].tolist():
            if self._failures < _MOST_FAILURES:
                yield within & (numbers == number)

    def _after(self, done: list[Allocation]) -> View:
        draft = Snapshot(self._view)
        for allocation in done:
            draft.add(allocation)
        return draft

    def _label_values(self, label: str) -> Integers:
        """A number for each row, equal where the label is."""
        if label not in self._values:
            numbers: dict[str | None, int] = {None: _OUTSIDE}
            values = self._values[label] = np.zeros(len(self._within), np.int64)
            for row, node in enumerate(self._view.nodes):
                value = node.facts.labels.get(label) if node.facts else None
                values[row] = numbers.setdefault(value, len(numbers))
        return self._values[label]

    def _note(self, gang: Gang, cause: str) -> None:
        self._refusal = lambda _: _about(gang, Reason.GROUP_NOT_FIT.because(cause))


def _position(each: Member | Anchor) -> Position:
    return each.member.position if isinstance(each, Anchor) and each.member else each.position


def _cell_at(position: Position, depth: int) -> Cell | None:
    return position.cells[depth] if depth < len(position.cells) else None


def _split(gang: Gang, key: Callable[[Position], K]) -> dict[K, Gang]:
    """Only the parts that have members to place."""
    parts: dict[K, tuple[list[Member], list[Anchor]]] = {}
    for member in gang.members:
        parts.setdefault(key(member.position), ([], []))[0].append(member)
    for anchor in gang.anchors:
        if (part := parts.get(key(_position(anchor)))) is not None:
            part[1].append(anchor)
    return {
        name: replace(gang, members=tuple(members), anchors=tuple(anchors))
        for name, (members, anchors) in parts.items()
    }


def _hardest_first(gang: Gang) -> tuple[bool, bool, int]:
    is_tied = gang.topology.mode is Mode.REQUIRED or bool(gang.slices or gang.members[0].position.cells)
    cards = sum(ask.count for member in gang.members for ask in member.request.asks)
    return not is_tied, not gang.anchors, -cards


def _about(gang: Gang, refusal: Refusal) -> Refusal:
    section = gang.members[0].position.section
    if section is None or not section.name or refusal.reason is not Reason.GROUP_NOT_FIT:
        return refusal
    return refusal.reason.because(f"in role {section.name}, {refusal.detail}")

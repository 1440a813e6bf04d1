"""Which members may not share a node, or a value of some node label, for many members at once."""

from collections.abc import Iterable

import numpy as np

from extender.ledger.columns import Mask, Rows
from extender.ledger.ledger import View
from extender.ledger.neighbours import UNLABELLED
from extender.placement.groups.member_rules import MemberRules
from extender.placement.rules import Rules

# Members with the same profile keep the same distance from everyone. None is no distance.
Profile = Rules | None


class Separation:
    def __init__(self, view: View, rules: MemberRules) -> None:
        self._domains = view.neighbours.domains
        self._rules = rules

    def barred(self, profile: Profile, assigned: dict[Profile, list[int]], rows: Rows) -> Mask:
        """Which of the rows the members already assigned rule out."""
        barred = np.zeros(len(rows), np.bool_)
        for other, taken in assigned.items():
            for values in map(self._domains, self._keys(profile, other)):
                barred |= np.isin(values[rows], values[taken]) & (values[rows] != UNLABELLED)
        return barred

    def thinned(self, profile: Profile, rows: Rows, room: Rows) -> Rows:
        """The room that is left where alike members repel each other: one pod for each label value."""
        for key in self._keys(profile, profile):
            values = self._domains(key)[rows]
            limited = np.flatnonzero((values != UNLABELLED) & (room > 0))
            _, firsts = np.unique(values[limited], return_index=True)
            room = np.where(values == UNLABELLED, room, 0)
            room[limited[firsts]] = 1
        return room

    def repels_own_kind(self, profile: Profile) -> bool:
        return bool(self._keys(profile, profile))

    def _keys(self, one: Profile, other: Profile) -> Iterable[str]:
        return sorted(one.separating_keys(self._rules.kinds[other])) if one and other else ()

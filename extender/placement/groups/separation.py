"""Which members may not share a node, or a value of some node label."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from extender.ledger.columns import Mask, Rows
from extender.ledger.ledger import View
from extender.model.kube import AffinityTerm, Port
from extender.model.selectors import selects
from extender.placement.groups.gang import Member

# The key by which host ports keep pods apart. No label can have this name.
_NODE = "(node)"
_ANY_ADDRESS = ("", "0.0.0.0")
_UNLABELLED = -1


class Profile(msgspec.Struct, frozen=True, cache_hash=True):
    """Members with equal profiles keep the same distance from everyone. Terms are given by number."""

    ports: tuple[Port, ...] = ()
    repels: frozenset[int] = frozenset()
    matches: frozenset[int] = frozenset()


UNRESTRICTED = Profile()


class Separation:
    def __init__(self, view: View, members: Iterable[Member]) -> None:
        self._view = view
        self._terms: list[AffinityTerm] = []
        for member in members:
            self._terms += [term for term in member.repels if term not in self._terms]
        self._values: dict[str, Rows] = {}

    def profile(self, member: Member) -> Profile:
        if not (self._terms or member.ports):
            return UNRESTRICTED
        terms = list(enumerate(self._terms))
        return Profile(
            member.ports,
            frozenset(number for number, term in terms if term in member.repels),
            frozenset(number for number, term in terms if selects(term.label_selector, member.pod.labels)),
        )

    def barred(self, profile: Profile, assigned: dict[Profile, list[int]], rows: Rows) -> Mask:
        """Which of the rows the members already assigned rule out."""
        barred = np.zeros(len(rows), np.bool_)
        for other, taken in assigned.items() if profile is not UNRESTRICTED else ():
            for key in self._keys(profile, other):
                values = self._label_values(key)
                barred |= np.isin(values[rows], values[taken]) & (values[rows] != _UNLABELLED)
        return barred

    def thinned(self, profile: Profile, rows: Rows, room: Rows) -> Rows:
        """The room that is left where alike members repel each other: one pod for each label value."""
        for key in self._keys(profile, profile):
            values = self._label_values(key)[rows]
            limited = np.flatnonzero((values != _UNLABELLED) & (room > 0))
            _, firsts = np.unique(values[limited], return_index=True)
            room = np.where(values == _UNLABELLED, room, 0)
            room[limited[firsts]] = 1
        return room

    def repels_own_kind(self, profile: Profile) -> bool:
        return bool(self._keys(profile, profile))

    def _keys(self, one: Profile, other: Profile) -> list[str]:
        terms = (one.repels & other.matches) | (other.repels & one.matches)
        keys = {self._terms[number].topology_key for number in terms}
        return sorted(keys | {_NODE} if _ports_clash(one.ports, other.ports) else keys)

    def _label_values(self, key: str) -> Rows:
        """A number for each node, equal where the label is."""
        if key == _NODE:
            return np.arange(len(self._view.nodes))
        if key not in self._values:
            numbers: dict[str | None, int] = {None: _UNLABELLED}
            labels = (node.facts.labels.get(key) if node.facts else None for node in self._view.nodes)
            self._values[key] = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        return self._values[key]


def _ports_clash(ports: Sequence[Port], others: Sequence[Port]) -> bool:
    return any(
        (one.host_port, one.protocol) == (other.host_port, other.protocol)
        and (one.host_ip == other.host_ip or one.host_ip in _ANY_ADDRESS or other.host_ip in _ANY_ADDRESS)
        for one in ports
        for other in others
    )

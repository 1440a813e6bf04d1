"""The cluster as a given pod sees it, and other what-ifs that leave the ledger untouched."""

from collections.abc import Iterable, Iterator, Sequence

from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Columns
from extender.ledger.domains import Domains
from extender.ledger.ledger import Ledger, View
from extender.ledger.node_state import NodeState
from extender.ledger.usage import totals
from extender.model.pod import PodFacts
from extender.model.team import SYSTEM_PRIORITY


class Snapshot(View):
    """Copies only what it changes. It is valid until its base changes, so never across a `yield`."""

    def __init__(self, base: View, without: Iterable[Allocation] = ()) -> None:
        self._base = base
        self.nodes = base.nodes.copy()
        self.rows = base.rows
        self.reused_rows = base.reused_rows
        self.neighbours = base.neighbours
        self.changes = base.changes.copy()
        self._columns: Columns | None = None
        self._changed: set[int] = set()
        for allocation in without:
            self.remove(allocation)

    @property
    def columns(self) -> Columns:
        if self._columns is None:
            if not self._changed:
                return self._base.columns
            self._columns = self._base.columns.copy()
        while self._changed:
            row = self._changed.pop()
            self._columns.write(row, self.nodes[row])
        return self._columns

    @property
    def domains(self) -> Domains:
        return self._base.domains

    def add(self, allocation: Allocation) -> None:
        self._own(allocation.node).add(allocation)
        self.changes[allocation.pod.uid] = allocation

    def remove(self, allocation: Allocation) -> None:
        self._own(allocation.node).remove(allocation.pod.uid)
        self.changes[allocation.pod.uid] = None

    def _own(self, name: str) -> NodeState:
        row = self.rows[name]
        if self.nodes[row] is self._base.nodes[row]:
            self.nodes[row] = self.nodes[row].copy()
        self._changed.add(row)
        return self.nodes[row]


def as_seen_by(
    ledger: Ledger,
    pods: Sequence[PodFacts],
    gone: Iterable[Allocation] = (),
    *,
    outrank: bool = True,
    node: str | None = None,
) -> View:
    """The cluster without the pods' own allocations, the holds that they all `outrank`, and the `gone`.

    It is the ledger itself if there are none. Given a `node`, only that one is made right, which is quicker.
    """
    allocations = ledger.allocations if node is None else ledger.node(node).allocations
    uids = (*(pod.uid for pod in pods), *(each.pod.uid for each in gone))
    lifted = {uid: allocations[uid] for uid in uids if uid in allocations}
    for holds in _outranked(ledger, pods) if outrank else ():
        lifted |= holds if node is None else {uid: allocations[uid] for uid in allocations if uid in holds}
    if ledger.reservations and (node is None or any(each.kind.is_stand_in for each in allocations.values())):
        lifted |= {
            each.pod.uid: each for each in _open_to(ledger, pods, outrank) if each.pod.uid in allocations
        }
    return Snapshot(ledger, lifted.values()) if lifted else ledger


def views_for(ledger: Ledger, pods: Sequence[PodFacts], node: str | None = None) -> Iterator[View]:
    """The views to try in turn: another pod's hold is taken only where nothing else will do."""
    yield as_seen_by(ledger, pods, outrank=False, node=node)
    if _outranked(ledger, pods) or (
        ledger.reservations and any(each.lends_to(pods, ledger.now) for each in ledger.reservations)
    ):
        yield as_seen_by(ledger, pods, node=node)


def view_for_keeping(ledger: Ledger, pods: Sequence[PodFacts], node: str | None = None) -> View:
    """The view in which to check the holds that the pods have, and not to choose others.

    A reservation overlaps its victims, so together they can overfill a card. One that was made beside the
    pods' holds has left room for them, and is left out.
    """
    later = []
    if ledger.nominations:
        own: dict[str, list[Allocation]] = {}
        for held in (ledger.holds[pod.uid] for pod in pods if pod.uid in ledger.holds):
            own.setdefault(held.node, []).append(held)
        for name, holds in own.items():
            reserved = (
                each for each in ledger.node(name).allocations.values() if each.kind is Kind.NOMINATED
            )
            later += [each for each in reserved if all(_left_room(each, held) for held in holds)]
    return as_seen_by(ledger, pods, later, node=node)


def _left_room(reservation: Allocation, held: Allocation) -> bool:
    could_take = held.yields and held.pod.priority < reservation.pod.priority
    return not could_take and (reservation.turn or 0) > (held.turn or 0)


def _outranked(ledger: Ledger, pods: Sequence[PodFacts]) -> list[dict[str, Allocation]]:
    lowest = min(pod.priority for pod in pods) if ledger.yielding else 0
    lower = [holds for priority, holds in ledger.yielding.items() if priority < lowest]
    if not (lower and ledger.usage.teams.has_guarantees) or lowest >= SYSTEM_PRIORITY:
        return lower
    return [
        {uid: each for uid, each in holds.items() if not _is_owed(ledger, each, pods[0])} for holds in lower
    ]


def _is_owed(ledger: Ledger, held: Allocation, rival: PodFacts) -> bool:
    """A hold within its team's guarantee yields to no other team, or a reclaim's victim could take it."""
    teams = ledger.usage.teams
    team = teams.of(held.pod.namespace)
    if not team.guarantees or held.kind.is_stand_in or team.name == teams.name_of(rival.namespace):
        return False
    return teams.protects(team, totals(held, ledger.node(held.node)))


def _open_to(ledger: Ledger, pods: Sequence[PodFacts], borrow: bool) -> Iterator[Allocation]:
    """What is reserved for the pods, what they have a hold beside, and what they may borrow."""
    uids = {pod.uid for pod in pods}
    held = {ledger.holds[uid].node for uid in uids if uid in ledger.holds}
    for reservation in ledger.reservations:
        if not uids.isdisjoint(reservation.owners) or (borrow and reservation.lends_to(pods, ledger.now)):
            yield from reservation.held
        elif held:
            yield from (each for each in reservation.held if each.node in held and not each.closure)


def vacated(node: NodeState, allocations: Iterable[Allocation]) -> NodeState:
    """A copy of one node, which stays as it is while the ledger moves on, without any of the allocations."""
    node = node.copy()
    for allocation in allocations:
        if allocation.pod.uid in node.allocations:
            node.remove(allocation.pod.uid)
    return node

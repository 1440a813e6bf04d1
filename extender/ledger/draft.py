"""What-ifs on the ledger that leave it untouched."""

from collections.abc import Iterable

from extender.ledger.claim import Claim
from extender.ledger.columns import Columns
from extender.ledger.domains import Domains
from extender.ledger.ledger import UNKNOWN_ROW, View
from extender.ledger.node_state import NodeState


class Draft:
    """Copies only what it changes. It is valid until its base changes, so never across an `await`."""

    def __init__(self, base: View, without: Iterable[Claim] = ()) -> None:
        self._base = base
        self.nodes = base.nodes.copy()
        self.rows = base.rows
        self.reused_rows = base.reused_rows
        self._columns: Columns | None = None
        self._changed: set[int] = set()
        for claim in without:
            self.remove(claim)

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

    def node(self, name: str) -> NodeState:
        return self.nodes[self.rows.get(name, UNKNOWN_ROW)]

    def add(self, claim: Claim) -> None:
        self._own(claim.node).add(claim)

    def remove(self, claim: Claim) -> None:
        self._own(claim.node).remove(claim.pod.uid)

    def _own(self, name: str) -> NodeState:
        row = self.rows[name]
        if self.nodes[row] is self._base.nodes[row]:
            self.nodes[row] = self.nodes[row].copy()
        self._changed.add(row)
        return self.nodes[row]


def without(base: View, claims: list[Claim]) -> View:
    return Draft(base, claims) if claims else base


def vacated(node: NodeState, claims: Iterable[Claim]) -> NodeState:
    """A copy of one node, which stays as it is while the ledger moves on, without any of the claims."""
    node = node.copy()
    for claim in claims:
        if claim.pod.uid in node.claims:
            node.remove(claim.pod.uid)
    return node

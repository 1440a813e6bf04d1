"""The cluster as a given pod sees it, and other what-ifs that leave the ledger untouched."""

from collections.abc import Iterable, Iterator, Sequence

from extender.ledger.claim import Claim
from extender.ledger.columns import Columns
from extender.ledger.domains import Domains
from extender.ledger.ledger import Ledger, View
from extender.ledger.node_state import NodeState
from extender.model.pod import PodFacts


class Draft(View):
    """Copies only what it changes. It is valid until its base changes, so never across a `yield`."""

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


def as_seen_by(
    ledger: Ledger,
    pods: Sequence[PodFacts],
    gone: Iterable[Claim] = (),
    *,
    outrank: bool = True,
    node: str | None = None,
) -> View:
    """The cluster without the pods' own claims, the reservations that they all `outrank`, and the `gone`.

    It is the ledger itself if there are none. Given a `node`, only that one is made right, which is quicker.
    """
    claims = ledger.claims if node is None else ledger.node(node).claims
    uids = (*(pod.uid for pod in pods), *(claim.pod.uid for claim in gone))
    lifted = {uid: claims[uid] for uid in uids if uid in claims}
    if outrank and ledger.reservations:
        priority = min(pod.priority for pod in pods)
        reserved = (claims[uid] for uid in ledger.reservations.keys() & claims.keys())
        lifted |= {claim.pod.uid: claim for claim in reserved if claim.pod.priority < priority}
    return Draft(ledger, lifted.values()) if lifted else ledger


def views_for(ledger: Ledger, pods: Sequence[PodFacts], node: str | None = None) -> Iterator[View]:
    """The views to try in turn: another pod's reservation is taken only where nothing else will do."""
    yield as_seen_by(ledger, pods, outrank=False, node=node)
    priority = min(pod.priority for pod in pods)
    if any(claim.pod.priority < priority for claim in ledger.reservations.values()):
        yield as_seen_by(ledger, pods, node=node)


def vacated(node: NodeState, claims: Iterable[Claim]) -> NodeState:
    """A copy of one node, which stays as it is while the ledger moves on, without any of the claims."""
    node = node.copy()
    for claim in claims:
        if claim.pod.uid in node.claims:
            node.remove(claim.pod.uid)
    return node

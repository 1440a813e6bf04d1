"""Places single pods: the fit rule, the quotas and the node policy, put together."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np

from extender.ledger.allocation import Allocation, Kind, granted_allocation
from extender.ledger.columns import Columns, Mask, Rows, Scores
from extender.ledger.directory import Listing
from extender.ledger.ledger import Ledger, View
from extender.ledger.node_state import NodeState
from extender.ledger.usage import Correction, totals
from extender.ledger.views import as_seen_by, view_for_keeping, views_for
from extender.model.grants import Grants
from extender.model.kube import Toleration
from extender.model.pod import PodFacts
from extender.model.quota import Allowance, Charge
from extender.model.refusal import Refusal
from extender.model.request import WHOLE_CARD_CORES, Request, most_asked
from extender.model.selectors import untolerated
from extender.model.settings import NodePolicy
from extender.model.shares import CARD
from extender.placement.candidates import Candidates, NodeSet
from extender.placement.feasibility import feasible, is_exact
from extender.placement.fit import allocation_refusal, fit
from extender.placement.pack.policy import Pack
from extender.placement.policy import ByUsage, Policy
from extender.placement.refusals import RefusalMemory
from extender.placement.rules import rules_for

# kube-scheduler pays for every name in a reply, so above this many candidates it gets a shortlist.
FULL_ACCOUNT = 100
SHORTLIST = 8
# Where the arrays cannot tell whether a pod fits, this many of the best nodes are asked before all are.
_ASKED_FIRST = 32
# The `Effort` after which a call starts to search no further node: 500 steps on nodes of eight cards.
SEARCH_BUDGET = 4000

Tolerations = tuple[Toleration, ...]


class Verdict(msgspec.Struct, frozen=True):
    # Best first.
    passed: Sequence[str]
    refused: Mapping[str, Refusal]
    # kube-scheduler is not to look for victims on the nodes that are refused.
    unresolvable: bool = False


def only(name: str, candidates: Candidates, refusal: Refusal) -> Verdict:
    """Passes one node, which forces kube-scheduler's hand."""
    others = candidates.names if len(candidates.names) <= FULL_ACCOUNT else ()
    return Verdict([name], {other: refusal for other in others if other != name})


class Placer:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.refusals = RefusalMemory()
        # A driver that reads no refusals of a pod that fits can do with shortlists alone.
        self.full_account = FULL_ACCOUNT
        self.policies: dict[NodePolicy, Policy] = {
            "binpack": ByUsage(fullest=True),
            "spread": ByUsage(fullest=False),
            "pack": Pack(),
        }

    def observe(self, request: Request) -> None:
        for policy in self.policies.values():
            policy.observe(request)

    def under_quota(self, pod: PodFacts, request: Request, corrections: Iterable[Correction] = ()) -> Request:
        """The request with what its caps have left. The pod's own hold does not count against it."""
        usage = self.ledger.usage
        if not request.asks or not usage.is_capped(pod.namespace):
            return request
        largest = self.ledger.columns.largest_card()
        most = most_asked(request, largest)
        if self.ledger.columns.card_states:
            # A container may be given a larger device than it asks for.
            most = Charge(max(most.memory, most.cards * largest), most.cards * WHOLE_CARD_CORES, most.cards)
        if not corrections and usage.is_far_from_caps(pod.namespace, most.cards * CARD):
            return request
        own = self.ledger.allocations.get(pod.uid)
        allowance = usage.allowance(pod, [*corrections, *self.refunds([own] if own else [])])
        if allowance is None:
            return request
        near = tuple(cap for cap in allowance.team_caps if cap.left < most.cards * CARD)
        if not near and allowance.refusal(most) is None:
            return request
        return msgspec.structs.replace(request, allowance=Allowance(allowance.caps, near))

    def refunds(self, allocations: Iterable[Allocation]) -> list[Correction]:
        booked = ((each.pod, totals(each, self.ledger.node(each.node))) for each in allocations)
        return [(pod, charge.times(-1)) for pod, charge in booked]

    def fit(self, node: NodeState, request: Request) -> Grants | Refusal:
        return fit(node, request, self.policies[request.node_policy].choose)

    def allocate(self, pod: PodFacts, request: Request, name: str) -> Allocation | Refusal:
        """The pod's allocation on that node, or the refusal. Cards held there are kept if they still fit."""
        request, held = self.under_quota(pod, request), self.ledger.node(name).allocations.get(pod.uid)
        if held and held.kind is not Kind.HAMI:
            node = view_for_keeping(self.ledger, [pod], name).node(name)
            if allocation_refusal(node, request, held) is None:
                kept = granted_allocation(pod, name, Kind.SINGLE, request, held.grants)
                return msgspec.structs.replace(kept, turn=held.turn)
        for view in views_for(self.ledger, [pod], name):
            outcome = self.fit(view.node(name), request)
            if not isinstance(outcome, Refusal):
                return granted_allocation(pod, name, Kind.SINGLE, request, outcome)
            refusal = outcome
        return refusal

    def fits_among(self, pod: PodFacts, request: Request, nodes: NodeSet) -> bool:
        view = as_seen_by(self.ledger, [pod])
        rows, rules = np.flatnonzero(nodes.mask(view)), rules_for(view, pod)
        if rules is not None and not rules.unknown:
            rows = rows[rules.allowed(rows)]
        return bool(len(self.passing(view, self.under_quota(pod, request), rows)))

    def judge(
        self,
        view: View,
        request: Request,
        candidates: Candidates,
        tolerations: Tolerations,
        *,
        complete: bool = False,
    ) -> Verdict:
        """Filters and ranks. `complete` asks for every node that passes, however many."""
        many = len(candidates.names) > self.full_account
        if many and (verdict := self._short_verdict(view, request, candidates, tolerations, complete)):
            return verdict
        rows = candidates.rows
        refusals = self.refusals.about(view, request, rows, SEARCH_BUDGET)
        passing = rows[refusals.passing[rows]]
        if not len(passing):
            return Verdict([], refusals.of_candidates(candidates))
        if many:
            refused = refusals.unsearched(view, rows)
        else:
            refused = dict(zip(candidates.names, refusals.by_row[rows].tolist(), strict=True))
        most = SHORTLIST if many and not complete else len(passing)
        passed = list(dict.fromkeys(_names(view, self.best(view, request, passing, tolerations, most))))
        for name in () if many else passed:
            del refused[name]
        return Verdict(passed, refused)

    def place(
        self, view: View, request: Request, tolerations: Tolerations = (), among: Rows | None = None
    ) -> tuple[str, Grants] | None:
        """The best of all nodes, or of those rows, and the cards there."""
        rows = self.passing(view, request, np.arange(len(view.nodes)) if among is None else among)
        if not len(rows):
            return None
        node = view.nodes[self.best(view, request, rows, tolerations, 1)[0]]
        grants = self.fit(node, request)
        return None if isinstance(grants, Refusal) else (node.name, grants)

    def passing(self, view: View, request: Request, rows: Rows) -> Rows:
        """Those of the rows on which the pod fits."""
        rows = rows[feasible(view, request)[rows]]
        return rows if is_exact(request) else rows[self.refusals.about(view, request, rows).passing[rows]]

    def scores(self, view: View, request: Request, rows: Rows, tolerations: Tolerations) -> Scores:
        """The policy's scores, with crowded nodes below the others, and repelling taints below those."""
        columns = view.columns
        scores = self.policies[request.node_policy].scores(view, request, rows)
        tiers = columns.crowding[rows] * bool(request.asks)
        if columns.taint_sets:
            tiers += (tiers.max(initial=0) + 1) * _repelling(columns, rows, tolerations)
        return scores - tiers * (np.ptp(scores) + 1) if tiers.any() else scores

    def best(self, view: View, request: Request, rows: Rows, tolerations: Tolerations, count: int) -> Rows:
        """The best `count` of the rows, best first. Ties go to the lower row, whatever the order offered."""
        if len(rows) < 2:
            return rows
        scores = self.scores(view, request, rows, tolerations)
        if count < len(rows):
            contenders = scores >= np.partition(scores, -count)[-count]
            rows, scores = rows[contenders], scores[contenders]
        return rows[np.lexsort((rows, -scores))[:count]]

    def _short_verdict(
        self, view: View, request: Request, candidates: Candidates, tolerations: Tolerations, complete: bool
    ) -> Verdict | None:
        """The nodes that pass, where they can be found without the others' refusals. Usually they can."""
        if self.refusals.fitted_nowhere(request):
            return None
        rows = np.flatnonzero(feasible(view, request) & candidates.mask)
        most, unsearched = len(rows) if complete else SHORTLIST, {}
        if not is_exact(request):
            rows = rows if complete else self.best(view, request, rows, tolerations, _ASKED_FIRST)
            refusals = self.refusals.about(view, request, rows, SEARCH_BUDGET)
            rows, unsearched = rows[refusals.passing[rows]], refusals.unsearched(view, rows)
        best, offered = self.best(view, request, rows, tolerations, most), candidates.names
        passed = offered.of_rows(best) if complete and isinstance(offered, Listing) else _names(view, best)
        return Verdict(passed, unsearched) if passed else None


def _repelling(columns: Columns, rows: Rows, tolerations: Tolerations) -> Mask:
    """The rows that have a `PreferNoSchedule` taint which the pod does not tolerate."""
    numbers = columns.taint_set[rows]
    soft = tuple(each for each in tolerations if each.effect in ("", "PreferNoSchedule"))
    sets = columns.taint_sets.items() if soft else ()
    tolerated = [number for taints, number in sets if not untolerated(taints, soft, soft=True)]
    return np.isin(numbers, [0, *tolerated], invert=True)


def _names(view: View, rows: Rows) -> list[str]:
    return [view.nodes[row].name for row in rows.tolist()]

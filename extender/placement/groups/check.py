"""The final check of a plan: the pod rules and the fit rule again, with each member deducted in turn."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np

from extender.ledger.allocation import Allocation
from extender.ledger.columns import Mask, Rows
from extender.ledger.ledger import View
from extender.ledger.usage import Correction, NamespaceUsage, totals
from extender.ledger.views import Snapshot
from extender.model.pod import PodFacts
from extender.model.quota import Allowance, Charge, QuotaScope, sum_of
from extender.model.refusal import Refusal
from extender.model.request import Request
from extender.placement.fit import allocation_refusal
from extender.placement.groups.gang import Member
from extender.placement.groups.member_rules import broken_rules
from extender.placement.when_empty import least_booked, when_empty


class RunningQuota:
    """The quotas, corrected by what one group gives back and takes."""

    def __init__(self, usage: NamespaceUsage, corrections: Iterable[Correction] = ()) -> None:
        self._usage = usage
        self._corrections: dict[tuple[str, QuotaScope], Correction] = {}
        for correction in corrections:
            self.count(*correction)

    def copy(self) -> "RunningQuota":
        return RunningQuota(self._usage, self._corrections.values())

    def applies_to(self, pod: PodFacts) -> bool:
        return self._usage.is_capped(pod.namespace)

    def allowance(self, pod: PodFacts) -> Allowance | None:
        return self._usage.allowance(pod, self._corrections.values())

    def count(self, pod: PodFacts, charge: Charge) -> None:
        _, earlier = self._corrections.get((pod.namespace, pod.scope), (pod, Charge()))
        self._corrections[pod.namespace, pod.scope] = (pod, sum_of((earlier, charge)))


def unfit_members(
    view: View, members: Iterable[Member], allocations: Sequence[Allocation], quota: RunningQuota
) -> dict[str, Refusal]:
    """The refusals, by UID, of the allocations that do not fit. Neither `view` nor `quota` may count them."""
    requests = {member.pod.uid: member.request for member in members}
    draft, quota = Snapshot(view), quota.copy()
    unfit = broken_rules(view, allocations)
    for allocation in allocations:
        request, node = requests[allocation.pod.uid], draft.node(allocation.node)
        if request.asks and quota.applies_to(allocation.pod):
            request = msgspec.structs.replace(request, allowance=quota.allowance(allocation.pod))
        if (refusal := allocation_refusal(node, request, allocation)) is not None:
            unfit[allocation.pod.uid] = refusal
        else:
            draft.add(allocation)
            quota.count(allocation.pod, totals(allocation, node))
    return unfit


def by_request(view: View, members: Sequence[Member]) -> dict[Request, tuple[int, Mask]]:
    """How many members make each request, and the nodes that are offered for any of them."""
    found: dict[Request, tuple[int, Mask]] = {}
    for (request, candidates), count in Counter((each.request, each.candidates) for each in members).items():
        earlier, offered = found.get(request, (0, False))
        found[request] = earlier + count, candidates.mask(view) | offered
    return found


def nodes_where(view: View, members: Sequence[Member], suits: Callable[[Charge], bool]) -> tuple[Mask, Mask]:
    """The nodes for which it `suits` what the members would book, if all took nodes like that one.

    And those on which they would book no card.
    """
    _, firsts, spread = np.unique(view.columns.build, return_index=True, return_inverse=True)
    charges = [Charge()] * len(firsts)
    for request, (count, offered) in by_request(view, members).items():
        for charge, nodes in when_empty(view, request).by_charge(offered):
            for build in np.unique(spread[nodes]).tolist():
                charges[build] = charges[build].plus(charge.times(count))
    suited = np.array([each.cards and suits(each) for each in charges], np.bool_)
    return suited[spread], np.array([not each.cards for each in charges], np.bool_)[spread]


def large_enough(view: View, members: Sequence[Member], numbers: Rows, usable: Mask) -> Mask:
    """For each domain of those `numbers`: False if it could not hold the members even if it were empty."""
    enough = []
    for request, (count, offered) in by_request(view, members).items():
        room = when_empty(view, request).room * usable
        enough += [np.bincount(numbers, room) >= count, np.bincount(numbers, room * offered) > 0]
    return np.asarray(np.logical_and.reduce(enough))


def over_quota(view: View, members: Sequence[Member], quota: RunningQuota) -> Refusal | None:
    """The refusal of a group that would pass a quota even on the smallest cards that could take it."""
    if not quota.applies_to(members[0].pod):
        return None
    by_scope: dict[QuotaScope, list[Member]] = {}
    for member in members if view.columns.card_count.any() else ():
        if member.request.asks:
            by_scope.setdefault(member.pod.scope, []).append(member)
    quota = quota.copy()
    for alike in by_scope.values():
        kinds = by_request(view, alike).items()
        asked = sum_of(
            least_booked(view, request, offered).times(count) for request, (count, offered) in kinds
        )
        if (allowance := quota.allowance(alike[0].pod)) is not None:
            if (refusal := allowance.refusal(asked)) is not None:
                return refusal
            # Each model that it could take may have a cap of its own.
            for request, (_, offered) in kinds if allowance.team_caps else ():
                ways = when_empty(view, request).by_charge(offered)
                if (refusals := [allowance.refusal(charge) for charge, _ in ways]) and all(refusals):
                    return refusals[0]
        quota.count(alike[0].pod, asked)
    return None

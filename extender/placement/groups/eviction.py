"""The victims whose end lets a whole group fit within some set of nodes."""

from collections.abc import Sequence

from extender.ledger.claim import Claim
from extender.ledger.columns import Mask
from extender.ledger.ledger import View
from extender.ledger.views import Draft, vacated
from extender.placement.fit import claim_refusal
from extender.placement.groups.check import RunningQuota
from extender.placement.groups.filling import Fit
from extender.placement.groups.gang import Gang
from extender.placement.groups.member_rules import MemberRules, broken_rules
from extender.placement.groups.sections import planner_for
from extender.placement.victims import (
    Budgets,
    Victim,
    below,
    ceilings,
    claims_of,
    dearest_first,
    within_budgets,
)

# Members planned, over all attempts to spare one more victim by placing the group differently.
_REPLANNING_WORK = 2000


class GroupEviction:
    """`view` must count neither the members' own holds nor the pods that are leaving anyway."""

    def __init__(self, view: View, gang: Gang, by_policy: Fit, quota: RunningQuota, within: Mask) -> None:
        self._view = view
        self._gang = gang
        self._by_policy = by_policy
        self._quota = quota
        self._within = within
        self._requests = {member.pod.uid: member.request for member in gang.members}
        self._rules = MemberRules(view, [member.pod for member in gang.members])

    def cheapest(self, victims: list[Victim], budgets: Budgets) -> tuple[list[Victim], list[Claim]] | None:
        """The victims, and the plan that holds once they are gone."""
        if (plan := self._plan([])) is not None:
            return [], plan
        victims = [victim for victim in victims if within_budgets([victim], budgets)]
        # With every victim gone, those that a member must join would be gone too.
        others = [victim for victim in victims if not self._rules.need(victim.claims)]
        found = self._cheapest_of(others, budgets)
        return found if found or len(others) == len(victims) else self._cheapest_of(victims, budgets)

    def _cheapest_of(
        self, victims: list[Victim], budgets: Budgets
    ) -> tuple[list[Victim], list[Claim]] | None:
        if (with_all := self._plan(victims)) is None:
            return None
        for ceiling in ceilings(victims):
            pool = dearest_first(below(victims, ceiling))
            for allowed in (pool, _as_budgets_allow(pool, budgets)):
                if (plan := with_all if len(allowed) == len(victims) else self._plan(allowed)) is None:
                    break
                if within_budgets((found := self._fewest(allowed, plan))[0], budgets):
                    return found
        return None

    def _plan(self, victims: Sequence[Victim]) -> list[Claim] | None:
        view = Draft(self._view, claims_of(victims))
        return planner_for(view, self._gang, self._by_policy, self._quota, self._within).plan()

    def _fewest(self, pool: list[Victim], plan: list[Claim]) -> tuple[list[Victim], list[Claim]]:
        """First with room to choose among all of the pool, where the group is small enough to replan."""
        replans = _REPLANNING_WORK // len(plan)
        doomed = pool if len(pool) <= replans else self._needed_by(plan, pool)
        is_minimal = doomed is not pool
        for victim in doomed[:replans]:
            rest = [other for other in doomed if other is not victim]
            if (other_plan := self._plan(rest)) is not None:
                doomed, plan, is_minimal = rest, other_plan, False
        return doomed if is_minimal and not self._rules.kinds else self._needed_by(plan, doomed), plan

    def _needed_by(self, plan: list[Claim], pool: list[Victim]) -> list[Victim]:
        """Spares each victim that these very claims can do without."""
        by_node: dict[str, list[Claim]] = {}
        for claim in plan:
            by_node.setdefault(claim.node, []).append(claim)
        doomed: dict[str, list[Victim]] = {name: [] for name in by_node}
        for victim in pool:
            for name in {claim.node for claim in victim.claims} & by_node.keys():
                doomed[name].append(victim)
        needed: list[Victim] = []
        for done, victim in enumerate(pool, start=1):
            names = {claim.node for claim in victim.claims} & by_node.keys()
            rest = {name: [other for other in doomed[name] if other is not victim] for name in names}
            if all(self._claims_fit(by_node[name], rest[name]) for name in names) and not (
                self._rules.minds(victim.claims)
                and broken_rules(Draft(self._view, claims_of(needed + pool[done:])), plan)
            ):
                doomed |= rest
            else:
                needed.append(victim)
        return needed

    def _claims_fit(self, claims: list[Claim], victims: list[Victim]) -> bool:
        node = vacated(self._view.node(claims[0].node), claims_of(victims))
        for claim in claims:
            if claim_refusal(node, self._requests[claim.pod.uid], claim) is not None:
                return False
            node.add(claim)
        return True


def _as_budgets_allow(pool: list[Victim], budgets: Budgets) -> list[Victim]:
    """A part of the pool that could go all at once."""
    guarded: list[Victim] = []
    for victim in reversed(pool):
        if victim.budgets and within_budgets([*guarded, victim], budgets):
            guarded.append(victim)
    return [victim for victim in pool if not victim.budgets or victim in guarded]

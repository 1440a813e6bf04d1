"""Turns a group's waiting members into a question for the planner, and its answer into holds."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.feasible import foreseen, leans, not_yet_offered
from extender.engine.groups.members import GroupSpec, Members
from extender.engine.groups.straddling import eased_sections
from extender.ledger.allocation import Allocation, Kind
from extender.ledger.columns import Mask
from extender.ledger.holds import Transition
from extender.ledger.ledger import View
from extender.ledger.usage import Correction
from extender.ledger.views import as_seen_by, view_for_keeping, views_for
from extender.model import names
from extender.model.group import Membership, Mode, Topology
from extender.model.pod import has_hidden_needs
from extender.model.refusal import Refusal
from extender.model.rules import NO_RULES, node_rules
from extender.placement.candidates import NodeSet
from extender.placement.groups.capacity import copies
from extender.placement.groups.check import RunningQuota, unfit_members
from extender.placement.groups.gang import Anchor, Gang, Member
from extender.placement.groups.member_rules import broken_rules
from extender.placement.groups.planner import Planner
from extender.placement.groups.sections import SectionPlanner, planner_for


@dataclass
class GroupPlans(Part):
    def gang(
        self,
        group: Members,
        spec: GroupSpec,
        wave: Sequence[PendingPod],
        offers: Mapping[str, NodeSet] | None = None,
    ) -> Gang:
        """Members that are bound or being bound are anchors. One not yet offered gets the likely nodes."""
        ledger = self._ledger
        members, anchors = [], []
        eased = eased_sections(group, spec, ledger) if group.started else {}
        for entry in wave:
            says = group.records[entry.uid].membership
            assert isinstance(says, Membership) and not isinstance(entry.request, Refusal)
            candidates = offers.get(entry.uid) if offers else entry.candidates
            sliced = says.slices is not None
            if candidates is None:
                candidates = foreseen(ledger, entry)
            member = Member(
                entry.facts,
                entry.request,
                candidates,
                says.rank,
                sliced,
                group.position(says, spec, eased.get(entry.uid)),
            )
            held = ledger.holds.get(entry.uid)
            if held is not None and held.kind is Kind.BINDING:
                anchors.append(Anchor(held.node, says.rank, sliced, member))
            else:
                members.append(member)
        for uid, record in group.records.items():
            says = record.membership
            if group.is_anchor(record) and isinstance(says, Membership) and uid in ledger.allocations:
                node, position = ledger.allocations[uid].node, group.position(says, spec, eased.get(uid))
                anchors.append(Anchor(node, says.rank, says.slices is not None, position=position))
        if eased:
            return Gang(tuple(members), tuple(anchors), Topology(Mode.UNCONSTRAINED))
        return Gang(tuple(members), tuple(anchors), spec.topology, spec.slices)

    def quota_for(self, members: Sequence[Member], refunds: Iterable[Correction] = ()) -> RunningQuota:
        """The caps without the members' own holds."""
        usage = self._ledger.usage
        own = self._own_holds(members) if members and usage.is_capped(members[0].pod.namespace) else ()
        return RunningQuota(usage, (*self._placer.refunds(own), *refunds))

    def view_for(
        self, members: Sequence[Member], gone: Iterable[Allocation] = (), *, outrank: bool = True
    ) -> View:
        return as_seen_by(self._ledger, [member.pod for member in members], gone, outrank=outrank)

    def planner(
        self, gang: Gang, view: View, within: Mask | None = None, refunds: Iterable[Correction] = ()
    ) -> Planner | SectionPlanner:
        return planner_for(view, gang, self._placer.fit, self.quota_for(gang.members, refunds), within)

    def unfit(self, members: Sequence[Member]) -> dict[str, Refusal]:
        """The final check: the refusals, by UID, of the members' holds."""
        view = view_for_keeping(self._ledger, [member.pod for member in members])
        return unfit_members(view, members, self._own_holds(members), self.quota_for(members))

    def confirm(self, members: Sequence[Member]) -> None:
        """The first member is about to be bound, so no priority may take the others' holds any more."""
        for held in self._own_holds(members):
            transition = Transition.START_BIND if held.kind is Kind.BINDING else Transition.PLAN
            self._holds.put(transition, msgspec.structs.replace(held, firm=True))

    def widened(self, entry: PendingPod, offer: NodeSet, *, started: bool) -> NodeSet:
        """With the nodes that other members may open. What we cannot judge is risked only once some run."""
        if not leans(entry.facts) or (has_hidden_needs(entry.pod) and not started):
            return offer
        return offer | NodeSet.of(not_yet_offered(self._ledger, entry.pod, entry.facts)[0])

    def following(self, wave: Iterable[PendingPod]) -> list[PendingPod]:
        """The members for which kube-scheduler can offer no node until other pods are bound."""
        follows: dict[object, bool] = {}
        found = []
        for entry in wave:
            if entry.candidates is None and leans(entry.facts) and not entry.pod.spec.scheduling_gates:
                if (kind := (entry.facts.rules, node_rules(entry.pod.spec))) not in follows:
                    closed, has_open = not_yet_offered(self._ledger, entry.pod, entry.facts)
                    follows[kind] = bool(closed.any()) and not has_open
                if follows[kind]:
                    found.append(entry)
        return found

    def offers(
        self, wave: Sequence[PendingPod], reach: Callable[[PendingPod], NodeSet | None]
    ) -> dict[str, NodeSet]:
        """By UID, for the members whose nodes are known."""
        offers = {entry.uid: nodes for entry in wave if (nodes := reach(entry)) is not None}
        for entry in self.following(wave):
            if not has_hidden_needs(entry.pod):
                offers.setdefault(entry.uid, foreseen(self._ledger, entry))
        return offers

    def guesses(self, wave: Sequence[PendingPod]) -> dict[str, NodeSet]:
        """By UID, the nodes that kube-scheduler is likely to offer next time."""
        return {each.uid: foreseen(self._ledger, each, sure=True) for each in wave}

    def may_go_next(self, entry: PendingPod, waiting: Collection[PendingPod]) -> bool:
        """Whether all of the others could still follow."""
        holds = self._ledger.holds
        if entry.denial is None and any(each.denial and each.uid in holds for each in waiting):
            return False
        if entry.is_predicted and self._follows_another(entry, waiting):
            return False
        planned = sorted(self._planned(waiting), key=lambda each: (not each.assumed, each is not entry))
        return not self._broken_rules(planned)

    def breaking_rules(self, waiting: Collection[PendingPod]) -> list[PendingPod]:
        """The members whose holds kube-scheduler will never let them use."""
        planned = sorted(self._planned(waiting), key=lambda each: not each.assumed)
        broken = self._broken_rules(planned)
        return [entry for entry in planned if entry.uid in broken]

    def still_fits(self, entry: PendingPod, held: Allocation) -> bool:
        if isinstance(entry.request, Refusal):
            return False
        allocation = self._placer.allocate(entry.facts, entry.request, held.node)
        return not isinstance(allocation, Refusal) and allocation.turn == held.turn

    def hold(self, gang: Gang, within: Mask | None = None) -> Refusal | None:
        """Gives every member a hold, or returns the refusal and changes nothing."""
        outcome = self._plan(gang, within) if gang.members else []
        if isinstance(outcome, Refusal):
            return outcome
        for allocation in outcome:
            self._holds.put(Transition.PLAN, msgspec.structs.replace(allocation, firm=bool(gang.anchors)))
        return None

    def pass_on(self, placeholder: PendingPod, entry: PendingPod) -> None:
        """A pod that has come takes over the hold that was kept for it, if it asks for the same cards."""
        held, request = self._ledger.holds.get(placeholder.uid), entry.request
        self.drop_hold(placeholder.uid, reservation_too=True)
        if held is None or isinstance(request, Refusal) or isinstance(placeholder.request, Refusal):
            return
        if held.kind is Kind.GROUP and request.asks == placeholder.request.asks:
            self._holds.put(
                Transition.PLAN, msgspec.structs.replace(held, pod=entry.facts, host=request.host)
            )

    def drop_hold(self, uid: str, *, reservation_too: bool = False) -> None:
        self._holds.end(Transition.DROP_PLAN, uid)
        if reservation_too:
            self._holds.release(Kind.NOMINATED, uid)

    def roomiest_domain(self, gang: Gang) -> Mask | None:
        """For a leader that must go before its workers exist, and so before their needs are known."""
        ledger, level, (leader,) = self._ledger, gang.topology.level, gang.members
        if level is None:
            # The workers may ask for a topology though their leader does not.
            level = sum(each != names.HOSTNAME for each in self._settings.topology_levels) - 1
        if level < 0:
            return None
        columns, numbers = ledger.columns, ledger.domains.numbers[level]
        places = copies(ledger, leader.request) * leader.candidates.mask(ledger) * ledger.domains.labelled
        memory = np.bincount(numbers, columns.open_memory.sum(axis=0) * (columns.gate == 0))
        order = (np.bincount(numbers, columns.free("cpu")), memory, np.bincount(numbers, places) > 0)
        return np.asarray(numbers == np.lexsort(order)[-1]) if places.any() else None

    def _plan(self, gang: Gang, within: Mask | None) -> list[Allocation] | Refusal:
        """Holds that still fit are kept if the others can be planned around them."""
        own = self._own_holds(gang.members)
        kept = self._still_good(gang, own)
        if len(kept) == len(gang.members):
            return list(kept.values())
        if kept:
            staying = [m for m in gang.members if m.pod.uid in kept]
            anchors = (*gang.anchors, *(Anchor(kept[m.pod.uid].node, m.rank, m.sliced, m) for m in staying))
            lacking = tuple(m for m in gang.members if m.pod.uid not in kept)
            rest = msgspec.structs.replace(gang, members=lacking, anchors=anchors)
            if (
                allocations := self.planner(rest, self.view_for(lacking, outrank=False), within).plan()
            ) is not None:
                return [*kept.values(), *allocations]
        planners = []
        for view in views_for(self._ledger, [member.pod for member in gang.members]):
            planners.append(self.planner(gang, view, within))
            if allocations := planners[-1].plan():
                return allocations
        return planners[0].refusal(self._settings.topology_levels)

    def _follows_another(self, entry: PendingPod, waiting: Iterable[PendingPod]) -> bool:
        """First fit gives a node's members the devices of the plan only if they come in its order."""
        holds = self._ledger.holds
        own = holds[entry.uid]
        return any(
            not each.assumed and (held.turn or 0) < (own.turn or 0) and each.asked.asks != entry.asked.asks
            for each in waiting
            if (held := holds.get(each.uid))
            and held.node == own.node
            and held.kind is Kind.GROUP
            and held.uses
        )

    def _planned(self, waiting: Iterable[PendingPod]) -> list[PendingPod]:
        """In the plan's order."""
        holds = self._ledger.holds
        planned = (each for each in waiting if each.uid in holds and holds[each.uid].kind is Kind.GROUP)
        return sorted(planned, key=lambda each: holds[each.uid].turn or 0)

    def _broken_rules(self, planned: Sequence[PendingPod]) -> dict[str, Refusal]:
        allocations = [self._ledger.holds[each.uid] for each in planned]
        view = as_seen_by(self._ledger, [each.pod for each in allocations]) if allocations else self._ledger
        return broken_rules(view, allocations)

    def _own_holds(self, members: Iterable[Member]) -> list[Allocation]:
        """In the order in which they were granted."""
        holds = self._ledger.holds
        own = [holds[member.pod.uid] for member in members if member.pod.uid in holds]
        return sorted(own, key=lambda allocation: allocation.turn or 0)

    def _still_good(self, gang: Gang, own: list[Allocation]) -> dict[str, Allocation]:
        if not own:
            return {}
        ledger, unfit = self._ledger, self.unfit(gang.members)
        masks = {nodes: nodes.mask(ledger) for nodes in {member.candidates for member in gang.members}}
        offered = {member.pod.uid: masks[member.candidates] for member in gang.members}
        return {
            each.pod.uid: each
            for each in own
            if each.kind in (Kind.GROUP, Kind.NOMINATED, Kind.OFFERED)
            and each.pod.uid not in unfit
            and offered[each.pod.uid][ledger.rows[each.node]]
        }


def order_matters(wave: Sequence[PendingPod]) -> bool:
    """Under one spread or affinity that all share, whoever kube-scheduler passes leaves the rest a way."""
    if len({entry.asked.asks for entry in wave if entry.is_predicted}) > 1:
        return True
    kinds = {entry.facts.rules or NO_RULES for entry in wave}
    terms = sum(len(rules.leaning_terms) for rules in kinds)
    return terms > 1 or (terms == 1 and len(kinds) > 1) or any(entry.denial for entry in wave)

"""Turns a group's waiting members into a question for the planner, and its answer into holds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from extender.engine.eligibility import suits
from extender.engine.groups.members import GroupSpec, Members
from extender.engine.pending import PendingPod
from extender.ledger.claim import Claim, Kind
from extender.ledger.columns import Mask
from extender.ledger.holds import Holds, Transition
from extender.ledger.ledger import Ledger, View
from extender.ledger.views import as_seen_by, views_for
from extender.model import names
from extender.model.group import Membership
from extender.model.kube import Pod
from extender.model.refusal import Refusal
from extender.model.selectors import required_affinity
from extender.model.settings import Settings
from extender.placement.candidates import NodeSet
from extender.placement.groups.capacity import copies
from extender.placement.groups.check import RunningQuota, unfit_members
from extender.placement.groups.gang import Anchor, Gang, Member, host_ports, repelling_terms
from extender.placement.groups.planner import Planner
from extender.placement.placer import Placer


@dataclass
class GroupPlans:
    _settings: Settings
    _ledger: Ledger
    _placer: Placer
    _holds: Holds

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
        guesses: dict[object, NodeSet] = {}
        for entry in wave:
            says, pod = group.records[entry.uid].membership, entry.pod
            assert isinstance(says, Membership) and not isinstance(entry.request, Refusal)
            candidates, sliced = offers[entry.uid] if offers else entry.candidates, says.slices is not None
            if candidates is None:
                rules = (
                    tuple(pod.spec.node_selector.items()),
                    required_affinity(pod.spec),
                    pod.spec.tolerations,
                )
                candidates = guesses[rules] = guesses.get(rules) or self._likely_candidates(pod)
            ports, repels = host_ports(pod), repelling_terms(pod)
            member = Member(entry.facts, entry.request, candidates, says.rank, sliced, ports, repels)
            held = ledger.holds.get(entry.uid)
            if held is not None and held.kind is Kind.BINDING:
                anchors.append(Anchor(held.node, says.rank, sliced, member))
            else:
                members.append(member)
        for uid, record in group.records.items():
            says = record.membership
            if group.is_anchor(record) and isinstance(says, Membership) and uid in ledger.claims:
                anchors.append(Anchor(ledger.claims[uid].node, says.rank, says.slices is not None))
        return Gang(tuple(members), tuple(anchors), spec.topology, spec.slices)

    def quota_for(self, members: Sequence[Member]) -> RunningQuota:
        """The quotas without the members' own holds."""
        usage = self._ledger.usage
        return RunningQuota(usage, self._placer.refunds(self._own_holds(members)) if usage.quotas else ())

    def view_for(
        self, members: Sequence[Member], gone: Iterable[Claim] = (), *, outrank: bool = True
    ) -> View:
        return as_seen_by(self._ledger, [member.pod for member in members], gone, outrank=outrank)

    def planner(self, gang: Gang, view: View, within: Mask | None = None) -> Planner:
        return Planner(view, gang, self._placer.fit, self.quota_for(gang.members), within)

    def unfit(self, members: Sequence[Member]) -> dict[str, Refusal]:
        """The final check: the refusals, by UID, of the members' holds."""
        return unfit_members(
            self.view_for(members), members, self._own_holds(members), self.quota_for(members)
        )

    def still_fits(self, entry: PendingPod, held: Claim) -> bool:
        if isinstance(entry.request, Refusal):
            return False
        claim = self._placer.claim(entry.facts, entry.request, held.node)
        return not isinstance(claim, Refusal) and claim.turn == held.turn

    def hold(self, gang: Gang, within: Mask | None = None) -> Refusal | None:
        """Gives every member a hold, or returns the refusal and changes nothing."""
        outcome = self._plan(gang, within) if gang.members else []
        if isinstance(outcome, Refusal):
            return outcome
        for claim in outcome:
            self._holds.put(Transition.PLAN, claim)
        return None

    def drop_hold(self, uid: str, *, reservation_too: bool = False) -> None:
        self._holds.end(Transition.DROP_PLAN, uid)
        if reservation_too:
            self._holds.end(Transition.END_RESERVATION, uid)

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

    def _plan(self, gang: Gang, within: Mask | None) -> list[Claim] | Refusal:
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
                claims := self.planner(rest, self.view_for(lacking, outrank=False), within).plan()
            ) is not None:
                return [*kept.values(), *claims]
        planners = []
        for view in views_for(self._ledger, [member.pod for member in gang.members]):
            planners.append(self.planner(gang, view, within))
            if claims := planners[-1].plan():
                return claims
        return planners[0].refusal(self._settings.topology_levels)

    def _own_holds(self, members: Iterable[Member]) -> list[Claim]:
        """In the order in which they were granted."""
        holds = self._ledger.holds
        own = [holds[member.pod.uid] for member in members if member.pod.uid in holds]
        return sorted(own, key=lambda claim: claim.turn or 0)

    def _still_good(self, gang: Gang, own: list[Claim]) -> dict[str, Claim]:
        if not own:
            return {}
        ledger, unfit = self._ledger, self.unfit(gang.members)
        masks = {nodes: nodes.mask(ledger) for nodes in {member.candidates for member in gang.members}}
        offered = {member.pod.uid: masks[member.candidates] for member in gang.members}
        return {
            claim.pod.uid: claim
            for claim in own
            if claim.kind in (Kind.GROUP, Kind.RESERVED)
            and claim.pod.uid not in unfit
            and offered[claim.pod.uid][ledger.rows[claim.node]]
        }

    def _likely_candidates(self, pod: Pod) -> NodeSet:
        return NodeSet.of(np.array([suits(node, pod) for node in self._ledger.nodes], np.bool_))

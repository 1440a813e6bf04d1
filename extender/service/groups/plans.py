"""Turns a group's waiting members into a question for the planner, and its answer into holds."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np

from extender.ledger.claim import Claim, Kind
from extender.ledger.columns import Mask
from extender.ledger.draft import without
from extender.model import names
from extender.model.group import Membership
from extender.model.kube import Pod
from extender.model.refusal import Refusal
from extender.model.selectors import required_affinity
from extender.placement.candidates import NodeSet
from extender.placement.groups.capacity import copies
from extender.placement.groups.check import RunningQuota, unfit_members
from extender.placement.groups.gang import Anchor, Gang, Member, host_ports, repelling_terms
from extender.placement.groups.planner import Planner
from extender.service.eligibility import suits
from extender.service.groups.roster import Roster, Terms
from extender.service.pending import Pending
from extender.service.state import State


class GroupPlans:
    def __init__(self, state: State) -> None:
        self._state = state

    def gang(
        self,
        roster: Roster,
        terms: Terms,
        wave: Sequence[Pending],
        offers: Mapping[str, NodeSet] | None = None,
    ) -> Gang:
        """Members that are bound or being bound are anchors. One not yet offered gets the likely nodes."""
        ledger = self._state.ledger
        members, anchors = [], []
        guesses: dict[object, NodeSet] = {}
        for entry in wave:
            says, spec = roster.entrants[entry.uid].says, entry.pod.spec
            assert isinstance(says, Membership) and not isinstance(entry.request, Refusal)
            candidates, sliced = offers[entry.uid] if offers else entry.candidates, says.slices is not None
            if candidates is None:
                wishes = (tuple(spec.node_selector.items()), required_affinity(spec), spec.tolerations)
                candidates = guesses[wishes] = guesses.get(wishes) or self._likely_candidates(entry.pod)
            ports, repels = host_ports(entry.pod), repelling_terms(entry.pod)
            member = Member(entry.facts, entry.request, candidates, says.rank, sliced, ports, repels)
            held = ledger.holds.get(entry.uid)
            if held is not None and held.kind is Kind.BINDING:
                anchors.append(Anchor(held.node, says.rank, sliced, member))
            else:
                members.append(member)
        for uid, entrant in roster.entrants.items():
            if roster.is_anchor(entrant) and isinstance(entrant.says, Membership) and uid in ledger.claims:
                anchors.append(
                    Anchor(ledger.claims[uid].node, entrant.says.rank, entrant.says.slices is not None)
                )
        return Gang(tuple(members), tuple(anchors), terms.topology, terms.slices)

    def own_holds(self, members: Iterable[Member]) -> list[Claim]:
        """In the order in which they were granted."""
        holds = self._state.ledger.holds
        own = [holds[member.pod.uid] for member in members if member.pod.uid in holds]
        return sorted(own, key=lambda claim: claim.turn or 0)

    def quota_without(self, claims: Iterable[Claim]) -> RunningQuota:
        state = self._state
        return RunningQuota(
            state.ledger.usage, state.placer.refunds(claims) if state.ledger.usage.quotas else ()
        )

    def outranked_rooms(self, members: Sequence[Member]) -> list[Claim]:
        return self._state.placer.outranked_rooms(min(member.pod.priority for member in members))

    def unfit(self, members: Sequence[Member]) -> dict[str, Refusal]:
        """The final check: the refusals, by UID, of the members' holds."""
        own = self.own_holds(members)
        view = without(self._state.ledger, own + self.outranked_rooms(members))
        return unfit_members(view, members, own, self.quota_without(own))

    def hold(self, gang: Gang, within: Mask | None = None) -> Refusal | None:
        """Gives every member a hold, or returns the refusal and changes nothing."""
        ledger = self._state.ledger
        outcome = self._plan(gang, within) if gang.members else []
        if isinstance(outcome, Refusal):
            return outcome
        for claim in outcome:
            turn = ledger.next_turn() if claim.turn is None else claim.turn
            ledger.put(msgspec.structs.replace(claim, kind=Kind.GROUP, expires=None, turn=turn))
        return None

    def drop_hold(self, uid: str, kinds: tuple[Kind, ...] = (Kind.GROUP,)) -> None:
        held = self._state.ledger.holds.get(uid)
        if held is not None and held.kind in kinds:
            self._state.ledger.drop(uid)

    def roomiest_domain(self, gang: Gang) -> Mask | None:
        """For a leader that must go before its workers exist, and so before their needs are known."""
        ledger, level, (leader,) = self._state.ledger, gang.topology.level, gang.members
        if level is None:
            # The workers may ask for a topology though their leader does not.
            level = sum(each != names.HOSTNAME for each in self._state.settings.topology_levels) - 1
        if level < 0:
            return None
        columns, numbers = ledger.columns, ledger.domains.numbers[level]
        seats = copies(ledger, leader.request) * leader.candidates.mask(ledger) * ledger.domains.labelled
        memory = np.bincount(numbers, columns.open_memory.sum(axis=0) * (columns.gate == 0))
        order = (np.bincount(numbers, columns.free("cpu")), memory, np.bincount(numbers, seats) > 0)
        return np.asarray(numbers == np.lexsort(order)[-1]) if seats.any() else None

    def _plan(self, gang: Gang, within: Mask | None) -> list[Claim] | Refusal:
        """Holds that still fit are kept if the others can be planned around them."""
        own = self.own_holds(gang.members)
        kept = self._still_good(gang, own)
        if len(kept) == len(gang.members):
            return list(kept.values())
        if kept:
            staying = [m for m in gang.members if m.pod.uid in kept]
            anchors = (*gang.anchors, *(Anchor(kept[m.pod.uid].node, m.rank, m.sliced, m) for m in staying))
            lacking = tuple(m for m in gang.members if m.pod.uid not in kept)
            rest = msgspec.structs.replace(gang, members=lacking, anchors=anchors)
            if (claims := self._planner(rest, [], within).plan()) is not None:
                return [*kept.values(), *claims]
        planner = self._planner(gang, [], within)
        claims = planner.plan()
        # Another pod's room is taken only where nothing else will do.
        if claims is None and (rooms := self.outranked_rooms(gang.members)):
            claims = self._planner(gang, rooms, within).plan()
        return claims or planner.refusal(self._state.settings.topology_levels)

    def _still_good(self, gang: Gang, own: list[Claim]) -> dict[str, Claim]:
        if not own:
            return {}
        ledger, unfit = self._state.ledger, self.unfit(gang.members)
        masks = {nodes: nodes.mask(ledger) for nodes in {member.candidates for member in gang.members}}
        offered = {member.pod.uid: masks[member.candidates] for member in gang.members}
        return {
            claim.pod.uid: claim
            for claim in own
            if claim.kind in (Kind.GROUP, Kind.ROOM)
            and claim.pod.uid not in unfit
            and offered[claim.pod.uid][ledger.rows[claim.node]]
        }

    def _planner(self, gang: Gang, lifted: list[Claim], within: Mask | None) -> Planner:
        state, own = self._state, self.own_holds(gang.members)
        view = without(state.ledger, own + lifted)
        return Planner(view, gang, state.placer.fit, self.quota_without(own), within)

    def _likely_candidates(self, pod: Pod) -> NodeSet:
        return NodeSet.of(np.array([suits(node, pod) for node in self._state.ledger.nodes], np.bool_))

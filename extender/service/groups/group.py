"""One group's way from its first member to a plan: all of its members get holds, or none."""

from collections.abc import Callable

import msgspec

from extender.ledger.claim import Kind
from extender.model.group import GroupKey, Membership, Mode
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.refusal import Reason, Refusal
from extender.placement.candidates import NodeSet
from extender.placement.groups.gang import Gang
from extender.service.groups.plans import GroupPlans
from extender.service.groups.roster import Roster, Standing, Terms
from extender.service.pending import Pending
from extender.service.state import State
from extender.service.throttle import Throttle
from extender.workloads.workload import GroupSize

# How long to wait for pods, or a controller, that may never come.
_PATIENCE_SECONDS = 5


class Group:
    def __init__(
        self, key: GroupKey, state: State, plans: GroupPlans, sizes: dict[GroupKey, GroupSize]
    ) -> None:
        self.roster = Roster(key, state.settings)
        self._state = state
        self._plans = plans
        self._sizes = sizes
        # Members that have a hold may bind.
        self.planned = False
        # The plan has passed its final check.
        self.checked = False
        self.refusal: Refusal | None = None
        self.dirty = True
        self.last_arrival = 0.0
        self.victim_searches = Throttle()
        self._planning = Throttle()
        # After a time-out, holds are given only on real offers.
        self._may_guess = True
        # When the holds end, unless a member binds.
        self._deadline: float | None = None
        self._look_again: float | None = None
        # The ledger's `openings` when the group was last found not to fit.
        self._openings: int | None = None

    def __str__(self) -> str:
        return str(self.roster.key)

    @property
    def started(self) -> bool:
        """Bound members tie the rest to their domain."""
        return self.roster.count(Standing.BOUND, fellows_only=True) > 0

    @property
    def under_way(self) -> bool:
        """Too late for "all or nothing". A leader that went ahead of its workers does not make it so."""
        leaders = int(self.roster.workload.has_leader)
        return self.roster.count(Standing.BOUND, fellows_only=True) > leaders

    @property
    def lacks_room(self) -> bool:
        return self._openings is not None

    def terms(self, now: float) -> Terms | Refusal | None:
        """None if the size cannot be known, so that members are placed singly."""
        key, terms = self.roster.key, self.roster.terms()
        if isinstance(terms, Refusal):
            return terms
        if key in self._sizes:
            terms = msgspec.structs.replace(terms, size=self._sizes[key].size)
        elif self.roster.workload.controller and self._is_patient(now):
            return Reason.GROUP_INCOMPLETE.because(f"{self} has not been seen yet")
        if terms.size is None:
            return None
        if terms.size > MAX_GROUP_SIZE:
            return Reason.GROUP_INVALID.because(
                f"{self} has {terms.size} pods; the limit is {MAX_GROUP_SIZE}"
            )
        if terms.slices is not None and terms.slices.size > terms.size:
            return Reason.GROUP_INVALID.because(
                f"{self} has {terms.size} pods, but slices of {terms.slices.size}"
            )
        return terms

    def has_news(self, now: float) -> bool:
        changed = self.dirty or self._openings not in (None, self._state.ledger.openings)
        return changed or any(when is not None and now >= when for when in (self._look_again, self._deadline))

    def is_due(self, now: float) -> bool:
        return self.has_news(now) and (self.planned or self._planning.allows(now))

    def note_arrival(self, now: float) -> None:
        self.last_arrival, self._may_guess = now, True

    def note_progress(self, now: float) -> None:
        if self._deadline is not None:
            self._deadline = now + self._state.settings.timeouts.group

    def take_over(self, now: float) -> None:
        """A standby gets no calls, so the time that it has waited says nothing."""
        self.dirty = self._may_guess = True
        self.note_progress(now)

    def rest(self) -> None:
        """No member waits any more."""
        self.planned, self.refusal, self._deadline = False, None, None

    def settle(self, now: float) -> None:
        """Brings the holds, the refusal and `planned` up to date."""
        self.dirty, self._look_again, self._openings = False, None, None
        if self._deadline is not None and now >= self._deadline:
            self._time_out(now)
        terms = self.terms(now)
        if not isinstance(terms, Terms):
            self._give_up(terms, now, rooms_too=True)
            return
        wave = self._wave(terms)
        absent = self._absent(terms, now)
        delay = None if self.planned and self.under_way else absent or self._unoffered(wave)
        # A group that has started gets its holds even while it may not bind yet.
        has_first_claim = self.started and self._may_guess and not self._state.shadow
        if delay is not None and not has_first_claim:
            self._give_up(delay, now, rooms_too=absent is not None)
        elif delay is not None and all(entry.uid in self._state.ledger.holds for entry in wave):
            self.planned, self.refusal = False, delay
        else:
            with self._planning.working():
                self._plan(terms, wave, delay, now)

    def gang_for_eviction(
        self, now: float, reach: Callable[[Pending], NodeSet | None] = Pending.nodes_within_reach
    ) -> Gang | None:
        """The group with each member's nodes as `reach` gives them, if only room is missing."""
        terms = self.terms(now)
        if self.planned or not isinstance(terms, Terms) or self._absent(terms, now):
            return None
        wave = self._wave(terms)
        offers = {entry.uid: candidates for entry in wave if (candidates := reach(entry)) is not None}
        if len(offers) < len(wave) or self._has_uncalled_members():
            return None
        gang = self._plans.gang(self.roster, terms, wave, offers)
        return gang if gang.members else None

    def final_refusal(self, now: float) -> Refusal | None:
        """Checks the whole plan, once, just before its first member is bound."""
        terms = self.terms(now)
        if self.checked or not isinstance(terms, Terms):
            return None
        gang = self._plans.gang(self.roster, terms, self._wave(terms))
        members = [*gang.members, *(anchor.member for anchor in gang.anchors if anchor.member)]
        unfit = self._plans.unfit(members)
        for member in members:
            if member.pod.uid in unfit or member.pod.uid not in self._state.ledger.holds:
                self.dirty = True
                cause = unfit.get(member.pod.uid, "its hold is gone")
                return Reason.GROUP_NOT_FIT.because(f"the plan no longer holds for pod {member.pod}: {cause}")
        self.checked = True
        return None

    def home_mark(self, now: float) -> int | None:
        """Changes whenever a node changes in the domain to which the bound members tie the group."""
        terms, ledger = self.terms(now), self._state.ledger
        if not isinstance(terms, Terms) or terms.topology.mode is not Mode.REQUIRED:
            return None
        level = terms.topology.level or 0
        for uid, entrant in self.roster.entrants.items():
            if self.roster.is_anchor(entrant) and uid in ledger.claims:
                domain = ledger.domains.numbers[level][ledger.rows[ledger.claims[uid].node]]
                return int(ledger.columns.generation[ledger.domains.rows_of(level, domain)].max())
        return None

    def _wave(self, terms: Terms) -> list[Pending]:
        """The waiting members that the group has places for. Any beyond its size wait their turn."""
        waiting, holds = list(self.roster.waiting.values()), self._state.ledger.holds
        places = max(1, self._places(terms))
        if len(waiting) > places:
            waiting.sort(
                key=lambda entry: (
                    entry.uid not in holds,
                    entry.candidates is None,
                    entry.pod.metadata.creation_timestamp or "",
                )
            )
        return waiting[:places]

    def _places(self, terms: Terms) -> int:
        return (terms.size or 0) - self.roster.live + len(self.roster.waiting)

    def _plan(self, terms: Terms, wave: list[Pending], delay: Refusal | None, now: float) -> None:
        for uid in self.roster.waiting.keys() - {entry.uid for entry in wave}:
            self._plans.drop_hold(uid)
        gang = self._plans.gang(self.roster, terms, wave)
        goes_ahead = gang.members and self._is_lone_leader() and (terms.size or 0) > 1
        refusal = self._plans.hold(gang, self._plans.roomiest_domain(gang) if goes_ahead else None)
        self.checked = False
        if refusal is None:
            self._deadline = self._deadline or now + self._state.settings.timeouts.group
            self.planned, self.refusal = delay is None, delay
            for entry in wave if self.planned else ():
                self._state.pending.wake_soon(entry, now)
            return
        self._give_up(refusal, now, rooms_too=False)
        self._openings = self._state.ledger.openings
        if self._places(terms) > 0:
            self._warn_if_stranded(wave, f"{self} has started and cannot finish: {refusal}")

    def _give_up(self, refusal: Refusal | None, now: float, *, rooms_too: bool) -> None:
        state = self._state
        # A sleeping pod shows the message of its last filter call, so a new cause calls for another.
        is_news = (refusal and refusal.reasons) != (self.refusal and self.refusal.reasons)
        for entry in self.roster.waiting.values() if is_news else ():
            state.pending.wake_soon(entry, now)
        for uid in self.roster.waiting.keys() & state.ledger.holds.keys():
            self._plans.drop_hold(uid, (Kind.GROUP, Kind.ROOM) if rooms_too else (Kind.GROUP,))
        self.planned, self.refusal, self._deadline = False, refusal, None

    def _time_out(self, now: float) -> None:
        """Some member has not come back, so what kube-scheduler once offered can no longer be trusted."""
        self._may_guess = False
        self._give_up(None, now, rooms_too=False)
        waiting = list(self.roster.waiting.values())
        for entry in waiting:
            entry.candidates = None
            self._state.pending.wake_soon(entry, now)
        message = f"{self} has started, but kube-scheduler has not brought all of its other pods"
        self._warn_if_stranded(waiting, message)

    def _warn_if_stranded(self, entries: list[Pending], message: str) -> None:
        for entry in entries if self.started and self._state.active else ():
            self._state.events.warning(entry.facts, "GroupStranded", message)

    def _absent(self, terms: Terms, now: float) -> Refusal | None:
        """The refusal while members are missing that may yet come."""
        roster, size = self.roster, terms.size or 0
        known = self._sizes.get(roster.key)
        expected, succeeded = roster.expected(size, known), roster.succeeded(size, known)
        if roster.live >= expected:
            return None
        if self._is_lone_leader():
            must_go_first = any(roster.workload.must_go_first(each.pod) for each in roster.waiting.values())
            if must_go_first or not self._is_patient(now):
                return None
        # A later wave is complete by the pods that succeeded, but is better placed together.
        elif (self.under_way or roster.live + succeeded >= size) and not self._is_patient(now):
            return None
        return Reason.GROUP_INCOMPLETE.because(
            f"{self} has {size - expected + roster.live} of its {size} pods"
        )

    def _is_patient(self, now: float) -> bool:
        """While it is, the group is due again when that ends."""
        ends = self.last_arrival + _PATIENCE_SECONDS
        if now < ends:
            self._look_again = ends
        return now < ends

    def _unoffered(self, wave: list[Pending]) -> Refusal | None:
        unoffered = next((entry for entry in wave if entry.candidates is None), None)
        if unoffered is None and not self._has_uncalled_members():
            return None
        pod = f"pod {unoffered.facts}" if unoffered else "one of its pods"
        return Reason.GROUP_INCOMPLETE.because(f"{self} waits for kube-scheduler to offer nodes for {pod}")

    def _has_uncalled_members(self) -> bool:
        """Pods of a scheduler name that we do not serve, though it has brought others of the group."""
        return self.roster.count(Standing.FOREIGN, fellows_only=True) > 0

    def _is_lone_leader(self) -> bool:
        says = next(iter(self.roster.entrants.values())).says
        return len(self.roster.entrants) == 1 and isinstance(says, Membership) and says.is_leader

"""One group's way from its first member to a plan: all of its members get holds, or none."""

import time

import msgspec

from extender.ledger.claim import Kind
from extender.model.errors import InputError
from extender.model.group import GroupKey, Membership, Mode, Source, waits_for_leader
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.reasons import Reason
from extender.placement.groups.gang import Gang
from extender.service.group_plans import GroupPlans
from extender.service.pending import Pending
from extender.service.roster import Roster, Standing, Terms
from extender.service.state import State

# How long to wait for pods, or a Job, that may never come.
_PATIENCE_SECONDS = 5
# A group that does not fit takes at most a tenth of the time.
_REST_PER_WORK = 10


class JobSize(msgspec.Struct, frozen=True, gc=False):
    size: int
    succeeded: int


class Group:
    def __init__(self, key: GroupKey, state: State, plans: GroupPlans, jobs: dict[GroupKey, JobSize]) -> None:
        self.roster = Roster(key)
        self._state = state
        self._plans = plans
        self._jobs = jobs
        # Members that have a hold may bind.
        self.planned = False
        # The plan has passed its final check.
        self.checked = False
        self.refusal: str | None = None
        self.dirty = True
        self.last_arrival = 0.0
        # After a time-out, holds are given only on real offers.
        self.may_guess = True
        self._deadline: float | None = None
        self._look_again: float | None = None
        self._not_before = 0.0
        self._openings: int | None = None

    def __str__(self) -> str:
        return str(self.roster.key)

    @property
    def started(self) -> bool:
        return self.roster.count(Standing.BOUND, fellows_only=True) > 0

    def terms(self, now: float) -> Terms | str | None:
        """A string is the refusal. None if the size cannot be known, so that members are placed singly."""
        key = self.roster.key
        try:
            terms = self.roster.terms(self._state.settings.topology_levels)
        except InputError as error:
            return Reason.GROUP_INVALID.because(f"{self}: {error}")
        if key in self._jobs:
            terms = msgspec.structs.replace(terms, size=self._jobs[key].size)
        elif key.source is Source.JOB and now < self.last_arrival + _PATIENCE_SECONDS:
            self._look_again = self.last_arrival + _PATIENCE_SECONDS
            return Reason.GROUP_INCOMPLETE.because(f"{self} has not been seen yet")
        if terms.size is not None and terms.size > MAX_GROUP_SIZE:
            return Reason.GROUP_INVALID.because(
                f"{self} has {terms.size} pods; the limit is {MAX_GROUP_SIZE}"
            )
        if terms.size is not None and terms.slices is not None and terms.slices.size > terms.size:
            return Reason.GROUP_INVALID.because(
                f"{self} has {terms.size} pods, but slices of {terms.slices.size}"
            )
        return None if terms.size is None else terms

    def is_due(self, now: float) -> bool:
        changed = self.dirty or self._openings not in (None, self._state.ledger.openings)
        timed = any(moment is not None and now >= moment for moment in (self._look_again, self._deadline))
        return (changed or timed) and now >= self._not_before

    def note_progress(self, now: float) -> None:
        if self._deadline is not None:
            self._deadline = now + self._state.settings.timeouts.group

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
        wave = self.wave(terms)
        absent = self._absent(terms, now)
        delay = None if self.planned and self.started else absent or self._unoffered(wave)
        if delay is not None and not (self.started and self.may_guess and not self._state.shadow):
            self._give_up(delay, now, rooms_too=absent is not None)
        elif delay is not None and all(entry.uid in self._state.ledger.holds for entry in wave):
            self.refusal = delay
        else:
            self._plan(terms, wave, delay, now)

    def wave(self, terms: Terms) -> list[Pending]:
        """The waiting members that the group lacks. Any beyond its size wait their turn."""
        waiting = list(self.roster.waiting.values())
        lacking = max(1, (terms.size or 0) - self._present() + len(waiting))
        if len(waiting) > lacking:
            holds = self._state.ledger.holds
            waiting.sort(
                key=lambda entry: (entry.uid not in holds, entry.pod.metadata.creation_timestamp or "")
            )
        return waiting[:lacking]

    def gang_for_eviction(self, now: float) -> Gang | None:
        """The group with every node that it could use, if only room is missing."""
        terms = self.terms(now)
        if self.planned or not isinstance(terms, Terms) or self._absent(terms, now):
            return None
        wave = self.wave(terms)
        offers = {entry.uid: entry.nodes_within_reach() for entry in wave}
        gang = self._plans.gang(self.roster, terms, wave) if None not in offers.values() else None
        if gang is None or not gang.members:
            return None
        members = tuple(msgspec.structs.replace(each, offer=offers[each.pod.uid]) for each in gang.members)
        return msgspec.structs.replace(gang, members=members)

    def final_refusal(self, now: float) -> str | None:
        """Checks the whole plan, once, just before its first member is bound."""
        terms = self.terms(now)
        if not self.checked and isinstance(terms, Terms):
            gang = self._plans.gang(self.roster, terms, self.wave(terms))
            members = [*gang.members, *(anchor.member for anchor in gang.anchors if anchor.member)]
            unfit = self._plans.unfit(members)
            for member in members:
                if member.pod.uid in unfit or member.pod.uid not in self._state.ledger.holds:
                    self.dirty = True
                    cause = unfit.get(member.pod.uid, "its hold is gone")
                    return Reason.GROUP_NOT_FIT.because(
                        f"the plan no longer holds for pod {member.pod}: {cause}"
                    )
            self.checked = True
        return None

    def home_mark(self, now: float) -> int | None:
        """Changes whenever a node changes in the domain to which the bound members tie the group."""
        terms, ledger = self.terms(now), self._state.ledger
        if not isinstance(terms, Terms) or terms.topology.mode is not Mode.REQUIRED:
            return None
        level = terms.topology.level or 0
        for uid, entrant in self.roster.entrants.items():
            if entrant.standing is Standing.BOUND and uid in ledger.claims:
                domain = ledger.domains.numbers[level][ledger.rows[ledger.claims[uid].node]]
                return int(ledger.columns.generation[ledger.domains.rows_of(level, domain)].max())
        return None

    def _plan(self, terms: Terms, wave: list[Pending], delay: str | None, now: float) -> None:
        started = time.perf_counter()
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
        self._not_before = now + _REST_PER_WORK * (time.perf_counter() - started)
        for entry in wave if self.started else ():
            message = f"{self} has started and cannot finish: {refusal}"
            self._state.events.warning(entry.facts, "GroupStranded", message)

    def _give_up(self, refusal: str | None, now: float, *, rooms_too: bool) -> None:
        state = self._state
        # A sleeping pod shows the message of its last filter call, so a new cause calls for another.
        is_news = (refusal or "").partition(":")[0] != (self.refusal or "").partition(":")[0]
        if self._deadline is not None or is_news or (rooms_too and state.ledger.rooms):
            for entry in self.roster.waiting.values():
                held = state.ledger.holds.get(entry.uid)
                if held is not None and (held.kind is Kind.GROUP or (rooms_too and held.kind is Kind.ROOM)):
                    state.ledger.drop(entry.uid)
                if is_news:
                    state.pending.wake_soon(entry, now)
        self.planned, self.refusal, self._deadline = False, refusal, None

    def _time_out(self, now: float) -> None:
        """Some member has not come back, so what kube-scheduler once offered can no longer be trusted."""
        self.may_guess = False
        self._give_up(None, now, rooms_too=False)
        for entry in self.roster.waiting.values():
            entry.offer = None
            self._state.pending.wake_soon(entry, now)
            if self.started:
                message = f"{self} has started, but kube-scheduler has not brought all of its other pods"
                self._state.events.warning(entry.facts, "GroupStranded", message)

    def _present(self) -> int:
        """A Job remembers the pods that succeeded and were then deleted."""
        job = self._jobs.get(self.roster.key)
        forgotten = max(0, job.succeeded - self.roster.count(Standing.SUCCEEDED)) if job else 0
        return len(self.roster.entrants) + forgotten

    def _absent(self, terms: Terms, now: float) -> str | None:
        present, roster = self._present(), self.roster
        if present >= (terms.size or 0):
            return None
        # A leader that went ahead has not broken "all or nothing" for its workers; any other bound pod has.
        under_way = roster.count(Standing.BOUND, fellows_only=True) > (
            roster.key.source is Source.LEADER_WORKER_SET
        )
        if under_way or self._is_lone_leader():
            patience = (
                0 if any(waits_for_leader(e.pod) for e in roster.waiting.values()) else _PATIENCE_SECONDS
            )
            if now >= self.last_arrival + patience:
                return None
            self._look_again = self.last_arrival + patience
        return Reason.GROUP_INCOMPLETE.because(f"{self} has {present} of its {terms.size} pods")

    def _unoffered(self, wave: list[Pending]) -> str | None:
        unoffered = [entry for entry in wave if entry.offer is None]
        if not unoffered and not self.roster.count(Standing.FOREIGN, fellows_only=True):
            return None
        pod = f"pod {unoffered[0].facts}" if unoffered else "one of its pods"
        return Reason.GROUP_INCOMPLETE.because(f"{self} waits for kube-scheduler to offer nodes for {pod}")

    def _is_lone_leader(self) -> bool:
        says = next(iter(self.roster.entrants.values())).says
        return len(self.roster.entrants) == 1 and isinstance(says, Membership) and says.is_leader

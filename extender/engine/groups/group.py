"""One group's way from its first member to a plan: all of its members get holds, or none."""

from collections.abc import Callable

from extender.engine.cache.cache import Cache
from extender.engine.cache.pending import PendingPod
from extender.engine.decisions import Decision, warning
from extender.engine.effects import Charge
from extender.engine.groups.members import GroupSpec, Members
from extender.engine.groups.placeholders import Placeholders
from extender.engine.groups.plans import GroupPlans, order_matters
from extender.engine.groups.readiness import Readiness
from extender.engine.groups.records import SETTLED
from extender.engine.groups.waves import Wave, next_waves
from extender.engine.throttle import Throttle
from extender.engine.work import failure
from extender.model.group import Mode
from extender.model.refusal import Reason, Refusal
from extender.placement.candidates import NodeSet
from extender.placement.groups.gang import Gang

# A look at this many members costs as much as a small plan, and each one that arrives calls for another.
_LARGE = 200


class Group:
    def __init__(self, members: Members, cache: Cache, plans: GroupPlans, now: float) -> None:
        self.members = members
        self.placeholders = Placeholders(members, cache.pending)
        self.readiness = Readiness(members, self.placeholders, plans, cache.owners.catalog, now, now)
        self._role, self._emit, self._ledger = cache.role, cache.emit, cache.ledger
        self._pending, self._plans = cache.pending, plans
        # Members that have a hold may bind.
        self.planned = False
        # The plan has passed its final check.
        self.checked = False
        self.refusal: Refusal | None = None
        self.dirty = True
        # Some members must be bound before others.
        self.ordered = False
        self.stranded_since: float | None = None
        # Of the stage that is under way. None if that began before we followed the cluster.
        self.has_run_whole: bool | None = None
        self._planning = Throttle()
        # After a time-out, holds are given only on real offers.
        self._may_guess = True
        # When the holds end, unless a member binds; and how long that is after the last one did.
        self._timeout = 0.0
        self._deadline: float | None = None
        # The ledger's `openings` when the group was last found not to fit.
        self._openings: int | None = None

    def __str__(self) -> str:
        return str(self.members)

    @property
    def started(self) -> bool:
        return self.members.started

    @property
    def under_way(self) -> bool:
        return self.members.under_way

    @property
    def is_unfinished(self) -> bool:
        return bool(self.members.waiting or self.members.expected)

    @property
    def lacks_room(self) -> bool:
        return self._openings is not None

    def spec(self, now: float) -> GroupSpec | Refusal | None:
        return self.readiness.spec(now)

    def has_news(self, now: float) -> bool:
        changed = self.dirty or self._openings not in (None, self._ledger.openings)
        return changed or any(
            when is not None and now >= when for when in (self.readiness.look_again, self._deadline)
        )

    def is_due(self, now: float) -> bool:
        return self.has_news(now) and (self.planned or self._planning.allows(now))

    def pass_over_openings(self, since: int) -> None:
        """No member fits any node that has opened since the ledger's `openings` had that value."""
        if self._openings is not None and self._openings >= since and not self.started:
            self._openings = self._ledger.openings

    def note_arrival(self, now: float) -> None:
        self.readiness.note_arrival(now)
        self._may_guess = True

    def note_wholeness(self, now: float) -> None:
        members = self.members
        if members.waiting and not (self.under_way or members.has_minimum):
            self.has_run_whole = False
        elif not self.has_run_whole and (members.has_minimum or not members.waiting):
            size = spec.size if isinstance(spec := self.spec(now), GroupSpec) else None
            if size and not members.quorum(members.stage, size).places(members.by_role(SETTLED)):
                self.has_run_whole = True

    def note_progress(self, now: float) -> None:
        self.stranded_since = None
        if self._deadline is not None:
            self._deadline = now + self._timeout

    def become_leader(self, now: float) -> None:
        """A standby gets no calls, so the time that it has waited says nothing."""
        self.dirty = self._may_guess = True
        self.note_progress(now)

    def rest(self) -> None:
        """No member waits any more."""
        self.planned, self.refusal, self._deadline, self.stranded_since = False, None, None, None

    def settle(self, now: float) -> None:
        """Brings the holds, the refusal and `planned` up to date."""
        try:
            self._settle(now)
        except Exception as error:
            self._give_up(failure(self, error), now, reservations_too=True)

    def _settle(self, now: float) -> None:
        self.dirty, self.readiness.look_again, self._openings = False, None, None
        if self._deadline is not None and now >= self._deadline:
            self._time_out(now)
        spec = self.spec(now)
        if not isinstance(spec, GroupSpec):
            self._give_up(spec, now, reservations_too=True)
            return
        if len(self.members.waiting) > _LARGE:
            self._emit(Charge(self._planning))
            if not self.planned and (gathering := self.readiness.gathering(spec, now)) is not None:
                self._give_up(gathering, now, reservations_too=True)
                return
        for wave in self._waves(spec):
            self._settle_wave(spec, wave, now)
            if self.planned:
                break

    def _settle_wave(self, spec: GroupSpec, wave: Wave, now: float) -> None:
        if denial := next(filter(None, (entry.denied_at(now) for entry in wave.entries)), None):
            self._give_up(denial.refusal, now, reservations_too=True)
            self.readiness.look_again = denial.until
            self._warn_if_stranded(
                wave.entries, f"{self} has started and cannot finish: {denial.refusal}", now
            )
            return
        absent = self.readiness.absent(spec, wave, now)
        goes_on = self.planned and self.under_way and wave.entries and not wave.is_beyond_minimum
        delay = None if goes_on else absent or self.readiness.unoffered(wave.entries)
        # A group that has started gets its holds even while it may not bind yet.
        has_first_claim = (
            self.started
            and (self._may_guess or wave.expected)
            and not (self._role.shadow or wave.is_beyond_minimum)
        )
        if delay is not None and not has_first_claim:
            self._give_up(delay, now, reservations_too=absent is not None)
        elif delay is not None and all(entry.uid in self._ledger.holds for entry in wave.everyone):
            self.planned, self.refusal = False, delay
        else:
            self._emit(Charge(self._planning))
            self._plan(spec, wave, delay, now)

    def gang(self, now: float, reach: Callable[[PendingPod], NodeSet | None]) -> Gang | None:
        """The group with each member's nodes as `reach` gives them, if only room is missing."""
        spec = self.spec(now)
        if self.planned or not isinstance(spec, GroupSpec):
            return None
        wave = self._waves(spec)[0]
        offers = self._plans.offers(wave.entries, reach)
        if (
            self.readiness.absent(spec, wave, now)
            or len(offers) < len(wave.entries)
            or self.readiness.has_uncalled_members()
        ):
            return None
        gang = self._plans.gang(self.members, spec, wave.everyone, offers)
        return gang if offers and gang.members else None

    def final_refusal(self, now: float) -> Refusal | None:
        """Checks the whole plan, once, just before its first member is bound."""
        spec = self.spec(now)
        if self.checked or not isinstance(spec, GroupSpec):
            return None
        gang = self._plans.gang(self.members, spec, self._waves(spec)[0].everyone)
        planned = [*gang.members, *(anchor.member for anchor in gang.anchors if anchor.member)]
        unfit = self._plans.unfit(planned)
        for member in planned:
            if member.pod.uid in unfit or member.pod.uid not in self._ledger.holds:
                self.dirty = True
                cause = unfit.get(member.pod.uid, "its hold is gone")
                return Reason.GROUP_NOT_FIT.because(f"the plan no longer holds for pod {member.pod}: {cause}")
        self.checked = True
        self._plans.confirm(planned)
        return None

    def domain_version(self, now: float) -> int | None:
        """Changes whenever a node changes in the domain to which the bound members tie the group."""
        spec, ledger = self.spec(now), self._ledger
        if not isinstance(spec, GroupSpec) or spec.topology.mode is not Mode.REQUIRED:
            return None
        level = spec.topology.level or 0
        for uid, record in self.members.records.items():
            if self.members.is_anchor(record) and uid in ledger.allocations:
                domain = ledger.domains.numbers[level][ledger.rows[ledger.allocations[uid].node]]
                return int(ledger.columns.generation[ledger.domains.rows_of(level, domain)].max())
        return None

    def _waves(self, spec: GroupSpec) -> list[Wave]:
        return next_waves(self.members, spec.size or 0, self._ledger.holds)

    def _plan(self, spec: GroupSpec, wave: Wave, delay: Refusal | None, now: float) -> None:
        members = self.members
        others = members.waiting.keys() - {entry.uid for entry in wave.entries}
        if others and spec.topology.level is not None and not self.started:
            self._leave_room_for_all(spec)
        for uid in others:
            self._plans.drop_hold(uid)
        gang = self._plans.gang(members, spec, wave.everyone)
        goes_blind = len(gang.members) == len(members.records) == len(self.placeholders.leaders) == 1
        goes_blind = goes_blind and not members.workload.domain_per_role and (spec.size or 0) > 1
        refusal = self._plans.hold(gang, self._plans.roomiest_domain(gang) if goes_blind else None)
        if refusal is not None and self.started and self._may_guess and not wave.is_beyond_minimum:
            # A node that has opened since their last call must not go to whoever kube-scheduler tries first.
            guess = self._plans.gang(members, spec, wave.everyone, self._plans.guesses(wave.entries))
            refusal = refusal if guess == gang or self._plans.hold(guess) else None
        self.checked = False
        if refusal is None:
            volumes = max((entry.volume_seconds for entry in wave.entries), default=0)
            self._timeout = members.settings.timeouts.group + volumes
            self._deadline = (self._deadline or now + self._timeout) if wave.entries else None
            self.planned, self.refusal, self.ordered = delay is None, delay, order_matters(wave.entries)
            for entry in wave.entries if self.planned else ():
                self._pending.wake_soon(entry, now)
            return
        if members.workload.controller and refusal.reason is Reason.GROUP_NOT_FIT:
            refusal = refusal.reason.because(f"{self}: {refusal.detail}")
        self._give_up(refusal, now, reservations_too=False)
        self._openings = self._ledger.openings
        if not wave.is_beyond_minimum:
            self._warn_if_stranded(wave.entries, f"{self} has started and cannot finish: {refusal}", now)

    def _leave_room_for_all(self, spec: GroupSpec) -> None:
        """The minimum alone would take the tightest domain, which the others could then never join."""
        entries = list(self.members.waiting.values())
        if self._ledger.holds.keys().isdisjoint(self.members.waiting):
            self._plans.hold(self._plans.gang(self.members, spec, entries))

    def _give_up(self, refusal: Refusal | None, now: float, *, reservations_too: bool) -> None:
        # A sleeping pod shows the message of its last filter call, so a new cause calls for another.
        is_news = (refusal and refusal.reasons) != (self.refusal and self.refusal.reasons)
        members, ledger = self.members, self._ledger
        for entry in members.waiting.values() if is_news else ():
            self._pending.wake_soon(entry, now)
        for uid in members.waiting.keys() & ledger.holds.keys():
            self._plans.drop_hold(uid, reservation_too=reservations_too)
        for uid in members.expected.keys() & ledger.holds.keys():
            self._plans.drop_hold(uid, reservation_too=ledger.nominations.keys().isdisjoint(members.waiting))
        self.planned, self.refusal, self._deadline = False, refusal, None

    def _time_out(self, now: float) -> None:
        """Some member has not come back, so what kube-scheduler once offered can no longer be trusted."""
        self._may_guess = False
        self._give_up(None, now, reservations_too=False)
        waiting = list(self.members.waiting.values())
        for entry in waiting:
            entry.candidates = None
            self._pending.wake_soon(entry, now)
        message = f"{self} has started, but kube-scheduler has not brought all of its other pods"
        self._warn_if_stranded(waiting, message, now)

    def _warn_if_stranded(self, entries: list[PendingPod], message: str, now: float) -> None:
        if self.members.has_minimum:
            return
        if self.under_way and self.stranded_since is None:
            self.stranded_since = now
        if self.started and self._role.active:
            self._emit(Decision(warning("GroupStranded"), [entry.facts for entry in entries], message))

"""One group's way from its first member to a plan: all of its members get holds, or none."""

from collections.abc import Callable

import msgspec

from extender.engine.effects import Charge, Emit, Warn
from extender.engine.eligibility import has_hidden_needs
from extender.engine.groups.members import GroupSpec, Members, MemberState
from extender.engine.groups.plans import GroupPlans, order_matters
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.role import Role
from extender.engine.throttle import Throttle
from extender.engine.work import failure
from extender.ledger.ledger import Ledger
from extender.model.group import Membership, Mode
from extender.model.limits import MAX_GROUP_SIZE
from extender.model.refusal import Reason, Refusal
from extender.placement.candidates import NodeSet
from extender.placement.groups.gang import Gang

# How long to wait for pods, or a controller, that may never come.
_PATIENCE_SECONDS = 5


class Group:
    def __init__(
        self,
        members: Members,
        role: Role,
        emit: Emit,
        ledger: Ledger,
        pending: PendingPods,
        plans: GroupPlans,
    ) -> None:
        self.members = members
        self._role, self._emit, self._ledger, self._pending, self._plans = role, emit, ledger, pending, plans
        # Members that have a hold may bind.
        self.planned = False
        # The plan has passed its final check.
        self.checked = False
        self.refusal: Refusal | None = None
        self.dirty = True
        # Some members must be bound before others.
        self.ordered = False
        self.stranded_since: float | None = None
        self.last_arrival = 0.0
        self.victim_searches = Throttle()
        self._planning = Throttle()
        # After a time-out, holds are given only on real offers.
        self._may_guess = True
        # When the holds end, unless a member binds; and how long that is after the last one did.
        self._timeout = 0.0
        self._deadline: float | None = None
        self._look_again: float | None = None
        # The ledger's `openings` when the group was last found not to fit.
        self._openings: int | None = None

    def __str__(self) -> str:
        return str(self.members.key)

    @property
    def started(self) -> bool:
        """Bound members tie the rest to their domain."""
        return self.members.count(MemberState.BOUND, ours_only=True) > 0

    @property
    def under_way(self) -> bool:
        """Too late for "all or nothing". A leader that went ahead of its workers does not make it so."""
        leaders = int(self.members.workload.has_leader)
        return self.members.count(MemberState.BOUND, ours_only=True) > leaders

    @property
    def lacks_room(self) -> bool:
        return self._openings is not None

    def spec(self, now: float) -> GroupSpec | Refusal | None:
        """None if the size cannot be known, so that members are placed singly."""
        known, spec = self.members.size_from_controller(), self.members.spec()
        if isinstance(spec, Refusal):
            return spec
        if known is not None:
            spec = msgspec.structs.replace(spec, size=known.size)
        elif self.members.workload.controller and self._is_patient(now):
            return Reason.GROUP_INCOMPLETE.because(f"{self} has not been seen yet")
        if spec.size is None:
            return None
        if spec.size > MAX_GROUP_SIZE:
            return Reason.GROUP_INVALID.because(f"{self} has {spec.size} pods; the limit is {MAX_GROUP_SIZE}")
        if spec.slices is not None and spec.slices.size > spec.size:
            return Reason.GROUP_INVALID.because(
                f"{self} has {spec.size} pods, but slices of {spec.slices.size}"
            )
        return spec

    def has_news(self, now: float) -> bool:
        changed = self.dirty or self._openings not in (None, self._ledger.openings)
        return changed or any(when is not None and now >= when for when in (self._look_again, self._deadline))

    def is_due(self, now: float) -> bool:
        return self.has_news(now) and (self.planned or self._planning.allows(now))

    def note_arrival(self, now: float) -> None:
        self.last_arrival, self._may_guess = now, True

    def note_progress(self, now: float) -> None:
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
        self.dirty, self._look_again, self._openings = False, None, None
        if self._deadline is not None and now >= self._deadline:
            self._time_out(now)
        spec = self.spec(now)
        if not isinstance(spec, GroupSpec):
            self._give_up(spec, now, reservations_too=True)
            return
        wave = self._wave(spec)
        if denial := next(filter(None, (entry.denied_at(now) for entry in wave)), None):
            self._give_up(denial.refusal, now, reservations_too=True)
            self._look_again = denial.until
            self._warn_if_stranded(wave, f"{self} has started and cannot finish: {denial.refusal}", now)
            return
        absent = self._absent(spec, now)
        delay = None if self.planned and self.under_way else absent or self._unoffered(wave)
        # A group that has started gets its holds even while it may not bind yet.
        has_first_claim = self.started and self._may_guess and not self._role.shadow
        if delay is not None and not has_first_claim:
            self._give_up(delay, now, reservations_too=absent is not None)
        elif delay is not None and all(entry.uid in self._ledger.holds for entry in wave):
            self.planned, self.refusal = False, delay
        else:
            self._emit(Charge(self._planning))
            self._plan(spec, wave, delay, now)

    def gang_for_eviction(self, now: float, reach: Callable[[PendingPod], NodeSet | None]) -> Gang | None:
        """The group with each member's nodes as `reach` gives them, if only room is missing."""
        spec = self.spec(now)
        if self.planned or not isinstance(spec, GroupSpec) or self._absent(spec, now):
            return None
        wave = self._wave(spec)
        offers = self._plans.offers(wave, reach)
        if len(offers) < len(wave) or self._has_uncalled_members():
            return None
        gang = self._plans.gang(self.members, spec, wave, offers)
        return gang if gang.members else None

    def final_refusal(self, now: float) -> Refusal | None:
        """Checks the whole plan, once, just before its first member is bound."""
        spec = self.spec(now)
        if self.checked or not isinstance(spec, GroupSpec):
            return None
        gang = self._plans.gang(self.members, spec, self._wave(spec))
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
            if self.members.is_anchor(record) and uid in ledger.claims:
                domain = ledger.domains.numbers[level][ledger.rows[ledger.claims[uid].node]]
                return int(ledger.columns.generation[ledger.domains.rows_of(level, domain)].max())
        return None

    def _wave(self, spec: GroupSpec) -> list[PendingPod]:
        """The waiting members that the group has places for. Any beyond its size wait their turn."""
        waiting, holds = list(self.members.waiting.values()), self._ledger.holds
        places = max(1, self._places(spec))
        if len(waiting) > places:
            waiting.sort(
                key=lambda entry: (
                    entry.uid not in holds,
                    entry.candidates is None,
                    entry.pod.metadata.creation_timestamp or "",
                )
            )
        return waiting[:places]

    def _places(self, spec: GroupSpec) -> int:
        return (spec.size or 0) - self.members.live + len(self.members.waiting)

    def _plan(self, spec: GroupSpec, wave: list[PendingPod], delay: Refusal | None, now: float) -> None:
        for uid in self.members.waiting.keys() - {entry.uid for entry in wave}:
            self._plans.drop_hold(uid)
        gang = self._plans.gang(self.members, spec, wave)
        goes_ahead = gang.members and self._is_lone_leader() and (spec.size or 0) > 1
        refusal = self._plans.hold(gang, self._plans.roomiest_domain(gang) if goes_ahead else None)
        self.checked = False
        if refusal is None:
            volumes = max((entry.volume_seconds for entry in wave), default=0)
            self._timeout = self.members.settings.timeouts.group + volumes
            self._deadline = self._deadline or now + self._timeout
            self.planned, self.refusal, self.ordered = delay is None, delay, order_matters(wave)
            self.stranded_since = None
            for entry in wave if self.planned else ():
                self._pending.wake_soon(entry, now)
            return
        self._give_up(refusal, now, reservations_too=False)
        self._openings = self._ledger.openings
        if self._places(spec) > 0:
            self._warn_if_stranded(wave, f"{self} has started and cannot finish: {refusal}", now)

    def _give_up(self, refusal: Refusal | None, now: float, *, reservations_too: bool) -> None:
        # A sleeping pod shows the message of its last filter call, so a new cause calls for another.
        is_news = (refusal and refusal.reasons) != (self.refusal and self.refusal.reasons)
        for entry in self.members.waiting.values() if is_news else ():
            self._pending.wake_soon(entry, now)
        for uid in self.members.waiting.keys() & self._ledger.holds.keys():
            self._plans.drop_hold(uid, reservation_too=reservations_too)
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
        if self.under_way and self.stranded_since is None:
            self.stranded_since = now
        for entry in entries if self.started and self._role.active else ():
            self._emit(Warn(entry.facts, "GroupStranded", message))

    def _absent(self, spec: GroupSpec, now: float) -> Refusal | None:
        """The refusal while members are missing that may yet come."""
        members, size = self.members, spec.size or 0
        expected, succeeded = members.expected(size), members.succeeded(size)
        if members.live >= expected:
            return None
        if self._is_lone_leader():
            must_go_first = any(members.workload.must_go_first(each.pod) for each in members.waiting.values())
            if must_go_first or not self._is_patient(now):
                return None
        # A later wave is complete by the pods that succeeded, but is better placed together.
        elif (self.under_way or members.live + succeeded >= size) and not self._is_patient(now):
            return None
        return Reason.GROUP_INCOMPLETE.because(
            f"{self} has {size - expected + members.live} of its {size} pods"
        )

    def _is_patient(self, now: float) -> bool:
        """While it is, the group is due again when that ends."""
        ends = self.last_arrival + _PATIENCE_SECONDS
        if now < ends:
            self._look_again = ends
        return now < ends

    def _unoffered(self, wave: list[PendingPod]) -> Refusal | None:
        following = set(self._plans.following(wave))
        if hidden := next((each for each in wave if each in following and has_hidden_needs(each.pod)), None):
            return Reason.RULE_UNKNOWN.because(
                f"pod {hidden.facts} claims a volume or a device, which only kube-scheduler can judge, "
                "and its affinity or spread keeps kube-scheduler from doing so before the group starts"
            )
        unoffered = next(
            (entry for entry in wave if entry.candidates is None and entry not in following), None
        )
        if unoffered is None and not self._has_uncalled_members():
            return None
        pod = f"pod {unoffered.facts}" if unoffered else "one of its pods"
        return Reason.GROUP_INCOMPLETE.because(f"{self} waits for kube-scheduler to offer nodes for {pod}")

    def _has_uncalled_members(self) -> bool:
        """Pods of a scheduler name that we do not serve, though it has brought others of the group."""
        return self.members.count(MemberState.FOREIGN, ours_only=True) > 0

    def _is_lone_leader(self) -> bool:
        membership = next(iter(self.members.records.values())).membership
        return len(self.members.records) == 1 and isinstance(membership, Membership) and membership.is_leader

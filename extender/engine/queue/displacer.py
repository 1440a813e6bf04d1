"""Makes room for a waiting job by evicting: by moves if those will do, or else by reclaiming a guarantee."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from extender.engine.effects import Count, Emit, Inform, Motive
from extender.engine.eligibility import is_reachable
from extender.engine.groups.registry import Groups
from extender.engine.preemption.evictions import Evictions, listed
from extender.engine.preemption.nominations import Nominations
from extender.engine.preemption.protections import Protections, Reach
from extender.engine.preemption.searches import Searches
from extender.engine.preemption.victim_search import Choice
from extender.engine.queue.clearing import Allowed, Clearing
from extender.engine.queue.demand import Demand, Demands
from extender.engine.queue.drains import Drains
from extender.engine.queue.guarantees import Guarantees
from extender.engine.queue.moves import Moves
from extender.engine.queue.order import Job, Order
from extender.engine.queue.running import Running
from extender.engine.role import Role
from extender.engine.throttle import Throttle
from extender.engine.work import Work, failure
from extender.ledger.allocation import Allocation
from extender.ledger.ledger import Ledger
from extender.ledger.node_state import NodeState
from extender.ledger.views import as_seen_by
from extender.model.settings import Settings
from extender.placement.victims import Harm, Victim, allocations_of, within_budgets

# Time for the rest of a burst to arrive, and for preemption to act.
_FIRST_TRY_SECONDS = 2
_AGAIN_SECONDS = 30
_REST_SECONDS = 1
# Moves that are only reported are looked for less often, the longer the job has waited.
_LONGEST_REPORT_SECONDS = 1800


@dataclass(slots=True)
class _Attempts:
    next_try: float
    next_report: float = 0
    # Since when it has waited for pods that are leaving by themselves.
    awaits_since: float | None = None


@dataclass
class Displacer:
    _settings: Settings
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _order: Order
    _demands: Demands
    _running: Running
    _guarantees: Guarantees
    _drains: Drains
    _moves: Moves
    _groups: Groups
    _protections: Protections
    _searches: Searches
    _nominations: Nominations
    _evictions: Evictions
    _attempts: WeakKeyDictionary[Job, _Attempts] = field(default_factory=WeakKeyDictionary)
    _throttle: Throttle = field(default_factory=Throttle)
    _rests_until: float = 0

    def is_due(self, now: float) -> bool:
        has_means = self._running.movable or self._guarantees.memory
        return bool(has_means) and now >= self._rests_until and self._throttle.allows(now)

    def note_arrival(self, job: Job, now: float) -> None:
        self._attempts[job] = _Attempts(now + _FIRST_TRY_SECONDS)

    def tend(self, now: float) -> Work[None]:
        """Tries the first job of each shape, as the others would get the same answer."""
        self._rests_until, holds = now + _REST_SECONDS, self._ledger.holds
        heads = (
            next((job for job in line if job.first.uid not in holds), None) for line in self._order.lines()
        )
        due = [job for job in heads if job is not None and self._attempts[job].next_try <= now]
        # One that a pass had no time for goes first in the next.
        due.sort(key=lambda job: (self._attempts[job].next_try > now - _AGAIN_SECONDS, self._order.rank(job)))
        for job in due:
            if not self._throttle.allows(started := now):
                return
            self._attempts[job].next_try = now + _AGAIN_SECONDS
            try:
                if not (yield from self._move_for(job, now)):
                    yield from self._reclaim_for(job, (yield None))
            except Exception as error:
                failure(job, error)
            now = yield None
            self._throttle.charge(now - started, now)

    def _move_for(self, job: Job, now: float) -> Work[bool]:
        """Returns whether room is on its way."""
        attempts = self._attempts[job]
        if self._settings.queue.moves != "evict":
            if now < attempts.next_report:
                return False
            attempts.next_report = now + min(_LONGEST_REPORT_SECONDS, now - job.since)
        if not self._running.movable or (demand := self._demand(job, now)) is None:
            return False
        if self._settings.queue.moves == "evict" and not self._moves.is_within_rate(1, now):
            job.notes["move"] = "No pod is moved for it now, as queue.movesPerHour has been reached."
            return False
        gone = self._out_of_the_way(job, now)
        if not self._moves.could_help(demand, gone):
            job.forget_moves()
            return False
        clearing = self._clearing(job, gone, self._moves.movable_test(), _are_harmless, now)
        options = yield from clearing.options(demand)
        now = yield None
        for victims in options:
            if (choice := self._choice(job, clearing, victims, now)) is None:
                continue
            if not victims:
                return True
            own = self._drains.by_job[job].earmark.allocations if job in self._drains.by_job else []
            if (
                places := self._moves.find_places(allocations_of(victims), choice.allocations, own)
            ) is not None:
                return self._move(job, choice, places, now)
        job.forget_moves()
        return False

    def _move(self, job: Job, choice: Choice, places: list[Allocation], now: float) -> bool:
        job.moves, plan = places, listed(places).replace(" on ", " to ")
        if self._settings.queue.moves != "evict":
            self._report(
                job, Motive.MOVE, f"would move {plan}, but queue.moves is set to report", len(places)
            )
            return False
        if not self._moves.is_within_rate(len(places), now):
            job.notes["move"] = f"It would move {plan}, but queue.movesPerHour has been reached."
            return False
        self._moves.hold(
            places,
            [allocation.pod.uid for allocation in choice.allocations if allocation.pod.uid in job.pods],
            now,
        )
        job.notes["move"] = f"It has {plan} moved."
        self._evict(job, choice, Motive.MOVE, now)
        return True

    def _reclaim_for(self, job: Job, now: float) -> Work[None]:
        guarantees, namespace = self._guarantees, job.shape.namespace
        if self._settings.preemption == "never" or not guarantees.unused(namespace):
            return
        demand = self._demand(job, now)
        if demand is None or not 0 < demand.memory(self._ledger.columns.smallest_card()) <= guarantees.unused(
            namespace
        ):
            return
        borrowed = guarantees.borrowed(self._evictions.leaving())

        def may_lose(allocation: Allocation) -> bool:
            theirs = allocation.pod.namespace
            return (
                borrowed[theirs] > 0 if theirs in borrowed else allocation.pod.priority < job.shape.priority
            )

        def keeps_guarantees(victims: Sequence[Victim]) -> bool:
            lost = guarantees.by_namespace(allocations_of(victims))
            return all(memory <= borrowed.get(name, memory) for name, memory in lost.items())

        clearing = self._clearing(job, self._out_of_the_way(job, now), may_lose, keeps_guarantees, now)
        options = yield from clearing.options(demand)
        now = yield None
        borrowed = guarantees.borrowed(self._evictions.leaving())
        for victims in options:
            choice = (
                self._choice(job, clearing, victims, now)
                if all(map(may_lose, allocations_of(victims)))
                else None
            )
            if choice and guarantees.by_namespace(choice.allocations)[namespace] <= guarantees.unused(
                namespace
            ):
                self._reclaim(job, choice, now)
                return
        job.notes["reclaim"] = "Evicting what other namespaces have borrowed would not make room for it."

    def _reclaim(self, job: Job, choice: Choice, now: float) -> None:
        if not (victims := allocations_of(choice.victims)):
            return
        if self._settings.preemption == "report":
            note = f"would evict {listed(victims)} for its guarantee, but preemption is set to report"
            self._report(job, Motive.RECLAIM, note, len(victims))
            return
        job.notes.pop("reclaim", None)
        self._evict(job, choice, Motive.RECLAIM, now)

    def _evict(self, job: Job, choice: Choice, motive: Motive, now: float) -> None:
        self._drains.release(job)
        self._evictions.start(
            replace(choice, allocations=self._groups.reserve_expected(choice.allocations)), now, motive
        )

    def _demand(self, job: Job, now: float) -> Demand | None:
        """None for a job that may evict nobody, or for which room is on its way."""
        if not self._role.active or self._role.stale:
            return None
        for entry in job.pods.values():
            is_served = entry.uid in self._ledger.holds or self._nominations.is_served(entry, now)
            if is_served or not entry.may_evict(now):
                return None
        demand = self._demands.of(job, now, sure=True) if job.pods else None
        return None if demand is None or demand.is_over_quota() else demand

    def _out_of_the_way(self, job: Job, now: float) -> list[Allocation]:
        """Pods that are leaving are counted on, but not for ever."""
        allocations, since = self._ledger.allocations, self._attempts[job].awaits_since
        is_patient = since is None or now < since + self._settings.timeouts.room
        return [
            *(allocations[uid] for uid in self._drains.lifted_for(job)),
            *(self._evictions.leaving() if is_patient else ()),
        ]

    def _clearing(
        self,
        job: Job,
        gone: list[Allocation],
        may_go: Callable[[Allocation], bool],
        together: Allowed,
        now: float,
    ) -> Clearing:
        spared = {
            *self._searches.spared(job.pods.values(), now),
            *(allocation.pod.uid for allocation in self._evictions.leaving()),
        }
        spared.update(job.group.members.records if job.group else ())
        reach = Reach(job.shape.priority + 1, job.shape.priority + 1, spared)

        known: dict[str, list[Victim]] = {}

        def victims_on(node: NodeState) -> list[Victim]:
            if node.facts is None or not is_reachable(node.facts):
                return []
            if node.name not in known:
                victims = self._protections.victims_on([node], reach)
                known[node.name] = [each for each in victims if all(map(is_unprotected, each.allocations))]
            return known[node.name]

        def is_unprotected(allocation: Allocation) -> bool:
            return may_go(allocation) and self._running.has_run_enough(allocation.pod.uid, now)

        def allowed(victims: Sequence[Victim]) -> bool:
            return within_budgets(victims, self._protections.budgets) and together(victims)

        return Clearing(self._ledger, gone, may_go, victims_on, allowed)

    def _choice(self, job: Job, clearing: Clearing, victims: list[Victim], now: float) -> Choice | None:
        """Checks a search's result against the ledger as it is now."""
        ledger, doomed = self._ledger, allocations_of(victims)
        is_current = all(ledger.allocations.get(allocation.pod.uid) is allocation for allocation in doomed)
        if not (is_current and clearing.allowed(victims)) or (demand := self._demand(job, now)) is None:
            return None
        view = as_seen_by(ledger, demand.pods, [*clearing.gone, *doomed], outrank=False)
        rows = {ledger.rows[allocation.node] for allocation in doomed} or range(len(ledger.nodes))
        if (allocations := demand.place(view, rows)) is None:
            return None
        nodes = {allocation.node for allocation in allocations}
        if not all(any(allocation.node in nodes for allocation in victim.allocations) for victim in victims):
            return None
        attempts = self._attempts[job]
        attempts.awaits_since = attempts.awaits_since if victims else attempts.awaits_since or now
        leaving = [
            allocation
            for allocation in clearing.gone
            if allocation.node in nodes and not allocation.kind.is_earmark
        ]
        choice = Choice(victims, allocations, leaving)
        return None if self._evictions.must_wait(choice) else choice

    def _report(self, job: Job, motive: Motive, note: str, victims: int) -> None:
        subject, sentence = motive.name.lower(), f"It {note}."
        if job.notes.get(subject) != sentence:
            job.notes[subject] = sentence
            self._emit(Count(motive.meter, ("reported",), victims))
            self._emit(Inform(job.first.facts, f"{motive.name.title()}Reported", note))


def _are_harmless(victims: Sequence[Victim]) -> bool:
    return all(victim.harm is Harm.NONE for victim in victims)

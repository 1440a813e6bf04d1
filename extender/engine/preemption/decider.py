"""Decides whether a refused pod preempts, one pod or group at a time."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from extender.engine.effects import Count, Emit, Inform, Warn
from extender.engine.eligibility import suits
from extender.engine.groups.registry import Groups
from extender.engine.pending import PendingPod, PendingPods
from extender.engine.preemption.evictions import Evictions, listed
from extender.engine.preemption.group_search import GroupSearch
from extender.engine.preemption.nominations import Nominations
from extender.engine.preemption.searches import QueuedSearch, Searches
from extender.engine.preemption.victim_search import Choice, Found, VictimSearch
from extender.engine.role import Role
from extender.engine.work import Work, failure
from extender.ledger.ledger import Ledger
from extender.model.refusal import Refusal
from extender.model.settings import Settings
from extender.placement.placer import Placer
from extender.placement.rules import rules_for
from extender.placement.victims import allocations_of

log = logging.getLogger(__name__)


@dataclass
class Decider:
    _settings: Settings
    _role: Role
    _emit: Emit
    _ledger: Ledger
    _placer: Placer
    _pending: PendingPods
    _groups: Groups
    _searches: Searches
    _nominations: Nominations
    _victims: VictimSearch
    _group_victims: GroupSearch
    _evictions: Evictions

    def tend(self, now: float) -> Work[None]:
        """Runs the searches that are due, the most urgent first."""
        searches = self._searches
        due = [
            key
            for key, each in searches.queued.items()
            if now >= each.not_before and each.throttle.allows(now)
        ]
        for key in sorted(due, key=lambda key: -searches.queued[key].entry.facts.priority):
            search, searches.running, started = searches.queued.pop(key), key, now
            try:
                yield from self._decide(search, now)
            except Exception as error:
                searches.set_note([search.entry], str(failure(f"pod {search.entry.facts}", error)))
            searches.running = None
            now = yield None
            search.throttle.charge(now - started, now)

    def choose(self, entry: PendingPod, now: float, respites: Iterable[str] = ()) -> Work[Found]:
        """The cheapest victims for a refused pod, or for its group. Nothing is done about them."""
        spared = {
            *respites,
            *(allocation.pod.uid for allocation in self._groups.company.placed_members(entry.uid)),
        }
        if (group := self._groups.group_of(entry, now)) is not None:
            return self._group_victims.find(group, spared, now)
        return self._victims.for_pod(entry, spared, now)

    def _may_preempt(self, entry: PendingPod, now: float) -> bool:
        if self._pending.get(entry.uid) is not entry or not self._role.active or self._role.stale:
            return False
        if now < (awaited := self._nominations.awaited_until(entry)):
            # In case kube-scheduler nominates no node after all.
            self._pending.wake_at(entry, awaited)
        return not any(
            not each.may_evict(now)
            or each.uid in self._ledger.holds
            or self._nominations.is_served(each, now)
            for each in self._groups.placed_with(entry, now)
        )

    def _decide(self, search: QueuedSearch, now: float) -> Work[None]:
        entry = search.entry
        if not self._may_preempt(entry, now):
            return
        respites = self._searches.spared(self._groups.placed_with(entry, now), now)
        choice, now = yield from self.choose(entry, now, respites)
        if not self._may_preempt(entry, now):
            return
        if choice is not None:
            self._act(search, choice, now)
            return
        rules = rules_for(self._ledger, entry.facts)
        if rules is not None and rules.unknown is not None:
            self._searches.set_note([entry], note := f"nobody is evicted: {rules.unknown}")
            self._emit(Warn(entry.facts, "PreemptionRefused", note))
        else:
            self._searches.set_note([entry], "evicting the pods that may be evicted would not make room")
        if respites:
            self._pending.wake_at(entry, min(respites.values()))

    def _act(self, search: QueuedSearch, choice: Choice, now: float) -> None:
        entry = search.entry
        if self._fits_now(entry, now) or not (choice.victims or choice.leaving):
            # A group that was just offered is woken by its plan.
            if not (search.just_offered and self._groups.group_of(entry, now)):
                self._pending.wake_soon(entry, now)
        elif self._settings.preemption == "report":
            self._report(self._groups.placed_with(entry, now), choice)
        elif not search.just_offered:
            self._pending.wake_soon(entry, now)
        elif (
            self._withdraw_unsuited(choice)
            or self._evictions.must_wait(choice)
            or self._nominations.is_unsettled(entry, now)
        ):
            self._searches.request_again(entry, now)
        else:
            self._evictions.start(
                replace(choice, allocations=self._groups.reserve_expected(choice.allocations)), now
            )

    def _fits_now(self, entry: PendingPod, now: float) -> bool:
        """Room may have appeared where the search does not look: on nodes that have no victims."""
        if (group := self._groups.group_of(entry, now)) is not None:
            if group.has_news(now):
                group.settle(now)
            return any(uid in self._ledger.holds for uid in group.members.waiting)
        if entry.candidates is None or isinstance(entry.request, Refusal):
            return False
        return self._placer.fits_among(entry.facts, entry.request, entry.candidates)

    def _withdraw_unsuited(self, choice: Choice) -> bool:
        """Whether a chosen node was tainted or relabelled after kube-scheduler named it."""
        ledger, pending = self._ledger, self._pending.by_uid
        allocations = [allocation for allocation in choice.allocations if allocation.pod.uid in pending]
        unsuited = [c for c in allocations if not suits(ledger.node(c.node), pending[c.pod.uid].pod)]
        for allocation in unsuited:
            self._searches.withdraw(pending[allocation.pod.uid], ledger.rows[allocation.node])
        return bool(unsuited)

    def _report(self, entries: list[PendingPod], choice: Choice) -> None:
        if victims := allocations_of(choice.victims):
            note = f"would evict {listed(victims)}, but preemption is set to report"
            if self._searches.note(entries[0]) != note:
                self._emit(Count("evictions", ("reported",), len(victims)))
                log.info("preemption reported", extra={"pod": str(entries[0].facts), "detail": note})
            self._searches.set_note(entries, note)
            for entry in entries:
                self._emit(Inform(entry.facts, "PreemptionReported", note))

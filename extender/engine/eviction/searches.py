"""The jobs for which a preemption is to be tried."""

from dataclasses import dataclass, field

from extender.engine.cache.cache import Part
from extender.engine.cache.pending import PendingPod
from extender.engine.effects import Search
from extender.engine.feasible import lacks_totals
from extender.engine.job import Job
from extender.placement.candidates import Candidates
from extender.placement.rules import rules_for

# Time for the preempt call that may follow a refusal.
_CALL_SECONDS = 0.5
_AGAIN_SECONDS = 0.1


@dataclass(slots=True)
class _Due:
    not_before: float
    just_offered: bool = False


@dataclass
class Searches(Part):
    queued: dict[Job, _Due] = field(default_factory=dict)
    running: Job | None = None
    # The groups for whose members we evict in kube-scheduler's stead.
    _adopted: set[Job] = field(default_factory=set)

    def due(self, now: float) -> list[Job]:
        jobs = (
            job for job, due in self.queued.items() if now >= due.not_before and job.searching.allows(now)
        )
        return sorted(jobs, key=lambda job: -job.shape.priority)

    def after_refusal(self, job: Job, entry: PendingPod, now: float) -> None:
        # What still holds of kube-scheduler's proposal comes with the preempt call that follows.
        entry.proposed = entry.blockers = None
        self.request(job, now, delay=_CALL_SECONDS if self.adopted_for_others(job, entry) else 0)

    def request(self, job: Job, now: float, *, just_offered: bool = True, delay: float = 0) -> None:
        if job in self.queued and not (just_offered or delay or self.queued[job].not_before):
            return
        if (
            self._role.active
            and self._settings.preemption != "never"
            and (job.shape.request.asks or job.first.proposed or job.first.facts.group)
            and job.shape.priority > self._ledger.columns.lowest_priority.min()
        ):
            not_before = now + delay if delay else 0
            due = self.queued.setdefault(job, _Due(not_before))
            # A stream of calls must not put it off for ever.
            due.not_before = min(due.not_before or not_before, not_before)
            due.just_offered |= just_offered
            self._emit(Search())

    def request_again(self, job: Job, now: float) -> None:
        """The offer is still fresh, and a pod that only kube-scheduler refused could not be woken."""
        self.request(job, now, delay=_AGAIN_SECONDS)

    def adopt(self, job: Job, entry: PendingPod, proposed: dict[str, list[str]], now: float) -> None:
        """We evict in kube-scheduler's stead, on the nodes for which it proposed these victims."""
        ledger, names = self._ledger, list(proposed)
        if job.group is None:
            entry.blockers = proposed
        else:
            # A group's victims are ours to choose, which will not do where we cannot see the cause.
            rules = rules_for(ledger, entry.facts)
            names = [
                name
                for name in names
                if lacks_totals(ledger.node(name), entry.asked)
                or (rules is not None and name in ledger.rows and rules.refusal(ledger.rows[name]))
            ]
            self._adopted.add(job)
        entry.proposed = Candidates(names, ledger).keep()
        self.request(job, now)

    def adopted_for_others(self, job: Job, entry: PendingPod) -> bool:
        """If so, a search that knew those members' further nodes and not this one's would evict too many."""
        return job in self._adopted and any(each.proposed for each in job.members if each is not entry)

    def is_under_way(self, job: Job) -> bool:
        return job is self.running or job in self.queued

    def forget(self, job: Job) -> None:
        self.queued.pop(job, None)
        self._adopted.discard(job)

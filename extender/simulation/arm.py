"""One set of settings at work on a run of steps."""

from collections.abc import Iterable

from msgspec.structs import replace

from extender.engine.effects import Evict
from extender.engine.events import KindListed
from extender.engine.work import finish
from extender.explain.fragmentation import fragmented_memory
from extender.ledger.allocation import Allocation
from extender.model import kube
from extender.model.settings import Settings
from extender.placement.placer import Verdict
from extender.simulation.driver import SimulatedCluster
from extender.simulation.outcome import Eviction, Outcome, placed, refused
from extender.simulation.steps import Change, Gone
from extender.workloads.catalog import Outage, Trouble
from extender.workloads.kinds import WORKLOADS

# Longer than a group waits for pods that may never come, or a preemptor for its search.
_PATIENCE_SECONDS = 10


class Arm(SimulatedCluster):
    """There is no queue: a single pod is placed when it is offered, or not at all. A group's members wait."""

    def __init__(self, settings: Settings) -> None:
        # What HAMi once chose for a pod says nothing of where this arm puts it.
        super().__init__(replace(settings, hami_scheduler_names=()))
        # An object that the input lacks will never come, so its pods do not wait for it.
        for kind in WORKLOADS:
            self.engine.see(KindListed(kind, Trouble(Outage.NOT_SERVED, "the input does not have it")), 0)
        # By UID. A recording offers a refused pod again when it was really bound.
        self.outcomes: dict[str, Outcome] = {}
        self.evictions: list[Eviction] = []

    def take(self, change: Change) -> None:
        if isinstance(change, Gone):
            self.delete(change.key)
        else:
            self.put(change)

    def offer(self, pods: Iterable[kube.Pod]) -> None:
        """The pods arrive together. One that this arm has placed already stays where it is."""
        engine, new = (
            self.engine,
            [pod for pod in pods if pod.uid in self.waiting or pod.uid not in self.pods],
        )
        for pod in new:
            self.put(pod)
        self.run()
        if engine.has_searches or any(pod.uid in self.waiting and self._is_member(pod) for pod in new):
            self.run(_PATIENCE_SECONDS)
        if kept := {each.node for each in engine.ledger.nominations.values()}:
            # A preemptor counts on the pods that were terminating already.
            for uid in [uid for uid, each in engine.ledger.terminating.items() if each.node in kept]:
                self.delete(uid)
            self.run(_PATIENCE_SECONDS)
        for pod in new:
            if pod.uid in self.waiting and not self._is_member(pod):
                self.delete(pod.uid)

    def _is_member(self, pod: kube.Pod) -> bool:
        entry = self.engine.waiting.get(pod.uid)
        return entry is not None and self.engine.group_of(entry, self.now) is not None

    def on_bound(self, allocation: Allocation) -> None:
        self.outcomes[allocation.pod.uid] = placed(allocation)

    def on_refused(self, pod: kube.Pod, verdict: Verdict) -> None:
        self.outcomes[pod.uid] = refused(verdict, self.engine.ledger)

    def on_evicted(self, victim: Allocation, plan: Evict) -> None:
        self.evictions.append(
            Eviction(str(victim.pod), victim.node, str(next(iter(plan.preemptors), victim.pod)))
        )

    def memory(self) -> tuple[int, int]:
        """The memory that is booked on all cards, and all that they have."""
        columns = self.engine.ledger.columns
        total = int(columns.memory.sum())
        return total - int(columns.free_memory.sum()), total

    def fragmented_memory(self, pods: Iterable[kube.Pod]) -> int:
        entries = (self.engine.read(pod, self.now) for pod in pods)
        return finish(fragmented_memory(self.engine.ledger, entries), self.now)

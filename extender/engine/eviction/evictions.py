"""Turns a choice of victims into nominations and an `Evict`, and follows that to its end."""

from dataclasses import dataclass, field

from extender.engine.cache.cache import Part
from extender.engine.decisions import PREEMPTING, Decision
from extender.engine.effects import Evict
from extender.engine.events import EvictionsEnded
from extender.engine.eviction.policy import Choice, Means, Policy, listed
from extender.engine.expiring import Expiring
from extender.engine.reservations.nominations import Nominations
from extender.ledger.allocation import Allocation
from extender.model.back_off import BackOff
from extender.placement.victims import allocations_of

# Ever longer for a pod whose eviction is refused again, so that a job behind it waits quietly.
_SPARED = BackOff(20, 1800, 5)


@dataclass
class Evictions(Part):
    _means: Means
    _nominations: Nominations
    _policies: dict[Evict, Policy] = field(default_factory=dict)

    def start(self, policy: Policy, choice: Choice, now: float) -> None:
        by_node: dict[str, list[str]] = {}
        for each in (*choice.evicted, *choice.leaving):
            by_node.setdefault(each.node, []).append(each.pod.uid)
        everyone = [uid for uids in by_node.values() for uid in uids]
        for each in choice.allocations:
            # A member that is yet to be created has no record to wait for.
            evicting = self._pending.get(each.pod.uid) is not None
            awaited = everyone if choice.frees_cap else by_node.get(each.node, ())
            self._nominations.nominate(each, awaited, now, evicting=evicting)
        pods = [each.pod for each in choice.allocations if self._pending.get(each.pod.uid)]
        self._pending.by_uid[pods[0].uid].victims = tuple(each.pod.uid for each in choice.evicted)
        deed = policy.describe(choice) if choice.victims else "evict nobody, since enough pods are leaving"
        policy.note(f"had to {deed}; room is kept for {listed(choice.allocations)}")
        whom = f"pod {pods[0]}" + (f" and the rest of {policy.job}" if len(pods) > 1 else "")
        plan = Evict(pods, choice.victims, policy.motive, f"evicted to make room for {whom}")
        self._policies[plan] = policy
        self.send(plan)

    def send(self, plan: Evict) -> None:
        self._means.departures.under_way.add(plan)
        self._emit(plan)

    def evicted(self, plan: Evict, victim: Allocation) -> None:
        self._means.departures.evicted.add(victim.pod.uid)
        whom = next(iter(plan.preemptors), None)
        self._emit(Decision(plan.motive.evicted, [victim.pod], plan.message, victim.node, whom))

    def end(self, ended: EvictionsEnded, now: float) -> None:
        plan, refused = ended.plan, ended.refused
        self._means.departures.under_way.discard(plan)
        policy = self._policies.pop(plan, None)
        if ended.cause is None:
            for pod in plan.preemptors:
                self._nominations.evictions_done(pod.uid, now)
            if plan.victims and plan.preemptors:
                self._emit(
                    Decision(PREEMPTING, plan.preemptors, f"evicted {listed(allocations_of(plan.victims))}")
                )
            return
        self._emit(Decision(plan.motive.called_off, plan.preemptors, ended.cause, count=refused is not None))
        for pod in plan.preemptors:
            if pod.uid in self._nominations.by_key:
                self._nominations.release(pod, now)
        if policy is None or not (job := policy.job).pods:
            return
        policy.note(f"had its {plan.motive.name} called off: {ended.cause}")
        if refused is not None:
            count = job.refusals[refused.pod.uid] = job.refusals.get(refused.pod.uid, 0) + 1
            job.spared = job.spared or Expiring(self._ledger)
            job.spared[refused.pod.uid] = now + _SPARED.after(count)
            self._means.searches.request_again(job, now)

    def is_needed(self, plan: Evict) -> bool:
        return self._role.active and all(pod.uid in self._ledger.nominations for pod in plan.preemptors)
